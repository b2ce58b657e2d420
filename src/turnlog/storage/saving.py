"""Writing a file for the user: whole or not at all, and private like the log that it came from."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from turnlog.storage import disk


@contextmanager
def saving(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    target = os.path.abspath(path)
    with disk.failing_to("write", target):
        fd, staged = tempfile.mkstemp(".tmp", ".turnlog-", os.path.dirname(target))
        try:
            with open(fd, "w+b") as stream:
                yield stream
                stream.flush()
                disk.sync(fd)
            disk.swap(staged, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(staged)
