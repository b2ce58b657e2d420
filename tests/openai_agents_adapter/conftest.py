import agents
import pytest

import turnlog


@pytest.fixture(autouse=True)
def _no_tracing():
    agents.set_tracing_disabled(True)


@pytest.fixture
def store(home):
    """The adapter needs v4."""
    with turnlog.open(home) as store:
        yield store
