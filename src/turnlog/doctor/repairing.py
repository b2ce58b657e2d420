"""Carrying a repair or an upgrade out, and taking one back."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import time_ns

from turnlog.doctor.examining import Diagnosis, Examination, store_new
from turnlog.doctor.findings import Finding
from turnlog.errors import AttachmentError, SessionLockedError, TurnlogError, UsageError, command
from turnlog.formats.headers import NEWEST
from turnlog.formats.names import decode_segment
from turnlog.log.events import END_SEED
from turnlog.log.messages import attachment_blocks
from turnlog.log.values import as_count, as_object
from turnlog.session import store as stores
from turnlog.session.reading import find
from turnlog.session.store import Store
from turnlog.storage.attachments import Blob, Ref
from turnlog.storage.backend import Backend, Entry
from turnlog.storage.files import Files
from turnlog.storage.folder import SessionFolder
from turnlog.storage.shelf import Shelf, shelf_folder

_MOST_STEPS = 20
_NOT_FOR_AN_UPGRADE = ("hole", "two-writers", "wrong-place", "stale-generation", "unreadable")


def repair(store: Store, id: str | Entry, *, arguments: bool = False) -> Diagnosis:
    """Mend all that can be mended, and return what was found. Each step is atomic."""
    backend, first = store.backend, find(store.backend, id)
    entry: Entry | None = first
    found: dict[tuple[str, str], Finding] = {}
    for _ in range(_MOST_STEPS):
        if entry is None or (entry := _again(backend, entry)) is None:
            break
        seen = Examination(backend, entry, arguments)
        found = {(f.kind, f.problem): f for f in seen.findings} | found
        if not (seen.remedies or seen.rewrites):
            break
        if backend.is_live(entry):
            raise SessionLockedError.of(entry.id)
        if not seen.remedies:
            _publish(store, entry, seen, "doctor")
            break
        seen.remedies[0].apply()
        store.forget(entry.id)
        entry = _again(backend, entry) or (backend.stat(seen.header.id) if seen.header else None)
    return Diagnosis(first.id, first.path, tuple(found.values()))


def upgrade(store: Store, id: str | Entry) -> bool:
    """Publish a v0 to v3 session as v4, so that it can be carried on. False if it is already."""
    entry = find(store.backend, id)
    if entry.header and entry.header.version == NEWEST:
        return False
    seen = Examination(store.backend, entry, rebuild=True)
    for finding in seen.findings:
        if finding.kind in _NOT_FOR_AN_UPGRADE or not seen.rewrites or seen.remedies:
            raise TurnlogError(
                f"session {entry.id!r} needs more than an upgrade: {finding.problem}. "
                f"{command('doctor --fix', entry.id)} mends and upgrades it."
            )
    _publish(store, entry, seen, "upgrade")
    return True


def undo(store: Store, id: str | Entry) -> bool:
    """Put back the bytes that repairs and upgrades replaced. False if there were none."""
    backend = store.backend
    name = id if isinstance(id, str) else id.id
    entry, undone = backend.stat(id) if isinstance(id, str) else id, False
    shelf = Shelf(backend, name) if isinstance(backend, Files) else None
    if entry and backend.is_live(entry):
        raise SessionLockedError.of(name)
    while entry and (record := backend.last_record(entry)):
        _require_no_later_work(store, entry, as_count(record.get("events")))
        branches = [
            (backend.stat(other), as_count(events))
            for other, events in as_object(record.get("branches")).items()
        ]
        backend.restore(entry)
        for branch, events in branches:
            with suppress(
                TurnlogError
            ):  # One that has been carried on is a session like any other.
                if branch:
                    _require_no_later_work(store, branch, events)
                    backend.remove(branch)
                    store.forget(branch.id)
        entry, undone = _again(backend, entry), True
    if shelf and shelf.has_later_work():
        raise _later_work(name)
    undone |= bool(shelf and shelf.undo())
    store.forget(name)
    return undone


def can_undo(store: Store, id: str | Entry) -> bool:
    backend = store.backend
    entry = backend.stat(id) if isinstance(id, str) else id
    moved = (
        isinstance(backend, Files) and Shelf(backend, id if isinstance(id, str) else id.id).moves()
    )
    return bool(moved or (entry and backend.last_record(entry)))


def shelved(store: Store) -> list[str]:
    """The ids of the sessions for which files were moved. They may no longer be in the store."""
    folder = shelf_folder(store.backend) if isinstance(store.backend, Files) else ""
    return list(map(decode_segment, os.listdir(folder))) if os.path.isdir(folder) else []


@contextmanager
def readable(store: Store, id: str | Entry) -> Iterator[tuple[Store, str]]:
    """A scratch store that holds a damaged session as a repair would leave it, and its id there."""
    entry = find(store.backend, id)
    seen = Examination(store.backend, entry, rebuild=True)
    if not seen.rewrites:
        raise TurnlogError(
            f"nothing of session {entry.id!r} can be read: {seen.findings[-1].problem}"
        )
    with tempfile.TemporaryDirectory(prefix="turnlog-") as folder, stores.open(folder) as scratch:
        store_new(scratch.backend, seen.rewrites)
        for rewrite in seen.rewrites:
            for event in scratch.events(rewrite.header.id):
                for block in attachment_blocks(event.data):
                    with suppress(AttachmentError):
                        ref = Ref.of(block)
                        scratch.backend.put_blob(
                            Blob(ref, ref.verified(store.backend.get_blob(ref)))
                        )
        yield scratch, seen.rewrites[0].header.id


def _publish(store: Store, entry: Entry, seen: Examination, by: str) -> None:
    """Other branches are stored first, so that a crash in between loses none of them."""
    main, *others = seen.rewrites
    store_new(store.backend, others)
    record = {
        "by": by,
        "time": time_ns() // 1_000_000,
        "events": main.state.next_seq,
        "branches": {other.header.id: other.state.next_seq for other in others},
        "changes": seen.notes.changes,
    }
    store.backend.replace(entry, main.header, main.lines(), record)
    store.forget(entry.id)


def _again(backend: Backend, entry: Entry) -> Entry | None:
    """What is now in the place where `entry` was."""
    if not isinstance(backend, Files):
        return backend.stat(entry.id)
    folder = SessionFolder(entry)
    if os.path.isdir(folder.path) and not folder.logs():
        return entry if os.path.exists(entry.path or "") else None
    return next(iter(backend.all_of(entry.id, [folder.path])), None)


def _require_no_later_work(store: Store, entry: Entry, events: int) -> None:
    """Merely opening a session adds closers and a marker, which are not work."""
    for event in store.events(entry, events):
        id = str(as_object(as_object(event.data).get("message")).get("id"))
        if event.type not in (END_SEED, "step/end", "turn/end") and not id.startswith(
            "interrupted-tool-result-"
        ):
            raise _later_work(entry.id)


def _later_work(id: str) -> UsageError:
    return UsageError(
        f"session {id!r} has gone on since it was mended, and undoing would drop that work"
    )
