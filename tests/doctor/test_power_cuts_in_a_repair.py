import shlex
import sys
from pathlib import Path

import pytest
from support.power import CUTS, cut_under


@pytest.mark.slow
def test_a_power_cut_in_a_repair_or_an_undo_leaves_the_old_log_or_the_new_one():
    worker = Path(__file__).with_name("repair_worker.py")
    program = shlex.join(["exec", sys.executable, str(worker)])
    done = cut_under(
        f'{program} write "$DISK/homes"', f'{program} check "$DISK/homes" "$ACKS"', 0.2
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{CUTS} power cuts survived" in done.stdout
