"""Drives a goal in forked workers, and kills them. Prints how many it killed.

It is a process of its own, since forking is only safe where there are no threads.
"""

import os
import random
import select
import signal
import sys
import time
import traceback
from functools import partial

import turnlog
from turnlog import goals
from turnlog.agent.loop import Agent, Tool
from turnlog.agent.model import Model
from turnlog.compaction import Compactor

JOB = {"type": "function", "function": {"name": "job", "parameters": {"type": "object"}}}


def output(name, size):
    return f"{name}: " + "line of output 输出\n" * size


def work(home, ledger, model, turns, doomed_round, ready):
    def job(arguments):
        with open(ledger, "a") as file:
            file.write(arguments["name"] + "\n")
        return output(**arguments)

    def announce():
        if aims.current.rounds_started >= doomed_round:
            os.write(ready, b".")

    with turnlog.open(home) as store, store.session("soak") as session:
        aims = goals.Goals(session)
        assert not aims.armed
        if aims.current:
            aims.resume()
        else:
            aims.create("Do every job", max_rounds=2 * turns)
        tools = [
            Tool(t, partial(goals.call_tool, aims, t["function"]["name"])) for t in goals.TOOLS
        ]
        agent = Agent(
            session=session,
            model=model,
            compactor=Compactor(model.summarize),
            system="Work.",
            window=8000,
            tools=[Tool(JOB, job), *tools],
        )
        goals.drive(aims, agent.work, until=announce)


def main(home, ledger, url, turns, kills):
    turns, chance, model = int(turns), random.Random(1), Model("m", url, None)
    model.summarize([{"role": "user", "content": "Load all that the SDK loads late."}])
    doomed, killed = sorted(chance.randrange(turns * 19 // 20) for _ in range(int(kills))), 0
    for doomed_round in [*doomed, 2 * turns]:
        waiting, ready = os.pipe()
        if not (pid := os.fork()):
            try:
                work(home, ledger, model, turns, doomed_round, ready)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        os.close(ready)
        if doomed_round < turns:
            if chance.random() > 0.1:  # The rest die as they open and mend the log.
                select.select([waiting], [], [])
            time.sleep(chance.uniform(0, 0.1))
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        killed += status == -signal.SIGKILL
        os.close(waiting)
    print(killed)


if __name__ == "__main__":
    main(*sys.argv[1:])
