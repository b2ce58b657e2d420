"""Installed as a user would install it, far from the checkout, the demo and the viewer run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from support.commands import crashed
from support.viewer import VIEWS, served

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
BIN = "Scripts" if os.name == "nt" else "bin"
OUTCOME = {
    "unknownCalls": [{"id": "c1", "name": "book", "arguments": '{"train":905}'}],
    "bookings": 1,
    "valid": True,
}


def run(*command, cwd):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    left_out = shutil.ignore_patterns(".*", "__pycache__", "dist", "node_modules")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=left_out)


def demo_of(requirement, folder):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env" / BIN / "python", "-m", "pip", "install", requirement, cwd=folder)
    shutil.rmtree(folder / "checkout", ignore_errors=True)
    assert list((folder / "env").rglob("site-packages/turnlog/py.typed"))
    return json.loads(run(folder / "env" / BIN / "turnlog", "demo", "--json", cwd=folder))


def test_the_demo_and_the_viewer_run_from_a_wheel(checkout, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", cwd=checkout)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    assert demo_of(f"{wheel}[web]", tmp_path) == OUTCOME
    crashed(tmp_path / "home", "s")
    command = [tmp_path / "env" / BIN / "turnlog", "--store", "home"]
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    with (
        served(None, command, cwd=tmp_path, env=env) as url,
        httpx2.Client(base_url=url.partition("/?")[0], trust_env=False, timeout=60) as client,
    ):
        assert "Book and pay" in client.get(url).text
        static = ["/static/style.css", "/static/viewer.js", "/static/icon.svg"]
        for address in (*static, "/search?q=book", *(f"/s/s{view}" for view in VIEWS)):
            assert client.get(address).status_code == 200


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_demo_runs_from_a_git_url(checkout, tmp_path):
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for command in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        run(*git, *command, cwd=checkout)
    assert demo_of(f"git+{checkout.as_uri()}", tmp_path) == OUTCOME


def test_the_readmes_command_sets_itself_up_and_runs_the_demo(checkout):
    printed = run(sys.executable, "scripts/run.py", "demo", "--json", cwd=checkout)
    assert json.loads(printed) == OUTCOME
