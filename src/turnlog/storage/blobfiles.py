"""DSH's tree of attachments, which all the sessions of a home share."""

from __future__ import annotations

import os
from contextlib import suppress

from turnlog.storage import disk
from turnlog.storage.attachments import Blob, Ref


class BlobFiles:
    def __init__(self, home: str) -> None:
        self._home = home
        self._tree = os.path.join(home, "attachments", "v1")

    def paths(self, ref: Ref) -> list[str]:
        """A file is kept once, and linked under each name that it has been given."""
        if ref.file_name is None:
            return [self._under("objects", ref)]
        return [
            os.path.join(self._under("files", ref), ref.file_name),
            self._under("file-objects", ref),
        ]

    def get(self, ref: Ref) -> bytes | None:
        return _read(self.paths(ref)[0])

    def put(self, blob: Blob) -> None:
        path, *shared = self.paths(blob.ref)
        with disk.failing_to("write", path):
            for stored in shared:
                self._put(stored, blob)
                disk.make_folders(os.path.dirname(path), self._home)
                with suppress(OSError):
                    os.link(stored, path)
            self._put(path, blob)

    def _put(self, path: str, blob: Blob) -> None:
        folder, staging = os.path.dirname(path), os.path.join(self._tree, "tmp")
        disk.make_folders(folder, self._home)
        if not os.path.exists(path):
            disk.make_folders(staging, staging)
            staged = disk.staged(os.path.join(staging, "blob"), [blob.data])
            with staged as source, suppress(FileExistsError):
                disk.publish(source, path)
                return
        if _read(path) != blob.data:
            self._replace_damaged(path, blob)
        disk.sync_folder(folder)  # Whoever stored it may have died before this.

    def _replace_damaged(self, path: str, blob: Blob) -> None:
        """The name is the hash of the right bytes, so there is no doubt which copy is wrong."""
        with disk.staged(path, [blob.data]) as source:
            with suppress(FileNotFoundError):
                os.rename(path, f"{path}.{os.urandom(4).hex()}.damaged")
            os.replace(source, path)

    def _under(self, kind: str, ref: Ref) -> str:
        return os.path.join(self._tree, kind, ref.digest[:2], ref.digest)


def _read(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    with disk.failing_to("read", path), open(path, "rb") as stream:
        return stream.read()
