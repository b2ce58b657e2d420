"""The SDK's items as messages, and back again exactly.

A message's source keeps its items, with each text that is also in one of its blocks replaced by
that block's number. So no text is stored twice, and a pruned block is pruned in its item too.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from turnlog.formats import codec
from turnlog.log.lifecycle import call_of
from turnlog.log.messages import blocks, text_of
from turnlog.log.surface import Node
from turnlog.log.values import Json, as_list, as_object, as_text, is_count, well_formed

ITEMS = "agentsItems"
EARLY = "agentsEarly"
"""Marks a result that a hook logged as its tool ended, and so perhaps ahead of earlier calls'."""

NO_ITEMS: Json = {ITEMS: []}

_BLOCK, _LITERAL = "$block", "$literal"


def kind_of(item: Json) -> str:
    kind, role = as_text(item.get("type")), item.get("role")
    if kind.endswith("_output") and as_text(item.get("call_id")):
        return "result"
    if role == "assistant" or kind == "reasoning" or kind.endswith("_call"):
        return "reply"
    return "user" if role == "user" else "context"


def key_of(item: Json) -> object:
    """The same for an item that a hook saw, and for the SDK's own copy of it later."""
    name = item.get("call_id") or (item.get("id") if kind_of(item) == "reply" else None)
    return (
        (item.get("type"), name)
        if name
        else (item.get("type") or "message", item.get("role"), _texts(item))
    )


def content_of(items: Sequence[Json]) -> list[Json]:
    content: list[Json] = []
    for item in items:
        kind = as_text(item.get("type"))
        if kind.endswith("_call") and as_text(item.get("call_id")):
            arguments = item.get("arguments", item.get("input", item.get("action", {})))
            text = arguments if isinstance(arguments, str) else codec.encode(arguments).decode()
            content.append(
                {
                    "type": "tool-call",
                    "id": item["call_id"],
                    "name": as_text(item.get("name")) or kind,
                    "arguments": text,
                }
            )
        else:
            content += [
                {"type": "reasoning" if kind == "reasoning" else "text", "text": text}
                for text in _texts(item)
            ]
    return content


def mark_of(items: Sequence[Json], content: list[Json]) -> Json:
    numbers = {_words(block): number for number, block in reversed(list(enumerate(content)))}

    def hollow(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            inner = {name: hollow(member, name) for name, member in value.items()}
            return {_LITERAL: inner} if _BLOCK in value or _LITERAL in value else inner
        if isinstance(value, list):
            return [hollow(member, key) for member in value]
        said = key in ("text", "content", "output", "arguments", "input", "refusal")
        return (
            {_BLOCK: numbers[value]}
            if said and isinstance(value, str) and value in numbers
            else value
        )

    return {ITEMS: [hollow(item, "") for item in items]}


def items_of(nodes: Sequence[Node]) -> list[tuple[int, Json]]:
    """Every item, with the position of its message."""
    found: list[tuple[int, Json]] = []
    calls: dict[str, tuple[int, Json]] = {}
    for is_result, group in groupby(
        enumerate(nodes), lambda pair: pair[1].message["role"] == "tool"
    ):
        members = list(group)
        if is_result:
            members.sort(key=lambda pair: _call_order(pair[1].message, calls))
        for position, node in members:
            items = _items(node.message, calls)
            found += [(position, item) for item in items]
            resumes = node.message["source"].get("resumes")
            named = {item.get("call_id"): item for item in items}
            for block in blocks(node.message, "tool-call"):
                first = (
                    calls.get(as_text(resumes), (0, {}))[1]
                    if resumes
                    else named.get(block.get("id"), {})
                )
                calls[as_text(block.get("id"))] = len(calls), first
    return found


def _call_order(message: Json, calls: dict[str, tuple[int, Json]]) -> float:
    early = message["source"].get(EARLY)
    return calls.get(as_text(message.get("toolCallId")), (0, {}))[0] if early else float("inf")


def _items(message: Json, calls: dict[str, tuple[int, Json]]) -> list[Json]:
    if type(stored := message["source"].get(ITEMS)) is list:
        return [as_object(_filled(item, message["content"])) for item in stored]
    # Not the SDK's own: a summary, the result of a call that a crash cut off, or DSH's work.
    role, text = message["role"], well_formed(text_of(message))
    if role == "tool":
        call = calls.get(as_text(message.get("toolCallId")), (0, {}))[1]
        answer = {"type": "function_call_output", "call_id": call.get("call_id"), "output": text}
        return [answer] if call.get("type") == "function_call" else []
    said = [{"role": "assistant" if role == "assistant" else "user", "content": text}]
    asked = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
        }
        for call in map(call_of, blocks(message, "tool-call"))
    ]
    return (said if text and role != "system" else []) + asked


def _filled(value: Any, content: list[Json]) -> Any:
    if type(value) is list:
        return [_filled(member, content) for member in value]
    if type(value) is not dict:
        return value
    if _BLOCK in value:
        number = value[_BLOCK]
        return (
            _words(as_object(content[int(number)]))
            if is_count(number) and number < len(content)
            else ""
        )
    return {
        name: _filled(member, content)
        for name, member in as_object(value.get(_LITERAL, value)).items()
    }


def _words(block: Json) -> str:
    return as_text(block.get("text", block.get("arguments")))


def _texts(item: Json) -> list[str]:
    said = item.get("output", item.get("content"))
    if isinstance(said, str):
        return [said]
    parts = map(as_object, as_list(item.get("summary")) + as_list(said))
    return [text for part in parts if (text := as_text(part.get("text", part.get("refusal"))))]
