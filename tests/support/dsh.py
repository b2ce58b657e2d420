"""The real DeepSeek Harness, run against a scripted model on loopback."""

import json
import subprocess
import sys

import pytest

from support.shared import SHARED

TODAY = "0.2.1rc2"
V0_RELEASES = ("0.1.0rc6", "0.1.2rc1")


def oracle(command, home, session=None, *options, release=TODAY):
    """What the release says. `ok` is false if it refused."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    arguments = [command, "--release", release, "--home", home, *options]
    arguments += ["--session", session] if session else []
    done = subprocess.run(
        [sys.executable, SHARED / "tools/oracle/dsh-oracle", *arguments], capture_output=True
    )
    assert done.returncode in (0, 1), done.stderr.decode()
    return json.loads(done.stdout)


def as_oracle(history):
    """Our "dsh" messages in the oracle's own plain form."""
    return [_plain(message) for message in history if message["role"] != "system"]


def _plain(message):
    def of(kind):
        return [block for block in message["content"] if block["type"] == kind]

    plain = {"role": message["role"], "text": "".join(block["text"] for block in of("text"))}
    if message["role"] == "tool":
        plain |= {"tool_call_id": message["toolCallId"], "is_error": bool(message.get("isError"))}
    optional = {
        "reasoning": "".join(block["text"] for block in of("reasoning")),
        "tool_calls": [{k: b[k] for k in ("id", "name", "arguments")} for b in of("tool-call")],
        "images": [block["attachment"]["attachmentId"] for block in of("image")],
    }
    return plain | {key: value for key, value in optional.items() if value}
