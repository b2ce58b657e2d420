"""Each known shape of damage, built by hand, and what the model must see once it is mended."""

import copy
import shutil

from support import logs
from support.logs import MODEL, frame, line, message, row, text, user

from turnlog import doctor
from turnlog.log.closers import NOT_STARTED_TEXT, OUTCOME_UNKNOWN_TEXT

FOLDER = "--w--/s"
ONE, TWO = (["ask 1", "", "found 1", "answer 1"], ["ask 2", "", "found 2", "answer 2"])
GAP = "[Part of this conversation was lost here. Tools may have run meanwhile.]"
SHAPES = {}


def shape(kind, said=ONE + TWO, versions=(0, 4)):
    """`build(home, version)` makes the session "s". A kind of None means that it is healthy."""

    def register(build):
        for version in versions:
            SHAPES[f"v{version}-{build.__name__}"] = (build, version, kind, said)

    return register


def reply(version, place, content, id):
    data = place | {"message": message("assistant", content, dict(MODEL), id=id)}
    return row("assistant/message", data | ({"stream": []} if version else {}), surfaceOp="append")


def result(version, place, words, call="c", id="r", **members):
    body = {"toolCallId": call, "content": [text(words)]} | members
    source = {"kind": "tool", "callId": call}
    made = message("tool", [], source, id=id) | body
    if version < 4:
        made = message("user", [{"type": "tool-result"} | body], source, id=id)
    return row("tool/result", place | {"message": made}, surfaceOp="append")


def turn(version, number, word=None):
    word = word or number
    first, second = ({"turn": number, "step": step} for step in (1, 2))
    prompt, call = user(f"ask {word}"), {"name": "look", "arguments": "{}"}
    prompt["data"]["id"] = f"u{word}"
    config = {"header": {"config": {"provider": "p", "model": "m"}}, "reason": "initial"}
    head = [*logs.opening(version)[2:], prompt, row("request/header", config)]
    rows = [
        row("turn/start", {"turn": number}),
        row("step/start", first),
        *(head if number == 1 else [prompt]),
        reply(version, first, [{"type": "tool-call", "id": "c"} | call], f"a{word}"),
        row("tool/call", first | {"callId": "c"} | call),
        result(version, first, f"found {word}", id=f"r{word}"),
        row("step/end", first),
        row("step/start", second),
        reply(version, second, f"answer {word}", f"b{word}"),
        row("step/end", second),
        row("turn/end", {"turn": number, "reason": {"kind": "completed"}}),
    ]
    return copy.deepcopy(rows)


def talk(version):
    return turn(version, 1) + turn(version, 2)


def at(rows, type, number=0):
    return [index for index, item in enumerate(rows) if item["type"] == type][number]


def data(rows, type, number=0):
    return rows[at(rows, type, number)]["data"]


def lines(rows, version):
    return logs.lines(*rows, version=version, cwd="/w")


def put(home, version, stored, folder=FOLDER):
    """Rows, lines or bytes. Each line gets a frame of its own."""
    if not isinstance(stored, bytes):
        stored = lines(stored, version) if isinstance(stored[0], dict) else stored
        stored = b"".join(map(frame, stored))
    return logs.put(home, stored, version, zstd=True, folder=folder)


def edit(name, kind, change, said=ONE + TWO, versions=(0, 4)):
    """A shape that is a change to the rows of two sound turns."""

    def build(home, version):
        change(rows := talk(version), version)
        put(home, version, rows)

    build.__name__ = name
    shape(kind, said, versions)(build)


def inserting(*extra, before=("turn/start", 1)):
    def change(rows, version):
        index = at(rows, *before)
        rows[index:index] = copy.deepcopy(extra)

    return change


def sourced(source):
    return lambda rows, _: data(rows, "user/message").update(source=source)


def without(*types):
    return lambda rows, _: [rows.pop(at(rows, type)) for type in types]


def chunk(step, **members):
    return row("assistant/chunk", {"turn": 1, "step": step, "chunk": members})


def _flat_replay_state(rows, _):
    data(rows, "assistant/message")["message"]["source"]["replayState"] = {"kind": "k", "id": "1"}


def _miscited(rows, version):
    pieces = [chunk(2, type="text-delta", index=0, text=piece) for piece in ("answer", " 1")]
    inserting(*pieces, before=("assistant/message", 1))(rows, version)
    rows[at(rows, "assistant/message", 1)]["sourceEventSeqs"] = [at(rows, "assistant/chunk")]


def _blanked_id(rows, version):
    block = data(rows, "assistant/message")["message"]["content"][0]
    block.update(id="", name="")
    data(rows, "tool/call").update(callId="", name="")
    rows[at(rows, "tool/result")] = result(version, logs.T, "found 1", call="")
    delta = {"type": "tool-call-delta", "index": 0, "id": "c", "name": "look", "argumentsDelta": ""}
    if version:
        data(rows, "assistant/message")["stream"] = [{"type": "chunk", "time": 1, "chunk": delta}]
    else:
        rows.insert(at(rows, "assistant/message"), chunk(1, **delta))


def _id_twice(rows, version):
    data(rows, "assistant/message")["message"]["content"] *= 2
    again = rows[at(rows, "tool/call")], result(version, logs.T, "found again", id="again")
    inserting(*again, before=("step/end", 0))(rows, version)


def queued(rows):
    """The first prompt going into DSH's queue, and out again."""
    spliced = {"target": "next-turn", "start": 0, "inserted": [data(rows, "user/message")]}
    taken = spliced | {"removedCount": 1, "inserted": []}
    return [row("agent/inbox/spliced", spliced), row("agent/inbox/spliced", taken)]


def _queued_without_id(rows, _):
    del data(rows, "user/message")["id"]
    rows[:0] = queued(rows)


def _rewound(rows, version):
    types = ("user/message", "assistant/message", "tool/result")
    seqs = [n for n in range(at(rows, "turn/start", 1), len(rows)) if rows[n]["type"] in types]
    ends = dict(
        zip(("startSeq", "endSeq") if version else ("start", "end"), seqs[::3], strict=True)
    )
    marker = reply(version, {"turn": 2, "step": 0}, [], "rewind")
    rows.append(marker | {"surfaceOp": {"op": "replace"} | ends, "sourceEventSeqs": seqs})


def _pruned_while_idle(rows, _):
    seq = at(rows, "tool/result")
    shadow = {"shadowedRange": {"start": seq, "end": seq}, "shadowedSeqs": [seq]}
    op = {"op": "replace", "startSeq": seq, "endSeq": seq}
    short = result(4, logs.T, "cut", id="r1") | {"surfaceOp": op, "sourceEventSeqs": [seq]}
    inserting(row("compaction/prune", shadow | {"shadowedTokenCount": 1}), short)(rows, 4)


def _retries(rows, version):
    policy = {"provider": "p", "mode": "normal", "policyKey": "k", "maxRetries": 3, "delayMs": 1}
    policy |= {"failure": {"message": "busy", "code": "SERVER"}}
    for id in ("x", "y"):
        retry = logs.T | {"retryId": id, "retry": 1}
        pair = row("llm/retry", retry | policy), row("llm/retry-started", retry)
        inserting(*pair, before=("assistant/message", 0))(rows, version)


def _cut_off_arguments(rows, _):
    for call in data(rows, "assistant/message")["message"]["content"][0], data(rows, "tool/call"):
        call["arguments"] = '{"a":"x'


def _early_turn_end(rows, _):
    rows.insert(at(rows, "step/start", 1), rows.pop(at(rows, "turn/end")))


def _stray_reply(rows, version):
    inserting(reply(version, {"turn": 1, "step": 0}, [], "stray"))(rows, version)


PLUGIN, OLD = {"kind": "plugin", "plugin": "foo"}, {"versions": (0,)}
DESCRIPTOR = {"version": 2, "mode": "one-shot", "provider": "spawn", "label": "x"}
NULL_NAME = chunk(1, type="tool-call-delta", index=0, id="c", name=None, argumentsDelta="{}")
PRESET = row("permission/preset", {"preset": "read-only", "origin": "default"})

edit("preset_with_origin", "old-log", inserting(PRESET), **OLD)
edit("descriptor_2", "old-log", inserting(row("subagent/descriptor", DESCRIPTOR)), **OLD)
edit("summary_out_of_form", "old-log", sourced(PLUGIN | {"form": "relay", "summary": "x"}), **OLD)
edit("private_source_member", "old-log", sourced(PLUGIN | {"path": "/x"}), **OLD)
edit("own_source_kind", "old-log", sourced({"kind": "mcp-catalog"}), **OLD)
edit("null_name", "old-log", inserting(NULL_NAME, before=("assistant/message", 0)), **OLD)
edit("miscited_chunks", "old-log", _miscited, **OLD)
edit("flat_replay_state", None, _flat_replay_state, **OLD)
edit("ignorable_event", "unknown-event", inserting(row("x/y", {}, ignorable=True)), **OLD)
edit("many_unknown_events", "unknown-event", inserting(*[row("x/y", {})] * 300))
edit("unknown_on_surface", "unknown-event", inserting(row("x/y", {}, surfaceOp="append")))
edit("id_reused_in_another_turn", None, lambda rows, _: None)
edit("id_only_in_the_stream", "call-id", _blanked_id)
edit("id_twice", "call-id", _id_twice, [*ONE[:3], "found again", ONE[3], *TWO])
edit("queued_without_id", "malformed", _queued_without_id)
edit("taken_from_an_empty_queue", "malformed", lambda rows, _: rows.insert(0, queued(rows)[1]))
edit("plugin_source", "malformed", sourced(PLUGIN), versions=(4,))
edit(
    "no_stream", "malformed", lambda r, _: data(r, "assistant/message").pop("stream"), versions=(4,)
)
UNKNOWN, UNSTARTED = ([*ONE[:2], t, ONE[3], *TWO] for t in (OUTCOME_UNKNOWN_TEXT, NOT_STARTED_TEXT))
edit("started_call_unanswered", "no-result", without("tool/result"), UNKNOWN)
edit("unstarted_call_unanswered", "no-result", without("tool/call", "tool/result"), UNSTARTED)
edit("empty_reply_after_the_turn", "out-of-turn", _stray_reply)
edit("rewound_by_a_plugin", "out-of-turn", _rewound, ONE)
edit("pruned_while_idle", "out-of-turn", _pruned_while_idle, versions=(4,))
edit("steps_after_the_turn", "out-of-turn", _early_turn_end)
edit("retries_each_numbered_1", "out-of-turn", _retries)
edit("impossible_seq", "malformed", lambda rows, _: rows[-3].update(seq=2**63))
edit("half_emoji_in_an_id", "bad-request", lambda r, _: data(r, "user/message").update(id="\ud83d"))
edit("cut_off_arguments", "bad-request", _cut_off_arguments)


@shape("two-writers")
def closers_with_no_call_open(home, version):
    rows = talk(version)
    cut = at(rows, "step/start", 1) + 1
    ending = {"turn": 1, "reason": {"kind": "interrupted"}}
    closers = [row("step/end", {"turn": 1, "step": 2}), row("turn/end", ending)]
    theirs = lines([*rows[:cut], *closers, row("session/end-seed", {})], version)
    put(home, version, theirs + lines(rows, version)[cut + 1 :])


@shape("two-writers", ONE + TWO[:1])
def collision_with_no_turn_end_after(home, version):
    theirs = lines([*turn(version, 1), row("session/end-seed", {})], version)
    put(home, version, theirs + lines(talk(version), version)[len(theirs) - 1 :][:3])


@shape("two-writers", versions=(0,))
def packed_row_that_overlaps(home, version):
    rows = talk(0)
    index, run = at(rows, "assistant/message", 1), {"turn": 1, "step": 2, "index": 0}
    short = row("text-chunks", run | {"dt": [1, 1], "texts": ["a", "ns", "w"]})
    whole = row("text-chunks", run | {"dt": [1] * 4, "texts": ["a", "ns", "w", "er", " 1"]})
    rows[index]["sourceEventSeqs"] = list(range(index, index + 5))
    stored = lines([*rows[:index], whole, *rows[index:]], 0)
    stored.insert(index + 1, lines([*rows[:index], short], 0)[-1])
    put(home, 0, stored)


@shape("hole", [*ONE[:2], OUTCOME_UNKNOWN_TEXT, GAP, ONE[3], *TWO])
def deleted_call_and_result(home, version):
    stored, index = lines(rows := talk(version), version), at(rows, "tool/call") + 1
    put(home, version, stored[:index] + stored[index + 2 :])


@shape("hole", [GAP, *ONE, *TWO])
def queueing_of_a_prompt_lost(home, version):
    stored = lines(queued(talk(version)) + talk(version), version)
    put(home, version, stored[:1] + stored[2:])


@shape("hole", [GAP, *ONE, *TWO])
def taking_of_a_prompt_lost(home, version):
    stored = lines(queued(talk(version)) + talk(version), version)
    put(home, version, stored[:2] + stored[3:])


@shape("bad-framing")
def header_frame_removed(home, version):
    put(home, version, lines(talk(version), version)[1:])
    put(home, 4, [line(logs.header(4, id="neighbour", cwd="/w"))], "--w--/neighbour")


@shape("bad-framing", versions=(4,))
def header_only_in_an_older_generation(home, version):
    put(home, 0, turn(0, 1))
    put(home, 4, lines(talk(4), 4)[1:])


@shape("bad-framing", versions=(4,))
def empty_file_beside_an_older_generation(home, version):
    put(home, 0, talk(0))
    put(home, 4, b"")


@shape("bad-framing", versions=(4,))
def zeros_beside_an_older_generation(home, version):
    put(home, 0, talk(0))
    put(home, 4, bytes(4096))


@shape("wrong-place")
def plain_log_among_compressed(home, version):
    logs.put(home, lines(talk(version), version), version, folder=FOLDER)
    put(home, 4, [line(logs.header(4, id="neighbour", cwd="/w"))], "--w--/neighbour")


@shape("wrong-place")
def copied_under_another_name(home, version):
    folder = put(home, version, talk(version)).parent
    shutil.copytree(folder, folder.with_name("s copy"))


@shape("wrong-place")
def copy_that_is_the_longer(home, version):
    put(home, version, turn(version, 1))
    put(home, version, talk(version), "--x--/s")


@shape("wrong-place")
def log_loose_in_the_project(home, version):
    log = put(home, version, talk(version))
    log.rename(log.parents[1] / "s.jsonl.zstd")
    log.parent.rmdir()


@shape("old-log", versions=(0,))
def v0_header_under_a_v3_name(home, version):
    put(home, 3, lines(talk(0), 0))


@shape("stale-generation", versions=(0,))
def old_generation_is_the_longer(home, version):
    put(home, 0, talk(0))
    put(home, 4, turn(4, 1))


@shape("stale-generation", versions=(0,))
def generations_diverge(home, version):
    put(home, 0, turn(0, 1) + turn(0, 2, "other"))
    put(home, 4, talk(4))


@shape(None)
def backups_beside_the_log(home, version):
    log = put(home, version, talk(version))
    for suffix in (".bak.1", ".tmp"):
        log.with_name(log.name + suffix).write_bytes(b"anything")


@shape(None)
def ends_inside_the_last_frame(home, version):
    log = put(home, version, talk(version))
    log.write_bytes(log.read_bytes()[:-20])


def stored_bytes(home):
    files = (path for path in (home / "sessions").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != "session.lock"}


def kinds(store):
    return {f.kind for entry in store.list() for f in doctor.examine(store, entry).findings}
