"""Deleting sessions, and then the attachments that nothing cites. Each is planned first."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from time import time

from msgspec import Struct

from turnlog.errors import TurnlogError, UsageError
from turnlog.formats import codec
from turnlog.log.header import is_reserved
from turnlog.session.reading import find
from turnlog.session.store import Store
from turnlog.storage.backend import Entry, StoredBlob

GRACE_SECONDS = 3600

_CITATION = re.compile(rb"sha256:([0-9a-f]{64})")


def remove(store: Store, id: str | Entry) -> None:
    """Delete a session's every generation and cache. Its forks and its attachments stay."""
    entry = find(store.backend, id)
    store.backend.remove(entry)
    store.forget(entry.id)


def plan_prune(
    store: Store, *, older_than: float | None = None, max_bytes: int | None = None
) -> list[Entry]:
    """The sessions unchanged for so many seconds, and then the oldest until the rest fit."""
    if older_than is None and max_bytes is None:
        raise UsageError("say what to prune by: an age, a size, or both")
    entries = store.list()
    total, doomed = sum(entry.size for entry in entries), []
    for entry in reversed(entries):
        too_old = older_than is not None and entry.modified_at < (time() - older_than) * 1000
        wanted = too_old or (max_bytes is not None and total > max_bytes)
        if (
            wanted
            and entry.revision
            and not (is_reserved(entry.id) or store.backend.is_live(entry))
        ):
            doomed.append(entry)
            total -= entry.size
    return doomed


class Garbage(Struct):
    blobs: list[StoredBlob]
    spared: int
    """Uncited attachments that are too new to take: a writer may be about to cite them."""
    cutoff: int
    read: set[str]
    """The revisions of the logs that were searched."""


def plan_collect(
    store: Store,
    *,
    grace: float = GRACE_SECONDS,
    progress: Callable[[str], object] = lambda id: None,
) -> Garbage:
    """The attachments that no log cites. Raises if any log cannot be read."""
    backend = store.backend
    if backend.home and (
        backend.location != backend.home
        or os.path.exists(os.path.join(backend.home, "sessions.db"))
    ):
        raise UsageError(
            "sessions outside this store share its attachments, so none can be removed"
        )
    garbage = Garbage(list(backend.blobs()), 0, int((time() - grace) * 1000), set())
    _strike_cited(store, garbage, progress)
    old = [blob for blob in garbage.blobs if blob.touched_at < garbage.cutoff]
    garbage.blobs, garbage.spared = old, len(garbage.blobs) - len(old)
    return garbage


def collect(store: Store, garbage: Garbage) -> list[StoredBlob]:
    """Delete what was planned, less whatever has been cited or stored again since."""
    _strike_cited(store, garbage, lambda id: None)
    return [
        blob for blob in garbage.blobs if store.backend.remove_blob(blob.digest, garbage.cutoff)
    ]


def _strike_cited(store: Store, garbage: Garbage, progress: Callable[[str], object]) -> None:
    """Any mention counts, since a plugin may cite an attachment in a shape of its own."""
    cited: set[bytes] = set()
    for entry in store.list():
        if entry.revision in garbage.read:
            continue
        progress(entry.id)
        try:
            for generation in store.backend.generations(entry):
                with store.backend.read(generation) as reading:
                    for row in reading.rows():
                        cited.update(_CITATION.findall(codec.encode(row.data)))
                    if any("torn" in fault.cause for fault in reading.faults):
                        raise TurnlogError(f"session {entry.id!r} has rows that cannot be read")
        except TurnlogError as error:
            raise TurnlogError(
                f"nothing was removed, since a log that cannot be read may cite anything: {error}"
            ) from None
        garbage.read.add(entry.revision)
    garbage.blobs = [blob for blob in garbage.blobs if blob.digest.encode() not in cited]
