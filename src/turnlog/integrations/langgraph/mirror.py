"""The surface, kept in step with the messages of the root graph's latest branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from msgspec import Struct

from turnlog.formats import codec
from turnlog.integrations.langgraph.history import COUNTED, MIRRORED, History
from turnlog.integrations.scribe import Scribe
from turnlog.log.lifecycle import Call, call_of
from turnlog.log.messages import blocks, new_id, text_block
from turnlog.log.surface import Node
from turnlog.log.values import Json, as_count, as_object, as_text
from turnlog.storage.attachments import digest

Line = tuple[str | None, str, Any]
"""A message of the state: its id, its key, and itself in any form that LangChain takes."""


class Said(Struct, frozen=True):
    """A message as far as the surface shows it. Its key begins with its role."""

    key: str
    content: list[Json]
    message: BaseMessage


def messages_in(value: Any) -> list[BaseMessage]:
    try:
        return convert_to_messages(value if isinstance(value, list) else [value])
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError):
        return []  # The channel holds something else.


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
            arguments = codec.encode(msgspec.to_builtins(call["args"], enc_hook=str)).decode()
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
    """It lasts while the session is open, so nobody else changes the surface."""

    def __init__(self, scribe: Scribe, history: History) -> None:
        self._scribe = scribe
        self._history = history
        self._matched: list[str] | None = None

    def match(self, lines: Sequence[Line]) -> None:
        """Withdraw what the state no longer has, and add what is new."""
        keys = [line[1] for line in lines]
        if self._matched is not None and self._matched == keys[: len(self._matched)]:
            missing = list(range(len(self._matched), len(keys)))
        else:
            missing = self._withdraw(keys)
        self._add(said_by(message) for n in missing for message in messages_in([lines[n][2]]))
        self._matched = keys

    def _withdraw(self, keys: list[str]) -> list[int]:
        """Returns the positions of the keys that are then missing."""
        while True:
            have, positions = self._shown()
            if have == keys[: len(have)]:
                return list(range(len(have), len(keys)))
            old, new = _exchanges(have), _exchanges(keys)
            same = _in_common(old, new)
            if same == len(old):
                return [n for exchange in new[same:] for n in exchange.values()]
            if same == len(old) - 1 and same < len(new) and _begins(new[same], old[same]):
                results = [n for key, n in new[same].items() if key not in old[same]]
                return results + [n for exchange in new[same + 1 :] for n in exchange.values()]
            # If a stretch was only removed, as by trimming, what follows it can stay.
            kept = (n for n in range(same + 1, len(old)) if _in_common(old[n:], new[same:]))
            starts = [positions[min(old[n].values())] for n in (same, *islice(kept, 1))]
            self._scribe.withdraw(*starts)

    def _shown(self) -> tuple[list[str], list[int]]:
        keys = [node.message["source"].get(MIRRORED) for node in self._scribe.nodes]
        positions = [n for n, key in enumerate(keys) if key and isinstance(key, str)]
        return [keys[n] for n in positions], positions

    def _add(self, news: Iterable[Said]) -> None:
        scribe = self._scribe
        for said in news:
            message, mark = said.message, {MIRRORED: said.key}
            if isinstance(message, AIMessage):
                model = as_text(
                    message.response_metadata.get("model_name")
                    or message.response_metadata.get("model")
                )
                id = message.id or new_id()
                usage = None if id in self._history.counted else _usage(message)
                scribe.reply(said.content, mark | ({COUNTED: id} if usage else {}), model, usage)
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


_Exchange = dict[tuple[str, int], int]


def _exchanges(keys: list[str]) -> list[_Exchange]:
    """Each message with the results that follow it, from key and repetition to position.

    Parallel tools are mirrored as they end, which need not be the order of the state.
    """
    exchanges: list[_Exchange] = []
    for position, key in enumerate(keys):
        if not (exchanges and key[0] == "t"):
            exchanges.append({})
        repeats = 0
        while (key, repeats) in exchanges[-1]:
            repeats += 1
        exchanges[-1][key, repeats] = position
    return exchanges


def _in_common(old: list[_Exchange], new: list[_Exchange]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (a, b) in pairs if a.keys() != b.keys()), min(len(old), len(new)))


def _begins(whole: _Exchange, part: _Exchange) -> bool:
    return next(iter(whole)) == next(iter(part)) and part.keys() <= whole.keys()


def unanswered_calls(nodes: Sequence[Node]) -> list[Call]:
    """Those with no result in the graph. A reply to a later prompt has left them behind."""
    calls: dict[str, Call] = {}
    aliases: dict[str, str] = {}
    is_prompted = False
    for message in (node.message for node in nodes):
        asked = {call.id: call for call in map(call_of, blocks(message, "tool-call"))}
        if resumes := as_text(message["source"].get("resumes")):
            aliases |= dict.fromkeys(asked, resumes)
        elif MIRRORED in message["source"] and message["role"] == "assistant":
            calls, is_prompted = asked if is_prompted else calls | asked, False
        elif MIRRORED in message["source"]:
            is_prompted |= message["source"]["kind"] == "user"
            calls.pop(aliases.get(id := as_text(message.get("toolCallId")), id), None)
    return list(calls.values())


def unanswered_in(messages: Iterable[BaseMessage]) -> list[Call]:
    """The same, of messages that are not mirrored."""
    calls: dict[str, Call] = {}
    is_prompted = False
    for message in messages:
        is_prompted |= isinstance(message, HumanMessage)
        if isinstance(message, AIMessage):
            asked = map(call_of, blocks({"content": said_by(message).content}, "tool-call"))
            calls = ({} if is_prompted else calls) | {call.id: call for call in asked}
            is_prompted = False
        elif isinstance(message, ToolMessage):
            calls.pop(message.tool_call_id, None)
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
