"""Evidence recall on LoCoMo: the share of a question's evidence that is among the top 10 messages.

    python benchmarks/locomo.py [--embed [MODEL]] [--layout one-turn|turns|assistant|header-time]

Each conversation is a store, each dated chat a session at its real time, and each line a message.
The layouts record the same lines in other ways: a turn for each; the second speaker as the
assistant; the real time in the header alone. The ranking's weights were tuned on the even
conversations, counting from 0, and never on the odd ones.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import turnlog
from turnlog.recall import Recall
from turnlog.recall.vectors import DEFAULT_MODEL, LocalModel

DATA = Path(__file__).resolve().parents[2] / "shared/data/locomo/conversations.json"
LAYOUTS = ("one-turn", "turns", "assistant", "header-time")


def record(store, conversation, layout):
    """Returns the data set's name for each message, by its session and seq."""
    names = {}
    for id in (key for key in conversation if re.fullmatch(r"session_\d+", key)):
        when = datetime.strptime(conversation[f"{id}_date_time"], "%I:%M %p on %d %B, %Y")
        then, lines = int(when.replace(tzinfo=UTC).timestamp()), conversation[id]
        with patch("turnlog.session.store._now", return_value=then * 1000):
            session = store.session(id)
        clock = patch("turnlog.session.journal.time_ns", return_value=then * 10**9)
        with nullcontext() if layout == "header-time" else clock, session:
            for group in [[line] for line in lines] if layout in LAYOUTS[1:3] else [lines]:
                is_second = group[0]["speaker"] == conversation["speaker_b"]
                write(session, group, as_assistant=layout == "assistant" and is_second)
        said = ("user/message", "assistant/message")
        seqs = [event.seq for event in store.events(id) if event.type in said]
        names |= {(id, seq): line["dia_id"] for seq, line in zip(seqs, lines, strict=True)}
    return names


def write(session, lines, as_assistant):
    with session.turn() as turn:
        for line in lines:
            caption = f" [image: {line['blip_caption']}]" if line.get("blip_caption") else ""
            text = f"{line['speaker']}: {line['text']}{caption}"
            if as_assistant:
                with turn.step("p", "m") as step:
                    step.text(text)
            else:
                turn.say(text)


def scores(recall, names, questions):
    for question in questions:
        evidence = set(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        if question["category"] <= 4 and evidence:
            found = {names[hit.session, hit.seq] for hit in recall.search(question["question"], 10)}
            yield question["category"], len(evidence & found) / len(evidence)


def measure(embed, layout):
    results = defaultdict(list)
    for number, sample in enumerate(json.loads(DATA.read_text(encoding="utf-8"))):
        with tempfile.TemporaryDirectory() as home, turnlog.open(home) as store:
            names = record(store, sample["conversation"], layout)
            with Recall(store, embed=embed) as recall:
                for category, score in scores(recall, names, sample["qa"]):
                    half = "even, tuned on" if number % 2 == 0 else "odd, held out"
                    for group in ("all", f"category {category}", half):
                        results[group].append(score)
    for group, found in sorted(results.items()):
        print(f"{group:24} {fmean(found):6.1%} of {len(found):,} questions")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embed", metavar="MODEL", nargs="?", const=DEFAULT_MODEL)
    parser.add_argument("--layout", choices=LAYOUTS, default=LAYOUTS[0])
    options = parser.parse_args()
    measure(LocalModel(options.embed) if options.embed else False, options.layout)


if __name__ == "__main__":
    main()
