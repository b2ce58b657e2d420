import asyncio

import pytest
from conversations import brief
from support.talk import assert_sound

from turnlog.compaction import compact
from turnlog.goals import TOOLS, GoalError, Goals, adrive, call_tool, drive


@pytest.fixture
def goals(store):
    goals = Goals(store.session("s"))
    goals.create("Ship it", max_rounds=4)
    return goals


def work(turn):
    with turn.step("p", "m", tools=TOOLS) as step:
        step.text("Working.")
        step.usage(90, 10)


def update(goals, action, **more):
    """The goal's new phase, or the code of the refusal."""
    named = {"goal_id": goals.current.id, "revision": goals.current.revision, "action": action}
    try:
        return call_tool(goals, "update_goal", named | more)["goal"]["phase"]
    except GoalError as error:
        return error.code.removeprefix("GOAL_")


@pytest.mark.parametrize(
    ("budget", "code", "rounds"),
    [
        ({}, "round-limit", 4),
        ({"max_tokens": 150}, "token-limit", 2),
        ({"max_seconds": 0}, "time-limit", 0),
    ],
)
def test_a_budget_that_runs_out_blocks_the_goal(store, goals, budget, code, rounds):
    goal = drive(goals, work, **budget)
    assert (goal.blocked_reason.code, goal.rounds_started, goals.armed) == (code, rounds, False)
    assert_sound(store)


def test_a_spent_goal_needs_a_higher_limit_and_compaction_forgets_no_round(goals):
    drive(goals, work)
    compact(goals.session, brief)
    with pytest.raises(GoalError, match="raise the limit"):
        goals.resume()
    with pytest.raises(GoalError, match="INVALID_MAX_ROUNDS"):
        goals.edit(max_rounds=3)
    goals.resume(goals.edit(max_rounds=5))

    async def awork(turn):
        async with turn.step() as step:
            step.text("More.")

    assert asyncio.run(adrive(goals, awork)).rounds_started == 5


@pytest.mark.parametrize(("error", "phase"), [(OSError, "active"), (KeyboardInterrupt, "paused")])
def test_a_failed_round_disarms_and_a_cancelled_one_pauses(goals, error, phase):
    def fail(turn):
        raise error

    with pytest.raises(error):
        drive(goals, fail)
    assert (goals.armed, drive(goals, fail).phase) == (False, phase)


def test_a_round_that_goes_stale_before_it_is_logged_is_not_counted(goals):
    assert drive(goals, lambda turn: (goals.pause(), work(turn))).rounds_started == 0


def test_until_stops_between_rounds_and_leaves_the_goal_armed(goals):
    assert drive(goals, work, until=lambda: goals.current.rounds_started).rounds_started == 1
    assert goals.armed


def test_alone_a_model_can_only_complete_or_after_three_rounds_give_up(goals):
    answers = []

    def try_everything(turn):
        work(turn)
        for action, more in [("pause", {}), ("resume", {}), ("edit", {"max_goal_rounds": 99})]:
            assert update(goals, action, **more) == "TOOL_AUTHORITY_REQUIRED"
        with pytest.raises(GoalError, match="TOOL_AUTHORITY_REQUIRED"):
            call_tool(goals, "create_goal", '{"objective": "More"}')
        answers.append(update(goals, "blocked", blocked_reason="No access"))

    assert drive(goals, try_everything).blocked_reason.code == "model-reported"
    assert answers == ["TOOL_BLOCK_THRESHOLD", "TOOL_BLOCK_THRESHOLD", "blocked"]
    assert "Tell the user what was done" in goals.session.messages()[-1]["content"]
    goals.resume()
    assert drive(goals, lambda turn: (work(turn), update(goals, "complete"))).phase == "complete"


def test_a_humans_turn_lets_the_model_do_all_but_resume_a_paused_goal(goals):
    with goals.session.turn("Change of plan") as turn, turn.step("p", "m"):
        assert update(goals, "blocked", blocked_reason="No access") == "blocked"
        assert update(goals, "resume", objective="", max_goal_rounds=0) == "active"
        assert update(goals, "edit", objective="Sail it") == "active"
        assert update(goals, "pause", objective="Fly it") == "TOOL_INVALID_UPDATE"
        assert update(goals, "blocked") == update(goals, "destroy") == "TOOL_INVALID_UPDATE"
        assert update(goals, "pause", revision=1) == "STALE_REVISION"
        assert update(goals, "pause") == "paused"
        assert update(goals, "resume") == "TOOL_RESUME_PAUSED"
    assert update(goals, "complete") == "TOOL_AUTHORITY_REQUIRED"
    with goals.session.turn() as turn, turn.step():
        assert update(goals, "complete") == "TOOL_AUTHORITY_REQUIRED"


def test_a_subagent_cannot_give_itself_a_goal(store, goals):
    with store.create(parent="s") as child, child.turn("Help") as turn, turn.step("p", "m"):
        assert call_tool(Goals(child), "get_goal", "") == {"goal": None}
        with pytest.raises(GoalError, match="TOOL_AUTHORITY_REQUIRED"):
            call_tool(Goals(child), "create_goal", {"objective": "More"})


@pytest.mark.parametrize(("name", "arguments"), [("get_goal", "{"), ("get_goal", "[]"), ("x", "")])
def test_a_malformed_call_is_refused(goals, name, arguments):
    with pytest.raises(GoalError):
        call_tool(goals, name, arguments)
