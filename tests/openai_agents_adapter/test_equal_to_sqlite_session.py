"""The SDK's own `SQLiteSession` is the reference."""

import json
import os
import random
from contextlib import ExitStack

import pytest
from agents import (
    AgentsException,
    GuardrailFunctionOutput,
    RunConfig,
    RunState,
    SessionSettings,
    SQLiteSession,
    handoff,
    input_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from openai.types.responses import ResponseFunctionWebSearch, ResponseReasoningItem
from scripted_agents import PICTURE, agent, assert_sound, call, on_a_loop, polite, run, say
from support.provider_rules import refusal

from turnlog.integrations.openai_agents import durable

MORE = int(os.environ.get("TURNLOG_TEST_SEEDS", "1"))
NAMES = ["pay", "slow", "risky", "risky", "broken", "draw", "barred", "censored"]


@input_guardrail(run_in_parallel=False)
async def on_topic(context, agent, input):
    return GuardrailFunctionOutput(None, tripwire_triggered="Off topic" in str(input[-1]))


def some_reply(dice, name, last):
    summary = [{"type": "summary_text", "text": f"Thought {name}"}]
    thought = ResponseReasoningItem(type="reasoning", id=f"rs_{name}", summary=summary)
    search = ResponseFunctionWebSearch(
        type="web_search_call",
        id=f"ws_{name}",
        status="completed",
        action={"type": "search", "query": "trains"},
    )
    items = [item for item in (thought, search) if dice.random() < 0.3]
    if last:
        return [*items, say(f"{dice.choice(['Fine', 'Fine', 'Rude'])} {name}")]
    calls = [call(dice.choice(NAMES), f"c{name}_{n}") for n in range(dice.randint(1, 3))]
    return items + [say(f"Wait {name}")] * dice.randint(0, 1) + calls


def some_agent(dice, number):
    replies = [some_reply(dice, f"{number}_{n}", False) for n in range(dice.randint(0, 2))]
    if replies and dice.random() < 0.3:
        replies[-1].insert(dice.choice([-1, 9]), call("transfer_to_other", f"h{number}"))
    guards = {"output_guardrails": [polite] * (dice.random() < 0.4)}
    if dice.random() < 0.4:
        guards["tool_use_behavior"] = {"stop_at_tool_names": ["draw"]}
    last = some_reply(dice, number, True)
    first = agent(*replies, last, input_guardrails=[on_topic], **guards)
    trim = dice.choice([None, remove_all_tools])
    first.handoffs = [handoff(first.clone(name="other"), input_filter=trim)]
    return first


async def converse(seed, reopen):
    """All that can be seen from outside: each request, each ending, and the items after it."""
    dice, seen = random.Random(seed), []
    arguments = reopen()
    for number in range(3):
        clerk, streamed = some_agent(dice, number), dice.random() < 0.5
        limit = dice.choice([None, None, None, 3])
        config = RunConfig(session_settings=SessionSettings(limit=limit))
        picture = [{"role": "user", "content": [{"type": "input_image", "image_url": PICTURE}]}]
        input = dice.choice(["Go on", "Go on", f"Book {number}", picture, "Off topic"])
        while input:
            arguments = reopen() if dice.random() < 0.4 else arguments
            try:
                result = await run(clerk, input, streamed=streamed, run_config=config, **arguments)
            except AgentsException as error:
                seen.append(type(error))
                break
            input = result.interruptions and result.to_state()
            if input:
                if dice.random() < 0.5:
                    input = await RunState.from_string(clerk, input.to_string())
                waiting = input.get_interruptions()
                for item in dice.sample(waiting, dice.randint(1, len(waiting))):
                    dice.choice([input.approve, input.approve, input.reject])(item)
                if not clerk.output_guardrails:  # With one, only we have the paused calls.
                    seen.append(await arguments["session"].get_items())
        seen += [[c.input for c in clerk.model.calls], await arguments["session"].get_items()]
        if dice.random() < 0.3:
            seen += [await arguments["session"].pop_item() for _ in range(dice.randint(1, 3))]
    return seen


def reopener(stack, store):
    def reopen():
        stack.close()
        return stack.enter_context(durable(store, "s"))

    return reopen


@pytest.mark.parametrize("seed", range(14 * MORE))
@on_a_loop
async def test_the_same_runs_see_and_leave_the_same_items(store, seed):
    reference = SQLiteSession("s")
    expected = await converse(seed, lambda: {"session": reference})
    reference.close()
    with ExitStack() as stack:
        seen = await converse(seed, reopener(stack, store))
    for ours, theirs in zip(seen, expected, strict=True):
        assert ours == theirs
    assert_sound(store)
    request = {"model": "m", **store.inspect("s").request("openai")}
    assert not request["messages"] or refusal("chat", request) is None
    assert "No result is recorded" not in json.dumps(store.inspect("s").messages())


def some_item(dice):
    id, text = dice.choice("abc"), dice.choice(["", "Hi", "里昂 🚆", "\ud83d", "{}", "a\0b"])
    parts = [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": PICTURE}]
    function = {"type": "function_call", "call_id": id, "name": "pay", "arguments": text}
    output = {"type": "function_call_output", "call_id": id, "output": dice.choice([text, parts])}
    return dice.choice(
        [
            *[function, output] * 3,
            {"role": dice.choice(["user", "assistant", "system", "developer"]), "content": text},
            {"role": "user", "content": parts * 2},
            {"role": "assistant", "content": [{"type": "refusal", "refusal": text}]},
            {"type": "reasoning", "id": id, "summary": [{"text": text}], "encrypted_content": "x"},
            {"type": "shell_call", "call_id": id, "action": {"commands": [text]}},
            {"type": "shell_call_output", "call_id": id, "output": [{"stdout": text}]},
            {"type": "mcp_approval_request", "id": id, "arguments": text},
            {"type": dice.choice([7, "function_call"]), "call_id": [id], "role": {}},
            {"content": {"$block": 0}, "text": {"$literal": {"$block": text}}},
            {},
        ]
    )


@pytest.mark.parametrize("seed", range(5 * MORE))
@on_a_loop
async def test_any_sequence_of_changes_leaves_the_same_items(store, seed):
    dice, reference = random.Random(seed), SQLiteSession("s")
    with ExitStack() as stack:
        reopen = reopener(stack, store)
        ours = reopen().session
        for change in dice.choices(["add", "pop", "clear", "reopen"], [12, 6, 1, 2], k=50):
            if change == "add":
                items = [some_item(dice) for _ in range(dice.randint(0, 4))]
                await ours.add_items(items)
                await reference.add_items(items)
            elif change == "pop":
                assert await ours.pop_item() == await reference.pop_item()
            elif change == "clear":
                await ours.clear_session()
                await reference.clear_session()
            else:
                ours = reopen().session
            for limit in (None, dice.randint(-1, 5)):
                assert await ours.get_items(limit) == await reference.get_items(limit)
    reference.close()
    assert_sound(store)
