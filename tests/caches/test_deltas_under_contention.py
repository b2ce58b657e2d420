"""Short deltas are queued with no lock, while other threads write, append and close."""

import sys
import threading
from contextlib import contextmanager

import pytest
from support.talk import assert_sound, texts

import turnlog
from turnlog.session import step as step_module


@contextmanager
def meanwhile(action):
    done, interval = threading.Event(), sys.getswitchinterval()

    def repeat():
        while not done.wait(0.0002):
            action()

    sys.setswitchinterval(1e-6)
    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


def interrupt_next_delta(monkeypatch, action):
    """It reads the clock after choosing the way with no lock, and before queueing the delta."""
    real = step_module.time_ns

    def clock():
        monkeypatch.setattr(step_module, "time_ns", real)
        action()
        return real()

    monkeypatch.setattr(step_module, "time_ns", clock)


def streamed(store):
    """The deltas as they are stored, in either format."""
    found = []
    for event in store.events("s"):
        found += event.data.get("texts", [])
        if event.data.get("chunk", {}).get("type") == "text-delta":
            found.append(event.data["chunk"]["text"])
    return found


ACTIONS = {
    "flush": lambda session: session.flush(),
    "rename": lambda session: session.rename("Trains"),
    "events": lambda session: session.events(),
}


@pytest.mark.parametrize("action", ACTIONS)
def test_no_delta_is_lost_or_moved_by_a_busy_thread(home, format, action):
    deltas = [f"{number} " * (100 if number % 997 == 0 else 1) for number in range(8000)]
    with turnlog.open(home, format=format, window_ms=1) as store:
        with (
            store.session("s") as session,
            session.turn() as turn,
            turn.step("p", "m") as step,
            meanwhile(lambda: ACTIONS[action](session)),
        ):
            for delta in deltas:
                step.text(delta)
        assert streamed(store) == deltas
        assert texts(store.inspect("s")) == ["".join(deltas)]


@pytest.mark.parametrize("action", ACTIONS)
def test_a_delta_that_is_overtaken_at_the_worst_moment_is_kept(store, monkeypatch, action):
    with store.session("s") as session, session.turn() as turn, turn.step("p", "m") as step:
        step.text("a")
        interrupt_next_delta(monkeypatch, lambda: ACTIONS[action](session))
        step.text("b")
        session.flush()
        assert streamed(store) == ["a", "b"]
        step.text("c")
    assert texts(store.inspect("s")) == ["abc"]
    assert_sound(store)


def test_a_delta_that_is_overtaken_by_closing_is_refused(store, monkeypatch):
    with store.session("s") as session, session.turn() as turn, turn.step("p", "m") as step:
        step.text("a")
        interrupt_next_delta(monkeypatch, session.close)
        with pytest.raises(turnlog.UsageError, match="not open"):
            step.text("b")
    assert streamed(store) == ["a"]
