"""A thread is an ordinary session, and its size follows what is new."""

import time
from functools import reduce
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Send
from support.commands import cli
from support.graphs import THREAD, USAGE, agent, around, mirrored, prompt, stored, texts

from turnlog.integrations.langgraph import TurnlogSaver

QUESTION, RESULT = "Book the 9:05 to Lyon, by the window 🚆", "Seat 42 in coach 7 is now yours"


def usages(store):
    return [event.data["usage"] for event in store.events("t") if "usage" in event.data]


def test_the_commands_understand_a_thread(store, home):
    agent(TurnlogSaver(store), lambda: RESULT).invoke(prompt(QUESTION), THREAD)
    shown = cli(home, "show", "t").stdout
    assert all(text in shown for text in (QUESTION, "book", RESULT))
    assert "coach" in cli(home, "search", "coach").stdout
    assert usages(store) == [{"inputTokens": 10, "outputTokens": 2}] * 2
    assert '"inputTokens":20' in cli(home, "usage", "--json").stdout.replace(" ", "")
    cli(home, "verify", "t")
    roles = [message["role"] for message in store.inspect("t").messages("openai")]
    assert roles == ["user", "assistant", "tool", "assistant"]


class SlowToPut(TurnlogSaver):
    """So that a step's writes overtake its checkpoint."""

    def put(self, *arguments):
        time.sleep(0.02)
        return super().put(*arguments)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_no_text_is_stored_twice(store, durability):
    graph = agent(SlowToPut(store), lambda: RESULT)
    graph.invoke(prompt("Hello"), THREAD, durability=durability)
    graph.invoke(prompt(QUESTION), THREAD, durability=durability)
    log = stored(store)
    assert (log.count("by the window"), log.count(RESULT), log.count(RESULT[::-1])) == (1, 2, 2)
    assert texts(agent(TurnlogSaver(store))) == mirrored(store)


def test_trimming_writes_nothing_again_and_editing_counts_no_usage_again(store):
    def chat(values):
        old = [RemoveMessage(message.id) for message in values["messages"][:-3]]
        return {
            "messages": [*old, AIMessage(values["messages"][-1].text[::-1], usage_metadata=USAGE)]
        }

    graph = around(chat, TurnlogSaver(store))
    for n in range(5):
        state = graph.invoke(prompt(f"{QUESTION} {n}"), THREAD)
    assert stored(store).count("by the window") == 5
    graph.update_state(THREAD, {"messages": [HumanMessage("Edited", id=state["messages"][0].id)]})
    assert mirrored(store) == texts(graph)
    assert (mirrored(store)[0], len(mirrored(store)), len(usages(store))) == ("Edited", 4, 5)


def test_results_out_of_order_are_not_written_again_by_a_later_change(store):
    calls = [{"id": id, "name": "f", "args": {}} for id in "xy"]
    x, y = (ToolMessage(f"{RESULT} {id}", tool_call_id=id, id=id) for id in "xy")
    start = [HumanMessage("Go", id="u"), AIMessage("", tool_calls=calls, id="a")]
    graph = around(lambda values: {}, TurnlogSaver(store))
    graph.invoke({"messages": [*start, y, x, AIMessage("First", id="b")]}, THREAD)
    reordered = [RemoveMessage("__remove_all__"), *start, x, y, AIMessage("Second", id="b")]
    graph.update_state(THREAD, {"messages": reordered})
    assert (mirrored(store)[-1], len(mirrored(store)), stored(store).count(RESULT)) == (
        "Second",
        5,
        2,
    )


def answer(values):
    return {"messages": [AIMessage(f"{len(values['messages'])} {RESULT * 20}")]}


def sending(saver):
    """As the prebuilt agents do, it sends the whole state with each call."""
    builder = StateGraph(MessagesState).add_node("tool", lambda given: answer(given["state"]))
    return builder.add_conditional_edges(START, lambda s: Send("tool", {"state": s})).compile(saver)


def dropping_the_first(saver):
    inner = around(answer, None)
    return around(
        lambda s: {"messages": inner.invoke({"messages": s["messages"][1:]})["messages"][-1:]},
        saver,
    )


class Snapshots(TypedDict):
    messages: Annotated[
        list, DeltaChannel(lambda old, new: reduce(add_messages, new, old), snapshot_frequency=2)
    ]


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda saver: around(answer, saver), id="plain"),
        pytest.param(sending, id="send"),
        pytest.param(lambda saver: around(around(answer, None), saver), id="subgraph"),
        pytest.param(dropping_the_first, id="sliced"),
        pytest.param(lambda saver: around(answer, saver, Snapshots), id="snapshots"),
    ],
)
def test_a_late_turn_takes_no_more_room_than_an_early_one(store, build):
    graph, sizes = build(TurnlogSaver(store)), []
    for n in range(12):
        graph.invoke(prompt(f"{n} {QUESTION * 20}"), THREAD)
        sizes.append(len(stored(store)))
    assert sizes[11] - sizes[9] < 1.1 * (sizes[3] - sizes[1])
    assert texts(build(TurnlogSaver(store))) == mirrored(store)
    assert len(mirrored(store)) == 24


def test_a_message_that_is_changed_in_place_is_saved_again(store):
    def marking(values):
        first = values["messages"][0]
        first.additional_kwargs["seen"] = True if first.additional_kwargs else 1
        return {"messages": [AIMessage("Seen")]}

    graph, marks = around(marking, TurnlogSaver(store)), []
    for _ in range(2):
        graph.invoke(prompt("Hello"), THREAD, durability="sync")
        marks.append(repr(graph.get_state(THREAD).values["messages"][0].additional_kwargs))
    assert marks == ["{'seen': 1}", "{'seen': True}"]


def test_unusual_messages_come_back_whole(store):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    twice = [{"id": "same", "name": name, "args": {"x": float("inf")}} for name in ("f", "")]
    messages = [
        ("system", "Be kind"),
        HumanMessage(""),
        HumanMessage([picture, "a\0b"]),
        AIMessage([{"type": "thinking", "thinking": "Hmm"}], tool_calls=twice),
        ToolMessage("", tool_call_id="same", status="error", artifact=b"\xff"),
        ToolMessage("Nobody asked", tool_call_id="other"),
        AIMessage("", tool_calls=[{"id": None, "name": "f", "args": {}}]),
        AIMessage(""),
    ]
    state = around(lambda values: {}, TurnlogSaver(store)).invoke({"messages": messages}, THREAD)
    assert around(lambda values: {}, TurnlogSaver(store)).get_state(THREAD).values == state
    assert (len(mirrored(store)), store.verify("t").faults) == (8, ())
