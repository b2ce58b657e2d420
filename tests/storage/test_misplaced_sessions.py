import shutil

import pytest
from support.folders import contents, log_of
from support.talk import assert_sound, stored, texts

import turnlog


def moved(log):
    log.parents[1].rename(log.parents[2] / "--moved--")


def renamed(log):
    log.parent.rename(log.parents[1] / "renamed")


def copied(log):
    shutil.copytree(log.parent, log.parents[2] / "--copy--" / "s", copy_function=shutil.copyfile)


def misnumbered(log):
    log.rename(log.with_name("session.v3.jsonl.zstd"))


def flattened(log):
    log.rename(log.parents[1] / "s.jsonl.zstd")


def emptied(log):
    log.write_bytes(b"")


def overwritten(log):
    log.write_bytes(b"not a log at all")


def doubled_in_plain(log):
    log.with_suffix("").write_bytes(b"")


def superseded(log):
    log.with_name("session.v9.jsonl.zstd").write_bytes(b"from the future")


@pytest.fixture
def log(store):
    stored(store, "good", cwd="/good"), stored(store, "s", cwd="/work")
    return log_of(store)


@pytest.mark.parametrize(
    "damage",
    [moved, renamed, copied, misnumbered, flattened, emptied, overwritten, doubled_in_plain],
)
def test_a_bad_session_is_listed_with_its_fault_and_hides_no_other(store, log, damage):
    damage(log)
    others = [entry for entry in store.list() if entry.id != "good"]
    assert others and not any(store.verify(entry).ok for entry in others)
    stored(store, "good"), stored(store, "new")
    assert_sound(store, "good")


@pytest.mark.parametrize("damage", [moved, misnumbered, emptied, overwritten, superseded])
def test_a_bad_session_is_neither_written_to_nor_replaced(store, home, log, damage):
    damage(log)
    before = contents(home)
    newer = damage is superseded
    with pytest.raises(turnlog.UnsupportedFormatError if newer else turnlog.CorruptLogError):
        store.session("s", cwd="/work")
    assert contents(home) == before


def test_of_a_session_and_its_stray_copy_the_one_in_place_is_resumed(store, log):
    copied(log)
    stored(store, prompt="more")
    assert (log_of(store), texts(store.inspect("s"))[2]) == (log, "more")


def test_two_sessions_with_one_id_are_refused_by_id_and_readable_by_entry(store, home, tmp_path):
    stored(store, prompt="one", cwd="/a")
    with turnlog.open(tmp_path / "other") as other:
        stored(other, prompt="two", cwd="/b")
    (tmp_path / "other/sessions/--b--").rename(home / "sessions/--b--")
    with pytest.raises(turnlog.CorruptLogError, match="more than once"):
        store.session("s")
    assert sorted(texts(store.inspect(entry))[0] for entry in store.list()) == ["one", "two"]


def test_a_log_in_the_other_encoding_is_pointed_out_and_still_read(store, home, log, tmp_path):
    with turnlog.open(tmp_path / "other", compression="none") as other:
        stored(other, "plain", cwd="/b")
    (tmp_path / "other/sessions/--b--").rename(home / "sessions/--b--")
    assert [entry.id for entry in store.list() if entry.faults] == ["plain"]
    assert texts(store.inspect("plain")) == ["hi", "hello"]


def test_backups_and_temporary_files_beside_a_log_are_ignored(store, log):
    for suffix in (".bak.1", ".0123456789ab.tmp"):
        log.with_name(log.name + suffix).write_bytes(b"junk")
    stored(store)
    assert_sound(store)
