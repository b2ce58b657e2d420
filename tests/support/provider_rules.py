"""What the providers refuse with a 400, as far as we know it. No code is shared with turnlog."""

import base64
import json
import re

from support.provider_wire import REDACTED, signature


class _Refused(Exception):
    pass


def refusal(api, body, thoughts=None):
    """Why the request is refused, or None. `thoughts` has the thinking sent with each call."""
    try:
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
        _need(body.get("model"), "a model is required")
        _need(messages_of(body), "at least one message is required")
        if api == "anthropic":
            _anthropic(body, thoughts or {})
        else:
            (_chat if api == "chat" else _responses)(body)
    except _Refused as refused:
        return str(refused)
    except UnicodeEncodeError:
        return "the body has a lone surrogate"
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        return f"the request is malformed: {error!r}"
    return None


def messages_of(body):
    messages = body.get("messages", body.get("input"))
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def thoughts_in(blocks):
    return [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]


def _need(condition, reason):
    if not condition:
        raise _Refused(reason)


def _name(name):
    _need(re.fullmatch("[A-Za-z0-9_-]{1,128}", name), f"invalid tool name {name!r}")


def _arguments(text):
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    _need(isinstance(value, dict), "arguments must be a JSON object")
    json.dumps(value, ensure_ascii=False).encode()


def _image(media_type, data):
    magic = {"png": b"\x89PNG", "jpeg": b"\xff\xd8", "gif": b"GIF8", "webp": b"RIFF"}
    start = magic[media_type.removeprefix("image/")]
    _need(base64.b64decode(data, validate=True).startswith(start), "the image is of another type")


class _Calls:
    def __init__(self):
        self._seen, self._open = set(), set()

    def ask(self, id, name):
        _name(name)
        _need(id and id not in self._seen, f"duplicate or empty call id {id!r}")
        self._seen.add(id)
        self._open.add(id)

    def answer(self, id):
        _need(id in self._open, f"the result {id!r} follows no call")
        self._open.remove(id)

    def settled(self):
        _need(not self._open, f"calls with no result: {sorted(self._open)}")


def _chat(body):
    calls = _Calls()
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        _need(role in ("system", "developer", "user", "assistant", "tool"), f"no role {role!r}")
        if role == "tool":
            calls.answer(message["tool_call_id"])
        else:
            calls.settled()
        _need(content is not None or message.get("tool_calls"), "a message needs content")
        _need(content != [] and message.get("tool_calls") != [], "an array may not be empty")
        for part in content if isinstance(content, list) else ():
            if part["type"] == "image_url":
                _need(role == "user", "only a user's message may hold an image")
                if inline := re.fullmatch("data:(.*);base64,(.*)", part["image_url"]["url"]):
                    _image(*inline.groups())
            elif part["type"] == "text":
                _need(part["text"], "a text part may not be empty")
        for call in message.get("tool_calls") or ():
            _need(len(call["id"]) <= 40, "a call id has at most 40 characters")
            calls.ask(call["id"], call["function"]["name"])
            _arguments(call["function"]["arguments"])
    calls.settled()
    _need(body.get("tools") != [], "an array may not be empty")
    for tool in body.get("tools") or ():
        _name(tool["function"]["name"])


def _responses(body):
    calls = _Calls()
    for item in messages_of(body):
        if item.get("type") == "function_call":
            calls.ask(item["call_id"], item["name"])
            _arguments(item["arguments"])
        elif item.get("type") == "function_call_output":
            calls.answer(item["call_id"])
        elif item.get("type", "message") == "message":
            _need(item["role"] != "tool" and "tool_calls" not in item, "this is a chat message")
    calls.settled()


def _anthropic(body, thoughts):
    _need(body.get("max_tokens"), "max_tokens is required")
    calls, messages = _Calls(), body["messages"]
    _need(messages[0]["role"] == "user", "the first message must be the user's")
    for message in messages:
        role, blocks = message["role"], _blocks(message["content"])
        _need(role in ("user", "assistant"), f"no role {role!r}")
        _need(blocks, "a message needs content")
        while role == "user" and blocks and blocks[0]["type"] == "tool_result":
            result = blocks.pop(0)
            calls.answer(result["tool_use_id"])
            _need(result.get("content") or not result.get("is_error"), "an error needs content")
            for block in _blocks(result.get("content") or []):
                _block(block)
        calls.settled()
        for block in blocks:
            _block(block)
            if block["type"] == "tool_use":
                _need(re.fullmatch("[A-Za-z0-9_-]+", block["id"]), "invalid call id")
                _need(isinstance(block["input"], dict), "arguments must be a JSON object")
                calls.ask(block["id"], block["name"])
                kept = [t.get("signature", t.get("data")) for t in thoughts_in(blocks)]
                for sent in thoughts.get(block["id"], ()):
                    _need(sent.get("signature", sent.get("data")) in kept, "thinking was removed")
        _need(not (blocks and thoughts_in(blocks[-1:])), "a message may not end with thinking")
    calls.settled()
    if role == "assistant":
        _need(not blocks[-1].get("text", "")[-1:].isspace(), "a final reply ends with a blank")
    for tool in body.get("tools") or ():
        _name(tool["name"])
        _need("type" in tool or tool["input_schema"]["type"] == "object", "invalid input_schema")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _block(block):
    match block["type"]:
        case "text":
            _need(block["text"].strip(), "a text block may not be empty or blank")
        case "thinking":
            _need(block.get("signature") == signature(block["thinking"]), "invalid signature")
        case "redacted_thinking":
            _need(block == REDACTED, "invalid redacted thinking")
        case "image" if block["source"]["type"] == "base64":
            _image(block["source"]["media_type"], block["source"]["data"])
        case "tool_result":
            raise _Refused("results come first in a user's message")
