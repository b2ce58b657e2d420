"""Logs that turnlog once wrote. They are never written again: each release must still open them."""

import shutil
from pathlib import Path

import pytest
from support.logs import said

import turnlog
from turnlog import doctor
from turnlog.recall import Notes

SAMPLES = Path(__file__).parents[1] / "samples"
SAID = [
    *("Be kind.", "Compare 里昂 and Nice 🚆", "Two lookups.I will look.", "No such place", "Rain"),
    *("It rains in Lyon.", "And Paris?", "Try again", "Sun in Paris."),
]


@pytest.mark.parametrize("encoding", ["zstd", "plain"])
def test_a_frozen_sample_opens_whole_and_can_be_carried_on(home, format, encoding):
    shutil.copytree(SAMPLES / f"v{format}-{encoding}", home / "sessions/_no-cwd/sample")
    with turnlog.open(home) as store:
        sample = store.inspect("sample")
        assert (sample.header.version, sample.status) == (format, "clean")
        assert (sample.title, said(sample)) == ("Compare 里昂 and Nice 🚆", SAID)
        with store.session("sample") as session, session.turn("Thanks"):
            pass
        assert said(store.inspect("sample")) == [*SAID, "Thanks"]
        assert store.verify("sample").faults == ()


def test_frozen_notes_are_read_and_can_be_added_to(home):
    shutil.copytree(SAMPLES / "notes", home, dirs_exist_ok=True)
    with turnlog.open(home) as store:
        Notes(store).remember("Be kind")
        assert [note.text for note in Notes(store).all()] == ["Be brief", "Be kind"]
        assert [note.text for note in Notes(store, "/trips").all()] == ["A window seat 靠窗"]


def test_a_frozen_repair_can_be_undone(home):
    shutil.copytree(SAMPLES / "repaired", home, dirs_exist_ok=True)
    original = (home / "sessions/--w--/s/rewrite-1.original").read_bytes()
    with turnlog.open(home) as store:
        assert store.verify("s").faults == ()
        assert doctor.undo(store, "s")
        assert Path(store.locate("s")).read_bytes() == original
