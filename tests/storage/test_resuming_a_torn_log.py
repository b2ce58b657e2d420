import os
from pathlib import Path

import pytest
from support.folders import contents, log_of
from support.talk import assert_sound, endings, stored, texts

import turnlog

TEARS = {
    "cut short": lambda data: data[:-9],
    "ending in zeros": lambda data: data[:-9] + bytes(9),
    "followed by zeros": lambda data: data + bytes(4096),
}


@pytest.mark.parametrize("compression", ["zstd", "none"])
@pytest.mark.parametrize("tear", TEARS)
def test_a_torn_tail_is_saved_and_cut_by_a_writer_and_by_no_reader(home, format, compression, tear):
    with turnlog.open(home, format=format, compression=compression) as store:
        stored(store)
        log = log_of(store)
        log.write_bytes(torn := TEARS[tear](log.read_bytes()))
        before = contents(home)
        assert (store.inspect("s").status, store.verify("s").ok) == ("interrupted", True)
        assert contents(home) == before
        recovery = store.recover("s")
        assert Path(recovery.saved_to).read_bytes() == torn[-recovery.torn_bytes :]
        assert log.read_bytes().startswith(torn[: -recovery.torn_bytes])
        stored(store, prompt="again")
        assert texts(store.inspect("s"))[-2:] == ["again", "hello"]
        assert len(endings(store)) == 2
        assert_sound(store)


def test_the_whole_rows_of_a_large_torn_frame_are_kept(home):
    with turnlog.open(home, window_ms=60_000) as store:
        with store.session("s") as session:
            for _ in range(40):
                session.append("plugin:test/note", os.urandom(5000).hex())
        log_of(store).write_bytes(log_of(store).read_bytes()[:-1000])
        seen = list(store.events("s"))
        assert 0 < len(seen) < 40
        stored(store)
        assert list(store.events("s"))[: len(seen)] == seen
        assert_sound(store)


def test_damage_in_the_middle_is_refused_and_nothing_is_cut(store, home):
    stored(store)
    middle = log_of(store).stat().st_size - 20
    stored(store)
    data = bytearray(log_of(store).read_bytes())
    data[middle] ^= 1
    log_of(store).write_bytes(data)
    before = contents(home)
    for _ in range(2):  # The first refusal must not keep the lock.
        with pytest.raises(turnlog.CorruptLogError):
            store.session("s")
    assert contents(home) == before
