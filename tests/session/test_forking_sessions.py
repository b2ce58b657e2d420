import pytest
from support.talk import assert_sound, chat, stored, texts
from support.writes import crash

from turnlog import SessionExistsError, UsageError


def seq_of(store, type):
    return next(event.seq for event in store.events("s") if event.type == type)


def test_a_fork_and_its_parent_go_their_own_ways(store):
    stored(store, cwd="/work")
    inherited = list(store.events("s"))
    fork = store.fork("s")
    stored(store, fork, "left"), stored(store, "s", "right")
    assert texts(store.inspect(fork)) == ["hi", "hello", "left", "hello"]
    assert texts(store.inspect("s")) == ["hi", "hello", "right", "hello"]
    assert list(store.events(fork))[: len(inherited)] == inherited
    assert (store.stat(fork).header.parent, store.stat(fork).cwd) == ("s", store.stat("s").cwd)
    assert_sound(store, fork)


def test_a_fork_at_a_seq_holds_nothing_later_and_can_be_forked_again(store):
    stored(store), stored(store, prompt="later")
    store.fork(store.fork("s", at=seq_of(store, "turn/end")), "grandchild")
    assert texts(store.inspect("grandchild")) == ["hi", "hello"]
    assert_sound(store, "grandchild")


def test_a_fork_at_any_seq_is_sound_or_in_v0_refused_inside_a_turn(store, format):
    with store.session("s") as session, session.turn("hi") as turn:  # noqa: SIM117
        with turn.step("p", "m") as step, step.run(step.tool_call("c", "book")):
            pass
    for at in range(seq_of(store, "turn/end")):
        if format == 0:
            with pytest.raises(UsageError, match="between turns"):
                store.fork("s", at=at)
        else:
            stored(store, fork := store.fork("s", at=at))
            assert_sound(store, fork)


def test_forking_an_open_session_includes_what_it_has_queued(patient):
    with patient.session("s") as session:
        chat(session)
        session.rename("queued")
        assert patient.inspect(patient.fork("s")).title == "queued"


def test_forking_a_crashed_session_closes_the_copy_and_leaves_the_original(store):
    def in_a_step(session, die):
        with session.turn("hi") as turn, turn.step("p", "m"):
            die()

    crash(store, "s", in_a_step)
    assert_sound(store, store.fork("s"))
    assert store.inspect("s").status == "interrupted"


def test_a_refused_fork_stores_nothing(store):
    stored(store)
    with pytest.raises(SessionExistsError):
        store.fork("s", "s")
    for at in (-1, 0.5, 1000):
        with pytest.raises(UsageError):
            store.fork("s", at=at)
    assert [entry.id for entry in store.list()] == ["s"]
