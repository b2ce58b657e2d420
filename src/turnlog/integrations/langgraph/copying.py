"""Bringing a thread over from another saver."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, get_checkpoint_id
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.integrations.langgraph.thread import Thread


def copy(other: BaseCheckpointSaver[Any], thread: Thread, serde: SerializerProtocol) -> int:
    """It can be run again, to finish a copy that was cut off or to fetch what is new."""
    listed = other.list({"configurable": {"thread_id": thread.history.id}})
    places = [found.config for found in listed]  # Each holds the history, so none is kept.
    count = 0
    for place in sorted(places, key=lambda place: place["configurable"]["checkpoint_id"]):
        if (found := other.get_tuple(place)) is None:
            continue
        history, checkpoint = thread.history, found.checkpoint
        ns, id = place["configurable"].get("checkpoint_ns", ""), checkpoint["id"]
        if id not in history.checkpoints.get(ns, {}):
            changed = {
                name: version
                for name, version in checkpoint["channel_versions"].items()
                if (ns, name, version) not in history.channels
            }
            parent = get_checkpoint_id(found.parent_config) if found.parent_config else None
            thread.put(serde, ns, parent, checkpoint, found.metadata, changed, checked=False)
            count += 1
        have = {write[:2] for write in history.writes_at(ns, id)}
        tasks = groupby(found.pending_writes or (), lambda write: write[0])
        for position, (task, group) in enumerate(tasks):
            writes = [(channel, value) for _, channel, value in group]
            if any((task, channel) not in have for channel, _ in writes):
                # A saver does not give a task's path back, so we make one that keeps the order.
                thread.put_writes(serde, ns, id, writes, task, f"{position:06}")
    return count
