"""How a command finds its store and its session, and how it says that it could not."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.commands import chat, cli, cli_json, contents
from support.shared import cases, copy_home

from turnlog.cli import main

WITH_ID = ("show", "cat", "events", "messages", "files", "verify", "recover", "fork")


def test_a_unique_prefix_is_enough_and_a_whole_id_wins(store, home):
    for id in ("trip", "trip-back", "session-42ab"):
        chat(store, id)
    for typed, id in [("trip", "trip"), ("trip-", "trip-back"), ("42", "session-42ab")]:
        assert [report["id"] for report in cli_json(home, "verify", typed)] == [id]
    assert "'trip-back'" in cli(home, "show", "tr", status=1).stderr


@pytest.mark.parametrize("name", WITH_ID)
@pytest.mark.parametrize("id", ["nobody", "../..", "x" * 999], ids=len)
def test_an_unknown_id_exits_with_1_and_creates_nothing(home, name, id):
    result = cli(home, name, id, status=1)
    assert result.stderr.startswith("Error: ") and not result.stdout
    assert not home.exists()


@pytest.mark.parametrize(
    "words",
    [["dance"], ["show"], ["show", ""], ["messages", "a", "--as", "x"], ["fork", "a", "--at=-1"]],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(home, words):
    assert "Usage:" in cli(home, *words, status=2).stderr


def test_the_store_comes_from_the_environment_or_from_an_option_on_either_side(store, home):
    chat(store, "trip")
    for words, env in [
        (["--json", "ls"], {"TURNLOG_STORE": str(home)}),
        (["ls", "--json"], {"DSH_HOME": str(home)}),
        (["ls", "--json", "--store", str(home)], {"TURNLOG_STORE": str(home / "none")}),
        (["ls", "--json", "--root", str(home / "sessions")], {}),
    ]:
        assert json.loads(CliRunner().invoke(main, words, env=env).stdout)[0]["id"] == "trip"


@pytest.mark.parametrize("where", ["header", "middle"])
def test_one_bad_session_hides_no_other(store, home, where):
    for id in ("a", "bad", "c"):
        chat(store, id)
    data = bytearray((log := Path(store.locate("bad"))).read_bytes())
    data[20 if where == "header" else len(data) // 3] ^= 0xFF
    log.write_bytes(data)
    before = contents(home / "sessions")
    rows = {row["id"]: (row["state"], bool(row["reason"])) for row in cli_json(home, "ls")}
    assert rows == {"a": ("clean", False), "bad": ("damaged", True), "c": ("clean", False)}
    verdicts = {report["id"]: report["ok"] for report in cli_json(home, "verify", status=1)}
    assert verdicts == {"a": True, "bad": False, "c": True}
    for name in ("events", "messages", "files", "recover", "fork"):
        assert "turnlog doctor --fix bad" in cli(home, name, "bad", status=1).stderr
    assert "turnlog doctor --fix bad" in cli(home, "show", "bad").stderr
    assert "Booked." in cli(home, "show", "c").stdout
    assert contents(home / "sessions") == before


@pytest.mark.slow
@pytest.mark.parametrize("sessions", cases("damaged/*/**/sessions"))
def test_a_damaged_home_gets_an_answer_or_an_error_and_never_a_traceback(sessions, tmp_path):
    home = copy_home(sessions.parent, tmp_path / "home")
    id = cli_json(home, "ls")[0]["id"]
    for name in ("show", "messages", "verify"):
        result = CliRunner().invoke(main, [name, id, "--store", str(home)], catch_exceptions=False)
        assert result.exit_code in (0, 1) and result.output
