"""What is left to do: one goal for each session, folded from its log."""

from turnlog.goals.goals import GoalError, Goals
from turnlog.goals.rounds import adrive, drive
from turnlog.goals.tools import TOOLS, call_tool
from turnlog.log.goal import BlockedReason, Goal

__all__ = ["TOOLS", "BlockedReason", "Goal", "GoalError", "Goals", "adrive", "call_tool", "drive"]
