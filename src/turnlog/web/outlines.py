"""The few sessions that were last looked at, so that a page need not read its log again."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from turnlog.session.reading import find
from turnlog.session.store import Store
from turnlog.web.outline import Outline

KEPT = 6


class Outlines:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._open: dict[str, Outline] = {}

    @contextmanager
    def of(self, id: str) -> Iterator[Outline]:
        entry = find(self._store.backend, id)
        with self._lock:
            outline = self._open.pop(id, None) or Outline(self._store, entry)
            self._open[id] = outline
            dropped = [self._open.pop(old) for old in list(self._open)[:-KEPT]]
        for old in dropped:
            with old.lock:
                old.close()
        with outline.lock:
            outline.refresh()
            yield outline

    def close(self) -> None:
        for outline in list(self._open.values()):
            with outline.lock:
                outline.close()
