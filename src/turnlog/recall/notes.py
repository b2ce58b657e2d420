"""Notes: things to remember, as events in one reserved log for each scope."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from turnlog.errors import SessionExistsError, SessionLockedError, UsageError
from turnlog.formats.headers import NEWEST, is_absolute
from turnlog.log.header import RESERVED, Header
from turnlog.log.values import as_object, as_text
from turnlog.recall.documents import NOTE
from turnlog.session.session import Session
from turnlog.session.store import Store
from turnlog.storage.attachments import digest
from turnlog.storage.location import absolute

USER_NOTES = f"{RESERVED}-user"
MAX_NOTE = 10_000

_WAIT_SECONDS = 30


class Note(Struct, frozen=True):
    id: str
    text: str
    time: int
    """Of its latest revision, in Unix milliseconds."""
    source: str | None
    """The session that it came from, if the caller said."""
    session: str
    seq: int
    """Where in the scope's log it is."""


def project_of(path: str | os.PathLike[str]) -> str:
    """As a header has it."""
    text = os.fspath(path)
    return text if is_absolute(text) and not os.path.isabs(text) else absolute(text)


class Notes:
    """Those of one project, or with none, the user's, which are found from every project.

    Each change is durable on return. Any number of processes may share them.
    """

    def __init__(self, store: Store, project: str | os.PathLike[str] | None = None) -> None:
        self._store = store
        self._cwd = None if project is None else project_of(project)
        self.session = (
            f"{RESERVED}-{digest(self._cwd.encode(errors='surrogatepass'))[:12]}"
            if self._cwd
            else USER_NOTES
        )

    def all(self) -> list[Note]:
        notes: dict[str, Note] = {}
        for event in self._store.events(self.session) if self._store.stat(self.session) else ():
            if event.type == NOTE:
                id, text, source = (
                    as_text(as_object(event.data).get(k)) for k in ("id", "text", "source")
                )
                notes[id] = Note(id, text, event.time, source or None, self.session, event.seq)
        return [note for note in notes.values() if note.text]

    def remember(self, text: str, *, source: str | None = None) -> Note:
        """To remember the same text again changes nothing, so it is safe to retry."""
        text = _checked(text)
        with self._locked() as log:
            same = [note for note in self.all() if note.text == text]
            return (
                same[0] if same else self._write(log, f"note-{os.urandom(5).hex()}", text, source)
            )

    def revise(self, id: str, text: str, *, source: str | None = None) -> Note:
        text = _checked(text)
        self._require(id)
        with self._locked() as log:
            self._require(id)
            return self._write(log, id, text, source)

    def forget(self, id: str, *, source: str | None = None) -> None:
        """Hide a note. Its text stays in the log until that is removed."""
        self._require(id)
        with self._locked() as log:
            self._write(log, id, "", source)

    def _require(self, id: str) -> None:
        if all(note.id != id for note in self.all()):
            raise UsageError(f"there is no note {id!r:.40} in this scope; see `turnlog notes`")

    def _write(self, log: Session, id: str, text: str, source: str | None) -> Note:
        data = {"id": id, "text": text} | ({"source": source} if source else {})
        seq = log.append(NOTE, data)
        log.flush()
        return Note(id, text, log.snapshot().last_time, source, self.session, seq)

    @contextmanager
    def _locked(self) -> Iterator[Session]:
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                if not self._store.stat(self.session):  # In v4, whatever the store's own format.
                    header = Header(
                        version=NEWEST,
                        id=self.session,
                        created_at=time.time_ns() // 1_000_000,
                        cwd=self._cwd,
                    )
                    with suppress(SessionExistsError):
                        self._store.backend.add(header, ())
                log = self._store.session(self.session)
                break
            except SessionLockedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0.001, 0.02))
        with log:
            yield log


def _checked(text: object) -> str:
    if not (isinstance(text, str) and 0 < len(text.strip()) <= MAX_NOTE):
        raise UsageError(f"a note is text of 1 to {MAX_NOTE:,} characters")
    return text.strip()
