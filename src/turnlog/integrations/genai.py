"""A span's name and attributes, in OpenTelemetry's GenAI semantic conventions."""

from __future__ import annotations

from opentelemetry import trace

from turnlog.formats import codec
from turnlog.log.events import APPEND, Event
from turnlog.log.lifecycle import call_of
from turnlog.log.messages import blocks, message_of, text_of
from turnlog.log.meter import BUCKETS
from turnlog.log.spans import Span
from turnlog.log.values import Json, as_count, as_text


def described(span: Span) -> tuple[str, trace.SpanKind, Json]:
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
            # Here it includes what was cached.
            "gen_ai.usage.input_tokens": fresh + read + written,
            "gen_ai.usage.cache_read.input_tokens": read,
            "gen_ai.usage.cache_creation.input_tokens": written,
            "gen_ai.usage.output_tokens": output,
        }
        if reasoning := as_count(span.usage.get("reasoningTokens")):
            attributes["gen_ai.usage.reasoning.output_tokens"] = reasoning
    return f"chat {span.model}".strip(), trace.SpanKind.CLIENT, attributes


class Content:
    """A call's input is what was added since the call before, or a trace would repeat it all."""

    def __init__(self) -> None:
        self._input: list[Json] = []
        self._answered: list[Json] = []
        self._last: Json = {}
        self._arguments: dict[str, str] = {}

    def take(self, event: Event) -> None:
        if (
            event.type in ("user/message", "assistant/message", "tool/result")
            and event.surface_op == APPEND
        ):
            self._last = message = message_of(event)
            if event.type == "assistant/message":
                self._answered, self._input = self._input, []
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
        if span.kind == "attempt":
            return {"gen_ai.input.messages": codec.encode(self._input).decode()}
        if span.kind != "reply":
            return {}
        why = (
            "length" if span.finish == "max-tokens" else "tool_call" if self._arguments else "stop"
        )
        reply = _parts(self._last) | {"finish_reason": why}
        return {
            "gen_ai.input.messages": codec.encode(self._answered).decode(),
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
