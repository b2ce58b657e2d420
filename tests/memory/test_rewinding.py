import pytest
from conversations import brief, talk, use_tools
from support.commands import cli_json
from support.talk import assert_sound, chat

import turnlog
from turnlog.compaction import Compactor, compact, rewind


def test_rewound_turns_leave_the_models_view_and_stay_in_the_log(store, home):
    with store.session("s") as session:
        chat(session, "One")
        kept = session.messages()
        with session.turn("Two") as turn:
            use_tools(turn, "a result")
        chat(session, "Three")
        assert rewind(session) == 2
    assert cli_json(home, "rewind", "s")["id"] == "s"
    messages = store.inspect("s").messages()
    assert messages[:2] == kept
    assert not any(word in str(messages) for word in ("Two", "Three", "a result"))
    assert "a result" in str(list(store.events("s")))
    assert_sound(store)


def test_a_result_pruned_in_a_later_turn_stays_with_its_own(store):
    with store.session("s") as session:
        with session.turn("One") as turn:
            use_tools(turn, "x" * 60_000)
        with session.turn("Two") as turn, turn.step():
            Compactor(brief, window=8000).fit(session)
        rewind(session)
        assert [m["role"] for m in session.messages()][:3] == ["user", "assistant", "tool"]
        assert "pruned" in session.messages()[2]["content"]


def test_the_system_prompt_survives_rewinding_everything(store):
    with store.session("s") as session:
        for system in ("Be brief.", "Be kind."):
            with session.turn("Hi") as turn, turn.step("p", "m", system=system) as step:
                step.text("Hello")
        rewind(session, 2)
        chat(session)
        assert session.messages()[0] == {"role": "system", "content": "Be kind."}
    assert_sound(store)


def test_rewinding_is_refused_inside_a_turn_or_behind_a_summary(store):
    with store.session("s") as session:
        with session.turn("Hi"), pytest.raises(turnlog.UsageError, match="between turns"):
            rewind(session)
        talk(session)
        compact(session, brief)
        for turns in (2, 0, "1"):
            with pytest.raises(turnlog.UsageError):
                rewind(session, turns)


def test_taking_a_turn_back_does_not_make_its_unknown_outcome_known(store):
    with store.session("cut-off") as session:
        with pytest.raises(KeyboardInterrupt), session.turn("pay") as turn:  # noqa: SIM117
            with turn.step("p", "m") as step, step.run(call := step.tool_call("c1", "pay")):
                raise KeyboardInterrupt
        rewind(session)
        assert session.unknown_calls == [call]
