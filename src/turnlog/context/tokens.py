"""Counting tokens without the model's tokeniser."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from turnlog.formats import codec
from turnlog.log.state import State
from turnlog.log.values import Json, as_count, as_object, as_text

Measure = Callable[[str], int]

_FRAME = 4
_PIXELS_PER_TOKEN = 750
_MAX_IMAGE_TOKENS = 1600


def estimate(text: str) -> int:
    """A quarter of a token for each ASCII character, and a whole one for each Chinese one."""
    if text.isascii():
        return (len(text) + 3) // 4
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + (len(text.encode("utf-8", "surrogatepass")) - len(text) + 1) // 2


def dsh_estimate(text: str) -> int:
    """DSH's own rule. It subtracts our `shadowedTokenCount` from a total that it counted so."""
    return (len(text.encode("utf-16-le", "surrogatepass")) // 2 + 3) // 4


def of_messages(messages: Iterable[Json], measure: Measure = estimate) -> int:
    return sum(
        _FRAME + sum(_of_block(as_object(b), measure) for b in m["content"]) for m in messages
    )


def of_request_head(state: State) -> int:
    """The system prompt and the tools, which no compaction can shrink."""
    tools = codec.encode(state.route.tools).decode() if state.route.tools else ""
    return sum(estimate(text) + _FRAME for text in (state.system_prompt(), tools) if text)


def of_context(state: State, through: int | None = None) -> int:
    """The whole request, or the request that ends with the node at seq `through`."""
    nodes = state.surface.nodes
    if through is not None:
        nodes = nodes[: state.surface.position(through) + 1]
    said = (node.message for node in nodes if node.message["role"] != "system")
    return of_request_head(state) + of_messages(said)


def clip(text: str, tokens: int, marker: str = "\n[…]\n") -> str:
    """The start and the end of a text, within a number of tokens."""
    keep, size = len(text), estimate(text)
    clipped = text
    while size > tokens and keep:
        keep = min(keep - 1, keep * max(0, tokens) // size)
        clipped = text[: keep - keep // 5] + marker + text[len(text) - keep // 5 :]
        size = estimate(clipped)
    return clipped


def _of_block(block: Json, measure: Measure) -> int:
    match block.get("type"):
        case "text" | "reasoning":
            return _FRAME + measure(as_text(block.get("text")))
        case "tool-call":
            return (
                _FRAME
                + measure(as_text(block.get("name")))
                + measure(as_text(block.get("arguments")))
            )
        case "image" if measure is estimate and not block.get("offloaded"):
            size = as_object(block.get("attachment"))
            pixels = as_count(size.get("width")) * as_count(size.get("height"))
            return min(_MAX_IMAGE_TOKENS, 85 + pixels // _PIXELS_PER_TOKEN)
    return _FRAME + measure(
        codec.encode({k: v for k, v in block.items() if k != "offloaded"}).decode()
    )
