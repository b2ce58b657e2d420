import pytest
from support.processes import child
from support.talk import assert_sound, chat, endings, error_codes, stored, texts, types
from support.writes import crash

from turnlog import Call, SessionLockedError

BOOK, PAY = Call("a", "book", "{}"), Call("b", "pay", "{}")


def in_a_tool(session, die):
    with session.turn("hi") as turn, turn.step("p", "m") as step:
        step.tool_call("a", "book"), step.tool_call("b", "pay")
        with step.run("a"):
            die()


def test_opening_says_which_calls_may_have_run_and_which_did_not(store):
    crash(store, "s", in_a_tool)
    with store.session("s") as session:
        recovery = session.recovery
    assert (recovery.unknown_calls, recovery.unstarted_calls) == ((BOOK,), (PAY,))
    assert types(recovery.closers) == ["tool/result", "tool/result", "step/end", "turn/end"]
    assert error_codes(store) == ["TOOL_OUTCOME_UNKNOWN", "TOOL_NOT_STARTED"]
    assert endings(store) == ["interrupted"]
    assert_sound(store)


def test_inspecting_shows_the_closers_that_only_recovering_stores(store):
    crash(store, "s", in_a_tool)
    revision, view = store.stat("s").revision, store.inspect("s")
    assert (view.status, store.verify("s").interrupted) == ("interrupted", True)
    assert (store.stat("s").revision, endings(store)) == (revision, [])
    assert store.recover("s").closers == view.closers
    assert store.stat("s").revision != revision
    assert store.inspect("s").messages("dsh") == view.messages("dsh")


def test_an_unknown_call_is_reported_through_restarts_until_a_turn_completes(store):
    crash(store, "s", in_a_tool)
    store.recover("s")
    with store.session("s") as session:
        assert not session.recovery
        assert session.recovery.unknown_calls == (BOOK,)
        chat(session)
    assert store.recover("s").unknown_calls == ()


def test_a_half_streamed_answer_is_kept_in_the_log_and_out_of_the_context(store):
    def in_the_stream(session, die):
        with session.turn("hi") as turn, turn.step("p", "m") as step:
            step.text("half an ans")
            session.flush()
            die()

    crash(store, "s", in_the_stream)
    stored(store, prompt="again")
    assert b"half an ans" in b"".join(store.raw("s"))
    assert texts(store.inspect("s")) == ["hi", "again", "hello"]
    assert_sound(store)


def test_another_process_is_never_repaired_until_it_is_killed(store):
    stored(store)
    code = """
        with store.session("s").turn("hi") as turn, turn.step() as step:
            with step.run(step.tool_call("a", "book")):
                print("in the tool")
                input()
    """
    with child(code, store.location) as process:
        assert process.stdout.readline() == "in the tool\n"
        view = store.inspect("s")
        assert (view.status, view.closers) == ("live", ())
        with pytest.raises(SessionLockedError):
            store.recover("s")
    assert store.recover("s").unknown_calls == (BOOK,)
    assert_sound(store)
