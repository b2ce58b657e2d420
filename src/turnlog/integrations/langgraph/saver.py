"""LangGraph's checkpointer interface."""

from __future__ import annotations

import builtins
import os
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from turnlog import transfer
from turnlog.errors import SessionNotFoundError, TurnlogError
from turnlog.integrations.langgraph.history import Held, History, Saved
from turnlog.integrations.langgraph.mirror import unanswered_calls
from turnlog.integrations.langgraph.thread import Thread
from turnlog.log.header import is_reserved
from turnlog.log.lifecycle import Call
from turnlog.session.store import Store
from turnlog.session.workers import warn

_THREADS_KEPT = 64


class TurnlogSaver(BaseCheckpointSaver[str]):
    """Each thread is the session of that id.

    `messages_key` is the channel that the session's messages mirror, or None for no mirror. The
    default serialiser revives only LangGraph's own safe types, and never unpickles.
    """

    def __init__(
        self,
        store: Store,
        *,
        serde: SerializerProtocol | None = None,
        messages_key: str | None = "messages",
    ) -> None:
        super().__init__(serde=serde or JsonPlusSerializer(allowed_msgpack_modules=None))
        self._store = store
        self._messages_key = messages_key
        self._lock = threading.Lock()
        self._threads: dict[str, Thread] = {}
        self._users: dict[str, int] = {}

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ns, id = config["configurable"].get("checkpoint_ns", ""), get_checkpoint_id(config)
        with self._thread(config["configurable"]["thread_id"]) as thread:
            history = thread.refresh()
            saved = history.checkpoints.get(ns, {}).get(id or history.latest.get(ns, ""))
            if saved and id and not ns:
                thread.addressed.add(id)
            found = (
                self._tuple(history, config["configurable"]["thread_id"], saved) if saved else None
            )
        return found._replace(config=config) if found and id else found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return islice(
            self._list(config, filter or {}, get_checkpoint_id(before) if before else None),
            None if limit is None else max(0, limit),
        )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._put(
            config,
            checkpoint,
            get_checkpoint_metadata(config, metadata),
            new_versions,
            checked=True,
        )

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        where = config["configurable"]
        with self._thread(where["thread_id"]) as thread:
            thread.put_writes(
                self.serde,
                where.get("checkpoint_ns", ""),
                where["checkpoint_id"],
                writes,
                task_id,
                task_path,
            )

    def delete_thread(self, thread_id: str) -> None:
        with self._thread(thread_id) as thread:
            thread.release()
            if entry := self._store.stat(str(thread_id)):
                transfer.remove(self._store, entry)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """The random part keeps two branches from giving one version to different values."""
        return f"{int(str(current or 0).split('.')[0]) + 1:032}.{int.from_bytes(os.urandom(5)):013}"

    # Beyond the interface

    def in_flight(self, thread_id: str) -> builtins.list[Call]:
        """Tool calls with no result yet. After a crash, each may or may not have had its effect."""
        try:
            return unanswered_calls(self._store.inspect(str(thread_id)).snapshot().surface.nodes)
        except SessionNotFoundError:
            return []

    def release(self, thread_id: str) -> None:
        """Let other processes at a thread whose run stopped with no sign that a saver can see."""
        with self._thread(thread_id) as thread:
            thread.release("blocked")

    def copy_from(self, other: BaseCheckpointSaver[Any], thread_id: str) -> int:
        """Bring a thread over from another saver, and return how many checkpoints were new."""
        named: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        places = [found.config for found in other.list(named)]
        count = 0
        for place in sorted(places, key=lambda place: place["configurable"]["checkpoint_id"]):
            if (found := other.get_tuple(place)) is None:
                continue
            ns, versions = (
                place["configurable"].get("checkpoint_ns", ""),
                found.checkpoint["channel_versions"],
            )
            with self._thread(thread_id) as thread:
                history = thread.refresh()
                changed = {
                    name: v for name, v in versions.items() if (ns, name, v) not in history.channels
                }
                is_new = found.checkpoint["id"] not in history.checkpoints.get(ns, {})
            if is_new:
                self._put(
                    found.parent_config or _config(thread_id, ns, None),
                    found.checkpoint,
                    found.metadata,
                    changed,
                    checked=False,
                )
                count += 1
            for task, writes in (
                groupby(found.pending_writes or (), lambda write: write[0]) if is_new else ()
            ):
                self.put_writes(place, [(channel, value) for _, channel, value in writes], task)
        self.release(thread_id)
        return count

    # The same, off the event loop

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._store.workers.run(partial(self.get_tuple, config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while item := await self._store.workers.run(lambda: next(found, None)):
            yield item

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._store.workers.run(
            partial(self.put, config, checkpoint, metadata, new_versions)
        )

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._store.workers.run(partial(self.put_writes, config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._store.workers.run(partial(self.delete_thread, thread_id))

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        versions: ChannelVersions,
        checked: bool,
    ) -> RunnableConfig:
        thread_id, ns = (
            config["configurable"]["thread_id"],
            config["configurable"].get("checkpoint_ns", ""),
        )
        with self._thread(thread_id) as thread:
            thread.put(
                self.serde, ns, get_checkpoint_id(config), checkpoint, metadata, versions, checked
            )
        return _config(thread_id, ns, checkpoint["id"])

    def _list(
        self, config: RunnableConfig | None, wanted: dict[str, Any], before: str | None
    ) -> Iterator[CheckpointTuple]:
        where = config["configurable"] if config else {}
        everyone = (
            (e.id for e in self._store.list() if e.header and not is_reserved(e.id))
            if not config
            else ()
        )
        for thread_id in [where["thread_id"]] if config else everyone:
            with self._thread(thread_id) as thread:
                try:
                    history = thread.refresh()
                except TurnlogError as error:
                    if config:
                        raise
                    warn("a session was left out of the list of checkpoints: %s", error)
                    continue
                spaces = [
                    saved
                    for ns, saved in history.checkpoints.items()
                    if where.get("checkpoint_ns", ns) == ns
                ]
                found = sorted(
                    (s for saved in spaces for s in saved.values()),
                    key=lambda s: s.id,
                    reverse=True,
                )
            for saved in found:
                if where.get("checkpoint_id") in (None, "", saved.id) and not (
                    before and saved.id >= before
                ):
                    with thread.lock:
                        metadata = self.serde.loads_typed(history.values.value(saved.metadata))
                        fits = all(metadata.get(key) == value for key, value in wanted.items())
                        item = self._tuple(history, thread_id, saved) if fits else None
                    if item:
                        yield item

    def _tuple(self, history: History, thread_id: str, saved: Saved) -> CheckpointTuple:
        def load(held: Held) -> Any:
            if held.is_list:
                return [load(Held(number)) for number in history.values.members(held.number)]
            return self.serde.loads_typed(history.values.value(held.number))

        checkpoint = load(Held(saved.checkpoint))
        channels = (
            (name, history.channels.get((saved.ns, name, v)))
            for name, v in checkpoint["channel_versions"].items()
        )
        checkpoint["channel_values"] = {name: load(held) for name, held in channels if held}
        writes = sorted(
            history.writes.get((saved.ns, saved.id), {}).items(),
            key=lambda write: (write[1][0], *write[0]),
        )
        return CheckpointTuple(
            _config(thread_id, saved.ns, saved.id),
            checkpoint,
            load(Held(saved.metadata)),
            _config(thread_id, saved.ns, saved.parent) if saved.parent else None,
            [(task, channel, load(held)) for (task, _), (_, channel, held) in writes],
        )

    @contextmanager
    def _thread(self, thread_id: object) -> Iterator[Thread]:
        id = str(thread_id)
        with self._lock:
            known = self._threads.pop(id, None)
            thread = self._threads[id] = known or Thread(self._store, id, self._messages_key)
            self._users[id] = self._users.get(id, 0) + 1
            for old in builtins.list(self._threads)[:-_THREADS_KEPT]:
                if not (self._users[old] or self._threads[old].is_open):
                    del self._threads[old], self._users[old]
        try:
            with thread.lock:
                yield thread
        finally:
            with self._lock:
                self._users[id] -= 1


def _config(thread_id: str, ns: str, id: str | None) -> RunnableConfig:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": ns}
        | ({"checkpoint_id": id} if id else {})
    }
