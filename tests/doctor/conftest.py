import pytest


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """Only the power cuts could tell, and they run in processes of their own."""
    monkeypatch.setattr("turnlog.storage.disk.sync", lambda fd: None)
    monkeypatch.setattr("turnlog.storage.disk.sync_folder", lambda path: None)
