"""Following a project that was moved or renamed."""

from __future__ import annotations

import os

from msgspec import Struct

from turnlog.errors import UsageError
from turnlog.formats.headers import is_absolute
from turnlog.log.values import as_object, as_text
from turnlog.session.store import Store
from turnlog.storage.backend import Entry
from turnlog.storage.location import absolute

_CHANGE = "working-directory/change"


class Move(Struct, frozen=True):
    entry: Entry
    cwd: str
    """Its new working directory."""
    old: str
    new: str


def plan_move(store: Store, old: str | os.PathLike[str], new: str | os.PathLike[str]) -> list[Move]:
    """The sessions whose working directory is `old` or inside it. Nothing is changed."""
    source, target = _folder(old), _folder(new)
    if source == target:
        raise UsageError("the old and the new folder are the same")
    moves = []
    for entry in store.list():
        cwd = entry.cwd or ""
        if _rebased(cwd, target, target) and not _rebased(source, target, target):
            if entry.faults:  # A move that a crash stopped between the header and the folder.
                moves.append(Move(entry, cwd, source, target))
        elif moved := _rebased(cwd, source, target):
            moves.append(Move(entry, moved, source, target))
    return moves


def move(store: Store, planned: Move) -> None:
    entry = planned.entry
    # A session that has changed directory goes by that event, and no longer by its header. This
    # comes first, because a session whose header has moved is not planned again.
    changes = (e for e in store.events(entry) if e.type == _CHANGE and not entry.faults)
    current = [as_text(as_object(event.data).get("cwd")) for event in changes][-1:]
    behind = current and not _rebased(current[0], planned.new, planned.new)
    if behind and (moved := _rebased(current[0], planned.old, planned.new)):
        with store.session(entry.id) as session:
            session.append(_CHANGE, {"cwd": moved})
        entry = store.stat(entry.id) or entry
    store.backend.move(entry, planned.cwd)
    store.forget(entry.id)


def _folder(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    return (text if is_absolute(text) else absolute(text)).rstrip("/\\") or "/"


def _rebased(cwd: str, old: str, new: str) -> str | None:
    if cwd.rstrip("/\\") == old.rstrip("/\\") and cwd:
        return new
    rest = cwd.removeprefix(old.rstrip("/"))
    inside = cwd.startswith(old) and rest.startswith(("/", "\\"))
    return new.rstrip("/") + rest if inside else None
