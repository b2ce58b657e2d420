import pytest
from support.power import CUTS, cut_power

pytestmark = pytest.mark.slow


def test_a_power_cut_loses_nothing_that_a_barrier_acknowledged():
    done = cut_power("x.db", 4)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{CUTS} power cuts survived" in done.stdout
    print(done.stdout)


def test_the_same_cuts_break_a_promise_once_syncing_is_off():
    done = cut_power("x.db", 4, "--no-fsync")
    assert done.returncode == 1
    assert "broken promise" in done.stderr
