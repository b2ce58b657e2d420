"""A long goal on a small window, killed again and again. SOAK_TURNS sets its length."""

import itertools
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter

import pytest
import soak_worker
from support.processes import environment
from support.provider import Provider, Reply
from support.talk import assert_sound

import turnlog
from turnlog.compaction.pruning import MARKER
from turnlog.goals import Goals
from turnlog.log.closers import NOT_STARTED_TEXT
from turnlog.log.messages import text_of

TURNS = int(os.environ.get("SOAK_TURNS", 2000))
KILLS = TURNS // 20
WINDOW = 8000


class Model:
    """Counts a token for every three bytes of the request, which is not how turnlog estimates."""

    def __init__(self):
        self.chance, self.serial = random.Random(2), itertools.count()
        self.seen, self.tally = set(), Counter()

    def __call__(self, request):
        size = len(json.dumps(request.body, ensure_ascii=False).encode()) // 3
        messages, summary = request.body.pop("messages"), not request.body.get("stream")
        if size > WINDOW:
            self.tally["too long"] += 1
            return Reply(f"The maximum context length is {WINDOW} tokens", status=400)
        if summary and len(messages) > 1 and self.chance.random() < 0.3:
            return Reply("The summariser is down", status=503)
        if summary:
            return Reply("Many jobs are done. " * 10, input_tokens=size)
        self.seen.update(m["content"] for m in messages[1:] if m["content"])
        calls = [(f"c{next(self.serial)}", *call) for call in self.calls(messages)]
        text = "" if calls else f"Reply {next(self.serial)}."
        return Reply(text, calls=calls, input_tokens=size, output_tokens=5)

    def calls(self, messages):
        last = messages[-1]["content"]
        if last.startswith('{"goal"') and (goal := json.loads(last)["goal"])["phase"] == "active":
            done = {"goal_id": goal["id"], "revision": goal["revision"], "action": "complete"}
            return [("update_goal", done)]
        if not (round := re.match(r"<goal_round>.*Round: (\d+)", last, re.DOTALL)):
            return []
        if int(round[1]) >= TURNS:
            return [("get_goal", {})]
        if again := self.safe_to_repeat(messages):
            self.tally["repeated"] += len(again)
            return again
        sizes = self.chance.choices(
            [5, 60, 3000], [10, 10, 1], k=self.chance.choice([0, 0, 0, 1, 4])
        )
        return [("job", {"name": f"job{next(self.serial)}", "size": size}) for size in sizes]

    def safe_to_repeat(self, messages):
        """A model believes what it is told, so a wrong word about a crash runs a job twice."""
        asked = {c["id"]: c["function"] for m in messages for c in m.get("tool_calls", ())}
        results = itertools.takewhile(lambda m: m["role"] == "tool", reversed(messages[:-1]))
        unstarted = [asked[m["tool_call_id"]] for m in results if m["content"] == NOT_STARTED_TEXT]
        return [(call["name"], call["arguments"]) for call in unstarted]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_goal_outlives_its_window_its_summariser_and_many_kills(home, tmp_path):
    model, ledger = Model(), tmp_path / "ledger"
    with Provider(model) as provider:
        words = [soak_worker.__file__, home, ledger, f"{provider.url}/v1", TURNS, KILLS]
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            env=environment() | provider.env,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (0, f"{KILLS}\n"), done.stderr[-3000:]
    assert [request.refusal for request in provider.requests if request.refusal] == []

    with turnlog.open(home) as store:
        assert_sound(store, "soak")
        goal, events = Goals(store.inspect("soak")).current, list(store.events("soak"))
    assert (goal.phase, goal.rounds_started) == ("complete", TURNS)

    def of(type):
        return [event.data for event in events if event.type == type]

    ran = ledger.read_text().split()
    started = [json.loads(call["arguments"]) for call in of("tool/call") if call["name"] == "job"]
    assert len(ran) == len(set(ran)) > TURNS // 2
    assert set(ran) <= {job["name"] for job in started}

    said = of("user/message") + [d["message"] for d in of("assistant/message") + of("tool/result")]
    kept = set(map(text_of, said))
    assert model.seen <= kept
    pruned = {text.partition(":")[0] for text in kept if MARKER in text}
    assert pruned
    assert all(soak_worker.output(**job) in kept for job in started if job["name"] in pruned)

    summaries = Counter(summary["model"] for summary in of("compaction/summary"))
    assert summaries.keys() == {"m", "excerpts"}
    endings = Counter(end["reason"]["kind"] for end in of("turn/end"))
    assert endings.keys() == {"completed", "interrupted"}
    model.tally["killed compacting"] = sum(
        e.get("error") == "interrupted" for e in of("compaction/end")
    )
    print(len(provider.requests), "requests", len(ran), "jobs", model.tally, summaries, endings)
