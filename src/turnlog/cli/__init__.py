"""The `turnlog` command. Importing a module here adds its commands."""

from turnlog.cli import demo, listing, mending, viewing
from turnlog.cli.app import main

__all__ = ["demo", "listing", "main", "mending", "viewing"]
