import os
import shutil
import sqlite3
import time

import pytest
from cargo import attach, cargo
from support import logs
from support.commands import cli, cli_json
from support.folders import contents, log_of, posix_only
from support.processes import child
from support.talk import stored

import turnlog
from turnlog.storage.attachments import digest
from turnlog.transfer import collect, plan_collect, remove


def orphan(store, seed="orphan"):
    """Leaves an image and a file that nothing cites."""
    attach(store, "gone", seed)
    remove(store, "gone")


def plan(store):
    time.sleep(0.002)  # Ages are in whole milliseconds.
    return plan_collect(store, grace=0)


def test_gc_takes_just_what_nothing_cites_once_it_is_old_enough(any_store, location):
    attach(any_store, seed="shared")
    orphan(any_store, "shared")
    orphan(any_store)
    before = cargo(any_store)
    assert cli_json(location, "gc", "--yes") == {
        "planned": [],
        "removed": [],
        "bytes": 0,
        "spared": 2,
    }
    cli(location, "gc", "--grace", "0s", status=1)

    assert len(cli_json(location, "gc", "--grace", "0s", "--yes")["removed"]) == 2

    assert len(list(any_store.backend.blobs())) == 2
    assert cargo(any_store) == before


def test_gc_takes_every_name_of_a_file(files, home):
    orphan(files)
    collect(files, plan(files))
    assert contents(home) == {}


def test_what_is_cited_or_stored_again_after_the_plan_stays(any_store):
    orphan(any_store, "cited")
    orphan(any_store, "stored")
    garbage = plan(any_store)
    with any_store.session("s") as session:
        session.append("plugin:mine/note", {"see": f"sha256:{digest(b'cited')}"})
    any_store.backend.put_blob(turnlog.File(b"stored", "b.txt").blob)
    collect(any_store, garbage)
    assert {blob.digest for blob in any_store.backend.blobs()} == {
        digest(b"cited"),
        digest(b"stored"),
    }


@pytest.mark.slow
def test_gc_is_safe_beside_a_writer_in_another_process(any_store, location):
    orphan(any_store)
    writing = """
        with store.session("s") as session:
            with session.turn("hi"):
                pass
            print("begun")
            for number in range(25):
                files = [turnlog.File(data, "n") for data in (b"%d" % number, b"orphan")]
                with session.turn(files):
                    pass
            with session.turn("bye"):
                store.backend.put_blob(turnlog.File(b"not yet cited", "n").blob)
                print("stored")
                input()
    """
    garbage = plan(any_store)
    with child(writing, location) as writer:
        assert writer.stdout.readline() == "begun\n"
        assert len(collect(any_store, garbage)) in (1, 2)
        for _ in range(10):
            assert collect(any_store, plan(any_store)) == []
        assert writer.stdout.readline() == "stored\n"
        assert collect(any_store, plan(any_store)) == []
    assert len(cargo(any_store)["s"][2]) == 26


@pytest.mark.parametrize("damage", ["header", "row", "tail", "older generation", "newer", "stray"])
def test_gc_removes_nothing_if_a_log_cannot_be_read(files, home, damage):
    orphan(files)
    head, *rows = logs.lines(*logs.opening(), *logs.closing())
    broken = {"header": [b"{\n"], "row": [head, b"{\n", *rows], "tail": [head, b"{\n", rows[1]]}
    logs.put(home, broken.get(damage, [head, *rows]))
    if damage not in broken:
        name = {"newer": "s/session.v9.jsonl", "stray": "a.jsonl"}.get(damage, "s/session.jsonl")
        (home / "sessions/_no-cwd" / name).write_text("?\n")
    before = contents(home)
    assert "nothing was removed" in cli(home, "gc", "--grace", "0s", "--yes", status=1).output
    assert contents(home) == before


def test_gc_removes_nothing_if_a_databases_rows_cannot_be_read(new_location, postgres):
    with turnlog.open(path := new_location("sqlite")) as store:
        attach(store)
        db = sqlite3.connect(path, isolation_level=None)
        db.execute("UPDATE events SET data = '{' WHERE type IN ('user/message', 'turn/end')")
        db.close()
    with turnlog.open(url := new_location("postgres")) as store:
        attach(store)
        postgres.sql("UPDATE turnlog_batches SET lines = '{'", at=url)
    for location in (path, url):
        refusal = cli(location, "gc", "--grace", "0s", "--yes", status=1)
        assert "nothing was removed" in refusal.output


def test_what_a_kept_original_cites_stays_even_if_that_is_damaged(files):
    attach(files, "gone")
    original = log_of(files, "gone").read_bytes()
    remove(files, "gone")
    stored(files)
    assert len(plan(files).blobs) == 2
    log_of(files).with_name("rewrite-1.original").write_bytes(b"\0" * 20 + original[20:])
    assert plan(files).blobs == []


@posix_only
def test_what_a_project_behind_a_link_cites_stays(files, tmp_path):
    attach(files)
    project = log_of(files).parents[1]
    project.symlink_to(project.rename(tmp_path / "other disk"))
    assert plan(files).blobs == []


def test_gc_refuses_where_logs_that_it_cannot_see_may_share_the_attachments(files, home, tmp_path):
    orphan(files)
    gc = ["gc", "--grace", "0s", "--yes"]
    assert "shares" in cli(home, "--root", str(tmp_path / "other"), *gc, status=1).output
    with turnlog.open(home / "chats.db") as database:
        stored(database)
    assert "chats.db shares" in cli(home, *gc, status=1).output
    os.unlink(home / "chats.db")
    shutil.rmtree(home / "sessions")
    assert "no sessions folder" in cli(home, *gc, status=1).output
    assert len(list(files.backend.blobs())) == 2
