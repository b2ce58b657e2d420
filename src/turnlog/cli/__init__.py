"""The `turnlog` command. Importing a module here adds its commands."""

from turnlog.cli import accounts, chat, demo, listing, mending, steering, viewing
from turnlog.cli.app import main

__all__ = ["accounts", "chat", "demo", "listing", "main", "mending", "steering", "viewing"]
