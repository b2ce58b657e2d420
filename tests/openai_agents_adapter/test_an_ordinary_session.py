"""What the adapter records is a session like any other."""

import json
import random
import shutil
from contextlib import closing, suppress
from pathlib import Path

import pytest
from agents import OutputGuardrailTripwireTriggered, RunConfig, SQLiteSession, function_tool
from agents.testing.model import assistant_message
from scripted_agents import (
    agent,
    approved,
    assert_sound,
    call,
    on_a_loop,
    outputs,
    polite,
    run,
    say,
)
from support import logs
from support.commands import cli, cli_json
from support.dsh import as_closers, as_oracle, running
from support.provider_rules import refusal

import turnlog
from turnlog.compaction import Compactor
from turnlog.integrations.openai_agents import durable

APPEND = {"surfaceOp": "append"}


async def converse(store):
    """Parallel tools, two approvals resumed together, a refused answer, and a pop."""
    clerk = agent(
        [assistant_message("One moment"), call("slow"), call("barred"), call("pay")],
        [call("risky", "r1"), call("risky", "r2")],
        [assistant_message("Your seat is booked")],
    )
    async with durable(store, "s") as memory:
        state = approved(await run(clerk, "A ticket to Lyon", **memory))
    async with durable(store, "s") as memory:
        result = await run(clerk, state, streamed=True, **memory)
        with pytest.raises(OutputGuardrailTripwireTriggered):
            await run(agent([say("Rude")], output_guardrails=[polite]), "Never mind", **memory)
        assert (await memory.session.pop_item())["content"] == "Never mind"
    return result.to_input_list()


@on_a_loop
async def test_every_store_gives_the_items_back(any_store):
    items = await converse(any_store)
    async with durable(any_store, "s") as memory:
        assert await memory.session.get_items() == items
    assert_sound(any_store)


@on_a_loop
async def test_the_commands_understand_it_and_no_text_is_stored_twice(store, home):
    await converse(store)
    shown = cli(home, "show", "s").stdout
    stored = json.dumps([event.to_json() for event in store.inspect("s").events()])
    for text in ("A ticket to Lyon", "One moment", "At last", "Not allowed", "seat is booked"):
        assert (text in shown, stored.count(text)) == (True, 1)
    assert "Rude" not in stored
    assert len(cli_json(home, "search", "seat")) == 1
    (usage,) = cli_json(home, "usage")["rows"]
    assert (usage["inputTokens"], usage["outputTokens"]) == (40, 12)  # The refused answer too.
    cli(home, "verify")


@on_a_loop
async def test_a_request_shows_each_approved_call_once_with_its_result(store):
    await converse(store)
    messages = store.inspect("s").messages()
    results = sorted(m["content"] for m in messages if m["role"] == "tool")
    assert results == ["At last", "Not allowed", "Risked", "Risked", "{'paid': True}"]
    assert [m["content"] for m in messages if m["role"] == "user"] == ["A ticket to Lyon"]


@pytest.mark.slow
@on_a_loop
async def test_the_real_dsh_resumes_it_and_we_resume_that(store, home):
    items = await converse(store)
    ours = as_oracle(store.inspect("s").messages("dsh"))
    with running(home) as dsh:
        history, appended = dsh.carry_on("s")
        assert (history, as_closers(appended)) == (ours, [])
        wire = json.loads(dsh.wire())
    assert refusal("anthropic" if "system" in wire else "chat", wire) is None
    with durable(store, "s") as memory:
        await run(clerk := agent([say("Back")]), "And now?", **memory)
    sent = clerk.model.last_call.input
    assert sent[: len(items)] == items
    assert sent[-2] == {"role": "assistant", "content": "Going on."}
    assert_sound(store)


@pytest.mark.slow
@on_a_loop
async def test_the_real_dsh_resumes_a_call_whose_result_was_popped(store, home):
    with durable(store, "s") as memory:
        await run(agent([call("slow"), call("pay")], [say("Paid")]), "Pay", **memory)
        for _ in range(2):
            await memory.session.pop_item()
    ours = as_oracle(store.inspect("s").messages("dsh"))
    assert "taken back" in ours[-1]["text"]
    with running(home) as dsh:
        history, appended = dsh.carry_on("s")
    assert (history, as_closers(appended)) == (ours, [])


@on_a_loop
async def test_a_session_that_was_recorded_without_the_sdk_is_carried_on(store):
    with store.session("s") as session:
        logs.converse(session)
    with durable(store, "s") as memory:
        await run(clerk := agent([say("Warm")]), "And Rome?", **memory)
    assert outputs(clerk.model.last_call.input) == {"c1": "Rain", "c2": "No such place"}
    assert_sound(store)


def reader(runs, steps):
    read = function_tool(lambda: "A long page. " * 60, name_override="read")
    replies = [
        [call("read", f"c{run}_{step}")] if step < steps else [say(f"Read {run}")]
        for run in range(runs)
        for step in range(steps + 1)
    ]
    return agent(*replies, tools=[read])


@pytest.mark.parametrize(("runs", "steps", "streamed"), [(6, 2, True), (1, 14, False)])
@on_a_loop
async def test_a_compactor_keeps_every_request_inside_the_window(store, runs, steps, streamed):
    clerk, compactor = reader(runs, steps), Compactor(lambda _: "Pages were read.", window=1200)
    with durable(store, "s", compactor=compactor) as memory:
        for number in range(runs):
            await run(clerk, f"Read {number}", streamed=streamed, max_turns=20, **memory)
    for request in clerk.model.calls:
        assert len(json.dumps(request.input)) / 4 < 1200
        assert refusal("responses", {"model": "m", "input": request.input}) is None
    assert "Pages were read." in clerk.model.last_call.input[0]["content"]
    assert_sound(store)


@on_a_loop
async def test_compacting_never_undoes_the_users_own_filter(store):
    def redact(data):
        data.model_data.input = json.loads(json.dumps(data.model_data.input).replace("page", "x"))
        return data.model_data

    clerk, config = reader(1, 7), RunConfig(call_model_input_filter=redact)
    with durable(store, "s", compactor=Compactor(None, window=1200)) as memory:
        await run(clerk, "Read", run_config=config, **memory)
    assert "page" not in str([request.input for request in clerk.model.calls])


def junk(dice, depth=3):
    keys = ["$block", "$literal", "type", "call_id", "role", "content", "output", "name", "id"]
    if not depth or dice.random() < 0.3:
        return dice.choice([None, True, 0, -1, 0.5, 99, "", "c", "function_call", "x_output"])
    if dice.random() < 0.3:
        return [junk(dice, depth - 1) for _ in range(dice.randint(0, 2))]
    return {key: junk(dice, depth - 1) for key in dice.sample(keys, dice.randint(1, 4))}


@pytest.mark.parametrize("seed", range(12))
@on_a_loop
async def test_marks_of_any_shape_in_a_log_are_read_leniently(home, seed):
    dice = random.Random(seed)

    def marks():
        made = {"agentsItems": [junk(dice), junk(dice)]}
        odd = dice.sample(["agentsItems", "agentsEarly", "agentsBefore", "resumes"], 2)
        return made | {key: junk(dice) for key in odd}

    asked = {"type": "tool-call", "id": "c", "name": "pay", "arguments": "{}"}
    rows = logs.opening()
    for _ in range(3):
        reply = logs.message("assistant", [asked], logs.MODEL | marks())
        result = logs.message("tool", "Paid", {"kind": "tool", "callId": "c"} | marks())
        rows += [
            logs.row("assistant/message", logs.T | {"message": reply, "stream": []}, **APPEND),
            logs.row("tool/call", logs.T | {"callId": "c", "name": "pay", "arguments": "{}"}),
            logs.row("tool/result", logs.T | {"message": result | {"toolCallId": "c"}}, **APPEND),
        ]
    logs.put(home, logs.lines(*rows, *logs.closing()))
    with turnlog.open(home) as store, durable(store, "s") as memory:
        assert refusal("chat", {"model": "m", **store.inspect("s").request()}) is None
        await memory.session.add_items([call("pay", "c").model_dump()])
        for item in reversed(await memory.session.get_items()):
            assert type(item) is dict
            assert await memory.session.pop_item() == item
        assert await memory.session.get_items() == []


@pytest.mark.parametrize("depth", [150, 500, 700, 5000])
@on_a_loop
async def test_items_nested_to_any_depth_give_only_our_own_errors(home, depth):
    prompt = logs.message("user", "Hi", {"kind": "user", "agentsItems": [{"deep": "HERE"}]})
    rows = logs.lines(*logs.opening(), logs.row("user/message", prompt, **APPEND), *logs.closing())
    logs.put(home, b"".join(rows).replace(b'"HERE"', b"[" * depth + b"]" * depth))
    with suppress(turnlog.TurnlogError), turnlog.open(home) as store, durable(store, "s") as memory:
        assert list(await memory.session.pop_item()) == ["deep"]


@on_a_loop
async def test_history_comes_over_from_sqlite_session_even_while_a_call_awaits_approval(store):
    clerk = agent([call("pay")], [say("Paid")], [call("risky")], [say("Done")])
    with closing(SQLiteSession("s")) as old:
        await run(clerk, "Pay", session=old)
        state = approved(await run(clerk, "Risk it", session=old))
        with durable(store, "s") as memory:
            await memory.session.add_items(await old.get_items())
    with durable(store, "s") as memory:
        result = await run(clerk, state, **memory)
        assert await memory.session.get_items() == result.to_input_list()
    assert_sound(store)


@on_a_loop
async def test_a_frozen_sample_gives_its_items_and_can_be_carried_on(store, home):
    sample = Path(__file__).parents[1] / "samples/openai-agents"
    shutil.copytree(sample / "sessions", home / "sessions", dirs_exist_ok=True)
    async with durable(store, "s") as memory:
        assert await memory.session.get_items() == json.loads((sample / "items.json").read_bytes())
        assert (await run(agent([say("Welcome")]), "Thanks", **memory)).final_output == "Welcome"
    assert_sound(store)
