import os
import shutil
import time

import pytest
from cargo import attach, cargo, ids
from support import logs
from support.commands import cli, cli_json
from support.folders import contents, log_of, posix_only
from support.talk import stored

import turnlog
from turnlog.transfer import plan_prune, remove, removing


def test_rm_spares_forks_and_their_attachments(any_store, location):
    attach(any_store)
    any_store.fork("s", "fork")
    fork = cargo(any_store)["fork"]
    assert cli_json(location, "rm", "s", "--yes")["removed"] == ["s"]
    assert cargo(any_store) == {"fork": fork}


def test_rm_says_what_it_will_do_and_does_nothing_without_a_yes(files, home):
    stored(files, cwd="/trips")
    before = contents(home)
    assert "Will delete s (/trips" in cli(home, "rm", "s", status=1).output
    assert "Would delete s" in cli(home, "rm", "s", "--dry-run", "--yes").output
    assert contents(home) == before


def test_running_rm_twice_does_not_take_a_session_whose_id_begins_the_same(files, home):
    stored(files, "trip")
    stored(files, "trip-2")
    generated = files.fork("trip")
    cli(home, "rm", "trip", generated[:12], "--yes")
    assert "whole id" in cli(home, "rm", "trip", "--yes", status=1).output
    assert ids(files) == ["trip-2"]


def test_rm_refuses_a_live_session_before_it_deletes_any(any_store, location):
    stored(any_store, "idle")
    stored(any_store)
    with any_store.session("s"):
        cli(location, "rm", "idle", "s", "--yes", status=1)
        with pytest.raises(turnlog.SessionLockedError):
            remove(any_store, "s")
    assert ids(any_store) == ["idle", "s"]


def test_a_session_that_was_used_after_the_plan_was_made_stays(any_store):
    stored(any_store)
    [planned] = plan_prune(any_store, max_bytes=0)
    stored(any_store)
    with pytest.raises(turnlog.SessionLockedError, match="changed"):
        remove(any_store, planned)
    assert ids(any_store) == ["s"]


def test_rm_takes_every_generation_and_cache_even_if_no_log_can_be_read(home):
    logs.put(home, logs.lines(version=0), 0)
    logs.put(home, b"rubbish", 4)
    logs.put(home, b"from the future", 9)
    (home / "sessions/_no-cwd/s/rewrite-1.original").write_text("secret")
    for name in ("storages/session_projcache/sessions/s.json", "cache/turnlog/recall.db"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text("secret")
    cli(home, "rm", "s", "--yes")
    assert contents(home) == {}
    assert list((home / "sessions").iterdir()) == []


@pytest.mark.parametrize("name", ["session.v4.jsonl", "notes.jsonl"])
def test_rm_of_a_stray_file_takes_none_of_its_neighbours(files, home, name):
    stored(files, cwd=None)
    before = contents(home)
    (home / "sessions/_no-cwd" / name).write_text("stray")
    cli(home, "rm", name, "--yes")
    assert contents(home) == before


def test_rm_takes_each_copy_of_an_id_but_not_a_copy_under_another_name(files, home):
    stored(files)
    for place in ("--elsewhere--/s", "--elsewhere--/kept"):
        shutil.copytree(next(home.glob("sessions/*/s")), home / "sessions" / place)
    assert cli_json(home, "rm", "s", "--yes")["removed"] == ["s", "s"]
    assert ids(files) == ["kept"]


def test_rm_refuses_a_folder_that_holds_other_sessions(home):
    logs.put(home, logs.lines())
    logs.put(home, logs.lines(id="helper"), folder="_no-cwd/s/subagents/helper")
    before = contents(home)
    assert "holds another log" in cli(home, "rm", "s", "--yes", status=1).output
    assert contents(home) == before


@posix_only
def test_rm_follows_no_link(files, home, tmp_path):
    stored(files)
    (mine := tmp_path / "mine").mkdir()
    (mine / "work").write_text("mine")
    log_of(files).with_name("link").symlink_to(mine)
    cli(home, "rm", "s", "--yes")
    assert (ids(files), contents(mine)) == ([], {"work": b"mine"})


def test_prune_by_age_spares_live_sessions_and_notes(any_store, location, monkeypatch):
    for id in ("old", "live", "turnlog-notes"):
        stored(any_store, id)
    monkeypatch.setattr(removing, "time", lambda: time.time() + 2 * 86400)
    assert cli_json(location, "prune", "--older-than", "3d", "--yes")["planned"] == []
    with any_store.session("live"):
        assert cli_json(location, "prune", "--older-than", "1d", "--yes")["removed"] == ["old"]
    assert ids(any_store) == ["live", "turnlog-notes"]


def test_prune_by_size_takes_the_oldest_until_the_rest_fit(files, home):
    for age, id in enumerate("bca"):
        stored(files, id)
        os.utime(log_of(files, id), (1000 - age, 1000 - age))
    room = files.stat("b").size + files.stat("c").size
    assert cli_json(home, "prune", "--max-size", f"{room}b", "--yes")["removed"] == ["a"]


def test_prune_leaves_what_it_cannot_read(files, home):
    logs.put(home, b"from the future", 9)
    (home / "sessions/_no-cwd/notes.jsonl").write_text("stray")
    assert plan_prune(files, max_bytes=0) == []


@pytest.mark.parametrize("words", [[], ["--older-than", "30"], ["--older-than", "3m"]])
def test_prune_does_not_guess(home, words):
    cli(home, "prune", *words, "--yes", status=2)
