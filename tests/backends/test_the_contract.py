import pytest

from turnlog.storage.location import open_backend
from turnlog.testing import BackendContract


class TestOurBackends(BackendContract):
    @pytest.fixture
    def connect(self, location):
        return lambda: open_backend(location)
