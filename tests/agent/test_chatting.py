import json
import signal
import subprocess
import sys
import threading

import pytest
from support.commands import cli_json, command_line
from support.logs import inspect, said
from support.pictures import picture
from support.processes import environment
from support.provider import Provider, Reply


def test_starting_again_resumes_with_the_same_system_prompt(chat):
    assert chat("-p", "I am Ada", "--system", "Be brief.", replies=["Hello"]).stdout == "Hello\n"
    answer = chat("-p", "-", "--json", typed="Who am I?", replies=["Ada"]).stdout
    assert json.loads(answer) == {"session": "s", "turn": 2, "text": "Ada"}
    assert chat.sent == ["Be brief.", "I am Ada", "Hello", "Who am I?"]


def test_commands_rewind_compact_and_fork_the_conversation(chat, home):
    lines = ["One " * 50, "Two", "/rewind", "Three", "/compact", "/fork copy", "Four", "/quit", "x"]
    chat(typed="\n".join(lines), replies=["1", "2", "3", "Counting.", "4"])
    assert "Two" not in str(chat.provider.requests[2].messages)
    assert "Counting." in chat.sent[0] and chat.sent[1:] == ["3", "Four"]
    assert (said(inspect(home))[-1], said(inspect(home, "copy"))[-1]) == ("3", "4")


def test_a_prompt_may_start_with_a_path_but_an_unknown_command_is_refused(chat):
    chat("-p", "/tmp is full", replies=["Empty it"])
    assert chat.sent == ["/tmp is full"]
    assert "/help" in chat("-p", "/compcat", status=1).stderr
    assert "number" in chat("-p", "/rewind all", status=1).stderr
    assert "/rewind" in chat("-p", "/help").stderr


def test_an_image_goes_with_the_next_message_and_a_bad_one_costs_no_prompt(chat, tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    (tmp_path / "b.png").write_text("not a picture")
    typed = "/image a.png\n/image b.png\n/image none.png\nLook"
    assert chat(typed=typed, replies=["Dots"]).stderr.count("Error:") == 2
    assert [part["type"] for part in chat.sent[0]] == ["text", "image_url"]


def test_a_full_window_is_compacted_unasked(chat):
    def model(request):
        return "Yes." if request.body.get("stream") else "Much was said."

    chat("--window", "4000", typed=("word " * 800 + "\n") * 5, replies=model)
    assert "Much was said." in chat.sent[0]


def test_a_goal_runs_rounds_until_the_model_completes_it(chat, home):
    def model(request):
        last = request.messages[-1]["content"]
        if "Round: 2" in last:
            return Reply(calls=[("c1", "get_goal", {})])
        if '"active"' in last:
            done = {"goal_id": json.loads(last)["goal"]["id"], "revision": 1, "action": "complete"}
            return Reply(calls=[("c2", "update_goal", done)])
        return "Working."

    assert "goal complete, round 2" in chat("-p", "/goal Ship it", replies=model).stderr


def test_a_goal_waits_to_be_resumed_after_a_failed_turn_or_a_restart(chat, home):
    replies = [Reply(calls=[("c1", "create_goal", {"objective": "Ship"})]), Reply(status=400)]
    chat(typed="Ship it\n/goal", replies=replies)
    assert "/goal resume" in chat(typed="Hi", replies=["Hello"]).stderr
    assert cli_json(home, "goal", "s")["roundsStarted"] == 0


def test_a_goal_that_the_model_could_never_end_is_refused(chat):
    chat("-p", "Hi", replies=["Hello"])
    assert "--no-tools" in chat("--no-tools", "-p", "/goal Ship it", status=1).stderr


def test_input_that_is_not_utf8_is_still_heard(chat):
    chat("-p", "-", typed=b"caf\xe9", replies=["Yes"])
    assert chat.sent == ["caf\ufffd"]


def test_a_reply_cut_at_the_limit_is_pointed_out(chat):
    assert "limit" in chat("-p", "Hi", replies=[Reply("Hel", max_tokens=True)]).stderr


def test_a_bad_call_gets_an_error_result_and_the_turn_goes_on(chat):
    calls = [("a", "shell", {"command": "touch x"}), ("b", "get_goal", "{"), ("c", "get_goal", "1")]
    chat("-p", "Hi", replies=[Reply(calls=calls), "Sorry"])
    assert [result.startswith("Not run") for result in chat.sent[-3:]] == [True] * 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_only_the_turn_and_a_kill_loses_no_prompt(home):
    asked, over = threading.Semaphore(0), threading.Event()

    def model(request):
        if request.messages[-1]["content"].startswith("Hang"):
            asked.release()
            over.wait()
        return "Here"

    with Provider(model) as provider:
        command, env = command_line(home, "chat", "s", "--model", "m"), environment() | provider.env
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with subprocess.Popen(command, env=env, bufsize=0, **pipes) as process:
            try:
                process.stdin.write(b"Hang 1\nHang 2\n")
                assert asked.acquire(timeout=60)
                process.send_signal(signal.SIGINT)
                assert asked.acquire(timeout=60)
            finally:
                process.kill()
                over.set()
        again = subprocess.run([*command, "-p", "Well?"], env=env, capture_output=True, text=True)
    assert "interrupted" in again.stderr
    view = inspect(home)
    assert said(view) == ["Hang 1", "Hang 2", "Well?", "Here"]
    endings = [e.data["reason"]["kind"] for e in view.events() if e.type == "turn/end"]
    assert endings == ["aborted", "interrupted", "completed"]
