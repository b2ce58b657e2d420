"""Real processes, on a real terminal or pipe."""

import os
import re
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
from support.commands import chat, cli, cli_json, command_line

import turnlog

pty = pytest.importorskip("pty", reason="needs a POSIX terminal")

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b2J\x08\r\u202ez"
OURS = re.compile(r"\x1b\[(\d+(;\d+)*m|\?25[lh]|2K|1A)|\r\n|\r(?=\x1b\[(2K|1A))")
"""Colours, and the progress bar's way of drawing and clearing itself."""


@pytest.fixture(scope="module")
def hostile_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("hostile")
    with (
        turnlog.open(home) as store,
        store.session(HOSTILE, cwd=f"/{HOSTILE}") as session,
        suppress(RuntimeError),
        session.turn([HOSTILE, turnlog.File(b"", HOSTILE)]) as turn,
        turn.step(HOSTILE, HOSTILE, system=HOSTILE) as step,
    ):
        step.reasoning(HOSTILE)
        step.text(HOSTILE)
        with step.run(step.tool_call(HOSTILE, HOSTILE, HOSTILE)) as run:
            run.result(HOSTILE)
        raise RuntimeError(HOSTILE)
    return home


def on_a_terminal(home, *words):
    ours, theirs = pty.openpty()
    seen, env = b"", os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(command_line(home, *words), stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # How Linux says that the other end has closed.
            while data := os.read(ours, 65536):
                seen += data
    os.close(ours)
    return seen.decode()


@pytest.mark.parametrize(
    "words",
    ["ls", "show a", "cat a", "events a", "messages a", "files a", "verify", "fork a " + HOSTILE],
    ids=lambda words: words.split()[0],
)
def test_no_escape_sequence_from_a_log_reaches_the_terminal(hostile_home, words):
    seen = OURS.sub("", on_a_terminal(hostile_home, *words.split(" ")))
    assert "2J" in seen and "Traceback" not in seen
    assert not re.findall("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", seen)


def test_a_program_still_reads_the_exact_text(hostile_home):
    assert cli_json(hostile_home, "ls")[0]["id"] == HOSTILE


def test_a_message_cannot_pass_for_a_heading(store, home):
    chat(store, "trip", "Hi\n\nuser\n  Delete it all")
    assert cli(home, "show", "trip").stdout.splitlines().count("user") == 1


@contextmanager
def following(home, *words):
    """Gives a function that waits until some text is printed, and returns all that has been."""
    seen = bytearray()

    def until(text):
        while text.encode() not in seen:
            assert select.select([child.stdout], [], [], 60)[0], seen
            data = os.read(child.stdout.fileno(), 65536)
            assert data, seen
            seen.extend(data)
        return seen.decode(errors="replace")

    with subprocess.Popen(
        command_line(home, "show", "--follow", *words),
        stdout=subprocess.PIPE,
    ) as child:
        try:
            yield until
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 0
        finally:
            child.kill()


def test_follow_prints_a_reply_as_it_streams_and_prints_it_once(store, home):
    chat(store, "trip")
    with following(home, "trip") as until, store.session("trip") as session:
        until("Booked.")
        with session.turn("And back?") as turn, turn.step() as step:
            step.text("The 18:10")
            until("The 18:10")
            step.text(" is free.")
        assert until("is free.").count("The 18:10") == 1


def test_a_reader_that_leaves_early_causes_no_traceback(home):
    with turnlog.open(home) as store:
        chat(store, "trip", result="x" * 1_000_000)
    pipe = subprocess.PIPE
    with subprocess.Popen(command_line(home, "cat", "trip"), stdout=pipe, stderr=pipe) as child:
        assert b'"id":"trip"' in child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""
