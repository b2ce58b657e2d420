"""Logs built by hand, in the shape that they have on disk, and with none of the product's code."""

import json
from contextlib import suppress

import zstandard

import turnlog

T = {"turn": 1, "step": 1}
MODEL = {"kind": "model", "provider": "p", "model": "m"}


def header(version=4, **members):
    line = {"type": "session", "version": version, "id": "s", "createdAt": 1, "delegationDepth": 0}
    return line | ({} if version in (0, 1) else {"isSeeded": False}) | members


def row(type, data, **envelope):
    return {"type": type, "data": data} | envelope


def text(words):
    return {"type": "text", "text": words}


def message(role, content, source, **members):
    content = [text(content)] if isinstance(content, str) else content
    return {"id": "m", "role": role, "content": content, "source": source} | members


def user(content, **envelope):
    data = message("user", content, {"kind": "user"})
    return row("user/message", data, **{"surfaceOp": "append"} | envelope)


def opening(version=4):
    """The rows up to the first place where a message may stand."""
    rows = [row("turn/start", {"turn": 1}), row("step/start", T)]
    head = T | {"message": message("system", [], {"kind": "system-prompt"})}
    return [*rows, row("system/message", head, surfaceOp="append")] if version == 4 else rows


def closing(reason=None):
    ending = {"turn": 1, "reason": reason or {"kind": "completed"}}
    return [row("step/end", T), row("turn/end", ending)]


def lines(*rows, version=4, **members):
    """The header and the rows, numbered in order unless they bring a seq of their own."""
    numbered, seq = [header(version, **members)], 0
    for item in rows:
        if item["type"].endswith("-chunks"):
            numbered.append({"type": item["type"], "seq0": seq, "time0": 5} | item)
            seq += len(item["data"]["dt"]) + 1
        else:
            numbered.append({"seq": seq, "time": 5} | item)
            seq += 1
    return [line(value) for value in numbered]


def line(value):
    return json.dumps(value).encode() + b"\n"


def frame(content, checksum=True):
    return zstandard.ZstdCompressor(write_checksum=checksum).compress(content)


def put(home, content, version=4, zstd=False, folder="_no-cwd/s"):
    """Make these bytes, or this list of them, a session's log."""
    name = f"session{f'.v{version}' if version else ''}.jsonl{'.zstd' if zstd else ''}"
    path = home / "sessions" / folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else b"".join(content))
    return path


def inspect(home, id="s"):
    with turnlog.open(home) as store:
        return store.inspect(id)


def verify(home, id="s"):
    with turnlog.open(home) as store:
        return store.verify(id)


def load(home, *rows, version=4, **members):
    put(home, lines(*rows, version=version, **members), version)
    return inspect(home)


def said(conversation):
    """The text of each message that the model would see."""
    return ["".join(b.get("text", "") for b in m["content"]) for m in conversation.messages("dsh")]


def converse(session):
    """Three turns through the public blocks: parallel calls, a failed step, and a new prompt."""
    tools = [{"name": "look", "description": "Looks.", "parameters": {"type": "object"}}]
    with session.turn("Compare 里昂 and Nice 🚆") as turn:
        with turn.step("p", "m", system="Be brief.", tools=tools, context_window=9000) as step:
            step.reasoning("Two lookups.")
            for delta in ("I ", "will ", "look", "."):
                step.text(delta)
            lyon, nice = step.tool_call("c1", "look", {"q": "Lyon"}), step.tool_call("c2", "look")
            step.usage(12, 7, cache_read_tokens=3)
            with step.run(lyon) as first, step.run(nice) as second:
                second.result("No such place", is_error=True)
                first.result("Rain", meta={"ms": 4})
        with turn.step() as step:
            step.text("It rains in Lyon.")
    with suppress(TimeoutError), session.turn("And Paris?") as turn, turn.step() as step:
        step.text("In Par")
        raise TimeoutError("the model went quiet")
    with session.turn("Try again") as turn, turn.step(system="Be kind.") as step:
        step.text("Sun in Paris.")
