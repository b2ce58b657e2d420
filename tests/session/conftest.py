import pytest
from support.writes import Writes, twin

NEVER = 2**31 - 1


@pytest.fixture
def patient(store):
    """The same store with a window that never closes, so that only a barrier writes."""
    with twin(store, window_ms=NEVER) as patient:
        yield patient


@pytest.fixture
def writes(patient):
    writes = Writes(patient)
    yield writes
    writes.allowed.set()
