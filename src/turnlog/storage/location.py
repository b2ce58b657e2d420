"""From what the user wrote to a backend."""

from __future__ import annotations

import os
import re

from turnlog.errors import UsageError
from turnlog.storage.backend import Backend
from turnlog.storage.files import Files

Location = str | os.PathLike[str]

_COMPRESSIONS = {None: None, "zstd": True, "none": False}


def open_backend(
    location: Location | None, root: Location | None = None, compression: str | None = None
) -> Backend:
    if compression not in _COMPRESSIONS:
        raise UsageError(f"compression is 'zstd' or 'none', not {compression!r}")
    text = _default() if location is None else os.fspath(location)
    if scheme := re.match(r"([a-z][a-z0-9+]+)://", text):
        raise UsageError(f"turnlog has no {scheme[1]}:// store; give the path of a home folder")
    home = absolute(text)
    if os.path.exists(home) and not os.path.isdir(home):
        raise UsageError(f"{home} is a file; give a home folder, the one that holds sessions/")
    return Files(home, None if root is None else absolute(root), _COMPRESSIONS[compression])


def absolute(path: Location) -> str:
    """Made absolute once, so that a later `chdir` cannot split a store in two."""
    text = os.fspath(path)
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"{text!r} is not a path")
    if text == "~" or text.startswith(("~/", "~\\")):
        text = os.path.join(os.path.expanduser("~"), text[2:])
    return os.path.abspath(text)


def _default() -> str:
    for name in ("TURNLOG_STORE", "DSH_HOME"):
        if os.environ.get(name, "").strip():
            return os.environ[name]
    return "~/.dsh"
