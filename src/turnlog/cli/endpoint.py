"""The options that name a model."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

import turnlog
from turnlog.errors import needs_extra

if TYPE_CHECKING:
    from turnlog.agent.model import Model

KEY_VARIABLES = ("OPENAI_API_KEY", "DEEPSEEK_API_KEY")


def endpoint_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option(
            "--key-env",
            metavar="NAME",
            help="Holds the key. Default: OPENAI_API_KEY, or for DeepSeek DEEPSEEK_API_KEY.",
        ),
        click.option(
            "--base-url",
            metavar="URL",
            envvar="OPENAI_BASE_URL",
            show_envvar=True,
            help="An OpenAI-compatible endpoint.",
        ),
        click.option(
            "--model",
            metavar="NAME",
            envvar="TURNLOG_MODEL",
            show_envvar=True,
            help="Default: the session's last.",
        ),
    ):
        function = option(function)
    return function


def connect(
    session: turnlog.Session, model: str | None, base_url: str | None, key_env: str | None
) -> Model:
    with needs_extra("chat"):
        from turnlog.agent.model import Model
    # Never a default, and never taken from the log: a conversation goes only where it is sent.
    url = urlsplit(base_url or "")
    if not base_url or url.scheme not in ("http", "https") or not url.hostname:
        raise click.UsageError(
            "give --base-url, such as https://api.deepseek.com or http://localhost:11434/v1"
        )
    name = model or session.snapshot().route.model
    if not name:
        raise click.UsageError("give --model, since this session has not used one yet")
    if key_env and not os.environ.get(key_env):
        raise click.UsageError(
            "the variable that --key-env names is not set; give its name, not the key"
        )
    own = os.environ.get("DEEPSEEK_API_KEY") if url.hostname == "api.deepseek.com" else None
    key = os.environ[key_env] if key_env else own or os.environ.get("OPENAI_API_KEY")
    return Model(name, base_url, key and key.strip())
