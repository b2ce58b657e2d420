"""Wherever a graph keeps a call, it is named if the node after it fails."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Overwrite
from support.graphs import THREAD, agent, around, prompt, texts

from turnlog.integrations.langgraph import TurnlogSaver


class Chat(MessagesState):
    chat: Annotated[list, add_messages]


class Apart(TypedDict):
    messages: Annotated[list, add_messages]
    reply: AIMessage


def call(id, **arguments):
    return AIMessage("", tool_calls=[{"id": id, "name": "pay", "args": arguments}])


def failing_after(*updates, state=Chat):
    """A node for each update, in parallel."""
    builder = StateGraph(state).add_node("tools", lambda _: 1 / 0)
    for number, update in enumerate(updates):
        builder.add_node(f"n{number}", lambda _, update=update: update)
        builder.add_edge(START, f"n{number}").add_edge(f"n{number}", "tools")
    return builder


def named_after_failure(graph):
    with pytest.raises(ZeroDivisionError):
        graph.invoke(prompt("Pay"), THREAD, durability="sync")
    return sorted(call.id for call in graph.checkpointer.in_flight("t"))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("updates", "named"),
    [
        ([{"messages": [call("a")]}, {"messages": [call("b")]}], ["a", "b"]),
        ([{"chat": [call("a")]}], ["a"]),
        ([{"messages": Overwrite([call("a")])}], ["a"]),
        ([{"messages": [call("a", text="\ud83d")]}], ["a"]),
        ([{"chat": [call("a"), ToolMessage("Paid", tool_call_id="a")]}], []),
    ],
)
def test_each_call_with_no_result_is_named(store, nested, updates, named):
    saver, builder = TurnlogSaver(store), failing_after(*updates)
    graph = around(builder.compile(), saver) if nested else builder.compile(saver)
    assert named_after_failure(graph) == named


def test_a_reply_may_be_kept_apart_from_its_result(store):
    update = {"reply": call("a"), "messages": [call("a"), ToolMessage("Paid", tool_call_id="a")]}
    graph = failing_after(update, state=Apart).compile(TurnlogSaver(store))
    assert named_after_failure(graph) == []


def test_a_call_that_a_task_returned_is_named(store):
    @task
    def model():
        return call("a")

    @entrypoint(TurnlogSaver(store))
    def flow(given):
        return model().result() and 1 / 0

    assert named_after_failure(flow) == ["a"]


def test_a_call_is_left_behind_once_a_later_prompt_has_a_reply(store):
    saver = TurnlogSaver(store)
    assert named_after_failure(agent(saver, lambda: 1 / 0)) == ["c1"]
    agent(saver).invoke(prompt("Never mind"), THREAD)
    assert saver.in_flight("t") == []


@pytest.mark.parametrize("nested", [False, True])
def test_a_result_that_is_given_by_hand_settles_the_call(store, nested):
    saver = TurnlogSaver(store)
    graph = around(agent(None, lambda: 1 / 0), saver) if nested else agent(saver, lambda: 1 / 0)
    assert named_after_failure(graph) == ["c1"]
    where = graph.get_state(THREAD, subgraphs=True).tasks[0].state.config if nested else THREAD
    graph.update_state(where, {"messages": [ToolMessage("ab", tool_call_id="c1")]}, "tools")
    assert saver.in_flight("t") == []
    graph.invoke(None, THREAD)
    assert texts(graph) == ["Pay", "", "ab", "Done: ba"]
