"""The real DSH carries on our sessions, and we carry on its turns. One process serves many."""

import io
import signal
import subprocess
import sys
from contextlib import suppress

import PIL.Image
import pytest
from support.dsh import TODAY, as_closers, as_oracle, running, without_free_wording
from support.logs import converse, inspect, verify

import turnlog

pytestmark = pytest.mark.slow

KILLED = """
import os, signal, sys, turnlog
home, format, compression, place = sys.argv[1:]
def reach(here):
    if here == place:
        os.kill(os.getpid(), signal.SIGKILL)
session = turnlog.open(home, format=int(format), compression=compression).session(place)
with session.turn("Book it") as turn, turn.step("p", "m", system="Be brief.") as step:
    reach("step")
    for delta in ("I ", "will ", "book"):
        step.text(delta)
    if place == "stream":
        session.flush()
    reach("stream")
    first, second = step.tool_call("c1", "book"), step.tool_call("c2", "pay")
    with step.run(first) as run:
        reach("run")
        run.result("Booked")
    with step.run(second) as run:
        run.result("Paid")
reach("turn")
"""
MESSAGES_KEPT = {"step": 1, "stream": 1, "run": 4, "turn": 4}


def picture(colour):
    data = io.BytesIO()
    PIL.Image.new("RGB", (8, 8), colour).save(data, "PNG")
    return turnlog.Image(data.getvalue(), f"{colour}.png")


def write_sessions(home, format, compression, pack, images):
    with turnlog.open(home, format=format, compression=compression, pack_chunks=pack) as store:
        with store.session("talk") as session:
            converse(session)
            with suppress(KeyboardInterrupt), session.turn("More") as turn, turn.step() as step:
                step.text("Half an ans")
                raise KeyboardInterrupt
            with suppress(KeyboardInterrupt), session.turn("Do it") as turn, turn.step() as step:
                started, _ = step.tool_call("c1", "look"), step.tool_call("c2", "look", '{"q":"x')
                with step.run(started):
                    raise KeyboardInterrupt
            with suppress(OSError), session.turn("Again") as turn, turn.step() as step:
                call = step.tool_call("c3", "look")
                with step.run(call):
                    raise OSError("no network")
            with session.turn("At length") as turn, turn.step("p", "m") as step:
                cut_short = {"delta": {"content": "Once upon"}, "finish_reason": "length"}
                step.record([{"choices": [cut_short]}])
            with session.turn("A turn with no step"):
                pass
            session.rename("Weather")
            first = {event.type: event.seq for event in reversed(list(session.events()))}
        store.fork("talk", "fork")
        store.fork("fork", "fork-early", at=first["turn/end"])
        if format == 4:
            store.fork("talk", "fork-mid-turn", at=first["tool/call"])
            with store.session("own-event") as session:
                session.append("plugin:app/note", {"any": ["thing"]})
                converse(session)
        if images:
            with (
                store.session("images") as session,
                session.turn(["See", picture("red")]) as turn,
                turn.step("p", "m") as step,
                step.run(step.tool_call("c", "draw")) as run,
            ):
                run.result(["Drawn", picture("blue")])
        for place, kept in MESSAGES_KEPT.items():
            command = [sys.executable, "-c", KILLED, home, str(format), compression, place]
            assert subprocess.run(command).returncode == -signal.SIGKILL
            assert len(history(home, place)) == kept
        store.fork("run", "fork-of-a-crash")
        with suppress(ValueError), store.session("empty") as session, session.turn():
            raise ValueError("before anything was said")
        return sorted(entry.id for entry in store.list())


def history(home, id):
    return as_oracle(inspect(home, id).messages("dsh"))


@pytest.mark.parametrize(
    ("release", "format", "compression", "pack"),
    [
        (TODAY, 4, "zstd", True),
        (TODAY, 4, "none", True),
        ("0.1.0rc6", 0, "zstd", True),
        ("0.1.2rc1", 0, "none", False),
    ],
)
def test_dsh_and_turnlog_take_turns_on_one_history(home, release, format, compression, pack):
    ids = write_sessions(home, format, compression, pack, images=release != "0.1.0rc6")
    with running(home, release, compression) as dsh:
        for id in ids:
            assert verify(home, id).faults == (), id
            ours, closers = history(home, id), [e.to_json() for e in inspect(home, id).closers]
            sent, appended = dsh.carry_on(id)
            assert as_closers(appended) == as_closers(closers), id
            assert without_free_wording(sent, appended) == without_free_wording(ours, closers), id
            assert verify(home, id).faults == (), id

        for id in sorted({"talk", "run", "stream", "images", "fork-mid-turn"}.intersection(ids)):
            with turnlog.open(home) as store, store.session(id) as session:
                assert not session.recovery
                assert history(home, id)[-1] == {"role": "assistant", "text": "Going on."}
                with session.turn("Ours again") as turn, turn.step("p", "m", system="New") as step:
                    call = step.tool_call("c9", "look")
                    with step.run(call) as run:
                        run.result("Seen")
            ours = history(home, id)
            assert dsh.carry_on(id)[0] == ours, id
            assert dsh.read(id) == history(home, id), id
            assert verify(home, id).faults == (), id


@pytest.mark.parametrize(("release", "format"), [(TODAY, 4), ("0.1.0rc6", 0), ("0.1.2rc1", 0)])
def test_dsh_resumes_a_killed_session_that_we_mended(home, release, format):
    for place in MESSAGES_KEPT:
        subprocess.run([sys.executable, "-c", KILLED, home, str(format), "zstd", place])
        with turnlog.open(home) as store:
            assert bool(store.recover(place)) == (place != "turn")
    with running(home, release) as dsh:
        for place in MESSAGES_KEPT:
            ours = history(home, place)
            sent, appended = dsh.carry_on(place)
            assert (sent, as_closers(appended)) == (ours, [])


@pytest.mark.parametrize(("compression", "pack"), [("zstd", True), ("none", False)])
def test_todays_dsh_migrates_the_v0_that_we_write(home, compression, pack):
    ids = write_sessions(home, 0, compression, pack, images=True)
    with turnlog.open(home) as store:
        for place in MESSAGES_KEPT:
            store.recover(place)
    with running(home, TODAY, compression) as dsh:
        for id in ids:
            assert dsh.read(id) == history(home, id), id


def test_dsh_finds_a_file_that_we_attached(home):
    with turnlog.open(home) as store, store.session("s") as session:
        with session.turn(["Read this", turnlog.File(b"a,b\n", "table.csv")]):
            pass
        ours = session.messages("dsh")
    with running(home) as dsh:
        assert dsh.call("read", id="s")["derived"] == ours
        dsh.carry_on("s")
        (stored,) = home.glob("attachments/v1/files/*/*/table.csv")
        assert str(stored) in dsh.wire()


def test_each_sides_lock_keeps_the_other_out(home):
    with turnlog.open(home) as store, running(home) as dsh:
        with store.session("s") as session:
            converse(session)
            with pytest.raises(dsh.refusal, match="already owned"):
                dsh.open("s")
        dsh.open("s")
        with pytest.raises(turnlog.SessionLockedError):
            store.session("s")
        assert store.inspect("s").status == "live"
        dsh.call("close")
        with store.session("s") as session:
            assert not session.recovery
