import json

import pytest
from support.commands import cli, cli_json
from support.logs import load, row
from support.shared import cases
from support.talk import assert_sound, stored

import turnlog
from turnlog.goals import GoalError, Goals

MOVES = {
    "pause": ({"active"}, "paused"),
    "resume": ({"active", "paused", "blocked"}, "active"),
    "block": ({"active"}, "blocked"),
    "complete": ({"active", "paused", "blocked"}, "complete"),
}


@pytest.fixture
def goals(store):
    return Goals(store.session("s"))


def move(goals, operation, expected=None):
    extras = {"block": {"code": "no-access", "message": "Locked"}, "edit": {"objective": "New"}}
    return getattr(goals, operation)(expected, **extras.get(operation, {}))


def refused(goals, change):
    """The code of a refusal, which must leave the log as it was."""
    before = list(goals.session.events())
    with pytest.raises(GoalError) as refusal:
        change()
    assert list(goals.session.events()) == before
    return refusal.value.code.removeprefix("GOAL_")


def test_each_operation_leads_from_just_the_phases_that_dsh_allows(store, goals):
    for first, (_, phase) in MOVES.items():
        for operation, (origins, target) in MOVES.items():
            goals.create("Ship it")
            goals.disarm()
            old = move(goals, first)
            goals.disarm()
            if phase in origins:
                new = move(goals, operation, old)
                assert (new.phase, new.revision, goals.armed) == (target, 3, target == "active")
                assert bool(new.blocked_reason) == (target == "blocked")
                assert Goals(store.inspect("s")).current == new
            else:
                assert refused(goals, lambda o=operation: move(goals, o)) == "INVALID_TRANSITION"
            goals.clear()
    assert goals.current is None
    assert_sound(store)


def test_an_edit_keeps_the_phase_the_reason_and_the_arming(goals):
    assert goals.create("\ufeff Ship it\n").objective == "Ship it"
    assert (goals.edit(max_rounds=3).objective, goals.armed) == ("Ship it", True)
    reason = move(goals, "block").blocked_reason
    new = goals.edit(objective="Sail it")
    assert (new.phase, new.blocked_reason, new.max_rounds) == ("blocked", reason, 3)


def test_every_change_needs_a_goal_at_the_expected_revision(goals):
    operations = [*MOVES, "edit", "clear"]
    assert {refused(goals, lambda o=o: move(goals, o)) for o in operations} == {"NOT_FOUND"}
    old = goals.create("Ship it")
    goals.edit(old, max_rounds=9)
    for stale in (old, (old.id, 3), ("another", 2)):
        codes = {refused(goals, lambda o=o, s=stale: move(goals, o, s)) for o in operations}
        assert codes == {"STALE_REVISION"}


def test_each_bad_argument_has_its_own_code(goals):
    for blank in ("", " \ufeff", None):
        assert refused(goals, lambda b=blank: goals.create(b)) == "INVALID_OBJECTIVE"
    for cap in (0, 1.5, True, "3", 2**53):
        assert refused(goals, lambda c=cap: goals.create("Go", c)) == "INVALID_MAX_ROUNDS"
    goals.create("Ship it")
    assert refused(goals, lambda: goals.create("Another")) == "ALREADY_EXISTS"
    assert refused(goals, goals.edit) == "INVALID_EDIT"
    assert refused(goals, goals.resume) == "INVALID_TRANSITION"
    assert refused(goals, lambda: goals.block(code="No", message="m")) == "INVALID_BLOCK_REASON"
    assert refused(goals, lambda: goals.block(code="no", message=" ")) == "INVALID_BLOCK_REASON"
    assert goals.complete().id != goals.create("Another").id


def test_neither_reopening_nor_forking_keeps_a_goal_armed(store, goals):
    goal = goals.create("Ship it")
    goals.session.close()
    for id in ("s", store.fork("s")):
        again = Goals(store.session(id))
        assert (again.current, again.armed) == (goal, False)
        again.resume()
        assert Goals(again.session).armed
    for dead in (goals, Goals(store.inspect("s"))):
        assert refused(dead, dead.pause) == "AGENT_NOT_LIVE"


def test_one_bad_stored_change_ends_access_to_goals_but_not_to_the_session(home):
    view = load(home, row("goal/change", {"kind": "goal/change", "version": 1}))
    assert view.messages() == []
    assert refused(Goals(view), lambda: Goals(view).current) == "LOG_INVALID"


def test_the_command_shows_and_changes_a_goal_and_refuses_a_stale_revision(store, home):
    stored(store)
    assert cli_json(home, "goal", "s") is None
    goal = cli_json(home, "goal", "s", "create", "Ship it", "--rounds", "5")
    keys = ("objective", "phase", "revision", "roundsStarted", "maxGoalRounds")
    assert [goal[key] for key in keys] == ["Ship it", "active", 1, 0, 5]
    assert "STALE_REVISION" in cli(home, "goal", "s", "pause", "--revision", "7", status=1).stderr
    cli(home, "goal", "s", "pause", "--rounds", "9", status=2)
    cli(home, "goal", "s", "clear", "only this part", status=2)
    assert cli_json(home, "goal", "s") == goal
    assert "blocked (No money)" in cli(home, "goal", "s", "block", "No money").stdout
    assert cli_json(home, "goal", "s", "clear", "--revision", "2") is None


@pytest.mark.parametrize("recorded", cases("recorded/0.*/goal"))
def test_a_recorded_goal_folds_to_what_dsh_told_its_model_at_each_point(recorded):
    with turnlog.open(recorded) as store:
        told = 0
        for event in (event for event in store.events("goal") if event.type == "tool/result"):
            view = store.inspect("goal", at=event.seq)
            if (text := view.messages()[-1]["content"]).startswith('{"goal"'):
                theirs = json.loads(text)["goal"]
                assert theirs.items() <= Goals(view).current.to_json().items()
                told += 1
    assert told == 3


@pytest.mark.parametrize("recorded", cases("recorded/0.*/goal-crash"))
def test_rounds_after_the_last_change_of_a_recorded_goal_are_counted(recorded):
    with turnlog.open(recorded) as store:
        goal = Goals(store.inspect("goal-crash")).current
    assert (goal.phase, goal.revision, goal.rounds_started) == ("active", 1, 2)
