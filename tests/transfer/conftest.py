import pytest

import turnlog


@pytest.fixture
def files(home):
    with turnlog.open(home) as store:
        yield store
