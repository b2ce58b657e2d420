"""Up to four faults at once. $TURNLOG_TEST_STACKS says how many logs are tried."""

import json
import os
import random
import re
import shutil
from itertools import pairwise

import pytest
from shapes import kinds, stored_bytes
from support import logs

import turnlog
from turnlog import doctor

STACKS = int(os.environ.get("TURNLOG_TEST_STACKS", "25"))
WORD = re.compile(r"<[a-z]+\d+>")


def work(session, chance, mark):
    """Each text is a word of its own, which says whether a call succeeded."""

    def word(kind="say"):
        return f"<{mark}{kind}{chance.getrandbits(40)}>"

    with session.turn(word()) as turn:
        for calls in [*chance.choices([1, 2], k=chance.randrange(3)), 0]:
            with turn.step("p", "m", system=chance.choice(["Be brief.", "Be kind."])) as step:
                for _ in range(chance.randint(1, 4)):
                    step.text(word())
                for call in [step.tool_call(f"c{n}", "look", {"q": word()}) for n in range(calls)]:
                    with step.run(call) as run:
                        failed = chance.random() < 0.3
                        run.result(word("bad" if failed else "good"), is_error=failed)


class Log:
    """Batches from the real writer, and those of a rival that went on from its first turn."""

    def __init__(self, folder, version, chance):
        self.chance, self.version = chance, version
        self._write(folder / "a", 1, "")
        shutil.copytree(folder / "a", folder / "b")
        self.header, *rows = self._write(folder / "a", 2, "")
        second = [row["type"] for row in rows].index("turn/end") + 1
        self.rival = self._batched(self._write(folder / "b", 1, "rival")[second + 1 :])
        self.batches = self._batched(rows[:second])
        self.parting = len(self.batches)
        self.batches += self._batched(rows[second:])
        self.broken, self.tail, self.folder, self.pack = [], b"", "--w--/s", logs.frame

    def _write(self, home, turns, mark):
        with turnlog.open(home, format=self.version, compression="none") as store:
            with store.session("s", cwd="/w") as session:
                for _ in range(turns):
                    work(session, self.chance, mark)
            return list(map(json.loads, b"".join(store.raw("s")).splitlines()))

    def _batched(self, rows):
        cuts = [0, *(n for n in range(1, len(rows)) if self.chance.random() < 0.3), len(rows)]
        return [rows[start:end] for start, end in pairwise(cuts)]

    def pick(self, type):
        rows = [row for batch in self.batches for row in batch if row["type"] == type]
        return self.chance.choice(rows) if rows else {"data": {"message": {"content": []}}}

    def blot(self, type, **envelope):
        """Take a row out, and leave the seqs dense."""
        row = self.pick(type)
        place = {key: row.get(key) for key in ("seq", "time")}
        row.clear()
        row.update(place, type="x/y", data={}, **envelope)

    def bytes(self):
        frames = [self.pack(logs.line(self.header))]
        for batch in self.batches:
            frame = bytearray(self.pack(b"".join(map(logs.line, batch))))
            if any(batch is other for other in self.broken):
                frame[self.chance.randrange(len(frame))] ^= 0xFF
            frames.append(frame)
        return b"".join(frames) + self.tail

    def intact(self):
        return [r for b in self.batches if not any(b is x for x in self.broken) for r in b]


def second_writer(log):
    index = log.parting
    while log.rival:
        index = log.chance.randint(index, len(log.batches))
        log.batches.insert(index, log.rival.pop(0))
        index += 1


def repeated_batch(log):
    index = log.chance.randrange(len(log.batches))
    log.batches.insert(index, json.loads(json.dumps(log.batches[index])))


def stale_closers(log):
    old = log.pick("step/start")
    ending = {"turn": old["data"].get("turn"), "reason": {"kind": "interrupted"}}
    rows = [logs.row("step/end", old["data"]), logs.row("turn/end", ending)]
    closers = [row | {"seq": old.get("seq", 0) + n, "time": 1} for n, row in enumerate(rows, 1)]
    after = next((n for n, batch in enumerate(log.batches) if old in batch), 0) + 1
    log.batches.insert(log.chance.choice([after, len(log.batches)]), closers)


def empty_ids(log):
    log.batches = json.loads(json.dumps(log.batches).replace('"c0"', '""'))


def half_emoji(log):
    log.pick("user/message")["data"].setdefault("content", []).append(logs.text("\ud83d"))


def bare_content(log):
    message = log.pick("tool/result")["data"]["message"]
    body = message if log.version or not message["content"] else message["content"][0]
    body["content"] = json.dumps(body["content"])


FAULTS = [
    second_writer,
    repeated_batch,
    stale_closers,
    empty_ids,
    half_emoji,
    bare_content,
    lambda log: log.blot("request/header"),
    lambda log: log.blot("tool/result", ignorable=True),
    lambda log: log.blot(log.chance.choice(["turn/end", "step/end", "step/start", "tool/call"])),
    lambda log: log.pick("user/message")["data"].pop("id", None),
    lambda log: log.batches.pop(log.chance.randrange(len(log.batches))),
    lambda log: log.broken.append(log.chance.choice(log.batches)),
    lambda log: setattr(log, "tail", log.chance.choice([bytes(4096), logs.frame(b"{}\n")[:-5]])),
    lambda log: setattr(log, "folder", "--elsewhere--/s"),
    lambda log: setattr(log, "pack", log.pack if log.broken or log.tail else bytes),
]


def words(value):
    return set(WORD.findall(json.dumps(value)))


@pytest.mark.parametrize("seed", range(STACKS))
def test_stacked_faults_are_mended_with_no_intact_text_lost_and_no_success_invented(
    seed, home, tmp_path
):
    chance = random.Random(seed)
    log = Log(tmp_path, (0, 4)[seed % 2], chance)
    for number in sorted(chance.sample(range(len(FAULTS)), chance.randint(1, 4))):
        FAULTS[number](log)
    logs.put(home, log.bytes(), log.version, zstd=True, folder=log.folder)
    before = stored_bytes(home)

    with turnlog.open(home) as store:
        doctor.repair(store, "s")
        assert kinds(store) == set()
        assert [store.verify(entry).faults for entry in store.list()] == [()] * len(store.list())
        stored = [event.data for entry in store.list() for event in store.events(entry)]
        seen = [m for entry in store.list() for m in store.inspect(entry).messages("dsh")]
        doctor.undo(store, "s")

    assert words(log.intact()) <= words(stored)
    assert words([row for row in log.intact() if "surfaceOp" in row]) <= words(seen)
    for message in seen:
        if message["role"] == "tool" and not message.get("isError"):
            assert ["good" in word for word in words(message)] == [True]
    assert stored_bytes(home) == before
