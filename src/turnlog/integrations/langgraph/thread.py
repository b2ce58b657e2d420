"""One thread: its history in memory, and its session for as long as a run is under way."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.errors import SessionLockedError, TurnlogError
from turnlog.integrations.langgraph.history import CHECKPOINT, WRITES, Held, History, Saved, Written
from turnlog.integrations.langgraph.mirror import Mirror, messages_in, said_by
from turnlog.integrations.langgraph.values import Additions, Typed
from turnlog.integrations.scribe import Scribe
from turnlog.log.events import Draft, Event
from turnlog.session.store import Store

_START = "__start__"
_TRIGGERS = ("branch:", "join:", _START, "__pregel_tasks")
_STOPS = {"__interrupt__": "blocked", "__error__": "interrupted"}


class Thread:
    def __init__(self, store: Store, id: str, messages_key: str | None) -> None:
        self.lock = threading.RLock()
        self.history = History(id)
        self.addressed: set[str] = set()
        """Checkpoints that were asked for by id, as going back in time begins."""
        self._store = store
        self._messages_key = messages_key
        self._scribe: Scribe | None = None
        self._keys: dict[Typed, str] = {}
        self._tip: str | None = None

    @property
    def is_open(self) -> bool:
        return self._scribe is not None and not self._scribe.session.journal.closed

    def refresh(self) -> History:
        if not self.is_open:
            self.history.catch_up(self._store.backend)
        return self.history

    def release(self, reason: str = "interrupted") -> None:
        scribe, was_open, self._scribe = self._scribe, self.is_open, None
        if scribe and was_open:
            with scribe.session:
                scribe.end_turn(
                    "interrupted" if scribe.life.pending and reason == "completed" else reason
                )

    def put(
        self,
        serde: SerializerProtocol,
        ns: str,
        parent: str | None,
        checkpoint: Checkpoint,
        metadata: Any,
        versions: ChannelVersions,
        checked: bool,
    ) -> None:
        state, updated = checkpoint["channel_values"], checkpoint.get("updated_channels")
        from_graph = updated is not None or _START in state
        with self._writing() as scribe:
            history = self.history
            if (
                not ns
                and checked
                and from_graph
                and parent != history.latest.get("")
                and parent not in self.addressed
                and checkpoint["id"] not in history.checkpoints.get("", {})
            ):
                raise SessionLockedError(
                    f"another run has moved thread {history.id!r} on since this one read it; "
                    "run one at a time"
                )
            dumped = {name: _dump(serde, state[name]) for name in versions if name in state}
            if not ns and self._messages_key:
                self._mirror(
                    scribe,
                    serde,
                    state,
                    dumped,
                    moved=parent != self._tip,
                    is_input=metadata.get("source") == "input",
                )
            new = Additions(history.values)
            channels = [
                (
                    name,
                    version,
                    self._hold(new, name, state[name], dumped[name]) if name in state else None,
                )
                for name, version in versions.items()
            ]
            rest = new.value(
                serde.dumps_typed({k: v for k, v in checkpoint.items() if k != "channel_values"})
            )
            self._append(
                scribe,
                CHECKPOINT,
                Saved(
                    ns,
                    checkpoint["id"],
                    parent,
                    rest,
                    new.value(serde.dumps_typed(metadata)),
                    channels,
                    new.values,
                    new.lists,
                ),
            )
            if not ns:
                self._tip = checkpoint["id"]
                self.addressed.discard(parent or "")
                if _is_over(checkpoint, updated):
                    self.release("completed")

    def put_writes(
        self,
        serde: SerializerProtocol,
        ns: str,
        checkpoint: str,
        writes: Sequence[tuple[str, Any]],
        task: str,
        path: str,
    ) -> None:
        was_open = self.is_open
        with self._writing() as scribe:
            if not ns and checkpoint == self.history.latest.get(""):
                # Mirrored at once, so that the write can point at the text and need not hold it.
                mirror = Mirror(scribe, self.history)
                said = [
                    said_by(m)
                    for name, value in writes
                    if name == self._messages_key
                    for m in messages_in(value)
                ]
                shown = {key for key, _ in mirror.shown()} if said else set()
                mirror.add(each for each in said if each.key not in shown)
            new = Additions(self.history.values)
            held = [
                (
                    WRITES_IDX_MAP.get(name, index),
                    name,
                    self._hold(new, name, value, _dump(serde, value)),
                )
                for index, (name, value) in enumerate(writes)
            ]
            self._append(
                scribe, WRITES, Written(ns, checkpoint, task, path, held, new.values, new.lists)
            )
            stops = [_STOPS[name] for name, _ in writes if name in _STOPS and not ns]
            if stops or not (was_open or scribe.life.in_turn):
                self.release(*stops[:1])

    @contextmanager
    def _writing(self) -> Iterator[Scribe]:
        if not (self._scribe and self.is_open):
            scribe = Scribe(self._store.session(self.history.id), "langgraph")
            try:
                self.history.catch_up(self._store.backend)
            except BaseException:
                scribe.session.close()
                raise
            self._scribe, self._tip = scribe, None
        scribe = self._scribe
        try:
            yield scribe
            scribe.session.flush()
        except SessionLockedError:
            if not scribe.life.in_turn or scribe.session.journal.pending:
                self._abandon()
            raise
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        """What we hold may be ahead of what is stored, so it is read afresh."""
        with suppress(TurnlogError):
            self.release()
        self.history = History(self.history.id)

    def _mirror(
        self,
        scribe: Scribe,
        serde: SerializerProtocol,
        state: dict[str, Any],
        dumped: dict[str, Any],
        moved: bool,
        is_input: bool,
    ) -> None:
        name = self._messages_key or ""
        given = state.get(_START) if is_input else None
        if not (moved or given or name in dumped) or not isinstance(
            held := state.get(name, []), list
        ):
            return
        pairs = [
            (m, typed)
            for m, typed in zip(held, dumped.get(name) or _dump(serde, held), strict=True)
            if isinstance(m, BaseMessage)
        ]
        for message, typed in pairs:
            if typed not in self._keys:
                self._keys[typed] = said_by(message).key
        prompts = messages_in(given[name]) if isinstance(given, dict) and name in given else []
        keys = [self._keys[typed] for _, typed in pairs] + [
            said_by(message).key for message in prompts
        ]
        if name in state or prompts:
            Mirror(scribe, self.history).match(keys, [message for message, _ in pairs] + prompts)

    def _hold(self, new: Additions, channel: str, value: Any, dumped: Any) -> Held:
        if not isinstance(dumped, list):
            return Held(new.value(dumped))
        members = [
            new.value(typed, getattr(member, "content", None))
            for member, typed in zip(value, dumped, strict=True)
        ]
        return Held(new.sequence(members, self.history.last_list.get(channel)), True)

    def _append(self, scribe: Scribe, kind: str, record: Saved | Written) -> None:
        data = msgspec.to_builtins(record)
        seq = scribe.session.journal.append(Draft(kind, data))
        self.history.apply(Event(kind, seq, 0, data))


def _dump(serde: SerializerProtocol, value: Any) -> Any:
    """Members are compared by content, since a message can be changed under its id."""
    return (
        [serde.dumps_typed(member) for member in value]
        if type(value) is list
        else serde.dumps_typed(value)
    )


def _is_over(checkpoint: Checkpoint, updated: list[str] | None) -> bool:
    """LangGraph does not tell a saver that a run has ended, but then nothing is left to trigger."""
    return not any(
        name.startswith(_TRIGGERS) and value != []
        for name, value in checkpoint["channel_values"].items()
        if not name.startswith("join:") or name in (updated or ())
    )
