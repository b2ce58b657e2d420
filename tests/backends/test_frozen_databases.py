"""Databases that turnlog once wrote. They are never written again: each release must open them."""

import shutil
from pathlib import Path

import pytest
from support.logs import said
from support.talk import assert_sound, chat

import turnlog

SAMPLES = Path(__file__).parents[1] / "samples"
SAID = [
    *("Be kind.", "Compare 里昂 and Nice 🚆", "Two lookups.I will look.", "No such place", "Rain"),
    *("It rains in Lyon.", "And Paris?", "Try again", "Sun in Paris."),
]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_frozen_database_opens_whole_and_can_be_carried_on(kind, new_location, request):
    location = new_location(kind)
    if kind == "sqlite":
        shutil.copyfile(SAMPLES / "sqlite.db", location)
    else:
        dump = (SAMPLES / "postgres.sql").read_text(encoding="utf-8")
        request.getfixturevalue("postgres").sql(dump, at=location)
    with turnlog.open(location) as store:
        versions = {entry.id: entry.header.version for entry in store.list()}
        assert versions == {"v0": 0, "v4": 4, "file": 4}
        for id in ("v0", "v4"):
            with store.session(id) as session:
                assert said(session) == SAID
                chat(session)
            assert_sound(store, id)
        with store.session("new") as session:
            chat(session)
        attached = store.inspect("file")
        assert attached.attachment(attached.messages("dsh")[-1]["content"][-1]) == b"9:05\0"
