import os
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no such thing")


def log_of(store, id="s"):
    return Path(store.locate(id))


def contents(folder):
    """Every file below a folder. A lock is left out, since Windows keeps it in no file."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
