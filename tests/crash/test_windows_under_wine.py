"""Shows that the Win32 calls are right. It says nothing of durability on NTFS."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.processes import IMPORT_PATH

PYTHON = os.environ.get("TURNLOG_TEST_WINDOWS_PYTHON")
CHECKOUT = Path(__file__).parents[2]
SUITE = [
    "tests/storage/test_failing_disks.py",
    "tests/storage/test_home_layout.py",
    "tests/storage/test_misplaced_sessions.py",
    "tests/storage/test_publishing.py",
    "tests/storage/test_resuming_a_torn_log.py",
    "tests/storage/test_write_locks.py",
]


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON, reason="needs $TURNLOG_TEST_WINDOWS_PYTHON; see .ci/windows")
def test_the_storage_tests_pass_on_windows_cpython(tmp_path):
    folder = Path(PYTHON).parent
    settings = {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
        "WINEPATH": windows(folder / "Library/bin"),
        "PYTHONPATH": ";".join(map(windows, IMPORT_PATH)),
        "PYTHONUTF8": "1",
    }
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", windows(tmp_path / "t")]
    done = subprocess.run(
        ["wine", PYTHON, "-m", "pytest", *options, *SUITE],
        cwd=CHECKOUT,
        env=os.environ | settings,
        input="",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    # Wine also exits with 0 when it gives up on a program part way.
    assert re.search(r"^\d+ passed, \d+ skipped", done.stdout, re.MULTILINE)
