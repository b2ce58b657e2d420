"""v0, the format of DSH 0.1.0 to 0.1.2. Each delta is an event, and nothing may be our own."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import structs

from turnlog.errors import UsageError
from turnlog.formats import catalogue, legacy, shapes
from turnlog.formats.dialect import Ending, WritableDialect
from turnlog.log.events import APPEND, END_SEED, Draft, Event, Row, Run
from turnlog.log.faults import Breach
from turnlog.log.header import Header
from turnlog.log.messages import new_message
from turnlog.log.state import State
from turnlog.log.values import Json, as_object, without

_PACKED_FROM = 3


class V0(WritableDialect):
    def __init__(self) -> None:
        super().__init__(0, catalogue.V0_TYPES)

    def normalise(self, rows: Iterable[Row], header: Header) -> Iterable[Row]:
        return legacy.normalise(rows, header.id)

    def lower(self, draft: Draft) -> Draft:
        data, op = draft.data, draft.surface_op
        if draft.type not in self.types:
            raise Breach(
                "a v0 session holds only DSH's own v0 events, since any other would stop it from "
                "migrating; use a v4 session, which is the default"
            )
        if draft.type == "user/message":
            data = shapes.lower_source(as_object(data))
        elif draft.type == "tool/result":
            message = shapes.lower_result(as_object(as_object(data).get("message")))
            data = as_object(data) | {"message": message}
        if isinstance(op, dict):
            op = shapes.rename_keys(op, {"startSeq": "start", "endSeq": "end"})
        return structs.replace(draft, data=data, surface_op=op)

    def check(self, state: State, row: Row) -> None:
        from turnlog.formats import migratable  # Slow to build, and needed for v0 alone.

        migratable.check(state, row)

    def system(self, state: State, prompt: str | None) -> list[Draft]:
        return []

    def request(self, header: Json, prompt: str | None) -> Json:
        if prompt is None:
            return header
        return header | {"system": prompt} if prompt else without(header, "system")

    def deltas(self, run: Run, pack: bool) -> list[Row]:
        return [run] if pack and len(run.data.pieces) >= _PACKED_FROM else list(run.events())

    def reply(self, state: State, ending: Ending, content: list[Json] | None) -> list[Draft]:
        # The migration adds the chunks up and compares the sum with the message, usage and
        # replay state included.
        chunks = [] if ending.usage is None else [{"type": "usage", "usage": ending.usage}]
        chunks.append({"type": "finish", "reason": ending.finish})
        if "replayState" in ending.source:
            chunks[-1]["replayState"] = ending.source["replayState"]
        drafts = [Draft("assistant/chunk", state.lifecycle.here() | {"chunk": c}) for c in chunks]
        if content is None:
            return drafts
        seqs = [] if state.attempt.finished else state.attempt.seqs()
        seqs += range(state.next_seq, state.next_seq + len(drafts))
        data = self._reply_data(state, ending, new_message("assistant", content, ending.source))
        return [*drafts, Draft("assistant/message", data, APPEND, seqs)]

    def fork(self, state: State) -> list[Event]:
        if state.lifecycle.in_turn:
            raise UsageError(
                f"seq {state.next_seq - 1} is inside turn {state.lifecycle.turn}, and a v0 session "
                "can only be forked between turns; choose the seq of a turn/end"
            )
        if state.last_type == END_SEED:
            return []
        return [Event(END_SEED, state.next_seq, state.last_time, {})]
