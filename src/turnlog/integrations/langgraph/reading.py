"""Answers from a thread's history."""

from __future__ import annotations

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from turnlog.integrations.langgraph.history import Held, History, Saved
from turnlog.integrations.langgraph.mirror import messages_in, unanswered_calls, unanswered_in
from turnlog.log.lifecycle import Call
from turnlog.session.store import Store


def config_of(thread_id: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


def tuple_of(
    history: History, serde: SerializerProtocol, thread_id: str, saved: Saved
) -> CheckpointTuple:
    checkpoint = history.load(serde, Held(saved.checkpoint))
    checkpoint["channel_values"] = {
        name: history.load(serde, held)
        for name, version in checkpoint["channel_versions"].items()
        if (held := history.channels.get((saved.ns, name, version)))
    }
    writes = history.writes_at(saved.ns, saved.id)
    return CheckpointTuple(
        config_of(thread_id, saved.ns, saved.id),
        checkpoint,
        history.load(serde, Held(saved.metadata)),
        config_of(thread_id, saved.ns, saved.parent) if saved.parent else None,
        [(task, channel, history.load(serde, held)) for task, channel, held in writes],
    )


def in_flight(store: Store, history: History, serde: SerializerProtocol, name: str) -> list[Call]:
    """The surface knows the root graph's calls. Those of a subgraph are only in its writes."""
    if not history.checkpoints:
        return []
    calls = unanswered_calls(store.inspect(history.id).snapshot().surface.nodes)
    since = history.latest.get("", "")
    for ns, checkpoints in history.checkpoints.items():
        if ns and history.latest[ns] > since:
            calls += unanswered_in(
                message
                for id in sorted(checkpoints)
                for _, channel, held in history.writes_at(ns, id)
                if channel == name
                for message in messages_in(history.load(serde, held))
            )
    return list({call.id: call for call in calls}.values())
