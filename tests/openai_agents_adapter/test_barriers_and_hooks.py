import json
import shutil
from contextlib import suppress
from typing import Annotated

import pytest
from agents import (
    AgentHooks,
    AgentsException,
    CustomTool,
    RunHooks,
    RunState,
    ShellTool,
    function_tool,
)
from agents.lifecycle import RunHooksBase
from agents.testing.model import ModelStep, function_call
from openai.types.responses import ResponseCustomToolCall, ResponseFunctionShellToolCall
from pydantic import Field
from scripted_agents import agent, approved, assert_sound, call, on_a_loop, outputs, run, say
from support.processes import child
from support.writes import Writes

import turnlog
from turnlog.integrations.openai_agents import durable
from turnlog.log.closers import OUTCOME_UNKNOWN_TEXT

either_way = pytest.mark.parametrize("streamed", [False, True])


def written(writes):
    return [line.row.type for batch in writes.batches for line in batch]


@either_way
@on_a_loop
async def test_the_prompt_the_call_and_the_turn_are_each_on_disk_in_time(home, streamed):
    seen = []

    def ask(_):
        seen.append(written(writes))
        return [call("look")]

    look = function_tool(lambda: seen.append(written(writes)), name_override="look")
    clerk = agent(ModelStep.respond(ask), [say("Seen")], tools=[look])
    with turnlog.open(home, window_ms=600_000) as store:
        writes = Writes(store)
        with durable(store, "s") as memory:
            await run(clerk, "Look", streamed=streamed, **memory)
            assert written(writes)[-3:] == ["assistant/message", "step/end", "turn/end"]
    assert {"user/message", "request/header"} <= set(seen[0])
    assert seen[1][-2:] == ["assistant/message", "tool/call"]


@either_way
@on_a_loop
async def test_a_failed_barrier_stops_the_tool(store, streamed):
    writes, ran = Writes(store), []

    def ask(_):
        writes.failing = True
        return [call("pay")]

    pay = function_tool(lambda: ran.append(1), name_override="pay")
    with durable(store, "s") as memory:
        with pytest.raises(AgentsException, match="the disk is failing"):
            await run(
                agent(ModelStep.respond(ask), tools=[pay]), "Pay", streamed=streamed, **memory
            )
        writes.failing = False
    assert ran == []
    assert_sound(store)


def listener(heard):
    hooks = RunHooks()
    for name in (name for name in dir(RunHooksBase) if name.startswith("on_")):

        async def hear(*arguments, name=name, **named):
            heard.append((name, len(arguments), sorted(named)))

        setattr(hooks, name, hear)
    return hooks


@on_a_loop
async def test_every_hook_of_the_users_is_called_as_it_is_without_us(store):
    def clerk():
        first = agent([call("pay")], [call("transfer_to_other")], [say("Paid")])
        first.handoffs = [first.clone(name="other")]
        return first

    plain, wrapped = [], []
    await run(clerk(), "Pay", hooks=listener(plain))
    with durable(store, "s", hooks=listener(wrapped)) as memory:
        await run(clerk(), "Pay", **memory)
    assert wrapped == plain
    assert {name for name, *_ in wrapped} == {n for n in dir(RunHooksBase) if n.startswith("on_")}


@on_a_loop
async def test_a_hook_that_the_sdk_gains_later_is_passed_on(store, monkeypatch):
    monkeypatch.setattr(RunHooksBase, "on_novelty", lambda self: None, raising=False)
    with durable(store, "s", hooks=listener(heard := [])) as memory:
        await memory["hooks"].on_novelty()
    assert heard == [("on_novelty", 0, [])]


@on_a_loop
async def test_a_tool_that_the_users_hook_stops_is_not_in_doubt(store):
    class Veto(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            raise PermissionError("not today")

    with durable(store, "s", hooks=Veto()) as memory, pytest.raises(AgentsException):
        await run(agent([call("pay")]), "Pay", **memory)
    assert memory.unknown_calls == []


@on_a_loop
async def test_unknown_calls_stay_until_a_run_completes(store):
    for reply, left in ([call("fatal")], 1), (TimeoutError(), 1), ([say("Sorry")], 0):
        with durable(store, "s") as memory, suppress(AgentsException, TimeoutError):
            await run(agent(reply), "Pay", **memory)
        assert len(memory.unknown_calls) == left


@on_a_loop
async def test_adding_items_forgets_no_unknown_call(store):
    with durable(store, "s") as memory, suppress(AgentsException):
        await run(agent([call("fatal")]), "Pay", **memory)
    with durable(store, "s") as memory:
        said = [{"role": "assistant", "content": "Sorry"}, {"role": "user", "content": "Well?"}]
        await memory.session.add_items(said)
    assert [call.id for call in memory.unknown_calls] == ["fatal"]


@on_a_loop
async def test_popping_a_result_puts_no_call_in_doubt(store):
    with durable(store, "s") as memory:
        await run(agent([call("pay", id) for id in "abc"], [say("Paid")]), "Pay", **memory)
        while await memory.session.pop_item():
            assert memory.unknown_calls == []
    assert memory.unknown_calls == []
    assert_sound(store)


def shell(act, approval):
    action = {"commands": ["make pay"]}
    asked = ResponseFunctionShellToolCall(
        type="shell_call", id="sh_1", call_id="c", action=action, status="completed"
    )
    return ShellTool(executor=lambda _: act(), needs_approval=approval), asked


def custom(act, approval):
    asked = ResponseCustomToolCall(type="custom_tool_call", call_id="c", name="x", input="make pay")
    return CustomTool("x", "Pays.", lambda *_: act(), needs_approval=approval), asked


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("kind", [shell, custom])
@on_a_loop
async def test_the_model_is_told_of_other_local_tools_too(store, home, tmp_path, kind, approval):
    tool, asked = kind(lambda: str(shutil.copytree(home, tmp_path / "crashed")), approval)
    clerk = agent([asked], [say("Paid")], [say("I will check")], tools=[tool])
    with durable(store, "s") as memory:
        result = await run(clerk, "Pay", **memory)
        result = await run(clerk, approved(result), **memory) if approval else result
        assert await memory.session.get_items() == result.to_input_list()
    with turnlog.open(tmp_path / "crashed") as crashed, durable(crashed, "s") as memory:
        assert [call.id for call in memory.unknown_calls] == ["c"]
        await run(clerk, "Well?", **memory)
    sent = json.dumps(clerk.model.last_call.input)
    assert "make pay" in sent
    assert OUTCOME_UNKNOWN_TEXT in sent


@either_way
@on_a_loop
async def test_a_saved_run_cannot_be_resumed_twice(store, streamed):
    clerk = agent([call("risky")], [say("Done")])
    with durable(store, "s") as memory:
        saved = approved(await run(clerk, "Go", **memory)).to_string()
        await run(clerk, await RunState.from_string(clerk, saved), streamed=streamed, **memory)
        items = await memory.session.get_items()
        with pytest.raises(AgentsException, match="started once already"):
            await run(clerk, await RunState.from_string(clerk, saved), streamed=streamed, **memory)
        assert await memory.session.get_items() == items


@on_a_loop
async def test_an_approved_call_is_on_record_though_the_session_was_cleared_meanwhile(store):
    clerk = agent([call("risky")], [say("Done")])
    with durable(store, "s") as memory:
        state = approved(await run(clerk, "Go", **memory))
        await memory.session.clear_session()
        await run(clerk, state, **memory)
        assert outputs(await memory.session.get_items()) == {"risky": "Risked"}
    assert store.inspect("s").messages()[1]["tool_calls"][0]["function"]["name"] == "risky"


@either_way
@on_a_loop
async def test_an_approval_inside_an_agent_that_is_a_tool_pauses_the_outer_call(store, streamed):
    expert = agent([call("risky")], [say("Advice")]).as_tool("ask", "Asks.")
    clerk = agent(
        [function_call("ask", {"input": "Go"}, call_id="c")], [say("Done")], tools=[expert]
    )
    with durable(store, "s") as memory:
        state = approved(await run(clerk, "Go", streamed=streamed, **memory))
    assert memory.unknown_calls == []
    with durable(store, "s") as memory:
        result = await run(clerk, state, streamed=streamed, **memory)
        assert await memory.session.get_items() == result.to_input_list()
    assert_sound(store)


@on_a_loop
async def test_a_schema_that_a_log_cannot_hold_does_not_stop_the_run(store):
    @function_tool
    def count(up_to: Annotated[int, Field(lt=2**63)]):
        pass

    with durable(store, "s") as memory:
        assert (await run(agent([say("Hi")], tools=[count]), "Hi", **memory)).final_output == "Hi"


def test_a_mistake_in_setting_up_says_what_to_do(store, tmp_path):
    with pytest.raises(turnlog.UsageError, match="`with`"):
        dict(durable(store, "s"))
    with pytest.raises(turnlog.UsageError, match="a store and then an id"):
        durable("s", "memory.db")
    with pytest.raises(turnlog.UsageError, match="must be RunHooks"):
        durable(store, "s", hooks=AgentHooks())
    with turnlog.open(tmp_path / "old", format=0) as old:
        with pytest.raises(turnlog.UsageError, match="upgrade"):
            durable(old, "s").__enter__()
        old.session("s").close()


def test_a_missing_extra_says_what_to_install(home):
    code = """
        sys.modules["agents"] = None
        try:
            import turnlog.integrations.openai_agents
        except turnlog.MissingExtraError as error:
            print(error)
    """
    with child(code, home) as process:
        assert "install turnlog with the extra [openai-agents]" in process.stdout.read()
