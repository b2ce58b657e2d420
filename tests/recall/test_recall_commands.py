from datetime import datetime

from sayings import on, say
from support.commands import chat, cli, cli_json


def test_search_prints_where_each_hit_is_and_its_neighbours(files, home):
    chat(files, "trip", result="seat \x1b[2J 42")
    printed = cli(home, "search", "seat", "-C", "1").stdout
    assert "trip #" in printed and "tool book" in printed and "assistant: Booked." in printed
    assert "\x1b" not in printed
    [hit] = cli_json(home, "search", "seat", "--session", "tr", "-C", "1")
    assert [near["role"] for near in hit["around"]] == ["assistant", "tool", "assistant"]
    assert cli(home, "search", "zebra").stdout == "Nothing found.\n"


def test_search_passes_on_each_filter(files, home):
    with on(datetime(2024, 5, 1, 15)):
        say(files, "s", "zebra")
    passing = "--since 2024-05-01 --until 2024-05-01 --role user --visible --project /trips -n 1"
    assert len(cli_json(home, "search", "zebra", "--in-memory", *passing.split())) == 1
    assert list(home.rglob("recall*")) == []
    failing = ["--since=2024-05-02", "--until=2024-05-01T00:00", "--role=tool", "--hidden"]
    for option in [*failing, "--project=/b", "--tool=book"]:
        assert cli_json(home, "search", "zebra", option) == [], option
    cli(home, "search", "zebra", "--role", "boss", status=2)


def test_notes_are_kept_for_this_folder_or_for_the_user(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [note] = cli_json(home, "notes", "remember", "Deploy", "on", "Tuesdays")
    cli(home, "notes", "remember", "Tea", "--user")
    cli(home, "notes", "revise", note["id"], "Deploy on Fridays")
    assert [note["text"] for note in cli_json(home, "notes")] == ["Deploy on Fridays"]
    assert note["session"] in cli(home, "notes", "forget", note["id"]).stdout
    assert cli(home, "notes").stdout == "No notes.\n"
    assert "Tea" in cli(home, "notes", "--user").stdout
    cli(home, "notes", "forget", status=2)


def test_trace_draws_a_family_and_describes_an_event(files, home):
    say(files, "a", "hello")
    files.fork("a", "b")
    files.fork("b", "c")
    assert cli(home, "trace", "b").stdout == "a\n  b\n    c (fork)\n"
    assert cli_json(home, "trace", "c")["complete"]
    assert "user/message at seq 3; the model sees it" in cli(home, "trace", "a", "3").stdout
    assert cli_json(home, "trace", "a", "3")["replacedBy"] == []
