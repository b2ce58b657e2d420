import pytest
from cargo import attach, cargo, copy_all, ids
from support import logs
from support.commands import cli, cli_json
from support.folders import contents, log_of
from support.processes import child
from support.talk import assert_sound, stored

import turnlog
from turnlog.transfer import copy, move, plan_move


@pytest.fixture
def backup(tmp_path):
    with turnlog.open(tmp_path / "backup") as store:
        yield store


def test_copying_again_adds_only_what_is_new(files, any_store):
    attach(files, "idle")
    attach(files, "busy", "one")
    assert copy_all(files, any_store) == {"idle": "copied", "busy": "copied"}
    revision, had = any_store.stat("idle").revision, len(list(files.events("busy")))
    attach(files, "busy", "two")

    result = copy(files, any_store, "busy")

    assert (result.outcome, result.events) == ("extended", len(list(files.events("busy"))) - had)
    assert copy_all(files, any_store) == {"idle": "unchanged", "busy": "unchanged"}
    assert any_store.stat("idle").revision == revision
    assert cargo(any_store) == cargo(files)


def test_a_live_source_is_copied_as_far_as_it_is_durable(any_store, files):
    with (
        any_store.session("s") as session,
        session.turn("hi") as turn,
        turn.step("p", "m") as step,
        step.run(step.tool_call("c1", "book")) as run,
    ):
        assert copy_all(any_store, files) == {"s": "copied"}
        assert list(files.events("s"))[-1].type == "tool/call"
        run.result("done")
    assert copy_all(any_store, files) == {"s": "extended"}
    assert cargo(files) == cargo(any_store)
    assert_sound(any_store)


@pytest.mark.slow
def test_a_source_that_another_process_keeps_writing_is_followed(files, home, backup):
    writing = """
        with store.session("s") as session:
            for number in range(60):
                with session.turn(["hi", turnlog.File(b"%d" % number, "n")]):
                    pass
                if not number:
                    print("begun")
    """
    with child(writing, home) as writer:
        assert writer.stdout.readline() == "begun\n"
        while writer.poll() is None:
            copy_all(files, backup)
        assert writer.returncode == 0
    copy_all(files, backup)
    assert cargo(backup) == cargo(files)


@pytest.mark.slow
def test_a_copy_that_is_killed_leaves_no_half_session_and_finishes_when_run_again(
    files, home, any_store, location
):
    attach(files, "a")
    stored(files, "b", "long " * 300_000)
    stalling = """
        from turnlog.transfer import copy
        target = turnlog.open(sys.argv[2])
        copy(store, target, "a")
        add = target.backend.add

        def stalled(lines):
            yield from lines
            print("stalled")
            input()

        target.backend.add = lambda header, lines: add(header, stalled(lines))
        copy(store, target, "b")
    """
    with child(stalling, home, location) as copier:
        assert copier.stdout.readline() == "stalled\n"
    assert ids(any_store) == ["a"]
    assert copy_all(files, any_store) == {"a": "unchanged", "b": "copied"}
    assert cargo(any_store) == cargo(files)


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_a_copy_that_was_torn_while_being_extended_is_completed(store, tmp_path, compression):
    with turnlog.open(tmp_path / "backup", compression=compression) as backup:
        for prompt in ("one", "two"):
            stored(store, prompt=prompt)
            copy_all(store, backup)
        log_of(backup).write_bytes(log_of(backup).read_bytes()[:-9])
        assert copy_all(store, backup) == {"s": "extended"}
        assert cargo(backup) == cargo(store)
        assert_sound(backup)


def test_sessions_that_have_diverged_are_reported_and_left(files, home, any_store, location):
    stored(files)
    copy_all(files, any_store)
    stored(any_store, prompt="there")
    assert copy_all(files, any_store) == {"s": "ahead"}
    stored(files, prompt="here")
    stored(files, "other")
    before = cargo(any_store)["s"]

    results = cli_json(home, "copy", str(home), location, status=1)

    assert {r["id"]: r["outcome"] for r in results} == {"s": "diverged", "other": "copied"}
    assert cargo(any_store)["s"] == before


def test_another_session_under_the_same_id_is_never_touched(files, home, backup):
    logs.put(home, logs.lines())
    stored(backup)
    before = contents(home)
    assert copy(backup, files, "s").outcome == "diverged"
    assert contents(home) == before


def test_a_destination_that_is_being_written_is_refused(files, any_store):
    stored(files)
    copy_all(files, any_store)
    stored(files)
    with any_store.session("s"):
        assert copy(files, any_store, "s").outcome == "failed"
    assert copy_all(files, any_store) == {"s": "extended"}


def test_a_backup_goes_on_after_the_project_has_moved(files, any_store):
    stored(files, cwd="/old")
    copy_all(files, any_store)
    move(files, *plan_move(files, "/old", "/new"))
    stored(files)
    assert copy_all(files, any_store) == {"s": "extended"}
    assert any_store.stat("s").cwd == "/old"
    assert list(any_store.events("s")) == list(files.events("s"))


def test_older_generations_are_carried_as_they_are(files, home, any_store, backup):
    for version in (1, 2, 3):
        rows = [*logs.opening(version), logs.user("hi"), *logs.closing()]
        content = logs.lines(*rows, version=version, id=f"v{version}")
        logs.put(home, content, version, folder=f"_no-cwd/v{version}")
    copy_all(files, any_store)
    copy_all(any_store, backup)
    assert cargo(backup) == cargo(files)
    assert log_of(backup, "v3").name == "session.v3.jsonl.zstd"


def test_a_newer_generation_goes_beside_the_older_unless_that_has_gone_on(files, home, any_store):
    def put(version, *messages):
        said = [logs.user(m) | {"data": logs.user(m)["data"] | {"id": m}} for m in messages]
        rows = [*logs.opening(version), *said, *logs.closing()]
        logs.put(home, logs.lines(*rows, version=version), version)

    put(0, "a", "b")
    copy_all(files, any_store)
    put(4, "a")
    assert copy(files, any_store, "s").outcome == "diverged"
    put(4, "a", "b", "c")
    assert copy_all(files, any_store) == {"s": "upgraded"}
    assert cargo(any_store) == cargo(files)
    any_store.backend.restore(any_store.stat("s"))
    assert logs.said(any_store.inspect("s")) == ["a", "b"]


def test_the_encoding_can_change_but_is_never_mixed(files, home, tmp_path):
    attach(files)
    plain = tmp_path / "plain"
    cli(home, "copy", str(home), str(plain), "--compression", "none")
    with turnlog.open(plain) as store:
        assert log_of(store).name == "session.v4.jsonl"
        assert cargo(store) == cargo(files)
        stored(files, "later")
        refusal = cli(home, "copy", str(home), str(plain), "--compression", "zstd", status=1)
        assert "mixes encodings" in refusal.output
        assert ids(store) == ["s"]


def test_damage_is_reported_and_hides_no_other_session(files, home, backup):
    attach(files, "bare")
    stored(files, "good")
    next(home.glob("attachments/v1/objects/*/*")).unlink()
    rows = logs.lines(*logs.opening(), *logs.closing())
    logs.put(home, [rows[0], b"{\n", *rows[1:]])
    logs.put(home, [logs.line(logs.header(id="cut")), b"{\n", rows[2]], folder="_no-cwd/cut")

    results = {r["id"]: r for r in cli_json(home, "copy", str(home), backup.location, status=1)}

    assert "is missing" in results["bare"]["problems"][0]
    assert "only the start" in results["cut"]["problems"][0]
    assert results["s"]["outcome"] == "failed"
    assert ids(backup) == ["bare", "cut", "good"]
