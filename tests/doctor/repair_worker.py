"""`write HOME` repairs and undoes without end. `check HOME ACKS` judges what a power cut left."""

import os
import sys
import tempfile
from pathlib import Path

from shapes import ONE, SHAPES, TWO, kinds, stored_bytes
from support import logs

import turnlog
from turnlog import doctor

NAMES = [
    "v4-many_unknown_events",
    "v0-many_unknown_events",
    "v0-generations_diverge",
    "v4-copy_that_is_the_longer",
    "v4-plain_log_among_compressed",
]


def damage(home):
    build, version, *_ = SHAPES[NAMES[int(home.name) % len(NAMES)]]
    build(home, version)


def write(top):
    damage(home := top / str(len(list(top.glob("*")))))
    os.sync()
    print(home.name, flush=True)
    with turnlog.open(home) as store:
        while True:
            for entry in store.list():
                doctor.repair(store, entry)
            doctor.undo(store, "s")


def check(top, acks):
    home = top / Path(acks).read_text().split()[-1]
    with tempfile.TemporaryDirectory() as scratch:
        damage(pristine := Path(scratch, home.name))
        originals = set(stored_bytes(pristine).values())
    assert originals <= {path.read_bytes() for path in home.rglob("*") if path.is_file()}
    with turnlog.open(home) as store:
        for entry in store.list():  # Each is old, or new and whole.
            if Path(entry.path).read_bytes() not in originals:
                assert logs.said(store.inspect(entry))[-1].startswith("answer")
        for entry in store.list():
            doctor.repair(store, entry)
        assert (kinds(store), logs.said(store.inspect("s"))) == (set(), ONE + TWO)
        doctor.undo(store, "s")
    assert originals <= set(stored_bytes(home).values())


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
