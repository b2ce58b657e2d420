import errno
import os
import subprocess
from contextlib import contextmanager

import pytest
from support.folders import contents, log_of, posix_only
from support.pictures import picture
from support.talk import assert_sound, chat, error_codes, stored, texts

import turnlog
from turnlog.storage import disk


def refuse(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


@contextmanager
def patched(*changes):
    with pytest.MonkeyPatch.context() as patch:
        for change in changes:
            patch.setattr(*change, raising=False)
        yield


def failing_fsync(size):
    return patched((os, "fsync", refuse(errno.EIO)), (disk, "sync", refuse(errno.EIO)))


@contextmanager
def size_limit(size):
    """The kernel itself takes part of the write and refuses the rest."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def half_a_write_and_no_way_back(size):
    write = os.write

    def half(fd, data):
        write(fd, data[:20])
        refuse(errno.ENOSPC)()

    return patched((os, "write", half), (os, "ftruncate", refuse(errno.EIO)))


FAILURES = [failing_fsync, size_limit, half_a_write_and_no_way_back]


@pytest.fixture(params=["zstd", "none"])
def store(home, format, request):
    with turnlog.open(home, format=format, compression=request.param, window_ms=60_000) as store:
        yield store


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_append_stops_the_tool_and_a_later_flush_makes_it_good(store, failure):
    with store.session("s") as session, session.turn("hi") as turn, turn.step("p", "m") as step:
        before, call = log_of(store).read_bytes(), step.tool_call("c", "book")
        with pytest.raises(turnlog.StorageError), failure(len(before)), step.run(call):
            pytest.fail("the tool ran")
        assert store.verify("s").faults == ()
        if failure is not half_a_write_and_no_way_back:
            assert log_of(store).read_bytes() == before
        session.flush()
        assert list(store.events("s")) == list(session.events())
    assert error_codes(store) == ["ABORTED_BEFORE_DISPATCH"]
    assert_sound(store)


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_first_write_leaves_no_log_and_can_be_tried_again(store, home, failure):
    with store.session("s") as session:
        with pytest.raises(turnlog.StorageError), failure(0):
            chat(session)
        assert contents(home) == {}
    assert texts(store.inspect("s")) == ["hi"]
    assert_sound(store)


def test_a_log_whose_name_could_not_be_synced_is_taken_back_and_published_again(store, home):
    sync_folder = disk.sync_folder

    def fail_last(path):
        (refuse(errno.EIO) if contents(home) else sync_folder)(path)

    if os.name == "nt":
        pytest.skip("Windows syncs no folders")
    with store.session("s") as session:
        with pytest.raises(turnlog.StorageError), patched((disk, "sync_folder", fail_last)):
            chat(session)
        assert contents(home) == {}
    assert_sound(store)


def test_ctrl_c_just_after_publishing_does_not_make_our_own_log_a_rival(store):
    create, struck = disk.create, []

    def create_and_strike(*arguments):
        create(*arguments)
        if not struck:
            struck.append(True)
            raise KeyboardInterrupt

    with patched((disk, "create", create_and_strike)), pytest.raises(KeyboardInterrupt):
        stored(store)
    assert_sound(store)


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("no loop devices or tmpfs: this user may not mount a disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("attached", [False, True])
def test_a_disk_that_is_really_full_says_so_and_loses_nothing(small_disk, format, attached):
    big = turnlog.Image(picture(size=(99, 99))) if attached else os.urandom(20_000).hex()
    with turnlog.open(small_disk / "home", format=format) as store:
        stored(store)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(1 << 20))
        with store.session("s") as session:
            full = pytest.raises(turnlog.StorageError, match="Free some space")
            with full, session.turn(big) as turn, turn.step():
                pytest.fail("the model was called")
            assert store.verify("s").faults == ()
            (small_disk / "filler").unlink()
        assert len(store.inspect("s").messages("dsh")) == 3
        assert_sound(store)
