"""The `turnlog` command."""

from turnlog.cli.app import main

__all__ = ["main"]
