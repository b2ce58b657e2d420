"""Searching all that was ever said in a store."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from msgspec import structs

from turnlog.errors import StorageError, TurnlogError, UsageError
from turnlog.formats import codec
from turnlog.log.values import is_count
from turnlog.recall import words
from turnlog.recall.hits import ROLES, Filter, Hit, Time, snippet_of
from turnlog.recall.index import Index
from turnlog.recall.notes import project_of
from turnlog.recall.ranking import NEARBY, Candidate, Scores, rank
from turnlog.recall.vectors import Embed, LocalModel, Vectors
from turnlog.recall.words import Query, Term
from turnlog.session.store import Store
from turnlog.storage.sql import id_of, key_of

T = TypeVar("T")

_CANDIDATES = 300
_COMMON = 20_000
"""A word in more messages than this does not choose candidates, if a rarer one can."""

_JOINED = "documents d JOIN sessions s ON s.key = d.session"
_HIT = (
    f"SELECT s.id, seq, time, cwd, role, tools, visible, message_id, text, is_copy FROM {_JOINED}"
)
_AMONG = "IN (SELECT value FROM json_each(?))"


class Recall:
    """No index exists until the first search. It may be shared between threads.

    `embed` adds search by meaning: a model's name or folder, True for the default model, or your
    own function from texts to vectors.
    """

    def __init__(
        self,
        store: Store,
        *,
        in_memory: bool = False,
        embed: Embed | str | os.PathLike[str] | bool = False,
        progress: Callable[[str], object] = lambda what: None,
    ) -> None:
        self.store = store
        self._folder = None if in_memory else store.backend.cache_folder
        if isinstance(embed, str | os.PathLike) or embed is True:
            embed = LocalModel() if embed is True else LocalModel(os.fspath(embed))
        self._vectors = Vectors(embed) if embed else None
        self._progress = progress
        self._lock = threading.RLock()
        self._index: Index | None = None

    def search(
        self,
        query: str,
        limit: int = 10,
        *,
        project: str | os.PathLike[str] | None = None,
        session: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
        role: str | None = None,
        tool: str | None = None,
        visible: bool | None = None,
        unseen_by: str | None = None,
    ) -> list[Hit]:
        """A question, keywords or a "quoted phrase", which a hit must then have. Best first.

        `unseen_by` leaves out what that session's model can see anyway.
        """
        if not (isinstance(query, str) and is_count(limit)):
            raise UsageError("a query is text, and a limit is a whole number from 0 up")
        if role not in (None, *ROLES):
            raise UsageError(f"role is one of {', '.join(ROLES)}, not {role!r:.40}")
        parsed = words.parse(query)
        if not (parsed.terms and limit):
            return []
        where = Filter(
            project=None if project is None else project_of(project),
            session=session,
            since=since,
            until=until,
            role=role,
            tool=tool,
            visible=visible,
            unseen_by=unseen_by,
        )
        return self._using(lambda index: self._search(index, parsed, int(limit), where))

    def around(
        self, session: str | Hit, seq: int | None = None, *, before: int = 2, after: int = 2
    ) -> list[Hit]:
        """A hit with its neighbours, in order. Give the hit, or a session and a seq."""
        id, at = (session.session, session.seq) if isinstance(session, Hit) else (session, seq)
        if not all(map(is_count, (at, before, after))):
            raise UsageError("seq, before and after are whole numbers from 0 up")

        def read(index: Index) -> list[Hit]:
            query = f"{_HIT} WHERE s.id = ? AND seq {{}} ? ORDER BY seq {{}} LIMIT ?"
            earlier = index.db.execute(
                query.format("<", "DESC"), [key_of(id), at, before]
            ).fetchall()
            later = index.db.execute(query.format(">=", ""), [key_of(id), at, after + 1]).fetchall()
            return list(map(_hit, earlier[::-1] + later))

        return self._using(read)

    def catch_up(self) -> dict[str, str]:
        """Every search does this first. Returns why, for each log that could not all be read."""
        query = "SELECT id, problem FROM sessions WHERE problem IS NOT NULL"
        return self._using(lambda index: {id_of(id): why for id, why in index.db.execute(query)})

    def close(self) -> None:
        with self._lock:
            index, self._index = self._index, None
            if index:
                index.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _using(self, job: Callable[[Index], T], rebuilt: bool = False) -> T:
        with suppress(TurnlogError):  # So that what was just said here can be found.
            self.store.flush()
        with self._lock:
            if self._index and self._index.is_gone():
                self.close()
            try:
                if self._index is None:
                    self._index = Index(self._folder)
                    self._index.prepare()
                self._index.catch_up(self.store.backend, self._progress)
                if self._vectors:
                    self._vectors.catch_up(self._index, self._progress)
                self._index.db.execute("BEGIN")
                try:
                    return job(self._index)
                finally:
                    self._index.db.rollback()
            except sqlite3.Error as error:
                if rebuilt or getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                    self.close()
                    raise StorageError(
                        f"cannot use the search index: {error}. "
                        "Free some space, or keep it in memory."
                    ) from error
                if self._index:
                    self._index.discard()
                self._index = None
                return self._using(job, rebuilt=True)

    def _search(self, index: Index, query: Query, limit: int, where: Filter) -> list[Hit]:
        db, count = index.db, max(_CANDIDATES, 3 * limit)
        required = [term for term in query.terms if term.required]
        terms = query.terms
        seeds = _best(db, terms, where, count)
        if query.parts and not required and (query.is_question or len(terms) > 1 or not seeds):
            terms = terms + query.parts
            seeds += _best(db, query.parts, where, count)
        condition, values = where.sql()
        score: Callable[[list[int]], Scores] | None = None
        if self._vectors and not required:
            allowed = (
                [
                    id
                    for (id,) in db.execute(f"SELECT d.id FROM {_JOINED} WHERE {condition}", values)
                ]
                if condition
                else None
            )
            nearest, score = self._vectors.similarity(index, query.text, allowed, count // 3)
            seeds += nearest
        near = {id + step for id in seeds for step in (0, *(NEARBY if query.is_question else ()))}
        among = codec.encode(sorted(near)).decode()
        scoring = f"SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? AND +rowid {_AMONG}"
        by_term = {term.text: dict(db.execute(scoring, [term.match, among])) for term in terms}
        listing = f"""SELECT d.id, time, speaker, substr(text, 1, 400) FROM {_JOINED}
            WHERE d.id {_AMONG} AND {condition or 1}"""
        candidates = [Candidate(*row) for row in db.execute(listing, [among, *values])]
        candidates = [c for c in candidates if all(c.id in by_term[term.text] for term in required)]
        scores = rank(
            query, candidates, by_term, score([c.id for c in candidates]) if score else {}
        )
        times = {c.id: c.time for c in candidates}
        order = sorted(scores, key=lambda id: (-scores[id], -times[id], id))
        return [
            structs.replace(hit, score=scores[id], snippet=snippet, highlights=highlights)
            for id, hit in _distinct(db, order, limit)
            for snippet, highlights in [snippet_of(hit.text, terms)]
        ]


def _best(db: sqlite3.Connection, terms: list[Term], where: Filter, count: int) -> list[int]:
    required = [term.match for term in terms if term.required]
    optional = [term.match for term in terms]
    condition, values = where.sql()
    if not (required or condition) and len(optional) > 1:
        counting = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        sizes = {match: db.execute(counting, [match, _COMMON]).fetchone()[0] for match in optional}
        rare = [match for match in optional if sizes[match] < _COMMON]
        optional = rare if sum(sizes[match] for match in rare) >= count else optional
    match = " AND ".join([*required, f"({' OR '.join(optional)})"])
    joined = (
        "CROSS JOIN documents d ON d.id = words.rowid CROSS JOIN sessions s ON s.key = d.session"
        if condition
        else ""
    )
    query = f"""SELECT words.rowid FROM words {joined} WHERE words MATCH ? AND {condition or 1}
        ORDER BY bm25(words) LIMIT ?"""
    return [id for (id,) in db.execute(query, [match, *values, count])]


def _distinct(db: sqlite3.Connection, order: list[int], limit: int) -> list[tuple[int, Hit]]:
    """A fork repeats its parent's messages, and pruning a result. Each is found once."""
    chosen: list[tuple[int, Hit]] = []
    seen: dict[tuple[str, str], tuple[int, bool]] = {}
    for rank_, id in enumerate(order):
        if len(chosen) == limit and (
            rank_ > 3 * limit or not any(is_copy for _, is_copy in seen.values())
        ):
            break
        *row, is_copy = db.execute(f"{_HIT} WHERE d.id = ?", [id]).fetchone()
        hit = _hit(row)
        place, was_copy = seen.get(key := (hit.id, hit.text[:40]), (None, False))
        if place is not None and was_copy and not is_copy:
            chosen[place], seen[key] = (chosen[place][0], hit), (place, False)
        elif (place is None or not is_copy) and len(chosen) < limit:
            seen[key] = len(chosen), bool(is_copy)
            chosen.append((id, hit))
    return chosen


def _hit(row: Any) -> Hit:
    session, seq, time, project, role, tools, visible, id, text = row[:9]
    names = [name for name in tools.split("\n") if name]
    return Hit(
        session=id_of(session),
        seq=seq,
        time=time,
        project=project,
        role=role,
        tools=names,
        visible=bool(visible),
        id=id,
        text=text,
    )
