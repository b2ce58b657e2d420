"""Requests for Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterator

from turnlog.context.exchange import Answered, Exchange, exchanges, schema_of, sendable, tool_name
from turnlog.context.parts import Media, Part, parts
from turnlog.formats import codec
from turnlog.log.messages import blocks, text_block
from turnlog.log.state import State
from turnlog.log.values import Json, as_list, as_object, as_text, well_formed


def request(state: State, media: Media) -> Json:
    arguments: Json = {"messages": messages(state, media)}
    if (system := state.system_prompt()).strip():
        arguments["system"] = well_formed(system)
    if tools := state.route.tools:
        arguments["tools"] = [_tool(tool) for tool in tools]
    return arguments


def messages(state: State, media: Media) -> list[Json]:
    out: list[Json] = []

    def say(role: str, content: list[Json]) -> None:
        if content and out and out[-1]["role"] == role:
            out[-1]["content"] += content
        elif content:
            out.append({"role": role, "content": content})

    for exchange in exchanges(state.surface.history()):
        if exchange.message["role"] == "assistant":
            say("assistant", _assistant(exchange, state.route.provider))
            say("user", [_result(answered, media) for answered in exchange.calls])
        else:
            say("user", [_part(part) for part in parts(exchange.message, media)])
    if out and out[0]["role"] == "assistant":
        out.insert(0, {"role": "user", "content": [text_block("[The conversation begins]")]})
    if out and out[-1]["role"] == "assistant" and out[-1]["content"][-1]["type"] == "text":
        last = out[-1]["content"][-1]
        last["text"] = last["text"].rstrip()  # The API refuses a final blank.
    return out


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return text_block(part)
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
    return {"type": "image", "source": source}


def _result(answered: Answered, media: Media) -> Json:
    content = [_part(part) for part in parts(answered.result, media)]
    result: Json = {"type": "tool_result", "tool_use_id": answered.call.id, "content": content}
    if answered.result.get("isError") is True:
        result |= {"is_error": True, "content": content or [text_block("The tool failed.")]}
    return result


def _assistant(exchange: Exchange, provider: str) -> list[Json]:
    """Each item of the layout is either a whole block, or takes the next of ours of its kind."""
    message = exchange.message
    ours: dict[str, Iterator[Json]] = {
        "thinking": ({"thinking": as_text(b.get("text"))} for b in blocks(message, "reasoning")),
        "text": ({"text": as_text(b.get("text"))} for b in blocks(message, "text")),
        "tool_use": (
            {"id": a.call.id, "name": a.call.name, "input": codec.decode(a.call.arguments.encode())}
            for a in exchange.calls
        ),
    }
    content: list[Json] = []
    for item in _layout(message, provider):
        kind = as_text(item.get("type"))
        if kind not in ours or "thinking" in item:
            content.append(item)
        elif filling := next(ours[kind], None):
            content.append(item | filling)
    content += [{"type": kind} | rest for kind in ("text", "tool_use") for rest in ours[kind]]
    content = [sendable(block) for block in content if _is_accepted(block)]
    only_thought = all(block["type"] in ("thinking", "redacted_thinking") for block in content)
    return [] if only_thought else content


def _layout(message: Json, provider: str) -> list[Json]:
    state = as_object(message["source"].get("replayState"))
    if layout := as_list(as_object(state.get("response")).get("anthropic")):
        return [as_object(item) for item in layout]
    if message["source"].get("provider") != provider:
        return []
    # DSH keeps a signature beside each block, and only their maker can check those.
    return [
        {"type": "thinking", "signature": as_object(extra).get("signature")}
        for block, extra in zip(message["content"], as_list(state.get("blocks")), strict=False)
        if as_object(block).get("type") == "reasoning"
    ]


def _is_accepted(block: Json) -> bool:
    if block.get("type") == "thinking":
        return bool(as_text(block.get("signature")))
    return bool(as_text(block.get("text" if block.get("type") == "text" else "type")).strip())


def _tool(tool: Json) -> Json:
    return {
        "name": tool_name(as_text(tool.get("name"))),
        "description": well_formed(as_text(tool.get("description"))),
        "input_schema": schema_of(tool),
    }
