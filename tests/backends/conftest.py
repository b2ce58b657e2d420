import pytest

pytest.register_assert_rewrite("turnlog.testing")


@pytest.fixture
def db(tmp_path):
    """The path of a SQLite store, alone in its folder."""
    (tmp_path / "db").mkdir()
    return tmp_path / "db/sessions.db"


@pytest.fixture
def url(postgres):
    return postgres.new_location()
