import random
import runpy
from pathlib import Path

import pytest

TARGETS = runpy.run_path(str(Path(__file__).parents[2] / "fuzz/targets.py"))


@pytest.mark.parametrize("name", ["frames", "rows", "imports"])
def test_a_fuzz_target_raises_nothing_for_its_seeds_or_for_changes_to_them(name):
    chance = random.Random(0)
    for seed in TARGETS["seeds"](name):
        cut = chance.randrange(len(seed))
        for data in (seed, seed[:cut], seed[:cut] + b"\0" + seed[cut + 1 :]):
            TARGETS[name](data)
