import importlib
import pkgutil
import subprocess
import sys

import pytest

import turnlog
import turnlog.cli


def test_a_concern_is_imported_when_it_is_first_named_and_not_before():
    program = """
import sys, turnlog
heavy = {"turnlog.compaction", "turnlog.recall", "click", "rich", "asyncio", "sqlite3"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
print(turnlog.compaction.compact.__name__, turnlog.goals.Goals.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"compact",
        b"Goals",
    ]


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="compation"):
        turnlog.compation  # noqa: B018


def test_a_plain_log_with_old_mac_line_ends_is_refused_with_that_cause(home):
    with turnlog.open(home, compression="none") as store:
        with store.session("s") as session, session.turn("hi"):
            pass
        with open(store.locate("s"), "r+b") as log:
            text = log.read().replace(b"\n", b"\r")
            log.seek(0)
            log.write(text)
        with pytest.raises(turnlog.CorruptLogError, match="CR alone"):
            store.inspect("s")


def test_every_command_that_a_module_defines_is_listed_and_can_be_found():
    for module in pkgutil.iter_modules(turnlog.cli.__path__):
        importlib.import_module(f"turnlog.cli.{module.name}")
    names = turnlog.cli.main.list_commands(None)
    assert sorted(names) == sorted(turnlog.cli.main.commands)
    program = "import sys; from turnlog.cli import main; main(['--help'])"
    listed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert [name for name in names if f"\n  {name} " not in listed] == []
