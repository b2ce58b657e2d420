"""A LangGraph checkpointer whose storage grows with what is new, and that is a session too."""

from turnlog.errors import needs_extra

with needs_extra("langgraph"):
    from turnlog.integrations.langgraph.saver import TurnlogSaver

__all__ = ["TurnlogSaver"]
