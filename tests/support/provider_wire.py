"""One scripted reply, as each API would send it."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass

_serial = itertools.count(1)


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: Sequence = ()  # Each is (id, name, arguments), and arguments are text or a dict.
    redacted: bool = False  # Anthropic only: a redacted block follows the thinking.
    blocks: Sequence = ()  # Anthropic only: the exact content, in place of all the above.
    max_tokens: bool = False
    input_tokens: int = 100  # Leaves out the cached ones.
    cached_tokens: int = 0
    output_tokens: int = 20
    status: int = 200  # Any other is an HTTP error, with `text` as its message.
    error_code: str | None = None
    break_after: int | None = None  # The connection drops after this many events of a stream.


def signature(thinking):
    return hashlib.sha256(thinking.encode(errors="replace")).hexdigest()


def thinking_block(text):
    return {"type": "thinking", "thinking": text, "signature": signature(text)}


REDACTED = {"type": "redacted_thinking", "data": signature("redacted")}


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _calls(reply):
    return [(id, name, a if isinstance(a, str) else json.dumps(a)) for id, name, a in reply.calls]


# Chat Completions


def completion(reply, body):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in _calls(reply)
        ]
    finish = "length" if reply.max_tokens else "tool_calls" if reply.calls else "stop"
    prompt = reply.input_tokens + reply.cached_tokens
    return {
        "id": f"chatcmpl-{next(_serial)}",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": reply.output_tokens,
            "total_tokens": prompt + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        },
    }


def completion_chunks(reply, body):
    whole = completion(reply, body)
    head = whole | {"object": "chat.completion.chunk", "choices": [], "usage": None}

    def chunk(finish=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    yield from (chunk(reasoning_content=piece) for piece in _pieces(reply.reasoning))
    yield from (chunk(content=piece) for piece in _pieces(reply.text))
    for index, (id, name, arguments) in enumerate(_calls(reply)):
        function = {"name": name, "arguments": ""}
        yield chunk(
            tool_calls=[{"index": index, "id": id, "type": "function", "function": function}]
        )
        for piece in _pieces(arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(whole["choices"][0]["finish_reason"])
    if (body.get("stream_options") or {}).get("include_usage"):
        yield head | {"usage": whole["usage"]}
    yield "[DONE]"


# Responses


def response(reply, body):
    serial, output = next(_serial), []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append(
            {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content}
        )
    for id, name, arguments in _calls(reply):
        call = {"call_id": id, "name": name, "arguments": arguments}
        output.append({"type": "function_call", "id": f"fc_{id}"} | call)
    prompt = reply.input_tokens + reply.cached_tokens
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reply.max_tokens else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.max_tokens else None,
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt,
            "output_tokens": reply.output_tokens,
            "total_tokens": prompt + reply.output_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def response_events(reply, body):
    whole, numbers = response(reply, body), itertools.count()

    def event(kind, **members):
        return {"type": f"response.{kind}", "sequence_number": next(numbers)} | members

    yield event("created", response=whole | {"status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(whole["output"]):
        empty = {"summary": [], "content": [], "arguments": ""}
        begun = {key: empty.get(key, value) for key, value in item.items()}
        yield event("output_item.added", output_index=index, item=begun)
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "function_call":
            kind, key, text = "function_call_arguments", "arguments", item["arguments"]
        elif item["type"] == "reasoning":
            kind, key, text = "reasoning_summary_text", "text", reply.reasoning
            at["summary_index"] = 0
            yield event("reasoning_summary_part.added", part=item["summary"][0] | {key: ""}, **at)
        else:
            kind, key, text = "output_text", "text", reply.text
            at |= {"content_index": 0, "logprobs": []}
            yield event("content_part.added", part=item["content"][0] | {key: ""}, **at)
        yield from (event(f"{kind}.delta", delta=piece, **at) for piece in _pieces(text))
        yield event(f"{kind}.done", **at, **{key: text})
        yield event("output_item.done", output_index=index, item=item)
    yield event(whole["status"], response=whole)


# Anthropic


def anthropic_blocks(reply):
    """A call's input is still text here, since a stream may cut it off."""
    return list(reply.blocks) or [
        *([thinking_block(reply.reasoning)] if reply.reasoning else []),
        *([REDACTED] if reply.redacted else []),
        *([{"type": "text", "text": reply.text}] if reply.text else []),
        *({"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in _calls(reply)),
    ]


def _parsed(input):
    try:
        return json.loads(input) if isinstance(input, str) else input
    except ValueError:
        return {}


def message(reply, body):
    blocks = anthropic_blocks(reply)
    calls = any(block["type"] == "tool_use" for block in blocks)
    return {
        "id": f"msg_{next(_serial)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [b | {"input": _parsed(b["input"])} if "input" in b else b for b in blocks],
        "stop_reason": "max_tokens" if reply.max_tokens else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
        },
    }


def message_events(reply, body):
    whole = message(reply, body)
    begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | begun}
    yield {"type": "ping"}
    for index, block in enumerate(anthropic_blocks(reply)):
        start, deltas = dict(block), []
        for key in ("text", "thinking", "signature"):
            if key in block:
                start[key] = ""
                pieces = [block[key]] if key == "signature" else _pieces(block[key])
                deltas += [{"type": f"{key}_delta", key: piece} for piece in pieces]
        if "input" in block:
            start["input"], input = {}, block["input"]
            pieces = ["", *_pieces(input if isinstance(input, str) else json.dumps(input))]
            deltas += [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": reply.output_tokens}}
    yield {"type": "message_stop"}


SHAPES = {
    "chat": (completion, completion_chunks),
    "responses": (response, response_events),
    "anthropic": (message, message_events),
}
