import sqlite3
import zipfile
from contextlib import closing

import pytest
from shapes import GAP, ONE, SHAPES, TWO, kinds, lines, put, stored_bytes, talk
from support import logs
from support.commands import cli, cli_json
from support.talk import chat

import turnlog
from turnlog import doctor


@pytest.fixture
def holed(home):
    SHAPES["v4-deleted_call_and_result"][0](home, 4)
    return home


def test_doctor_says_what_is_wrong_what_it_would_do_and_what_is_lost(holed):
    told = cli(holed, "doctor", status=1).stdout
    for words in ("DSH refuses it", "at seq 6", "mark the gap", "Lost for good: events 6 to 7"):
        assert words in told
    [session] = cli_json(holed, "doctor", "s", status=1)["sessions"]
    assert [finding["kind"] for finding in session["findings"]] == ["hole"]


@pytest.mark.parametrize("options", [["--fix"], ["--fix", "--dry-run"]])
def test_nothing_is_mended_without_a_yes(holed, options):
    before = stored_bytes(holed)
    cli(holed, "doctor", *options, status=1)
    assert stored_bytes(holed) == before


def test_a_newer_format_is_reported_and_left_alone(home):
    put(home, 5, lines(talk(4), 5))
    before = stored_bytes(home)
    assert "pgrade turnlog" in cli(home, "doctor", "--fix", "--yes", status=1).stdout
    assert stored_bytes(home) == before


@pytest.mark.parametrize(
    ("words", "status"), [(["ls"], 0), (["verify"], 1), (["events", "s"], 1), (["recover", "s"], 1)]
)
def test_whatever_meets_damage_names_the_doctor(holed, words, status):
    assert "`turnlog doctor" in cli(holed, *words, status=status).output


def test_a_damaged_session_is_shown_and_exported_with_a_warning(holed, tmp_path):
    put(holed, 4, logs.lines(*talk(4), id="fork", parentSession="s", cwd="/w"), "--w--/fork")
    before, markdown, archive = stored_bytes(holed), tmp_path / "s.md", tmp_path / "s.zip"
    assert cli(holed, "messages", "s", status=1).stdout == ""
    shown = [cli(holed, "show", "s")]
    exported = [cli(holed, "export", "s", "-o", str(path)) for path in (markdown, archive)]
    assert all("turnlog doctor --fix s" in result.stderr for result in shown + exported)
    with zipfile.ZipFile(archive) as zipped:
        texts = [zipped.read(name).decode() for name in zipped.namelist()]
    assert len(texts) == 2
    for text in [*texts, markdown.read_text("utf-8"), *(result.stdout for result in shown)]:
        assert "ask 1" in text and "answer 2" in text
    assert stored_bytes(holed) == before


def test_upgrade_lets_an_old_session_go_on_and_keeps_its_log(home):
    log = put(home, 1, lines(talk(0), 1))
    before = log.read_bytes()
    assert cli_json(home, "upgrade")["upgraded"] == ["s"]
    assert cli_json(home, "upgrade")["upgraded"] == []
    with turnlog.open(home) as store, store.session("s") as session:
        chat(session)
        assert logs.said(session) == [*ONE, *TWO, "hi", "hello"]
    assert log.read_bytes() == before


def test_upgrade_leaves_a_hole_to_the_doctor(home):
    SHAPES["v0-deleted_call_and_result"][0](home, 0)
    assert "turnlog doctor --fix s" in cli(home, "upgrade", status=1).stderr


def talked(location):
    with turnlog.open(location) as store, store.session("s") as session:
        for prompt in ("one", "two", "three"):
            chat(session, prompt)


def assert_mended_and_undone(location, kept):
    with turnlog.open(location) as store:
        before = b"".join(store.raw("s"))
        assert "hole" in kinds(store)
        doctor.repair(store, "s")
        assert (kinds(store), logs.said(store.inspect("s"))) == (set(), kept)
        assert doctor.undo(store, "s")
        assert b"".join(store.raw("s")) == before


@pytest.mark.parametrize("ended", [True, False])
def test_sqlite_keeps_the_rows_after_a_bad_one(new_location, ended):
    talked(location := new_location("sqlite"))
    with closing(sqlite3.connect(location)) as db, db:
        db.execute("UPDATE events SET data = '{' WHERE data LIKE '%\"three\"%'")
        if not ended:  # DSH then takes all from the bad row on for a torn tail.
            db.execute("DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)")
    assert_mended_and_undone(location, ["one", "hello", "two", "hello", GAP, "hello"])


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (
            "UPDATE turnlog_batches SET lines = 'x' WHERE position('\"two\"' IN lines) > 0",
            ["one", "hello", GAP, "hello", "three", "hello"],
        ),
        (
            "DELETE FROM turnlog_batches WHERE seq = (SELECT max(seq) FROM turnlog_batches)",
            ["one", "hello", "two", "hello", "three", GAP],
        ),
    ],
    ids=["a bad batch", "the last batch deleted"],
)
def test_postgres_keeps_the_rows_around_a_hole(new_location, change, kept):
    talked(location := new_location("postgres"))
    with pytest.importorskip("psycopg").connect(location) as db:
        db.execute(change)
    assert_mended_and_undone(location, kept)
