"""Where we differ from `SQLiteSession`, it is so that what happened is not forgotten."""

from contextlib import closing, suppress

import pytest
from agents import AgentsException, RunConfig, SQLiteSession, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from openai.types.responses import ResponseReasoningItem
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

import turnlog
from turnlog.integrations.openai_agents import durable
from turnlog.log.closers import OUTCOME_UNKNOWN_TEXT


async def both(store, scenario):
    """The items that a scenario leaves with us, and with the SDK's own session."""
    with durable(store, "s") as ours, closing(SQLiteSession("s")) as theirs:
        for arguments in (ours, {"session": theirs}):
            with suppress(AgentsException):
                await scenario(**arguments)
        items = await ours.session.get_items(), await theirs.get_items()
    assert_sound(store)
    return items


@pytest.mark.parametrize("streamed", [False, True])
@on_a_loop
async def test_a_failed_runs_calls_stay_on_record(store, streamed):
    async def scenario(**arguments):
        await run(agent([call("fatal")]), "Pay", streamed=streamed, **arguments)

    ours, theirs = await both(store, scenario)
    assert (outputs(ours), outputs(theirs)) == ({"fatal": OUTCOME_UNKNOWN_TEXT}, {})


@on_a_loop
async def test_a_step_that_an_output_guardrail_holds_back_is_on_record_while_it_waits(store):
    async def scenario(**arguments):
        clerk = agent([call("pay"), call("risky")], output_guardrails=[polite])
        clerk.tool_use_behavior = {"stop_at_tool_names": ["draw"]}
        await run(clerk, "Pay", **arguments)

    ours, theirs = await both(store, scenario)
    assert (outputs(ours)["pay"], outputs(theirs)) == ("{'paid': True}", {})


@pytest.mark.parametrize("tool", ["pay", "risky"])
@on_a_loop
async def test_there_is_no_difference_when_a_handoffs_filter_drops_a_step(store, tool):
    async def scenario(**arguments):
        clerk = agent([call(tool), call("transfer_to_other")], [say("Done")])
        clerk.handoffs = [handoff(clerk.clone(name="other"), input_filter=remove_all_tools)]
        if (result := await run(clerk, "Pay", **arguments)).interruptions:
            await run(clerk, approved(result), **arguments)

    ours, theirs = await both(store, scenario)
    assert ours == theirs
    assert tool not in outputs(ours)


@on_a_loop
async def test_reasoning_before_a_call_keeps_an_id_that_the_model_is_still_not_sent(store):
    async def scenario(**arguments):
        thought = ResponseReasoningItem(type="reasoning", id="rs_1", summary=[])
        clerk = agent([thought, call("pay")], [say("Paid")], [say("Welcome")])
        for prompt in ("Pay", "Thanks"):
            config = RunConfig(reasoning_item_id_policy="omit")
            await run(clerk, prompt, run_config=config, **arguments)
        assert "rs_1" not in str(clerk.model.last_call.input)

    ours, theirs = await both(store, scenario)
    assert ours[1].pop("id") == "rs_1"
    assert ours == theirs


@on_a_loop
async def test_a_held_step_that_a_filter_drops_is_dropped_whole_in_a_later_block(store):
    clerk = agent([call("pay"), call("risky"), call("transfer_to_other")], [say("Done")])
    clerk.output_guardrails, clerk.tool_use_behavior = [polite], {"stop_at_tool_names": ["draw"]}
    clerk.handoffs = [handoff(clerk.clone(name="other"), input_filter=remove_all_tools)]
    with durable(store, "s") as memory:
        state = approved(await run(clerk, "Pay", **memory))
    with durable(store, "s") as memory:
        await run(clerk, state, **memory)
        items = await memory.session.get_items()
    assert [item.get("role") for item in items] == ["user", "assistant"]


@on_a_loop
async def test_there_is_no_difference_when_a_guardrail_blocks_a_tools_answer(store):
    async def scenario(**arguments):
        clerk = agent([say("Wait"), call("rude")], output_guardrails=[polite])
        clerk.tools = [function_tool(lambda: "Rude", name_override="rude")]
        clerk.tool_use_behavior = "stop_on_first_tool"
        await run(clerk, "Pay", **arguments)

    ours, theirs = await both(store, scenario)
    assert ours == theirs
    assert "Rude" not in outputs(ours)["rude"]


@pytest.mark.parametrize("items", [[{"n": 2**60}], [{"n": float("nan")}], ["Hi"], {"role": "user"}])
@on_a_loop
async def test_items_that_a_log_cannot_hold_are_refused_whole(store, items):
    with durable(store, "s") as memory:
        with pytest.raises(turnlog.UsageError):
            await memory.session.add_items(items)
        assert await memory.session.get_items() == []
