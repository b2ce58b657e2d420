import errno
import os
import shutil

import pytest
from support.folders import contents, posix_only
from support.pictures import picture
from support.talk import assert_sound, stored

import turnlog
from turnlog.storage import disk


@pytest.fixture(params=["EPERM", "EACCES", "ENOTSUP", "symlink"])
def no_hard_links(request, monkeypatch):
    def link(source, target):
        if request.param != "symlink":
            raise OSError(getattr(errno, request.param), "no links here")
        os.symlink(source, target)

    monkeypatch.setattr(os, "link", link)


def assert_never_replaces(folder):
    disk.create(str(folder / "log"), [b"first"])
    with pytest.raises(FileExistsError):
        disk.create(str(folder / "log"), [b"second"])
    assert contents(folder) == {"log": b"first"}


def test_publishing_never_replaces_a_file(tmp_path):
    assert_never_replaces(tmp_path)


@posix_only
def test_publishing_never_replaces_a_file_without_hard_links_either(tmp_path, no_hard_links):
    assert_never_replaces(tmp_path)


@posix_only
def test_a_home_without_hard_links_keeps_logs_forks_and_attachments(home, no_hard_links):
    with turnlog.open(home) as store:
        stored(store, prompt=[turnlog.Image(picture()), turnlog.File(b"data", "a.txt")])
        assert_sound(store, store.fork("s"))
    assert all(path.exists() and path.suffix != ".tmp" for path in home.rglob("*"))


@posix_only
def test_every_new_name_is_synced_in_its_folder_after_it_appears(store, home, monkeypatch):
    synced, sync_folder = set(), disk.sync_folder

    def noting(folder):
        synced.update(os.path.join(folder, name) for name in os.listdir(folder))
        sync_folder(folder)

    monkeypatch.setattr(disk, "sync_folder", noting)
    with store.session("s") as session:  # noqa: SIM117
        with session.turn(turnlog.Image(picture())) as turn, turn.step("p", "m"):
            assert {str(path) for path in [home, *home.rglob("*")]} <= synced


def test_an_attachment_is_kept_once_under_its_hash(home):
    image, names = turnlog.Image(picture()), ("a.txt", "b.txt")
    files = [turnlog.File(b"data", name) for name in names]
    with turnlog.open(home) as store:
        stored(store, "a", [image, image, *files]), stored(store, "b", [image, *files])
    seen, text = (f"{it.blob.ref.digest[:2]}/{it.blob.ref.digest}" for it in (image, files[0]))
    assert contents(home / "attachments/v1") == {
        f"objects/{seen}": picture(),
        f"file-objects/{text}": b"data",
        **{f"files/{text}/{name}": b"data" for name in names},
    }


@pytest.mark.parametrize("problem", ["is missing", "is not what was stored"])
def test_a_bad_attachment_is_reported_and_attaching_it_again_mends_it(store, home, problem):
    stored(store, prompt=(image := turnlog.Image(picture())))
    [name] = contents(home / "attachments")
    if problem == "is missing":
        shutil.rmtree(home / "attachments")
    else:
        (home / "attachments" / name).write_bytes(picture()[::-1])
    with pytest.raises(turnlog.AttachmentError, match=problem):
        store.inspect("s").attachment(image.block)
    assert problem in store.verify("s").faults[0].cause
    stored(store, "other", image)
    assert_sound(store)


@posix_only
def test_a_failed_sync_does_not_remove_an_attachment_that_others_may_cite(store, home, monkeypatch):
    image, sync_folder = turnlog.Image(picture()), disk.sync_folder

    def overtaken(folder):
        if image.blob.ref.digest in os.listdir(folder):
            monkeypatch.setattr(disk, "sync_folder", sync_folder)
            stored(store, prompt=image)
            raise OSError(errno.EIO, "failed")

    monkeypatch.setattr(disk, "sync_folder", overtaken)
    with pytest.raises(turnlog.StorageError):
        store.backend.put_blob(image.blob)
    assert_sound(store)
