import pytest
from support.logs import MODEL, T, closing, load, opening, row, said, text, user, verify

import turnlog

USER = {"kind": "user"}
FAILURE = {"message": "no", "code": "X"}


def test_messages_with_no_id_or_role_get_them(home):
    call = {"type": "tool-call", "id": "c", "name": "f", "arguments": "{}"}
    result = T | {"callId": "c", "content": [text("long")], "isError": False}
    steering = {"turn": 1, "content": [text("left")], "source": USER}
    reply = T | {"content": [text("yo"), call], "provenance": {"provider": "p", "model": "m"}}
    shorten = {"surfaceOp": {"op": "replace", "start": 6, "end": 6}, "sourceEventSeqs": [6]}
    session = load(
        home,
        row("turn/start", {"turn": 1, "trigger": {"kind": "message"}}),
        row("step/start", T),
        row("user/message", {"content": [text("hi")], "source": USER}, surfaceOp="append"),
        row("steering/message", steering, surfaceOp="append"),
        row("assistant/message", reply, surfaceOp="append"),
        row("tool/call", T | {"callId": "c", "name": "f", "arguments": "{}"}),
        row("tool/result", result, surfaceOp="append"),
        row("tool/result", result | {"content": [text("short")]}, **shorten),
        row("steering/message", {"turn": 1, "message": user("right")["data"]}, surfaceOp="append"),
        *closing(),
        version=0,
    )
    history = session.messages("dsh")
    assert said(session) == ["hi", "left", "yo", "short", "right"]
    assert [m["id"] for m in history] == [*(f"legacy-message:s:{n}" for n in (2, 3, 4, 6)), "m"]
    assert [m["role"] for m in history] == ["user", "user", "assistant", "tool", "user"]
    assert history[2]["source"] == MODEL
    assert next(session.events()).data == {"turn": 1}
    assert verify(home).faults == ()


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ({"kind": "aborted"}, {"kind": "aborted", "reason": {"kind": "legacy"}}),
        ({"kind": "disposed"}, {"kind": "aborted", "reason": {"kind": "disposed"}}),
        ({"kind": "error", "step": 1, "failure": FAILURE}, {"kind": "error", "error": FAILURE}),
        (
            {"kind": "error", "step": 1, "message": "no"},
            {"kind": "error", "error": {"message": "no", "code": "UNKNOWN"}},
        ),
    ],
)
def test_an_old_end_reason_reads_as_todays(home, stored, read):
    *_, end = load(home, *opening(0), *closing(stored), version=0).events()
    assert end.data["reason"] == read


def test_an_old_compaction_gets_todays_names_and_one_id(home):
    ends = [row("compact/start", {"turn": 1}), row("compact/end", {"turn": 1, "error": "no"})]
    events = list(load(home, *opening(0), *ends, *closing(), version=0).events())[2:4]
    assert [event.type for event in events] == ["compaction/start", "compaction/end"]
    assert {event.data["compactionId"] for event in events} == {"legacy-compaction:s:2"}


@pytest.mark.parametrize(
    "retired",
    [
        row("request/header-delta", {}),
        row("mode/set", {}),
        row("request/header", {"header": {}, "reason": "fallback"}),
    ],
)
def test_a_retired_event_is_unsupported_and_not_corrupt(home, retired):
    with pytest.raises(turnlog.UnsupportedFormatError, match="seq 2"):
        load(home, *opening(0), retired, version=0)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_generations_between_are_read_and_left_untouched(home, version):
    keys = ("startSeq", "endSeq") if version == 3 else ("start", "end")
    swap = user("b", surfaceOp={"op": "replace"} | dict.fromkeys(keys, 2), sourceEventSeqs=[2])
    session = load(home, *opening(version), user("a"), swap, version=version)
    assert (said(session), session.status) == (["b"], "interrupted")
    before = sorted(home.rglob("*"))
    with turnlog.open(home) as store, pytest.raises(turnlog.UnsupportedFormatError):
        store.session("s")
    assert sorted(home.rglob("*")) == before
