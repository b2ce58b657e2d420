"""The surface, kept in step with the messages of the root graph's latest branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import msgspec
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
)
from msgspec import Struct

from turnlog.formats import codec
from turnlog.integrations.langgraph.history import MIRRORED, History
from turnlog.integrations.scribe import Scribe
from turnlog.log.lifecycle import Call, call_of
from turnlog.log.messages import blocks, text_block
from turnlog.log.surface import Node
from turnlog.log.values import Json, as_count, as_object, as_text
from turnlog.storage.attachments import digest


class Said(Struct, frozen=True):
    """A message as far as the surface shows it. Its key begins with its role."""

    key: str
    content: list[Json]
    message: BaseMessage


def messages_in(value: Any) -> list[BaseMessage]:
    try:
        found = convert_to_messages(value if isinstance(value, list) else [value])
    except (
        ValueError,
        TypeError,
        KeyError,
        NotImplementedError,
    ):  # The channel holds something else.
        return []
    return [message for message in found if not isinstance(message, RemoveMessage)]


def said_by(message: BaseMessage) -> Said:
    content: list[Json] = []
    for part in [message.content] if isinstance(message.content, str) else message.content:
        block = as_object(part)
        if text := part if isinstance(part, str) else as_text(block.get("text")):
            content.append(text_block(text))
        elif thought := as_text(block.get("thinking") or block.get("reasoning")):
            content.append({"type": "reasoning", "text": thought})
    role = (
        "t"
        if isinstance(message, ToolMessage)
        else "u"
        if isinstance(message, HumanMessage)
        else "c"
    )
    if isinstance(message, AIMessage):
        role = "a"
        for call in message.tool_calls:
            arguments = msgspec.json.encode(call["args"], enc_hook=str).decode()
            content.append(
                {
                    "type": "tool-call",
                    "id": call["id"] or "",
                    "name": call["name"],
                    "arguments": arguments,
                }
            )
    return Said(
        role + digest(codec.encode([content, getattr(message, "tool_call_id", "")]))[:16],
        content,
        message,
    )


class Mirror:
    def __init__(self, scribe: Scribe, history: History) -> None:
        self._scribe = scribe
        self._history = history

    def shown(self) -> list[tuple[str, int]]:
        found = (
            (node.message["source"].get(MIRRORED), n) for n, node in enumerate(self._scribe.nodes)
        )
        return [(key, position) for key, position in found if isinstance(key, str) and key]

    def match(self, keys: list[str], messages: Sequence[BaseMessage]) -> None:
        """Withdraw from the first difference on, and add the rest."""
        shown = self.shown()
        have = [key for key, _ in shown]
        same = next(
            (n for n, (a, b) in enumerate(zip(have, keys, strict=False)) if a != b),
            min(len(have), len(keys)),
        )
        missing = list(range(same, len(keys)))
        for key in have[same:]:
            # Parallel tools are mirrored as they end, which need not be the order of the state.
            results = takewhile(lambda n: keys[n][0] == "t", missing)
            found = next(
                (n for n in results if keys[n] == key),
                missing[0] if missing and keys[missing[0]] == key else None,
            )
            if found is None:
                while same and have[same][0] == "t":  # A call goes with its results.
                    same -= 1
                self._scribe.withdraw(shown[same][1])
                missing = list(range(same, len(keys)))
                break
            missing.remove(found)
        self.add(said_by(messages[n]) for n in missing)

    def add(self, news: Iterable[Said]) -> None:
        scribe = self._scribe
        for said in news:
            message, mark = said.message, {MIRRORED: said.key}
            if isinstance(message, AIMessage):
                model = as_text(
                    message.response_metadata.get("model_name")
                    or message.response_metadata.get("model")
                )
                scribe.reply(said.content, mark, model, _usage(message))
            elif isinstance(message, ToolMessage):
                scribe.answer(
                    message.tool_call_id, said.content, message.status == "error", mark, {}
                )
            else:
                scribe.say(
                    said.content, "user" if said.key[0] == "u" else "plugin:turnlog/langgraph", mark
                )
            self._history.learn(scribe.nodes[-1].message)
            # A saver never sees a tool start, so from here on each may have.
            for call_id in list(scribe.life.pending):
                scribe.start(call_id, {})


def unanswered_calls(nodes: Sequence[Node]) -> list[Call]:
    """Those of the graph's last reply for which the graph has no result."""
    calls: dict[str, Call] = {}
    aliases: dict[str, str] = {}
    for message in (node.message for node in nodes):
        asked = {call.id: call for call in map(call_of, blocks(message, "tool-call"))}
        if resumes := as_text(message["source"].get("resumes")):
            aliases |= dict.fromkeys(asked, resumes)
        elif MIRRORED in message["source"] and message["role"] == "assistant":
            calls = asked
        elif MIRRORED in message["source"]:
            calls.pop(aliases.get(id := as_text(message.get("toolCallId")), id), None)
    return list(calls.values())


def _usage(message: AIMessage) -> Json | None:
    usage: Any = message.usage_metadata
    if not usage:
        return None
    details = as_object(usage.get("input_token_details"))
    read, written = as_count(details.get("cache_read")), as_count(details.get("cache_creation"))
    counts = {
        "cacheReadTokens": read,
        "cacheWriteTokens": written,
        "reasoningTokens": as_count(as_object(usage.get("output_token_details")).get("reasoning")),
    }
    whole = {
        "inputTokens": max(0, as_count(usage.get("input_tokens")) - read - written),
        "outputTokens": as_count(usage.get("output_tokens")),
    }
    return whole | {name: count for name, count in counts.items() if count}
