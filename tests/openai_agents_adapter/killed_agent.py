"""Runs an agent in a process of its own for each line of input. The SDK is imported only once."""

import asyncio
import json
import os
import signal
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from agents import (
    AgentsException,
    RunHooks,
    RunState,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from scripted_agents import agent, approved, call, pay, polite, run, say

import turnlog
from turnlog.integrations.openai_agents import durable


async def act(folder, *, prompt=None, calls=(), theirs=False, die=False, **options):
    """With no prompt, the run that was saved in `folder` goes on."""
    folder, report = Path(folder), {}

    async def charge():
        with (folder / "charges").open("a") as charges:
            charges.write("x")
        if die:
            if "pay" in calls:
                await finished.wait()
            os.kill(os.getpid(), signal.SIGKILL)
        return "Charged"

    class Watch(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            finished.set()

    finished = asyncio.Event()
    clerk = agent(
        *[[call(name) for name in calls]] * bool(calls),
        [say("Done")],
        tools=[pay, function_tool(charge, needs_approval=options.get("approval", False))],
        output_guardrails=[polite] * options.get("guarded", False),
    )
    if clerk.output_guardrails:  # The SDK then holds a paused step back.
        clerk.tool_use_behavior = {"stop_at_tool_names": ["other"]}
    with ExitStack() as stack:
        memory = {"session": SQLiteSession("s", folder / "theirs.db"), "hooks": Watch()}
        if not theirs:
            store = stack.enter_context(turnlog.open(folder / "home"))
            memory = stack.enter_context(durable(store, "s", hooks=Watch()))
            report["unknown"] = [call.id for call in memory.unknown_calls]
        input = prompt or await RunState.from_string(clerk, (folder / "state").read_text())
        try:
            result = await run(clerk, input, streamed=options.get("streamed", False), **memory)
        except AgentsException as error:
            return report | {"error": str(error)}
        if result.interruptions:
            (folder / "state").write_text(approved(result).to_string())
        items = await memory["session"].get_items()
        return report | {"sent": clerk.model.last_call.input, "items": items}


if __name__ == "__main__":
    set_tracing_disabled(True)
    for streamed in (False, True):  # So that no child has to build the SDK's schemas again.
        asyncio.run(run(agent([call("broken")], [say("Warm")]), "Hi", streamed=streamed))
    for line in sys.stdin:
        if not (pid := os.fork()):
            try:
                print(json.dumps(asyncio.run(act(**json.loads(line)))), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            print(status, flush=True)
