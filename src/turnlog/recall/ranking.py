"""Scoring the candidates. A conversation is not a pile of documents: an answer often lies in the
message after the one with the question's words, and it matters who spoke, and when."""

from __future__ import annotations

import calendar
import re
from collections import defaultdict
from datetime import UTC, datetime
from statistics import fmean, pstdev

from msgspec import Struct

from turnlog.recall.index import SESSION_SPAN
from turnlog.recall.words import Query

Scores = dict[int, float]

NEARBY = {1: 0.7, 2: 0.5, 3: 0.2, -1: 0.4, -2: 0.4, -3: 0.2}
"""How much of a word's score a message passes to the one that many places after it."""

WEIGHTS = {"session": 0.3, "speaker": 0.6, "date": 0.8, "length": 0.1, "meaning": 1.0, "when": 0.3}

_DAY = 86_400_000
_YEAR = "january february march april may june july august september october november december"
_MONTHS = {name: number for number, name in enumerate(_YEAR.split(), 1)}
_ASKS_WHEN = re.compile(r"\bwhen\b|\bhow long\b|什么时候", re.IGNORECASE)
_SAYS_WHEN = re.compile(
    r"\b(yesterday|today|tomorrow|tonight|ago|recently"
    r"|(last|next|this) (night|week|weekend|month|year)"
    r"|\w+day|weeks?|months?|years?|(19|20)\d\d)\b|[昨今明前][天年]|[上下本](周|个月)",
    re.IGNORECASE,
)


class Candidate(Struct, frozen=True, gc=False):
    id: int
    time: int
    began: int
    """When its session did. An imported chat may have its real date there alone."""
    speaker: str
    start: str
    """Of its text."""


def rank(
    query: Query, candidates: list[Candidate], by_term: list[Scores], meaning: Scores
) -> Scores:
    """`by_term` has each term's BM25 score for each candidate that has the term."""
    speakers = {c.speaker for c in candidates if c.speaker} if query.is_question else set()
    named = {
        name
        for name in speakers
        if re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", query.text.lower())
    }
    scores: Scores = defaultdict(float)
    in_session: Scores = defaultdict(float)
    for found in by_term:
        for id, score in _spread(found).items() if query.is_question else found.items():
            scores[id] += score
        best: Scores = defaultdict(float)
        for id, score in found.items():
            best[id // SESSION_SPAN] = max(best[id // SESSION_SPAN], score)
        for session, score in best.items():
            in_session[session] += score
    ranked = {
        c.id: scores[c.id] + WEIGHTS["session"] * in_session[c.id // SESSION_SPAN]
        for c in candidates
        if c.id in scores or c.id in meaning
    }
    if meaning:
        ranked = _fused(ranked, meaning)
    if query.is_question:
        period, when = _Period.named_in(query.text), bool(_ASKS_WHEN.search(query.text))
        for c in candidates:
            if c.id in ranked:
                ranked[c.id] *= (
                    (1 + WEIGHTS["speaker"] * (c.speaker in named))
                    * (
                        1
                        + WEIGHTS["date"]
                        * (max(map(period.fit, (c.time, c.began))) if period else 0)
                    )
                    * (1 + WEIGHTS["when"] * bool(when and _SAYS_WHEN.search(c.start)))
                    * len(c.start) ** WEIGHTS["length"]
                )
    return ranked


def _spread(found: Scores) -> Scores:
    """A word counts once for a message, at its best, however many neighbours have it."""
    spread = dict(found)
    for id, score in found.items():
        for distance, share in NEARBY.items():
            spread[id + distance] = max(spread.get(id + distance, 0), share * score)
    return spread


def _fused(words: Scores, meaning: Scores) -> Scores:
    """The two are on different scales, so each is measured against its own spread."""
    near = _spread(_above_mean(meaning))
    scale = pstdev([0, *words.values()]) or 1
    return {id: score / scale + WEIGHTS["meaning"] * near.get(id, 0) for id, score in words.items()}


def _above_mean(scores: Scores) -> Scores:
    values = [0, *scores.values()] if len(scores) < 2 else list(scores.values())
    mean, spread = fmean(values), pstdev(values) or 1
    return {id: max(0, (score - mean) / spread + 1) for id, score in scores.items()}


class _Period(Struct, frozen=True):
    year: int | None
    month: int | None
    day: int | None

    @classmethod
    def named_in(cls, text: str) -> _Period | None:
        if match := re.search(r"(\d{4})[-/年](\d\d?)(?:[-/月](\d\d?))?", text):
            return cls(int(match[1]), int(match[2]), int(match[3]) if match[3] else None)
        year = re.search(r"\b(19|20)\d\d\b", text)
        day = r"(?:\b(\d\d?)(?:st|nd|rd|th)?\b)"
        names = "|".join(name if name != "may" else "(?-i:(?<!^)May)" for name in _MONTHS)
        if match := re.search(rf"(?:{day}(?: of)? )?\b({names})\b(?: {day})?", text, re.IGNORECASE):
            number = match[1] or match[3]
            return cls(
                year and int(year[0]), _MONTHS[match[2].lower()], int(number) if number else None
            )
        return cls(int(year[0]), None, None) if year else None

    def fit(self, time: int) -> float:
        """From 0 to 1. People tell of a thing in the days after it, so those count too."""
        try:
            year = self.year or datetime.fromtimestamp(time / 1000, UTC).year
            start = datetime(year, self.month or 1, self.day or 1, tzinfo=UTC).timestamp() * 1000
        except (ValueError, OverflowError, OSError):
            return 0
        days = 1 if self.day else calendar.monthrange(year, self.month)[1] if self.month else 366
        before, after = (start - time) / _DAY, (time - start) / _DAY - days
        return max(0, 1 - max(0, before / 3, after / 14))
