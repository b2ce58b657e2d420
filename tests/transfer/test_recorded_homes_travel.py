"""What DSH wrote survives every way of carrying it, and DSH goes on from the result."""

import json

import pytest
from cargo import cargo, copy_all
from support.dsh import TODAY, V0_RELEASES, V3_RELEASE, running
from support.logs import said
from support.shared import SHARED, cases, copy_home, needs_shared
from support.talk import stored

import turnlog
from turnlog.transfer import export_zip, import_file, move, plan_move

RECORDED = SHARED / "data/recorded"


def opened(recorded, home):
    copy_home(recorded, home)
    return turnlog.open(home / "sessions.db" if (home / "sessions.db").exists() else home)


def round_trip(source, new_location, end):
    with turnlog.open(new_location("sqlite")) as one, turnlog.open(new_location("postgres")) as two:
        for here, there in [(source, one), (one, two), (two, end)]:
            copy_all(here, there)


@pytest.mark.slow
@pytest.mark.parametrize("expected", cases("recorded/0.*/*/expected.json"))
def test_a_home_is_the_same_after_all_three_stores_or_a_zip(expected, home, new_location, tmp_path):
    with (
        opened(expected.parent, home) as source,
        turnlog.open(new_location("files")) as end,
        turnlog.open(new_location("files")) as imported,
    ):
        round_trip(source, new_location, end)
        for entry in source.list():
            export_zip(source, entry, tmp_path / "export.zip")
            assert all(result.ok for result in import_file(imported, tmp_path / "export.zip"))
        original = cargo(source)
        recorded = json.loads(expected.read_bytes())["sessions"]
        assert sorted(original) == sorted(session["id"] for session in recorded)
        assert cargo(end) == original
        assert cargo(imported) == original


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("release", [TODAY, V3_RELEASE, *V0_RELEASES])
def test_dsh_resumes_its_homes_after_all_three_stores(new_location, tmp_path, release):
    """Each release takes its own, since the packaged builds cannot write a migrated log."""
    left = sorted((RECORDED / release).iterdir())
    assert len(left) >= 10
    while left:  # Homes share one DSH, but those that use the same id cannot.
        home, before = tmp_path / f"home-{len(left)}", {}
        with turnlog.open(home) as files:
            for recorded in list(left):
                with opened(recorded, tmp_path / f"{home.name}-{recorded.name}") as source:
                    if not any(files.stat(entry.id) for entry in source.list()):
                        left.remove(recorded)
                        round_trip(source, new_location, files)
                        tops = [entry for entry in source.list() if not entry.header.parent]
                        before |= {top.id: source.inspect(top).messages("dsh") for top in tops}
        with running(home, release) as dsh:
            for id, messages in before.items():
                sent, _ = dsh.carry_on(id)
                roles = [message["role"] for message in messages if message["role"] != "system"]
                assert [message["role"] for message in sent] == roles


@pytest.mark.slow
def test_dsh_resumes_in_the_new_place_only_after_mv(files, home, tmp_path):
    old, new = tmp_path.resolve() / "old", tmp_path.resolve() / "new"
    (new / "src").mkdir(parents=True)
    stored(files, "v4", cwd=old)
    stored(files, "wandered", cwd=old)
    with files.session("wandered") as session:
        session.append("working-directory/change", {"cwd": str(old / "src")})
    for planned in plan_move(files, old, new):
        move(files, planned)
    stored(files, "left", cwd=old)

    endings = {}
    with running(home) as dsh:
        from dsh_oracle.runtime import AGENT_OPTIONS  # On the path only by now.

        for id in ("v4", "wandered", "left"):
            dsh.call("resume", id=id, agentOptions=AGENT_OPTIONS, strictCwd=True)
            dsh.call("prompt", id=id, text="Go on.")
            endings[id] = dsh.events(id, "turn/end")[-1]["data"]["reason"]["kind"]
            dsh.call("close")
    assert endings == dict.fromkeys(("v4", "wandered"), "completed") | {"left": "error"}
    for id in ("v4", "wandered"):
        assert (files.stat(id).cwd, said(files.inspect(id))[-1]) == (str(new), "Going on.")
