"""The forms that a row may take on disk."""

import json
from codecs import BOM_UTF8

import pytest
from support.logs import (
    T,
    closing,
    frame,
    inspect,
    lines,
    load,
    opening,
    put,
    row,
    said,
    user,
    verify,
)

import turnlog

RUN = T | {"index": 0, "dt": [3, -1]}
TEXTS = RUN | {"texts": ["a", "b", "c"]}


@pytest.mark.parametrize("version", [0, 1])
def test_a_packed_row_stands_for_its_chunks(home, version):
    calls = row("tool-call-chunks", RUN | {"id": "c", "args": ["{", "", "}"]})
    session = load(home, *opening(0), row("text-chunks", TEXTS), calls, *closing(), version=version)
    events = list(session.events(3))
    assert [(e.seq, e.time) for e in events[:5]] == [(3, 8), (4, 7), (5, 5), (6, 8), (7, 7)]
    assert events[0].data == T | {"chunk": {"type": "text-delta", "index": 0, "text": "b"}}
    call = {"type": "tool-call-delta", "index": 0, "id": "c", "argumentsDelta": "{"}
    assert events[2].data["chunk"] == call


@pytest.mark.parametrize(
    "bad",
    [
        row("text-chunks", TEXTS | {"texts": ["a"]}),
        row("text-chunks", TEXTS | {"texts": ["a", "b", 3]}),
        row("text-chunks", TEXTS | {"id": "c"}),
        row("text-chunks", TEXTS | {"more": 1}),
        row("text-chunks", TEXTS | {"dt": [2**53, 0]}),
        row("text-chunks", TEXTS, more=1),
        row("tool-call-chunks", RUN | {"args": ["a", "b", "c"]}),
        row("plan/mode", {}, more=1),
        row("plan/mode", {}, time=2**53),
        row("plan/mode", {}, time=True),
        row("plan/mode", {"active": float("nan")}),
        row("plan/mode", {}, seq=1),
        row("plan/mode", {}, seq=3),
    ],
)
def test_a_malformed_row_before_the_end_of_a_turn_is_corrupt(home, bad):
    with pytest.raises(turnlog.CorruptLogError, match="seq 2"):
        load(home, *opening(0), bad, *closing(), version=0)


@pytest.mark.parametrize(("pack", "stored"), [(True, 1), (False, 0)])
def test_v0_packs_runs_of_three_unless_told_not_to(home, pack, stored):
    options = {"compression": "none", "pack_chunks": pack, "window_ms": 60_000}
    with turnlog.open(home, format=0, **options) as store, store.session("s") as session:
        with session.turn("hi") as turn, turn.step("p", "m") as step:
            for say, deltas in ((step.reasoning, "ab"), (step.text, "cde")):
                for delta in deltas:
                    say(delta)
        types = [json.loads(line)["type"] for line in b"".join(store.raw("s")).splitlines()]
        chunks = [e.data["chunk"] for e in store.events("s") if e.type == "assistant/chunk"]
    assert (types.count("text-chunks"), types.count("reasoning-chunks")) == (stored, 0)
    assert [chunk["text"] for chunk in chunks if "text" in chunk] == list("abcde")


def replacing_three(cites):
    swap = user("d", surfaceOp={"op": "replace", "start": 2, "end": 4}, sourceEventSeqs=cites)
    return [*opening(0), user("a"), user("b"), user("c"), swap, *closing()]


def test_a_range_of_seqs_is_inclusive(home):
    session = load(home, *replacing_three([0, [2, 4]]), version=0)
    assert said(session) == ["d"]
    assert next(session.events(5)).source_seqs == [0, 2, 3, 4]


@pytest.mark.parametrize(
    "cites", [[[4, 2]], [[2, 5]], [[2, 2**52]], [[2, 3, 4]], [[2, 4], 0], [[2, 4], [2, 4]], [2, 3]]
)
def test_a_bad_list_of_seqs_is_corrupt(home, cites):
    with pytest.raises(turnlog.CorruptLogError, match="seq 5"):
        load(home, *replacing_three(cites), version=0)


def test_half_an_emoji_and_a_raw_line_separator_survive_the_disk(store):
    words = "é\u2028 \ud83d \\\udc00 😀"
    with store.session("s") as session, session.turn(words):
        pass
    assert said(store.inspect("s")) == [words]
    assert "é\u2028 \\ud83d".encode() in b"".join(store.raw("s"))


def test_json_is_read_as_javascript_reads_it(home):
    content = b"".join(lines(*opening(), user("one", seq=3.0, time=-5.0), *closing()))
    put(home, content.replace(b'"text": "one"', b'"text": "lost", "text": "t\xffo"'))
    assert (said(inspect(home)), verify(home).faults) == (["t\ufffdo"], ())


def test_unknown_members_blocks_and_ignorable_events_are_kept(home):
    odd = user([{"type": "hologram", "depth": 3}])
    odd["data"]["mood"] = "calm"
    session = load(home, *opening(), odd, row("x/y", [1], ignorable=True), *closing())
    assert session.messages("dsh") == [odd["data"]]
    assert next(session.events(4)) == turnlog.Event("x/y", 4, 5, [1], ignorable=True)


@pytest.mark.parametrize("zstd", [False, True])
@pytest.mark.parametrize(
    ("edit", "warned"),
    [
        pytest.param(lambda rows: [r.replace(b"\n", b"\r\n") for r in rows], False, id="crlf"),
        pytest.param(lambda rows: [BOM_UTF8 + rows[0], *rows[1:]], True, id="bom"),
        pytest.param(lambda rows: [b"\n" + rows[0], *rows[1:]], True, id="blank-first"),
        pytest.param(lambda rows: [rows[0], *(b" \r\n" + r for r in rows[1:])], True, id="blanks"),
    ],
)
def test_a_log_that_an_editor_saved_reads_the_same_and_can_be_carried_on(home, zstd, edit, warned):
    edited = edit(lines(*opening(), user("one"), *closing()))
    put(home, map(frame, edited) if zstd else edited, zstd=zstd)
    with turnlog.open(home) as store:
        with store.session("s") as session, session.turn("two"):
            assert not session.recovery
        report = store.verify("s")
    assert said(inspect(home)) == ["one", "two"]
    assert (report.ok, bool(report.faults)) == (True, warned)
