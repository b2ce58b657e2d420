"""One session, read as far as a page has needed so far, into a temporary database."""

from __future__ import annotations

import copy
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import Struct

from turnlog import doctor
from turnlog.context import tokens
from turnlog.context.transcript import Item, Transcript, item_of
from turnlog.errors import AttachmentError, CorruptLogError, TurnlogError, UnsupportedFormatError
from turnlog.formats import codec
from turnlog.formats.dialects import DIALECTS
from turnlog.log.closers import closers
from turnlog.log.events import APPEND, ROLES, Event, Row, cited
from turnlog.log.lifecycle import Call
from turnlog.log.messages import message_of
from turnlog.log.spans import Span, Spans
from turnlog.log.state import State
from turnlog.session.reading import find, replayed
from turnlog.session.store import Store
from turnlog.storage.attachments import Ref
from turnlog.storage.backend import Entry

_SCHEMA = """
    CREATE TABLE items (number INTEGER PRIMARY KEY, seq INTEGER, item BLOB, took INTEGER);
    CREATE INDEX items_by_seq ON items (seq);
    -- `place` orders the surface: a replacement takes that of the first node that it hides.
    CREATE TABLE nodes (
        seq INTEGER PRIMARY KEY, place INTEGER, hidden_at INTEGER, tokens INTEGER, item BLOB
    );
"""
_HIDE = "UPDATE nodes SET hidden_at = ? WHERE seq = ? AND hidden_at IS NULL RETURNING place, tokens"
_SEEN = "seq <= ?1 AND (hidden_at IS NULL OR hidden_at > ?1)"


class Shown(Struct, frozen=True):
    item: Item
    took: int | None = None
    """Milliseconds, for a reply or a tool's result."""


class Sample(Struct, frozen=True, gc=False):
    """The size of the context at a reply, or just after a compaction."""

    seq: int
    time: int
    tokens: int
    window: int | None
    compacted: bool


class Side(Struct, frozen=True):
    shown: list[Shown]
    count: int
    tokens: int


class Outline:
    """Hold `lock` to use it."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self.lock = threading.Lock()
        self.store, self.entry = store, entry
        self.damage: str | None = None
        """Why this is what a repair would keep, and not the log itself."""
        self._scratch = ExitStack()
        self._db = sqlite3.connect(":memory:")
        self._restart()

    def _restart(self) -> None:
        self._db.close()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.state = State()
        self.count = 0
        self.at_end = self.live = False
        self.tail: list[Shown] = []
        """What follows the stored items: a reply still streaming, or a crash's closers."""
        self.spans: list[Span] = []
        self.samples: list[Sample] = []
        self.attachments: dict[str, Ref] = {}
        self._transcript, self._spans = Transcript(), Spans()
        self.unknown: list[Call] = []
        self._prompts: list[tuple[int, str]] = []
        self._size = 0
        self._rows = replayed(self.store.backend, self.entry, follow=True, pause=0)

    def advance(self, items: float = float("inf"), seq: float = float("inf")) -> None:
        """Read until there are so many items, or that seq is passed, or the log ends."""
        try:
            while self.count < items and self.state.next_seq <= seq:
                step = next(self._rows)
                self.at_end = step is None
                if step is None:
                    return self._at_end()
                self.state = step[1]
                self._take(step[0])
        except (CorruptLogError, TurnlogError, UnsupportedFormatError) as error:
            if self.damage:
                raise
            self.store, id = self._scratch.enter_context(doctor.readable(self.store, self.entry))
            self.entry, self.damage = find(self.store.backend, id), str(error)
            self._restart()
            self.advance(items, seq)

    def items(self, first: int, count: int) -> list[Shown]:
        rows = self._db.execute(
            "SELECT item, took FROM items WHERE number >= ? ORDER BY number LIMIT ?", [first, count]
        )
        return [Shown(codec.decode_as(item, Item), took) for item, took in rows]

    def number_at(self, seq: int) -> int:
        found = self._db.execute(
            "SELECT number FROM items WHERE seq >= ? ORDER BY seq LIMIT 1", [seq]
        ).fetchone()
        return found[0] if found else self.count

    def surface(self, seq: int, limit: int, seen: bool) -> Side:
        """The last messages that the model saw just after `seq`, or that were hidden by then."""
        where = f"FROM nodes WHERE item IS NOT NULL AND {_SEEN if seen else 'hidden_at <= ?1'}"
        count, size = self._db.execute(f"SELECT count(*), total(tokens) {where}", [seq]).fetchone()
        rows = self._db.execute(
            f"SELECT item {where} ORDER BY {'place' if seen else 'seq'} DESC LIMIT ?2", [seq, limit]
        ).fetchall()
        return Side(
            [Shown(codec.decode_as(item, Item)) for (item,) in reversed(rows)], count, int(size)
        )

    def own_spans(self) -> list[Span]:
        """Without what a fork inherited, as `turnlog usage` counts."""
        header = self.entry.header
        first = DIALECTS[header.version].inherited(header, self.state) if header else 0
        return [span for span in self.spans if span.seq >= first]

    def system_prompt(self, seq: int) -> str:
        found = [(at, text) for at, text in self._prompts if at <= seq]
        return found[-1][1] if found else ""

    def close(self) -> None:
        self._rows.close()
        self._db.close()
        self._scratch.close()

    def _take(self, row: Row) -> None:
        spans = list(self._spans.add(row, self.state))
        self.spans += (span for span in spans if span.kind != "step")
        took = next((max(0, s.end - s.start) for s in spans if s.kind in ("reply", "tool")), None)
        for item in self._transcript.add(row, self.state):
            self._db.execute(
                "INSERT INTO items VALUES (?, ?, ?, ?)",
                [self.count, item.seq, codec.encode(item), took],
            )
            self.count += 1
            if item.kind == "system":
                self._prompts.append((item.seq, item.text))
            for block in item.attachments:
                with suppress(AttachmentError):
                    ref = Ref.of(block)
                    self.attachments[ref.digest] = ref
        if isinstance(row, Event) and row.type in ROLES and row.type != "system/message":
            self._take_node(row)

    def _take_node(self, event: Event) -> None:
        message, place = message_of(event), event.seq
        size = tokens.of_messages([message])
        if event.surface_op != APPEND:
            still = {node.seq for node in self.state.surface.nodes}
            for seq in (seq for seq in cited(event) if seq not in still):
                for old_place, old_size in self._db.execute(_HIDE, [event.seq, seq]).fetchall():
                    place, self._size = min(place, old_place), self._size - old_size
        self._size += size
        item = (
            codec.encode(item_of(event))
            if message["content"] or message["role"] == "tool"
            else None
        )
        self._db.execute(
            "INSERT INTO nodes VALUES (?, ?, NULL, ?, ?)", [event.seq, place, size, item]
        )
        compacted = message["source"]["kind"] == "compact-checkpoint"
        if compacted or event.type == "assistant/message":
            reported = self.state.meter.reported
            total = (
                reported[1]
                if reported and reported[0] == event.seq
                else self._size + tokens.of_request_head(self.state)
            )
            self.samples.append(
                Sample(event.seq, event.time, total, self.state.route.context_window, compacted)
            )

    def _at_end(self) -> None:
        self.live = self.store.backend.is_live(self.entry)
        said, state = copy.copy(self._transcript), self.state.copy()
        items: list[Item] = []
        for event in () if self.live else closers(state):
            state.apply(event)
            items += said.add(event, state)
        self.tail = [Shown(item) for item in (*items, *said.partial())]
        self.unknown = list(state.lifecycle.unknown)


class Outlines:
    """The few sessions that were last looked at."""

    def __init__(self, store: Store, kept: int = 6) -> None:
        self._store = store
        self._kept = kept
        self._lock = threading.Lock()
        self._open: dict[str, tuple[Entry, Outline]] = {}

    @contextmanager
    def of(self, id: str) -> Iterator[Outline]:
        entry = find(self._store.backend, id)
        with self._lock:
            before, outline = self._open.pop(id, (entry, None))
            rewritten = before.header != entry.header or before.size > entry.size
            if (
                outline is None
                or rewritten
                or (outline.damage and before.revision != entry.revision)
            ):
                outline = Outline(self._store, entry)
            self._open[id] = entry, outline
            while len(self._open) > self._kept:
                del self._open[next(iter(self._open))]
        with outline.lock:
            try:
                yield outline
            except TurnlogError:
                self._open.pop(id, None)  # Its reader has stopped, so the next page starts afresh.
                raise
