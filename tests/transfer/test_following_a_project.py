import json
import os
import shutil

import pytest
from cargo import cargo
from support import logs
from support.commands import cli, cli_json
from support.folders import contents, log_of, posix_only
from support.talk import stored

import turnlog
from turnlog.storage import disk
from turnlog.transfer import move, plan_move

pytestmark = posix_only


def places(store):
    return {entry.id: entry.cwd for entry in store.list()}


def test_mv_changes_the_folder_of_the_projects_sessions_and_nothing_else(any_store, location):
    for id, cwd in {"a": "/p/old", "b": "/p/old/src", "c": "/p/older", "d": None}.items():
        stored(any_store, id, cwd=cwd)
    before = cargo(any_store)
    cli(location, "mv", "/p/old", "/p/new", status=1)
    assert cargo(any_store) == before

    cli(location, "mv", "/p/x/../old/", "/p/new", "--yes")

    assert places(any_store) == {"a": "/p/new", "b": "/p/new/src", "c": "/p/older", "d": None}
    assert all(list(any_store.events(id)) == before[id][1] for id in before)
    assert all(any_store.verify(id).ok for id in before)


@pytest.mark.parametrize(
    ("cwd", "old", "new", "moved"),
    [
        ("/a", "/a", "/a/b", "/a/b"),
        ("/a/b/c", "/a", "/a/b", None),
        ("/a/b/c", "/a/b", "/a", "/a/c"),
        ("/a\\b", "/a", "/c", None),
        ("C:\\work\\src", "C:\\work\\", "/work", "/work/src"),
    ],
)
def test_folders_inside_each_other_or_from_another_system(files, cwd, old, new, moved):
    stored(files, cwd=cwd)
    assert [m.cwd for m in plan_move(files, old, new)] == [moved] * bool(moved)


def test_a_live_session_is_refused_and_moves_on_the_next_run(any_store, location):
    stored(any_store, "idle", cwd="/old")
    stored(any_store, cwd="/old")
    with any_store.session("s"):
        assert cli_json(location, "mv", "/old", "/new", "--yes", status=1)["moved"] == ["idle"]
    assert cli_json(location, "mv", "/old", "/new", "--yes")["moved"] == ["s"]


@pytest.mark.parametrize("new", ["/new", "/p"])
def test_a_session_that_has_changed_directory_follows_too(files, home, new):
    with files.session("s", cwd="/p/old") as session:
        session.append("working-directory/change", {"cwd": "/p/old/src"})
    cli(home, "mv", "/p/old", new, "--yes")
    assert list(files.events("s"))[-1].data == {"cwd": f"{new}/src"}


@pytest.mark.parametrize("new", ["/new", "/p"])
@pytest.mark.parametrize("steps", range(3))
def test_an_interrupted_mv_finishes_when_run_again(files, home, monkeypatch, steps, new):
    for version in (0, 4):
        rows = logs.lines(*logs.opening(version), *logs.closing(), version=version, cwd="/p/old")
        logs.put(home, rows, version, folder="--p-old--/s")
    os.utime(log_of(files), (1000, 1000))
    swaps = [disk.swap] * steps

    def swap(source, target):
        if not swaps:
            raise KeyboardInterrupt
        swaps.pop()(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(disk, "swap", swap)
        move(files, *plan_move(files, "/p/old", new))

    cli(home, "mv", "/p/old", new, "--yes")

    headers = {name: json.loads(log.split(b"\n")[0])["cwd"] for name, log in contents(home).items()}
    folder = f"sessions/--{new[1:]}--/s"
    assert headers == {f"{folder}/session.jsonl": new, f"{folder}/session.v4.jsonl": new}
    assert files.stat("s").modified_at == 1_000_000


def test_mv_never_lands_on_another_session(files, home, tmp_path):
    stored(files, cwd="/old")
    with turnlog.open(tmp_path / "other") as other:
        stored(other, cwd="/new")
    shutil.copytree(tmp_path / "other", home, dirs_exist_ok=True)
    before = contents(home)
    assert "is taken" in cli(home, "mv", "/old", "/new", "--yes", status=1).output
    assert contents(home) == before


def test_a_damaged_log_moves_with_every_byte_of_its_rows(files, home):
    head, *rows = logs.lines(*logs.opening(), *logs.closing(), cwd="/old")
    logs.put(home, [head, b"{\n", *rows], folder="--old--/s")
    cli(home, "mv", "/old", "/new", "--yes")
    assert places(files) == {"s": "/new"}
    assert log_of(files).read_bytes().splitlines(keepends=True)[1:] == [b"{\n", *rows]
