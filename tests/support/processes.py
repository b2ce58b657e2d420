"""Real child processes, which import the same turnlog as the tests do."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import turnlog

IMPORT_PATH = [str(Path(turnlog.__file__).parents[1]), str(Path(__file__).parents[1])]


def environment():
    return os.environ | {"PYTHONPATH": os.pathsep.join(IMPORT_PATH)}


@contextmanager
def child(code, *arguments):
    """Runs `code` with `store` open at the first argument, and is killed on leaving the block."""
    opening = "import os, sys, turnlog\nstore = turnlog.open(sys.argv[1])\n"
    command = [sys.executable, "-u", "-c", opening + textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
