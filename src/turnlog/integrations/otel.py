"""A session as OpenTelemetry spans, named as the GenAI semantic conventions have it.

Each turn is a trace. Ids are hashes of a span's place in the session, so sending again sends the
same spans, even after an upgrade has changed every seq.
"""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from importlib.metadata import entry_points

from turnlog.errors import TurnlogError, UsageError, needs_extra
from turnlog.formats import codec
from turnlog.formats.dialects import DIALECTS
from turnlog.log.closers import closers
from turnlog.log.events import APPEND, Event, Row
from turnlog.log.header import Header
from turnlog.log.lifecycle import call_of
from turnlog.log.messages import blocks, message_of, text_of
from turnlog.log.meter import BUCKETS
from turnlog.log.spans import Span, Spans
from turnlog.log.state import State
from turnlog.log.values import Json, as_count, as_text, well_formed
from turnlog.session.reading import find, replayed
from turnlog.session.store import Store
from turnlog.storage.backend import Entry

with needs_extra("otel"):
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter, SpanExportResult
    from opentelemetry.sdk.trace.id_generator import IdGenerator

__all__ = ["send_spans"]

_BATCH = 256


def send_spans(
    store: Store,
    id: str | Entry,
    exporter: SpanExporter | None = None,
    *,
    content: bool = False,
    follow: bool = False,
) -> int:
    """Send what has ended, and return how many spans that was. `follow` goes on until interrupted.

    The exporter is otherwise made from the SDK's own environment variables.
    """
    entry = find(store.backend, id)
    with store.backend.read(entry) as reading:
        header = reading.header
    own_from = (
        DIALECTS[header.version].inherited(header, store.loader.load(entry).state)
        if header.seeded
        else 0
    )
    sender = _Sender(header, exporter or _exporter(), content, own_from)
    state = State()
    for step in replayed(store.backend, entry, follow):
        if step is None:
            sender.flush()
        else:
            row, state = step
            sender.add(row, state)
    for event in () if store.backend.is_live(entry) else closers(state):
        state.apply(event)
        sender.add(event, state)
    sender.flush()
    return sender.sent


class _Sender(SpanProcessor, IdGenerator):
    """The SDK's batching drops spans when it is behind and only logs a failure, so we batch."""

    def __init__(
        self, header: Header, exporter: SpanExporter, content: bool, own_from: int
    ) -> None:
        self.sent = 0
        self._header = header
        self._exporter = exporter
        self._content = _Content() if content else None
        self._own_from = own_from
        self._spans = Spans()
        self._counts: Counter[tuple[int, str]] = Counter()
        self._ended: list[ReadableSpan] = []
        self._ids = 0, 0
        named = "OTEL_SERVICE_NAME" in os.environ or "service.name" in os.environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        resource = Resource.create({} if named else {"service.name": "turnlog"})
        provider = TracerProvider(resource=resource, id_generator=self, shutdown_on_exit=False)
        provider.add_span_processor(self)
        self._tracer = provider.get_tracer("turnlog")

    def generate_trace_id(self) -> int:
        return self._ids[0]

    def generate_span_id(self) -> int:
        return self._ids[1]

    def on_end(self, span: ReadableSpan) -> None:
        self._ended.append(span)

    def add(self, row: Row, state: State) -> None:
        if self._content and isinstance(row, Event):
            self._content.take(row)
        for span in self._spans.add(row, state):
            # A turn that a fork cut in two is sent whole, as the parent of what came after.
            if span.kind != "step" and (
                span.seq >= self._own_from or (span.kind == "turn" and row.seq > self._own_from)
            ):
                self._emit(span, in_turn=state.lifecycle.in_turn or span.kind != "summary")
        if len(self._ended) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        ended, self._ended = self._ended, []
        if ended and self._exporter.export(ended) is not SpanExportResult.SUCCESS:
            raise TurnlogError(
                "the collector did not take the spans; "
                "check OTEL_EXPORTER_OTLP_ENDPOINT, and send again"
            )
        self.sent += len(ended)

    def _emit(self, span: Span, in_turn: bool) -> None:
        self._counts[span.turn, span.kind] += 1
        place = span.turn, span.kind, self._counts[span.turn, span.kind]
        self._ids = self._hash(16, span.turn if in_turn else place), self._hash(8, place)
        context = Context()
        if in_turn and span.kind != "turn":
            parent = trace.SpanContext(
                self._ids[0],
                self._hash(8, (span.turn, "turn", 1)),
                False,
                trace.TraceFlags(trace.TraceFlags.SAMPLED),
            )
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        name, kind, attributes = _described(span)
        attributes["gen_ai.conversation.id"] = self._header.id
        attributes |= self._content.of(span) if self._content else {}
        clean = {
            key: well_formed(value) if isinstance(value, str) else value
            for key, value in attributes.items()
            if value != ""
        }
        start, end = (
            max(0, min(time, 2**43)) * 1_000_000 for time in (span.start, max(span.start, span.end))
        )
        made = self._tracer.start_span(well_formed(name), context, kind, clean, start_time=start)
        if span.error:
            made.set_status(trace.StatusCode.ERROR)
        made.end(end)

    def _hash(self, size: int, place: object) -> int:
        key = codec.encode([self._header.id, self._header.created_at, place])
        return int.from_bytes(hashlib.blake2b(key, digest_size=size).digest())


def _described(span: Span) -> tuple[str, trace.SpanKind, Json]:
    attributes: Json = {
        "turnlog.turn": span.turn,
        "turnlog.seq": span.seq,
        "error.type": span.error,
    }
    if span.kind == "tool":
        attributes |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": span.name,
            "gen_ai.tool.call.id": span.call_id,
        }
        return f"execute_tool {span.name}", trace.SpanKind.INTERNAL, attributes
    attributes |= {"gen_ai.provider.name": span.provider, "gen_ai.request.model": span.model}
    if span.kind == "turn":
        return (
            "invoke_agent",
            trace.SpanKind.INTERNAL,
            attributes | {"gen_ai.operation.name": "invoke_agent"},
        )
    attributes |= {"gen_ai.operation.name": "chat", "turnlog.kind": span.kind}
    if span.usage is not None:
        fresh, read, written, output = (as_count(span.usage.get(name)) for name in BUCKETS)
        attributes |= {
            "gen_ai.usage.input_tokens": fresh
            + read
            + written,  # Here it includes what was cached.
            "gen_ai.usage.cache_read.input_tokens": read,
            "gen_ai.usage.cache_creation.input_tokens": written,
            "gen_ai.usage.output_tokens": output,
        }
    return f"chat {span.model}".strip(), trace.SpanKind.CLIENT, attributes


class _Content:
    """A call's input is what was added since the call before, or a trace would repeat it all."""

    def __init__(self) -> None:
        self._input: list[Json] = []
        self._last: Json = {}
        self._arguments: dict[str, str] = {}

    def take(self, event: Event) -> None:
        if (
            event.type in ("user/message", "assistant/message", "tool/result")
            and event.surface_op == APPEND
        ):
            self._last = message = message_of(event)
            if event.type == "assistant/message":
                self._arguments = {
                    call.id: call.arguments for call in map(call_of, blocks(message, "tool-call"))
                }
            else:
                self._input.append(_parts(message))

    def of(self, span: Span) -> Json:
        if span.kind == "tool":
            return {
                "gen_ai.tool.call.arguments": self._arguments.get(span.call_id, ""),
                "gen_ai.tool.call.result": text_of(self._last),
            }
        if span.kind != "reply":
            return {}
        said, self._input = self._input, []
        reply = _parts(self._last) | {"finish_reason": "tool_call" if self._arguments else "stop"}
        return {
            "gen_ai.input.messages": codec.encode(said).decode(),
            "gen_ai.output.messages": codec.encode([reply]).decode(),
        }


def _parts(message: Json) -> Json:
    if message["role"] == "tool":
        parts = [
            {
                "type": "tool_call_response",
                "id": as_text(message.get("toolCallId")),
                "response": text_of(message),
            }
        ]
    else:
        parts = [
            {"type": kind, "content": text}
            for kind in ("reasoning", "text")
            if (text := text_of(message, kind))
        ]
        parts += [
            {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments}
            for c in map(call_of, blocks(message, "tool-call"))
        ]
    return {"role": message["role"], "parts": parts}


def _exporter() -> SpanExporter:
    name = os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    protocol = (
        os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    if name == "console":
        return ConsoleSpanExporter()
    wanted = (
        {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}.get(protocol, protocol)
        if name == "otlp"
        else name
    )
    for point in entry_points(group="opentelemetry_traces_exporter", name=wanted):
        exporter: SpanExporter = point.load()()
        return exporter
    raise UsageError(
        f"no exporter called {wanted!r} is installed; "
        "install it, or change OTEL_TRACES_EXPORTER and the protocol"
    )
