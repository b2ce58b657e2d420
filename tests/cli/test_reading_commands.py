"""ls, show, cat, events, messages and files."""

import json
from pathlib import Path

import pytest
from support.commands import chat, cli, cli_json, cli_lines, contents, crashed
from support.shared import cases, copy_home

import turnlog

READERS = ("show", "cat", "events", "messages", "files", "verify")


def test_ls_gives_each_sessions_title_project_size_and_state(store, home, format):
    chat(store, "done")
    chat(store, "busy", cwd="/elsewhere")
    crashed(home, "dead", format)
    with store.session("busy") as session, session.turn("More") as turn, turn.step():
        rows = {row["id"]: row for row in cli_json(home, "ls")}
    states = {id: row["state"] for id, row in rows.items()}
    assert states == {"done": "clean", "busy": "live", "dead": "interrupted"}
    done = rows["done"]
    assert (done["title"], done["cwd"], done["format"]) == ("Book the 9:05", "/trips", format)
    assert done["bytes"] == Path(done["path"]).stat().st_size
    _, line = cli(home, "ls", "--project", "/elsewhere").stdout.splitlines()
    assert line.startswith("busy  Book the 9:05  /elsewhere")


def test_an_empty_store_is_said_to_be_empty_and_is_not_created(home):
    assert "No sessions" in cli(home, "ls").stdout
    assert cli_json(home, "ls") == cli_json(home, "verify") == []
    assert not home.exists()


def test_show_shortens_a_long_result_unless_asked_not_to(store, home):
    chat(store, "trip", result="line\n" * 50 + "the end")
    short = cli(home, "show", "trip").stdout
    assert "user\n  Book the 9:05\n" in short
    assert "--full" in short and "the end" not in short
    assert "the end" in cli(home, "show", "trip", "--full").stdout
    kinds = [item["kind"] for item in cli_lines(home, "show", "trip")]
    assert kinds == ["turn", "user", "assistant", "result", "assistant"]


def test_show_tells_an_unknown_outcome_from_a_call_that_never_started(home, format):
    crashed(home, "trip", format)
    shown = cli(home, "show", "trip").stdout
    assert "← book OUTCOME UNKNOWN" in shown
    assert "← pay not run" in shown


def test_cat_gives_a_pipe_the_exact_bytes(home):
    with turnlog.open(home, compression="none") as store:
        chat(store, "trip", "Lyon \x9b \u202e 🚆")
        assert cli(home, "cat", "trip").stdout_bytes == Path(store.locate("trip")).read_bytes()


def test_events_are_filtered_by_type_and_by_seq(store, home):
    chat(store, "trip")
    assert cli_lines(home, "events", "trip") == [event.to_json() for event in store.events("trip")]
    types = [event["type"] for event in cli_lines(home, "events", "trip", "-t", "tool/*")]
    assert types == ["tool/call", "tool/result"]
    some = cli_lines(home, "events", "trip", "--from", "2", "--to", "4")
    assert [event["seq"] for event in some] == [2, 3, 4]


@pytest.mark.parametrize("shape", ["openai", "anthropic", "dsh"])
def test_messages_are_what_resuming_then_gives(store, home, format, shape):
    crashed(home, "trip", format)
    printed = json.loads(cli(home, "messages", "trip", "--as", shape).stdout)
    with store.session("trip") as session:
        assert session.recovery and printed == session.messages(shape)


def test_files_names_everything_that_the_only_session_left(home):
    with turnlog.open(home) as store:
        chat(store, "trip", ["Read this", turnlog.File(b"9:05", "times.txt")])
    rows = cli_json(home, "files", "trip")
    assert {Path(row["path"]) for row in rows} == {p for p in home.rglob("*") if p.is_file()}
    next(home.rglob("times.txt")).unlink()
    assert "missing" in cli(home, "files", "trip").stdout


def test_reading_leaves_a_crashed_and_torn_session_as_it_was(store, home, format):
    crashed(home, "trip", format)
    with open(store.locate("trip"), "ab") as log:
        log.write(b"\x28\xb5\x2f")
    for lock in home.rglob("session.lock"):
        lock.unlink()
    before = contents(home / "sessions")
    for words in (["ls"], *([name, "trip"] for name in READERS)):
        assert cli(home, *words).stdout and cli(home, *words, "--json").stdout
    assert contents(home / "sessions") == before


@pytest.mark.slow
@pytest.mark.parametrize("sessions", cases("recorded/0.*/*/sessions"))
def test_show_has_the_last_words_of_every_home_that_dsh_recorded(sessions, tmp_path):
    home = copy_home(sessions.parent, tmp_path / "home")
    id = cli_json(home, "ls")[0]["id"]
    last = [m for m in cli_json(home, "messages", id) if m["content"]][-1]["content"]
    assert last.split()[-1] in cli(home, "show", id, "--full").stdout
