import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.talk import assert_sound, chat, endings, error_codes, texts, types

from turnlog import StorageError, UsageError


def test_each_block_stores_what_it_promises_before_going_on(store, patient):
    with patient.session("s") as session:
        with session.turn("book it") as turn, turn.step("p", "m", system="be brief") as step:
            assert texts(store.inspect("s")) == ["be brief", "book it"]
            step.text("booking")
            with step.run(step.tool_call("c", "book")) as run:
                assert texts(store.inspect("s"))[-1] == "booking"
                assert types(store.events("s"))[-1] == "tool/call"
                run.result("booked")
        assert texts(store.inspect("s"))[-1] == "booked"
        assert endings(store) == ["completed"]


def test_a_barrier_with_nothing_pending_writes_nothing(patient, writes):
    with patient.session("s") as session:
        chat(session)
        session.flush()
    assert len(writes.batches) == 2


def test_a_step_whose_barrier_fails_does_not_run(patient, writes):
    with patient.session("s") as session:
        writes.failing = True
        with pytest.raises(StorageError), session.turn("hi") as turn, turn.step("p", "m"):
            pytest.fail("the model was called")
        writes.failing = False
    assert endings(patient) == ["error"]
    assert_sound(patient)


def test_a_tool_whose_barrier_fails_does_not_run_and_may_be_called_again(patient, writes):
    with patient.session("s") as session, session.turn("hi") as turn, turn.step("p", "m") as step:
        writes.failing = True
        with pytest.raises(StorageError), step.run(step.tool_call("c", "book")):
            pytest.fail("the tool ran")
        writes.failing = False
    assert error_codes(patient) == ["ABORTED_BEFORE_DISPATCH"]
    assert_sound(patient)


def test_a_failed_write_does_not_hide_the_error_that_ended_the_turn(patient, writes):
    with patient.session("s") as session:
        with pytest.raises(ZeroDivisionError) as caught, session.turn("hi"):
            writes.failing = True
            raise ZeroDivisionError
        writes.failing = False
    assert "not saved" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("error", "ending", "code"),
    [
        (ValueError, "error", "TOOL_ERROR"),
        (KeyboardInterrupt, "aborted", "TOOL_OUTCOME_UNKNOWN"),
        (SystemExit, "aborted", "TOOL_OUTCOME_UNKNOWN"),
    ],
)
def test_an_exception_in_a_tool_is_recorded_and_propagates(store, error, ending, code):
    with store.session("s") as session, pytest.raises(error):  # noqa: SIM117
        with session.turn("hi") as turn, turn.step("p", "m") as step:
            first, _ = step.tool_call("a", "book"), step.tool_call("b", "pay")
            with step.run(first):
                raise error
    assert (endings(store), error_codes(store)) == ([ending], [code, "TOOL_NOT_STARTED"])
    assert_sound(store)


def test_a_turn_with_no_step_gets_an_empty_one_that_holds_its_prompt(store):
    with store.session("s") as session, session.turn("hi"):
        pass
    assert texts(store.inspect("s")) == ["hi"]
    assert_sound(store)


def test_the_first_run_seals_the_reply_and_a_call_runs_once(store):
    with store.session("s") as session, session.turn("hi") as turn, turn.step("p", "m") as step:
        with step.run(step.tool_call("c", "book")):
            with pytest.raises(UsageError, match="sealed"):
                step.text("more")
            with pytest.raises(UsageError, match="sealed"):
                step.tool_call("d", "pay")
        with pytest.raises(UsageError, match="already been run"), step.run("c"):
            pytest.fail("the tool ran twice")
    assert_sound(store)


def test_closing_a_session_under_an_open_turn_balances_it(store):
    session = store.session("s")
    with session.turn("hi") as turn, turn.step("p", "m") as step:  # noqa: SIM117
        with step.run(step.tool_call("c", "book")):
            session.close()
    assert (endings(store), error_codes(store)) == (["aborted"], ["TOOL_OUTCOME_UNKNOWN"])
    assert_sound(store)


def test_no_barrier_passes_once_closing_has_given_up_on_its_events(patient, writes):
    session = patient.session("s")
    with pytest.raises(StorageError, match="closed before"), session.turn("hi"):
        writes.failing = True
        with pytest.raises(StorageError, match="failing"):
            session.close()
    session.close()


def test_tools_run_side_by_side_in_threads_each_behind_its_own_barrier(store, patient):
    together = threading.Barrier(8, timeout=30)

    def work(call):
        with step.run(call) as run:
            started = [e.data["callId"] for e in store.events("s") if e.type == "tool/call"]
            assert call.id in started
            together.wait()
            run.result(call.id)

    with patient.session("s") as session, session.turn("hi") as turn, turn.step("p", "m") as step:
        calls = [step.tool_call(f"c{n}", "book") for n in range(8)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, calls))
    assert sorted(texts(store.inspect("s"))[1:]) == [call.id for call in calls]
    assert_sound(store)
