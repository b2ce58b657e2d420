"""The `turnlog` command, in this process or in one of its own, and sessions for it to read."""

import json
import shutil
import sys

from click.testing import CliRunner

import turnlog
from turnlog.cli import main


def command_line(home, *words):
    return [sys.executable, "-m", "turnlog", "--store", str(home), *words]


def cli(home, *words, status=0):
    result = CliRunner().invoke(main, ["--store", str(home), *words], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(home, *words, status=0):
    return json.loads(cli(home, *words, "--json", status=status).stdout)


def cli_lines(home, *words):
    return list(map(json.loads, cli(home, *words, "--json").stdout_bytes.splitlines()))


def chat(store, id, prompt="Book the 9:05", result="seat 42", cwd="/trips"):
    with store.session(id, cwd=cwd) as session, session.turn(prompt) as turn:
        with turn.step("p", "m") as step, step.run(step.tool_call("c1", "book")) as run:
            run.result(result)
        with turn.step() as step:
            step.text("Booked.")


def crashed(home, id, format=4):
    """What is on disk inside a tool is what a crash there would leave."""
    scratch = home.with_name(f"{home.name}-{id}")
    with (
        turnlog.open(scratch, format=format) as store,
        store.session(id, cwd="/trips") as session,
        session.turn("Book and pay") as turn,
        turn.step("p", "m") as step,
    ):
        first, _ = step.tool_call("c1", "book"), step.tool_call("c2", "pay")
        with step.run(first):
            shutil.copytree(scratch, home, dirs_exist_ok=True)


def contents(folder):
    return {p: (p.is_file() and p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*")}
