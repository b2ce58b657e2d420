"""`turnlog chat`, in this process, against a scripted provider."""

from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.logs import inspect, verify
from support.provider import Provider

from turnlog.cli import main

KEY = "sk-0123456789abcdef"


class Chat:
    def __init__(self, home, provider):
        self.home, self.provider, self.key, self.waits = home, provider, KEY, []

    def __call__(self, *words, replies=(), typed=None, status=0, env=None):
        self.provider.script = replies if callable(replies) else list(replies)
        result = CliRunner().invoke(
            main,
            ["--store", str(self.home), "chat", "s", "--model", "m", *words],
            input=typed,
            env=self.provider.env | {"OPENAI_API_KEY": KEY} | (env or {}),
            catch_exceptions=False,
        )
        assert result.exit_code == status, result.output
        assert KEY not in result.output
        assert not any(request.refusal for request in self.provider.requests)
        if status != 2:
            assert verify(self.home).ok and inspect(self.home).status == "clean"
            assert KEY not in str(list(inspect(self.home).events()))
        return result

    @property
    def sent(self):
        return [message["content"] for message in self.provider.requests[-1].messages]


@pytest.fixture
def chat(home, tmp_path, monkeypatch):
    openai = pytest.importorskip("openai")
    with Provider() as provider:
        chat = Chat(home, provider)
        # There is no TLS here, and loading the certificates would take longer than the test.
        with openai.DefaultHttpxClient(verify=False, trust_env=False) as plain:
            monkeypatch.setattr(openai, "OpenAI", partial(openai.OpenAI, http_client=plain))
            monkeypatch.setattr("turnlog.agent.loop.time", SimpleNamespace(sleep=chat.waits.append))
            monkeypatch.chdir(tmp_path)
            yield chat
