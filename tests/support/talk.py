"""Small conversations, and what must be true of any stored one."""

import time


def chat(session, prompt="hi", reply="hello"):
    with session.turn(prompt) as turn, turn.step("p", "m") as step:
        step.text(reply)


def stored(store, id="s", prompt="hi", **options):
    """Store a session of one turn, and close it."""
    with store.session(id, **options) as session:
        chat(session, prompt)


def types(events):
    return [event.type for event in events]


def texts(conversation):
    blocks = [block for message in conversation.messages("dsh") for block in message["content"]]
    return [block["text"] for block in blocks if block["type"] == "text"]


def endings(store, id="s"):
    return [event.data["reason"]["kind"] for event in store.events(id) if event.type == "turn/end"]


def error_codes(store, id="s"):
    results = [event for event in store.events(id) if event.type == "tool/result"]
    return [event.data.get("error", {}).get("code") for event in results]


def assert_sound(store, id="s"):
    report = store.verify(id)
    assert (report.faults, report.torn_bytes, report.interrupted) == ((), 0, False)
    kinds = types(store.events(id))
    assert kinds.count("turn/start") == kinds.count("turn/end")
    assert kinds.count("step/start") == kinds.count("step/end")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
