import os

import pytest

import turnlog

# Before LangChain is imported, and for child processes too.
for _name in ("TRACING", "TRACING_V2"):
    os.environ[f"LANGSMITH_{_name}"] = os.environ[f"LANGCHAIN_{_name}"] = "false"


@pytest.fixture
def store(home):
    """Only v4 can hold checkpoints."""
    with turnlog.open(home) as store:
        yield store
