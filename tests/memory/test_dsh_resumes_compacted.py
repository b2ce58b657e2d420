"""The real DSH on what we compacted, pruned, rewound and steered, and we on what it did."""

import json
import signal
import sys
from unittest import mock

import pytest
from conversations import CHINESE, brief, broken, data_of, talk, use_tools
from support.dsh import TODAY, V0_RELEASES, as_oracle, running
from support.logs import inspect, verify
from support.processes import child
from support.shared import SHARED, copy_home, needs_shared

import turnlog
from turnlog.compaction import Compactor, compact, rewind
from turnlog.goals import Goals, drive

pytestmark = [pytest.mark.slow, needs_shared]

KILLED = """
from turnlog.compaction import compact
session = store.session(sys.argv[2])
die = lambda _: os.kill(os.getpid(), 9)
if session.id == "killed-idle":
    compact(session, die)
with session.turn("More") as turn, turn.step():
    compact(session, die)
"""


def everything(session):
    with session.turn("Read") as turn:
        use_tools(turn, "x" * 20_000, CHINESE * 900, system="Be brief.")
        with turn.step() as step:
            assert Compactor(brief, window=8000).fit(session)
            step.text("Read.")
    yield "pruned"
    talk(session)
    rewind(session, 2)
    yield "rewound"
    compact(session, brief)
    yield "once"
    goals = Goals(session)
    goals.create("Ship it", max_rounds=2)
    drive(goals, lambda turn: use_tools(turn, "Shipped"))
    goals.resume(goals.edit(max_rounds=9))
    drive(
        goals, lambda turn: use_tools(turn, "More"), until=lambda: goals.current.rounds_started > 2
    )
    for summarize in (broken, brief):
        with session.turn(CHINESE * 900) as turn, turn.step() as step:
            assert Compactor(summarize, window=4000).fit(session)
            step.text("Long.")
    talk(session, 2)
    rewind(session)
    yield "repeatedly"


def write_sessions(home, format):
    ids = []
    with turnlog.open(home, format=format) as store:
        with store.session("s") as session:
            for id in everything(session):
                session.flush()
                ids.append(store.fork("s", id))
            assert len(data_of(session, "compaction/prune")) == 2
        for id in ("killed-idle", "killed-in-turn", "killed-and-mended"):
            ids.append(store.fork("s", id))
            with child(KILLED, home, id) as process:
                assert process.wait() == -signal.SIGKILL
            assert list(store.events(id))[-1].type == "compaction/start"
        store.recover("killed-and-mended")
    return ["s", *ids]


def history(home, id):
    return as_oracle(inspect(home, id).messages("dsh"))


def their_goal(dsh, id):
    """DSH folds the goal to answer its model's `get_goal`."""
    wire = sys.modules["dsh_oracle.wire"]
    replies = [wire.Reply(calls=(wire.Call("asking", "get_goal", "{}"),)), wire.Reply("Seen.")]
    with mock.patch.object(wire, "Reply", side_effect=replies):
        dsh.carry_on(id)
    return json.loads([m for m in dsh.read(id) if m["role"] == "tool"][-1]["text"])["goal"]


@pytest.mark.parametrize(("release", "format"), [(TODAY, 4), *((old, 0) for old in V0_RELEASES)])
def test_dsh_sends_the_history_that_we_derive_and_folds_the_same_goal(home, release, format):
    copy_home(SHARED / "data/recorded" / release / "compaction", home)
    ids = write_sessions(home, format)
    with turnlog.open(home) as store, store.session("compaction") as theirs:
        assert compact(theirs, brief)
        talk(theirs, 1)
    with running(home, release) as dsh:
        for id in [*ids, "compaction"]:
            ours = history(home, id)
            assert dsh.carry_on(id)[0] == ours, id
            assert verify(home, id).faults == (), id
        ours = Goals(inspect(home)).current
        assert (ours.rounds_started, ours.revision) == (3, 4)
        assert their_goal(dsh, "s").items() <= ours.to_json().items()


def test_todays_dsh_reads_the_same_history_from_v0(home):
    ids = write_sessions(home, 0)
    with running(home) as dsh:
        for id in ids:
            assert dsh.read(id) == history(home, id), id
