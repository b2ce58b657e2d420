"""A thread's serialised values, each kept once, and its lists as changes to earlier lists.

Values are numbered in the order that the log defines them, so an event can name one by its number.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

Typed = tuple[str, bytes]
"""What a serialiser makes: the name of an encoding, and bytes."""

Ref = tuple[str, int]
"""A block, by the start of its message's id, which outlives any renumbering, and its position."""

_WORTH_SHARING = 24


class Packed(Struct, array_like=True, frozen=True):
    """Bytes as Latin-1 text, with a `Ref` wherever they spell what a message already holds."""

    encoding: str
    parts: list[str | Ref]


class Listed(Struct, array_like=True, frozen=True):
    """`base[start:stop]` of an earlier list, and then some values."""

    base: int | None
    start: int
    stop: int
    then: list[int]


class Values:
    def __init__(self) -> None:
        self.texts: dict[Ref, str] = {}
        self._refs: dict[str, Ref] = {}
        self._values: list[Typed] = []
        self._numbers: dict[Typed, int] = {}
        self._lists: list[Listed] = []
        self._latest: tuple[int, list[int]] = -1, []

    def learn(self, ref: Ref, text: str) -> None:
        if len(text) >= _WORTH_SHARING:
            self.texts[ref], self._refs[text] = text, ref

    def define(self, values: Iterable[Packed], lists: Iterable[Listed]) -> None:
        for packed in values:
            parts = (
                p.encode("latin-1") if isinstance(p, str) else _utf8(self.texts[p])
                for p in packed.parts
            )
            self._values.append(typed := (packed.encoding, b"".join(parts)))
            self._numbers[typed] = len(self._values) - 1
        for listed in lists:
            if not (listed.base is None or 0 <= listed.base < len(self._lists)):
                raise KeyError(listed.base)
            self._lists.append(listed)

    def value(self, number: int) -> Typed:
        return self._values[number]

    def members(self, number: int) -> list[int]:
        chain, at = [], number
        while at != self._latest[0] and (base := self._lists[at].base) is not None:
            chain.append(self._lists[at])
            at = base
        members = list(self._latest[1] if at == self._latest[0] else self._lists[at].then)
        for listed in reversed(chain):
            members[listed.stop :] = listed.then
            del members[: listed.start]
        if len(members) >= len(self._latest[1]) // 2:
            self._latest = number, members
        return members


class Additions:
    """What one event adds. Nothing is defined until that event is in the log."""

    def __init__(self, known: Values) -> None:
        self.values: list[Packed] = []
        self.lists: list[Listed] = []
        self._known = known
        self._new: dict[Typed, int] = {}
        self._recent = [
            text for text, _ in zip(reversed(known.texts.values()), range(16), strict=False)
        ]

    def value(self, typed: Typed, text: object = None) -> int:
        """`text` is one that the value is likely to spell, beside those of the latest messages."""
        typed = typed[0], bytes(typed[1])
        number = self._known._numbers.get(typed, self._new.get(typed))
        if number is None:
            number = self._new[typed] = len(self._known._values) + len(self.values)
            likely = [text] if isinstance(text, str) and text in self._known._refs else []
            self.values.append(Packed(typed[0], self._parts(typed[1], likely + self._recent)))
        return number

    def sequence(self, members: list[int], base: int | None) -> int:
        old = [] if base is None else self._known.members(base)
        start = old.index(members[0]) if members and members[0] in old else 0
        pairs = enumerate(zip(old[start:], members, strict=False))
        shared = next((n for n, (a, b) in pairs if a != b), min(len(old) - start, len(members)))
        self.lists.append(Listed(base if shared else None, start, start + shared, members[shared:]))
        return len(self._known._lists) + len(self.lists) - 1

    def _parts(self, data: bytes, texts: list[str]) -> list[str | Ref]:
        for position, text in enumerate(texts):
            if len(text) <= len(data):
                before, found, after = data.partition(_utf8(text))
                if found:
                    rest = texts[position + 1 :]
                    return [
                        *self._parts(before, rest),
                        self._known._refs[text],
                        *self._parts(after, rest),
                    ]
        return [data.decode("latin-1")] if data else []


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
