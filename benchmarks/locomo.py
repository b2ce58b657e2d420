"""Evidence recall on LoCoMo: the share of a question's evidence that is among the top 10 messages.

    python benchmarks/locomo.py [--embed MODEL]

Each conversation is a store, each dated chat a session at its real time, and each line a message.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import turnlog
from turnlog.recall import Recall

DATA = Path(__file__).resolve().parents[2] / "shared/data/locomo/conversations.json"


def record(store, conversation):
    """Returns the data set's name for each message, by its session and seq."""
    names = {}
    for id in (key for key in conversation if re.fullmatch(r"session_\d+", key)):
        when = datetime.strptime(conversation[f"{id}_date_time"], "%I:%M %p on %d %B, %Y")
        then = int(when.replace(tzinfo=UTC).timestamp()) * 10**9
        clock = patch("turnlog.session.journal.time_ns", return_value=then)
        with clock, store.session(id) as session, session.turn() as turn:
            for line in conversation[id]:
                caption = f" [image: {line['blip_caption']}]" if line.get("blip_caption") else ""
                turn.say(f"{line['speaker']}: {line['text']}{caption}")
        seqs = [event.seq for event in store.events(id) if event.type == "user/message"]
        names |= {
            (id, seq): line["dia_id"] for seq, line in zip(seqs, conversation[id], strict=True)
        }
    return names


def scores(recall, names, questions):
    for question in questions:
        evidence = set(re.findall(r"D\d+:\d+", " ".join(question["evidence"])))
        if question["category"] <= 4 and evidence:
            found = {names[hit.session, hit.seq] for hit in recall.search(question["question"], 10)}
            yield question["category"], len(evidence & found) / len(evidence)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embed", metavar="MODEL", help="add search by meaning")
    model, embed = parser.parse_args().embed, False
    if model:
        from turnlog.recall.vectors import LocalModel

        embed = LocalModel(model)
    results = defaultdict(list)
    for number, sample in enumerate(json.loads(DATA.read_text())):
        with tempfile.TemporaryDirectory() as home, turnlog.open(home) as store:
            names = record(store, sample["conversation"])
            with Recall(store, embed=embed) as recall:
                for category, score in scores(recall, names, sample["qa"]):
                    half = "tuned on" if number % 2 == 0 else "held out"
                    for group in ("all", f"category {category}", f"conversations {half}"):
                        results[group].append(score)
    for group, found in sorted(results.items()):
        print(f"{group:24} {fmean(found):6.1%} of {len(found):,} questions")


if __name__ == "__main__":
    main()
