"""The SDK's `Session`. The surface is its only state, so compaction and repair reach it as well."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from itertools import groupby
from typing import Any

from agents import SessionSettings, TResponseInputItem

from turnlog.compaction import Compactor
from turnlog.errors import SessionLockedError
from turnlog.integrations.openai_agents.items import (
    EARLY,
    NO_ITEMS,
    content_of,
    items_of,
    key_of,
    kind_of,
    mark_of,
)
from turnlog.integrations.scribe import Scribe
from turnlog.log.events import Draft, replacing
from turnlog.log.values import Json, snapshot
from turnlog.session.content import failure_of
from turnlog.session.session import Session

_run: ContextVar[asyncio.Task[Any] | None] = ContextVar("run", default=None)
"""The task that began the run which this code is part of."""


class TurnlogSession:
    """Without the hooks it works like any other store, and learns of a tool only after it ran."""

    def __init__(
        self,
        session: Session,
        *,
        compactor: Compactor | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id = session.id
        self.session_settings = session_settings
        self.log = session
        self._scribe = Scribe(session, "openai-agents")
        self._compactor = compactor
        self._ahead: list[tuple[int, Json]] = []
        """Items that a hook has logged and that the SDK has yet to add, with their seqs."""
        self._owner: asyncio.Task[Any] | None = None

    # The protocol

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if not (
            self._scribe.life.in_turn
            and _run.get() is self._owner
            and self._owner is not asyncio.current_task()
        ):
            _run.set(asyncio.current_task())
        if limit is None and not self._is_anothers():  # A run is beginning.
            self._settle()
            if self._compactor:
                await self._compactor.afit(self.log)
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        early = {seq for seq, _ in self._ahead}
        nodes = self._scribe.nodes
        items: list[Any] = [
            item for position, item in items_of(nodes) if nodes[position].seq not in early
        ]
        return items if limit is None or limit < 0 else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        given: list[Json] = snapshot(items, "items")
        self._claim()
        hooked = {item.get("call_id") for _, item in self._ahead}
        self._write([item for item in given if not self._was_logged(item)])
        # The SDK adds a call without its result only when it stops to wait for approval.
        waiting = [
            id
            for item in given
            if (id := item.get("call_id"))
            and id in hooked
            and (p := self._scribe.pending(id))
            and p.started is None
        ]
        for call_id in waiting:
            self._scribe.pause(call_id, NO_ITEMS)
        if waiting:
            self._scribe.end_turn("blocked")
        await self.log.aflush()

    async def pop_item(self) -> TResponseInputItem | None:
        self._claim()
        self._scribe.end_step()
        nodes, found = self._scribe.nodes, items_of(self._scribe.nodes)
        if not found:
            return None
        # A call may not be left without its result, so its whole exchange is written again.
        start = found[-1][0]
        while nodes[start].message["role"] == "tool" or "resumes" in nodes[start].message["source"]:
            start -= 1
        self._scribe.withdraw(start)
        self._ahead = []
        self._write([item for position, item in found[:-1] if position >= start])
        await self.log.aflush()
        last: Any = found[-1][1]
        return last  # type: ignore[no-any-return]

    async def clear_session(self) -> None:
        self._claim()
        self._scribe.withdraw(1 if self.log.snapshot().surface.head else 0)
        self._ahead = []
        await self.log.aflush()

    # For the hooks

    async def before_model(
        self, model: str, system: str, tools: list[Json], sent: list[Any]
    ) -> None:
        self._claim()
        if not self._scribe.life.in_turn:  # When streaming, the SDK saves the prompt only later.
            stored = _trailing_prompts([item for _, item in items_of(self._scribe.nodes)])
            for item in _trailing_prompts(snapshot(sent[-50:], "the input")):
                if item in stored:
                    stored.remove(item)
                else:
                    self._ahead.append((self._say(item), item))
        self._scribe.ask(model, system, tools)
        await self.log.aflush()

    def after_model(self, items: list[Any], usage: Json) -> None:
        said: list[Json] = snapshot(items, "the reply")
        content = content_of(said)
        seq = self._scribe.reply(content, mark_of(said, content), usage=usage)
        self._ahead += [(seq, item) for item in said]

    async def before_tool(self, call_id: str | None) -> None:
        """Some local tools do not say which call they serve, so any of them may be starting."""
        self._claim()
        unnamed = [
            i["call_id"]
            for _, i in self._ahead
            if kind_of(i) == "reply" and i.get("call_id") and i.get("type") != "function_call"
        ]
        for id in [call_id] if call_id else filter(self._scribe.pending, unnamed):
            self._scribe.start(id, NO_ITEMS)
        await self.log.aflush()

    def after_tool(self, output: Any) -> None:
        item: Json = snapshot(output, "the result")
        if self._scribe.pending(item["call_id"]):
            self._ahead.append((self._answer(item, {EARLY: True}), item))

    async def after_run(self) -> None:
        self._scribe.end_turn("completed")
        await self.log.aflush()

    def finish(self, error: BaseException | None = None) -> None:
        """End the turn, if a run has left one open. It only queues."""
        if error is not None:
            failed = {"kind": "error", "error": failure_of(error)}
            self._scribe.end_turn(
                failed
                if isinstance(error, Exception)
                else {"kind": "aborted", "reason": {"kind": "user"}}
            )
        self._settle()
        self._scribe.end_turn("interrupted" if self._scribe.life.pending else "completed")

    def _settle(self) -> None:
        """What a run logged and the SDK never added: a failed run's calls stay, with their results,
        but a last answer that it kept back, as after a guardrail, is withdrawn."""
        ahead, self._ahead = self._ahead, []
        if not ahead:
            return
        self._scribe.end_turn("interrupted")
        last = self._scribe.nodes[-1]
        if last.message["role"] == "assistant" and any(seq == last.seq for seq, _ in ahead):
            self._scribe.withdraw(len(self._scribe.nodes) - 1)

    def _was_logged(self, item: Json) -> bool:
        key = key_of(item)
        for index, (seq, logged) in enumerate(self._ahead):
            if key_of(logged) == key:
                del self._ahead[index]
                if kind_of(item) == "result" and content_of([item]) != content_of([logged]):
                    self._correct(seq, content_of([item]))
                return True
        return False

    def _correct(self, seq: int, content: list[Json]) -> None:
        """A guardrail may change a result after the hook has seen it."""
        node = next(node for node in reversed(self._scribe.nodes) if node.seq == seq)
        if self._scribe.life.in_turn:
            data = (node.rest or {}) | {"message": node.message | {"content": content}}
            self.log.journal.append(Draft("tool/result", data, replacing(seq, seq), [seq]))

    def _write(self, items: list[Json]) -> None:
        for kind, group in groupby(items, kind_of):
            if kind == "reply":
                content = content_of(said := list(group))
                self._scribe.reply(content, mark_of(said, content))
                self._scribe.quiet |= dict.fromkeys(self._scribe.life.pending, NO_ITEMS)
            else:
                for item in group:
                    self._answer(item, {}) if kind == "result" else self._say(item)

    def _say(self, item: Json) -> int:
        content = content_of([item])
        kind = "user" if kind_of(item) == "user" else "plugin:turnlog/agents"
        return self._scribe.say(content, kind, mark_of([item], content))

    def _answer(self, item: Json, mark: Json) -> int:
        content = content_of([item])
        return self._scribe.answer(
            item["call_id"], content, False, mark_of([item], content) | mark, NO_ITEMS
        )

    def _is_anothers(self) -> bool:
        owner = self._owner
        return bool(
            owner and self._scribe.life.in_turn and not owner.done() and _run.get() is not owner
        )

    def _claim(self) -> None:
        if self._is_anothers() and _run.get() is not None:
            raise SessionLockedError(
                f"another run is using session {self.session_id!r}; wait for it to end"
            )
        self._owner = _run.get() or self._owner


def _trailing_prompts(items: list[Json]) -> list[Json]:
    count = next(
        (n for n, item in enumerate(reversed(items)) if kind_of(item) not in ("user", "context")),
        len(items),
    )
    return items[len(items) - count :]
