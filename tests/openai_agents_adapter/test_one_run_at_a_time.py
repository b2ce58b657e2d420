import asyncio
from contextlib import closing, suppress

import pytest
from agents import AgentsException, Runner, function_tool
from scripted_agents import agent, approved, assert_sound, call, on_a_loop, outputs, run, say

import turnlog
from turnlog.integrations.openai_agents import durable

either_way = pytest.mark.parametrize("streamed", [False, True])


def waiter(approval=False):
    inside, go = asyncio.Event(), asyncio.Event()

    @function_tool(needs_approval=approval)
    async def wait():
        inside.set()
        await go.wait()
        return "Waited"

    return agent([call("wait")], [say("First")], tools=[wait]), inside, go


def prompts(items):
    return [item["content"] for item in items if item.get("role") == "user"]


@either_way
@pytest.mark.parametrize("resumed", [False, True])
@on_a_loop
async def test_nothing_else_may_write_while_a_run_is_inside_a_tool(store, streamed, resumed):
    clerk, inside, go = waiter(resumed)
    with durable(store, "s") as memory:
        input = approved(await run(clerk, "One", **memory)) if resumed else "One"
        first = asyncio.create_task(run(clerk, input, streamed=streamed, **memory))
        await inside.wait()
        for intrusion in (
            run(agent([say("Second")]), "Two", streamed=streamed, **memory),
            asyncio.to_thread(asyncio.run, run(agent([say("Second")]), "Two", **memory)),
            memory.session.add_items([{"role": "user", "content": "Two"}]),
            memory.session.pop_item(),
            memory.session.clear_session(),
            durable(store, "s").__aenter__(),
        ):
            with pytest.raises(turnlog.SessionLockedError):
                await intrusion
        assert prompts(await memory.session.get_items()) == ["One"]
        go.set()
        assert (await first).to_input_list() == await memory.session.get_items()
    assert_sound(store)


@either_way
@on_a_loop
async def test_of_runs_that_begin_together_one_goes_ahead(store, streamed):
    with durable(store, "s") as memory:
        runs = [run(agent([say(n)]), n, streamed=streamed, **memory) for n in "abc"]
        first, *others = await asyncio.gather(*runs, return_exceptions=True)
        assert [type(error) for error in others] == [turnlog.SessionLockedError] * 2
        assert await memory.session.get_items() == first.to_input_list()


@either_way
@on_a_loop
async def test_a_run_may_follow_a_failed_one_whose_task_lives_on(store, streamed):
    with durable(store, "s") as memory:
        with pytest.raises(AgentsException):
            await run(agent([call("slow"), call("fatal")]), "One", streamed=streamed, **memory)
        await asyncio.create_task(run(clerk := agent([say("Fine")]), "Two", **memory))
    assert "unknown" in outputs(clerk.model.last_call.input)["fatal"]
    assert_sound(store)


@on_a_loop
async def test_a_run_may_follow_a_cancelled_one_at_once(store):
    clerk, inside, _ = waiter()
    with durable(store, "s") as memory:
        first = Runner.run_streamed(clerk, "One", **memory)
        await inside.wait()
        first.cancel()
        await run(clerk, "Two", **memory)
    assert "unknown" in outputs(clerk.model.last_call.input)["wait"]
    assert_sound(store)


def test_runs_follow_each_other_without_a_loop_of_the_users(store):
    clerk = agent([say("A")], TimeoutError(), [say("C")], [say("D")])
    with closing(asyncio.new_event_loop()) as loop, durable(store, "s") as memory:
        asyncio.set_event_loop(loop)
        for prompt in "abc":
            with suppress(TimeoutError):
                Runner.run_sync(clerk, prompt, **memory)
        asyncio.run(Runner.run(clerk, "d", **memory))
    assert prompts(clerk.model.last_call.input) == list("abcd")
    assert_sound(store)
