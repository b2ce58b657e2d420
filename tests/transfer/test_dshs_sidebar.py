import json
from pathlib import Path

import pytest
from registry import register, registered
from support.commands import cli, cli_json
from support.folders import posix_only
from support.talk import stored

pytestmark = posix_only

MV = ("mv", "/old", "/new", "--yes")


@pytest.fixture(autouse=True)
def _a_session(files):
    stored(files, cwd="/old")


def test_the_workspace_follows_and_the_old_file_is_kept(home):
    path = register(home, {"/old": ["s"], "/older": []})
    before = path.read_text()
    assert "Would point DSH's sidebar at /new" in cli(home, *MV, "--dry-run").output
    assert path.read_text() == before

    sidebar = cli_json(home, *MV)["sidebar"]

    expected = before.replace('"/old"', '"/new"').replace('"old"', '"new"')
    assert json.loads(path.read_text()) == json.loads(expected)
    assert Path(sidebar["copy"]).read_text() == before
    assert cli_json(home, *MV)["sidebar"]["copy"] is None


def test_running_again_mends_a_registry_that_dsh_has_put_back(home):
    for _ in range(2):
        register(home, {"/old": ["s"]})
        assert "A running DSH will undo that" in cli(home, *MV).output
        assert registered(home) == {"/new": ["s"]}


def test_no_two_workspaces_ever_share_a_folder(home):
    register(home, {"/old": ["s"], "/new": ["t"]})
    assert "remove the empty /old" in cli(home, *MV).output
    assert registered(home) == {"/old": [], "/new": ["t", "s"]}


def test_a_workspace_waits_for_all_its_sessions(files, home):
    register(home, {"/old": ["s"]})
    with files.session("s"):
        assert "sidebar still has /old" in cli(home, *MV, status=1).output
    assert registered(home) == {"/old": ["s"]}


def test_a_workspace_is_known_by_its_real_path(files, home, tmp_path):
    (real := tmp_path.resolve() / "real").mkdir()
    (link := tmp_path / "link").symlink_to(real)
    stored(files, "t", cwd=link / "old")
    register(home, {real / "old": ["t"]})
    cli(home, "mv", str(link / "old"), str(link / "new"), "--yes")
    assert registered(home) == {str(real / "new"): ["t"]}


def test_a_registry_of_another_version_is_left_to_the_user(home):
    path = register(home, {"/old": ["s"]}, version=3)
    assert f'in {path} change each "path" in /old to /new' in cli(home, *MV).output
    assert registered(home) == {"/old": ["s"]}
