"""Coverage-guided fuzzing: python fuzz/run.py frames|rows|imports FOLDER [SECONDS]

Needs atheris. FOLDER keeps the corpus, and one input for each place at which a target failed.
"""

import logging
import os
import random
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnlog"]):
    import targets

    import turnlog.session.store  # noqa: F401

name, folder, seconds = sys.argv[1], Path(sys.argv[2]), int([*sys.argv, 600][3])


def attempt(data):
    """It goes on after a failure, so that one run finds them all."""
    try:
        getattr(targets, name)(data)
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        detail = error.args[0].findings[0].kind if isinstance(error, AssertionError) else ""
        place = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}{detail}"
        (folder / f"failed-{place}").write_bytes(data)


def mutate(data, max_size, seed):
    chance = random.Random(seed)
    if name != "frames" and chance.random() < 0.7:
        with suppress(ValueError, IndexError, RecursionError):
            return targets.reshaped(data, chance)[:max_size]
    return atheris.Mutate(data, max_size)


logging.disable()
os.fsync = os.fdatasync = lambda descriptor: None  # Durability is not what is tested here.
corpus = folder / "corpus"
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(targets.seeds(name)):
    (corpus / f"seed-{number}").write_bytes(seed)
limits = ["-timeout=20", "-rss_limit_mb=1024", "-max_len=16384", f"-max_total_time={seconds}"]
options = [*limits, f"-artifact_prefix={folder}/failed-", "-print_final_stats=1"]
atheris.Setup([sys.argv[0], str(corpus), *options], attempt, custom_mutator=mutate)
atheris.Fuzz()
