"""Folding a whole stored log, and remembering the last few that were folded."""

from __future__ import annotations

import threading

from msgspec import Struct

from turnlog.formats.replay import Replay
from turnlog.log.faults import Fault
from turnlog.log.header import Header
from turnlog.log.state import State
from turnlog.storage.backend import Backend, Entry, Extent

COLD_SESSIONS = 5


class Loaded(Struct, frozen=True):
    """A log as it is stored, with no closers. Its state is shared: copy it before applying."""

    header: Header
    revision: str
    state: State
    extent: Extent
    faults: tuple[Fault, ...]


class Loader:
    """Programs tend to inspect a session and then resume it, and should pay for that once."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._cold: dict[str, Loaded] = {}

    def load(self, entry: Entry) -> Loaded:
        with self._lock:
            loaded = self._cold.pop(entry.id, None)
        if loaded is None or loaded.revision != entry.revision:
            loaded = self._read(entry)
        with self._lock:
            self._cold[entry.id] = loaded
            while len(self._cold) > COLD_SESSIONS:
                del self._cold[next(iter(self._cold))]
        return loaded

    def forget(self, id: str) -> None:
        with self._lock:
            self._cold.pop(id, None)

    def _read(self, entry: Entry) -> Loaded:
        with self._backend.read(entry) as reading:
            replay = Replay(reading.header)
            state = replay.run(reading.rows())
            faults = (*reading.faults, *replay.faults_at_end())
            return Loaded(reading.header, reading.revision, state, reading.extent, faults)
