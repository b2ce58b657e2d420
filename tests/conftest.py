import os

import pytest

import turnlog

# Settled now, because each test is given a cache folder of its own and DSH is slow to install.
_CACHES = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
os.environ.setdefault("DSH_ORACLE_CACHE", os.path.join(_CACHES, "dsh-oracle"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        reason = report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr
        if "no loop devices" not in str(reason):
            report.outcome, report.longrepr = "failed", f"would be skipped: {reason}"
    return report


@pytest.fixture(autouse=True)
def _never_the_real_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(tmp_path_factory.getbasetemp() / "default-home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "caches"))
    for name in list(os.environ):
        if (
            name.startswith(("TURNLOG_", "OPENAI_", "ANTHROPIC_", "DEEPSEEK_", "OTEL_"))
            and "_TEST_" not in name
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(params=[4, 0], ids=["v4", "v0"])
def format(request):
    return request.param


@pytest.fixture
def store(home, format):
    """An empty store of files. A test that takes it runs once for each format that we write."""
    with turnlog.open(home, format=format) as store:
        yield store
