"""The `turnlog` command. Importing a module here adds its commands."""

from turnlog.cli import (
    accounts,
    carrying,
    chat,
    deleting,
    demo,
    doctoring,
    listing,
    mending,
    recalling,
    steering,
    viewing,
    watching,
)
from turnlog.cli.app import main

__all__ = [
    "accounts",
    "carrying",
    "chat",
    "deleting",
    "demo",
    "doctoring",
    "listing",
    "main",
    "mending",
    "recalling",
    "steering",
    "viewing",
    "watching",
]
