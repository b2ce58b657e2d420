"""The material beside the checkout: DSH's recorded homes, and the tools that run the real thing."""

import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared")


def cases(pattern):
    """One parameter for each path under ../shared/data that matches, or one that skips."""
    data = SHARED / "data"
    found = [pytest.param(p, id=p.relative_to(data).as_posix()) for p in sorted(data.glob(pattern))]
    return found or [pytest.param(None, marks=needs_shared)]


def copy_home(source, target):
    """The originals are read-only, and opening a home can mend it."""
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for folder in [target, *(path for path in target.rglob("*") if path.is_dir())]:
        folder.chmod(0o700)
    return target
