"""Real processes on the real SDK, killed inside a tool. Each `act` is a new process."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scripted_agents import assert_sound, outputs
from support.processes import environment

from turnlog.log.closers import OUTCOME_UNKNOWN_TEXT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL"),
]
PAID = "{'paid': True}"


@pytest.fixture(scope="module")
def runner():
    command = [sys.executable, str(Path(__file__).with_name("killed_agent.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        yield process


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def act(request, runner, tmp_path):
    def act(**orders):
        orders |= {"folder": str(tmp_path), "streamed": request.param}
        print(json.dumps(orders), file=runner.stdin, flush=True)
        return json.loads(runner.stdout.readline())

    return act


def test_the_model_is_told_of_a_call_that_sqlite_session_loses(act, tmp_path, store):
    told = {}
    for theirs in (False, True):
        killed = act(prompt="Buy", calls=["pay", "charge"], die=True, theirs=theirs)
        assert killed == -signal.SIGKILL
        told[theirs] = act(prompt="Go on", theirs=theirs)
    assert told[False]["unknown"] == ["charge"]
    assert outputs(told[False]["sent"]) == {"pay": PAID, "charge": OUTCOME_UNKNOWN_TEXT}
    assert [item["content"] for item in told[True]["sent"]] == ["Buy", "Go on"]
    assert (tmp_path / "charges").read_text() == "xx"  # Once for each kind of session.
    assert_sound(store)


@pytest.mark.parametrize("guarded", [False, True])
def test_a_run_pauses_in_one_process_and_goes_on_in_another(act, store, guarded):
    ended = {}
    for theirs in (False, True):
        options = {"approval": True, "guarded": guarded, "theirs": theirs}
        act(prompt="Buy", calls=["pay", "charge"], **options)
        ended[theirs] = act(**options)
    assert ended[False] == ended[True] | {"unknown": []}
    assert outputs(ended[False]["items"]) == {"pay": PAID, "charge": "Charged"}
    assert_sound(store)


def test_an_approved_call_that_was_cut_off_is_not_repeated_by_its_saved_run(act, tmp_path, store):
    act(prompt="Buy", calls=["charge"], approval=True)
    assert act(approval=True, die=True) == -signal.SIGKILL
    again = act(approval=True)
    assert again["unknown"] == ["charge"]
    assert "started once already" in again["error"]
    assert outputs(act(prompt="Go on")["sent"]) == {"charge": OUTCOME_UNKNOWN_TEXT}
    assert (tmp_path / "charges").read_text() == "x"
    assert_sound(store)
