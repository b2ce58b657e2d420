"""One measurement each, in a process of its own: `probes.py NAME ARGS...` prints a line of JSON.

Everything goes through public interfaces with default settings. Imports are not timed.
"""

import asyncio
import itertools
import json
import os
import sqlite3
import statistics
import sys
import threading
import time
from pathlib import Path
from time import perf_counter as now

import turnlog

POINTS = 6  # Durable points in a turn: three model requests, two tools and the end.


def turns(workload, count):
    with open(workload) as lines:
        sample = [json.loads(line) for line in itertools.islice(lines, int(count))]
    return itertools.islice(itertools.cycle(sample), int(count))


def messages_of(turn):
    """The turn's six messages as Responses API items, each in the batch of its durable point."""
    yield [{"role": "user", "content": turn["user"]}]
    for step in turn["steps"]:
        said = [{"role": "assistant", "content": step["text"]}]
        if tool := step.get("tool"):
            named = {"call_id": tool["callId"]}
            call = {"type": "function_call", "name": tool["name"], "arguments": tool["args"]}
            yield [*said, call | named]
            yield [{"type": "function_call_output", "output": tool["result"]} | named]
        else:
            yield said


def per_step(seconds):
    """From the time of each turn to milliseconds for a durable step."""
    ms = [1000 * each / POINTS for each in seconds]
    ends = max(1, min(100, len(ms) // 10))
    early, late = statistics.median(ms[1 : ends + 1]), statistics.median(ms[-ends:])
    return {"ms": statistics.median(ms), "early_ms": early, "late_ms": late}


def size_of(*paths):
    found = [each for path in map(Path, paths) for each in (path, *path.rglob("*"))]
    return sum(path.stat().st_size for path in found if path.is_file())


def peak_mb():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def play(session, turn):
    """Record one turn, and return the seconds spent entering and leaving its blocks."""
    inside, began = 0.0, now()
    with session.turn(turn["user"]) as opened:
        for reply in turn["steps"]:
            with opened.step(provider="deepseek", model="deepseek-chat") as step:
                start = now()
                for delta in reply["deltas"]:
                    step.text(delta)
                step.usage(1000, 100)
                tool = reply.get("tool")
                call = tool and step.tool_call(tool["callId"], tool["name"], tool["args"])
                inside += now() - start
                if call:
                    with step.run(call) as run:
                        start = now()
                        run.result(tool["result"])
                        inside += now() - start
    return now() - began - inside


def write(location, workload, count, format=4, id="bench"):
    blocks, whole = [], []
    with turnlog.open(location, format=int(format)) as store, store.session(id) as session:
        for turn in turns(workload, count):
            start = now()
            blocks.append(play(session, turn))
            whole.append(now() - start)
        session.flush()
        size = store.stat(id).size
    sizes = {"bytes": size, "cache_bytes": size_of(f"{location}/cache")}
    return per_step(blocks) | {"whole_ms": per_step(whole)["ms"]} | sizes


def write_bare(path, workload, count):
    seconds, fd = [], os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for turn in turns(workload, count):
        lines = [json.dumps(batch).encode() + b"\n" for batch in messages_of(turn)]
        start = now()
        for line in lines:
            os.write(fd, line)
            os.fdatasync(fd)
        seconds.append(now() - start)
    return per_step(seconds)


def _agents_session(path):
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    from agents import SQLiteSession

    with sqlite3.connect(":memory:") as db:
        assert db.execute("PRAGMA synchronous").fetchone() == (2,), "peers must sync every commit"
    return lambda: SQLiteSession("bench", path)


def write_agents(path, workload, count):
    async def main(session):
        seconds = []
        for turn in turns(workload, count):
            batches, start = list(messages_of(turn)), now()
            for batch in batches:
                await session.add_items(batch)
            seconds.append(now() - start)
        session.close()
        return per_step(seconds) | {"bytes": size_of(path, f"{path}-wal")}

    return asyncio.run(main(_agents_session(path)()))


def write_langgraph(path, workload, count, saver="sqlite"):
    """The same turns through a graph of a model node and a tool node, so the graph is timed too."""
    os.environ["LANGSMITH_TRACING"] = "false"
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langgraph.graph import END, START, MessagesState, StateGraph

    script = []

    def model(state):
        reply = script[0] if script[0].get("tool") else script.pop(0)
        tools = [reply["tool"]] if reply.get("tool") else []
        calls = [
            {"id": t["callId"], "name": t["name"], "args": json.loads(t["args"])} for t in tools
        ]
        return {"messages": [AIMessage(reply["text"], tool_calls=calls)]}

    def tools(state):
        tool = script.pop(0)["tool"]
        return {"messages": [ToolMessage(tool["result"], tool_call_id=tool["callId"])]}

    builder = StateGraph(MessagesState).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges(
        "model", lambda s: "tools" if s["messages"][-1].tool_calls else END
    )
    if saver == "sqlite":
        from langgraph.checkpoint.sqlite import SqliteSaver

        held = sqlite3.connect(path, check_same_thread=False)
        graph = builder.compile(SqliteSaver(held))
    else:
        from turnlog.integrations.langgraph import TurnlogSaver

        held = turnlog.open(path)
        graph = builder.compile(TurnlogSaver(held))
    seconds, config = [], {"configurable": {"thread_id": "bench"}}
    for turn in turns(workload, count):
        script[:], start = turn["steps"], now()
        graph.invoke({"messages": [HumanMessage(turn["user"])]}, config, durability="sync")
        seconds.append(now() - start)
    held.close()
    stored = size_of(path if saver == "sqlite" else f"{path}/sessions")
    return per_step(seconds) | {"bytes": stored, "cache_bytes": size_of(f"{path}/cache")}


def delta(location, count):
    """Long enough that the timed writes of the batches fall inside it."""
    with turnlog.open(location) as store, store.session() as session, session.turn("go") as turn:  # noqa: SIM117
        with turn.step(provider="deepseek", model="deepseek-chat") as step:
            start = now()
            for _ in range(int(count)):
                step.text("hello ")
            return {"us": (now() - start) * 1e6 / int(count)}


def resume(location, id="bench"):
    start = now()
    with turnlog.open(location) as store, store.session(id) as session:
        messages = session.messages("openai")
        return {"ms": 1000 * (now() - start), "rss_mb": peak_mb(), "messages": len(messages)}


def resume_agents(path):
    async def main(make):
        start = now()
        items = await make().get_items()
        return {"ms": 1000 * (now() - start), "messages": len(items)}

    return asyncio.run(main(_agents_session(path)))


def write_compacted(location, workload, count):
    """A v0 log that is compacted every 50 turns, and so ends with about 300 messages."""
    from turnlog.compaction import compact

    with turnlog.open(location, format=0) as store, store.session("bench") as session:
        for number, turn in enumerate(turns(workload, count)):
            if number and number % 50 == 0:
                compact(session, lambda messages, turn=turn: turn["steps"][0]["text"])
            play(session, turn)
    return {}


def listing(location):
    start = now()
    with turnlog.open(location) as store:
        count = len(store.list())
    return {"ms": 1000 * (now() - start), "sessions": count}


def crowd(location, workload, sessions, count):
    """Many sessions streaming at once on one event loop, each yielding after every ten deltas."""
    sample, peak = list(turns(workload, count)), {"threads": 0, "descriptors": 0, "stall_ms": 0}

    async def agent(store, id):
        async with store.asession(id) as session:
            for turn in sample:
                async with session.turn(turn["user"]) as opened:
                    for reply in turn["steps"]:
                        async with opened.step("deepseek", "deepseek-chat") as step:
                            for number, piece in enumerate(reply["deltas"]):
                                step.text(piece)
                                if number % 10 == 0:
                                    await asyncio.sleep(0)
                            if tool := reply.get("tool"):
                                call = step.tool_call(tool["callId"], tool["name"], tool["args"])
                                async with step.run(call) as run:
                                    run.result(tool["result"])

    async def watch(before):
        for tick in itertools.count():
            start = now()
            await asyncio.sleep(0.005)
            peak["stall_ms"] = max(peak["stall_ms"], 1000 * (now() - start - 0.005))
            peak["threads"] = max(peak["threads"], threading.active_count())
            if tick % 20 == 0:
                opened = len(os.listdir("/proc/self/fd")) - before
                peak["descriptors"] = max(peak["descriptors"], opened)

    async def main():
        watcher = asyncio.create_task(watch(len(os.listdir("/proc/self/fd"))))
        async with turnlog.open(location) as store:
            start = now()
            await asyncio.gather(*(agent(store, f"s{n}") for n in range(int(sessions))))
            seconds = now() - start
        watcher.cancel()
        return peak | {"steps_per_s": int(sessions) * len(sample) * POINTS / seconds}

    return asyncio.run(main())


def fleet(location, workload, start_at, seconds):
    """One of several writers that all begin at the same moment."""
    steps, sample = 0, itertools.cycle(list(turns(workload, 200)))
    with turnlog.open(location) as store, store.session() as session:
        time.sleep(max(0, float(start_at) - time.time()))
        while time.time() < float(start_at) + float(seconds):
            play(session, next(sample))
            steps += POINTS
    return {"steps_per_s": steps / float(seconds)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
