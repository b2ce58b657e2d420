from contextlib import ExitStack

import pytest
from sayings import files_with, found, say
from support.commands import cli
from support.processes import child

import turnlog
from turnlog.recall import Notes


def test_a_note_is_remembered_revised_and_forgotten(any_store, recall):
    notes = Notes(any_store, "/trips")
    note = notes.remember("We deploy on Tuesdays", source="s")
    assert notes.remember(" We deploy on Tuesdays ") == note == notes.all()[0]
    [hit] = recall.search("deploy")
    assert (hit.role, hit.id, hit.session, hit.seq) == ("note", note.id, note.session, note.seq)
    notes.revise(note.id, "We deploy on Fridays")
    assert found(recall, "deploy") == ["We deploy on Fridays"]
    notes.forget(note.id)
    assert found(recall, "deploy") == notes.all() == []
    assert any_store.verify(note.session).ok


def test_a_project_sees_its_own_notes_and_the_users(store, recall):
    Notes(store, "/a").remember("zebra of a")
    Notes(store, "/b").remember("zebra of b")
    Notes(store).remember("zebra of mine")
    assert sorted(found(recall, "zebra", project="/a")) == ["zebra of a", "zebra of mine"]


def test_a_question_does_not_find_a_note_for_being_next_to_another(files, recall):
    for text in ("Tea at four", "The cat is Biscuit", "Deploy on Tuesdays"):
        Notes(files).remember(text)
    assert found(recall, "What is the cat called?") == ["The cat is Biscuit"]


def test_bad_text_or_an_unknown_id_is_refused_and_writes_nothing(files):
    notes = Notes(files)
    for text in ("", " ", None, "x" * 10_001):
        with pytest.raises(turnlog.UsageError, match="a note is text"):
            notes.remember(text)
    with pytest.raises(turnlog.UsageError, match="no note"):
        notes.forget("note-0")
    assert files.list() == []


def test_prune_spares_notes(store, home):
    say(store, "s", "hello")
    note = Notes(store, "/trips").remember("zebra")
    cli(home, "prune", "--max-size", "1b", "--yes")
    assert [entry.id for entry in store.list()] == [note.session]


def test_notes_follow_a_project_that_is_moved(files, recall, home, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    new.mkdir()
    moved, stayed = Notes(files, old).remember("zebra"), Notes(files, new).remember("yak")
    cli(home, "mv", str(old), str(new), "--yes")
    assert sorted(note.text for note in Notes(files, new).all()) == ["yak", "zebra"]
    Notes(files, old).remember("a fresh start")
    assert [note.text for note in Notes(files, old).all()] == ["a fresh start"]
    assert found(recall, "zebra fresh", project=old) == ["a fresh start"]
    Notes(files, new).revise(moved.id, "zebras")
    Notes(files, new).forget(stayed.id)
    assert found(recall, "zebra yak fresh", project=new) == ["zebras"]


def test_removing_its_log_erases_a_note_for_good(files, recall, home):
    notes = Notes(files)
    note = notes.remember("xylophon")
    assert found(recall, "xylophon") and files_with(home, "xylophon")
    cli(home, "rm", note.session, "--yes")
    assert files_with(home, "xylophon") == notes.all() == found(recall, "xylophon") == []
    assert notes.remember("again").seq == 0


WRITER = """
from turnlog.recall import Notes
print(flush=True)
input()
for n in range(6):
    Notes(store, "/trips").remember(f"{sys.argv[2]}{n}")
    Notes(store, "/trips").remember("shared")
"""


@pytest.mark.parametrize(
    "location",
    ["files", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("sqlite", "postgres"))],
    indirect=True,
)
def test_processes_share_a_scope_and_lose_no_note(any_store, location):
    with ExitStack() as stack:
        workers = [stack.enter_context(child(WRITER, location, name)) for name in "abc"]
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    texts = sorted(note.text for note in Notes(any_store, "/trips").all())
    assert texts == [*(f"{name}{n}" for name in "abc" for n in range(6)), "shared"]
