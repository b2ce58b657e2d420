import pytest

import turnlog
from turnlog.recall import Recall


@pytest.fixture
def files(home):
    """For what does not depend on the format."""
    with turnlog.open(home) as store:
        yield store


@pytest.fixture
def recall(request):
    """Over whichever store the test takes."""
    name = next(name for name in ("any_store", "store", "files") if name in request.fixturenames)
    with Recall(request.getfixturevalue(name)) as recall:
        yield recall
