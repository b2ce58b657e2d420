import json
import shutil
from pathlib import Path

import pytest
from sayings import say, sessions
from support.commands import cli
from support.provider import Provider, Reply

import turnlog
from turnlog.recall import Notes
from turnlog.recall.tools import MAX_REPLY, RecallTools


def test_replies_are_bounded_and_a_long_hit_is_read_in_pages(files, recall):
    text = "zebra " + "\x01" * 5000
    say(files, "s", *[text] * 25)
    tools = RecallTools(recall, "/trips")
    assert MAX_REPLY / 2 < len(tools.recall_search("zebra", 10**9)) <= MAX_REPLY
    offset, read = 0, ""
    while offset is not None:
        reply = tools.recall_read("s", 15, around=10**9, offset=offset)
        assert len(reply) <= MAX_REPLY
        [hit] = [item for item in json.loads(reply) if item["seq"] == 15]
        offset, read = hit.get("nextOffset"), read + hit["text"]
    assert read == text


def test_a_trace_stops_at_the_edge_of_the_project(files, recall):
    say(files, "theirs", "hello", cwd="/other")
    for id, parent, cwd in (("ours", "theirs", "/trips"), ("hidden", "ours", "/other")):
        with files.create(id, cwd=cwd, parent=parent) as session, session.turn("Help"):
            pass
    [trace] = json.loads(RecallTools(recall, "/trips").recall_trace("ours"))
    assert trace["ancestors"] == trace["descendants"] == []
    assert "hidden" in RecallTools(recall, "/trips", everywhere=True).recall_trace("theirs")


def test_an_id_that_two_projects_have_never_reads_the_others(files, recall, home, tmp_path):
    say(files, "s", "secret", cwd="/a")
    with turnlog.open(tmp_path / "second") as second:
        say(second, "s", "ours", cwd="/b")
    shutil.copytree(tmp_path / "second/sessions", Path(home, "sessions"), dirs_exist_ok=True)
    tools = RecallTools(recall, "/b")
    assert "secret" not in tools.recall_read("s", 3) + tools.recall_search("secret")


def test_a_model_changes_only_this_projects_notes_and_the_users(files, recall):
    tools, theirs = RecallTools(recall, "/trips"), Notes(files, "/other").remember("theirs")
    [made] = json.loads(tools.call("recall_remember", {"text": "Tea", "scope": "user"}))
    tools.call("recall_remember", {"text": "Coffee", "replaces": made["note"]})
    assert [note.text for note in Notes(files).all()] == ["Coffee"]
    for name, arguments in [
        ("recall_forget", {"note": theirs.id}),
        ("recall_remember", {"text": "x", "replaces": theirs.id}),
        ("recall_remember", {"text": "x", "scope": "/other"}),
        ("recall_read", {"session": theirs.session, "seq": 0}),
        ("recall_search", {}),
        ("_entry", {"id": "s"}),
    ]:
        with pytest.raises(turnlog.UsageError):
            tools.call(name, arguments)


def test_chat_remembers_in_one_session_and_recalls_in_another(files, recall, home, monkeypatch):
    pytest.importorskip("openai")
    script = [
        Reply(calls=[("c1", "recall_remember", {"text": "The cat is Biscuit"})]),
        "Noted.",
        Reply(calls=[("c2", "recall_search", {"query": "cat"})]),
        "I know.",
    ]
    with Provider(script) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        for id in ("first", "second"):
            cli(home, "chat", id, "--model", "m", "--window", "4000", "-p", "Hello")
    assert not any(request.refusal for request in provider.requests)
    [hit] = json.loads(provider.requests[-1].messages[-1]["content"])
    assert hit["text"] == "The cat is Biscuit"
    assert sessions(recall, "Biscuit") == [hit["session"]]
