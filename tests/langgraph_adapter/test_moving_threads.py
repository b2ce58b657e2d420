import shutil
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from support.graphs import THREAD, agent, around, mirrored, prompt, texts

import turnlog
from turnlog.integrations.langgraph import TurnlogSaver

TURN = ["", "seat 42", "Done: 24 taes"]


def asking():
    return interrupt("Which seat?")


def test_a_deleted_thread_is_gone_for_every_saver_and_can_begin_again(any_store, location):
    graph = agent(TurnlogSaver(any_store))
    graph.invoke(prompt("Old"), THREAD)
    with turnlog.open(location) as other:
        saver = TurnlogSaver(other)
        saver.delete_thread("t")
        assert (other.list(), saver.get_tuple(THREAD), saver.in_flight("t")) == ([], None, [])
        for _ in range(2):
            agent(saver).invoke(prompt("New"), THREAD)
    graph.invoke(prompt("Last"), THREAD)
    assert texts(graph) == mirrored(any_store) == ["New", *TURN, "New", *TURN, "Last", *TURN]


def test_a_thread_put_back_from_a_backup_is_read_afresh(store, home, tmp_path):
    graph = agent(TurnlogSaver(store))
    graph.invoke(prompt("One"), THREAD)
    shutil.copy(store.locate("t"), tmp_path / "backup")
    graph.invoke(prompt("Lost"), THREAD)
    shutil.copy(tmp_path / "backup", store.locate("t"))
    graph.invoke(prompt("Two"), THREAD)
    assert texts(agent(TurnlogSaver(store))) == mirrored(store) == ["One", *TURN, "Two", *TURN]


def test_a_fork_of_the_session_is_a_thread_of_its_own(store):
    graph, copy = agent(TurnlogSaver(store)), {"configurable": {"thread_id": "copy"}}
    graph.invoke(prompt("One"), THREAD)
    store.fork("t", "copy")
    graph.invoke(prompt("Two"), copy)
    assert texts(graph) == ["One", *TURN]
    assert texts(graph, copy) == mirrored(store, "copy") == ["One", *TURN, "Two", *TURN]


def test_a_thread_comes_over_from_sqlite_with_its_history_and_its_open_question(store):
    saver = TurnlogSaver(store)
    with SqliteSaver.from_conn_string(":memory:") as old:
        around(agent(None), old).invoke(prompt("One"), THREAD)
        first = saver.copy_from(old, "t")
        around(agent(None, asking), old).invoke(prompt("Two"), THREAD)
        theirs = {each.checkpoint["id"]: each for each in old.list(THREAD)}
        assert first + saver.copy_from(old, "t") == len(theirs)
        revision = store.stat("t").revision
        assert (saver.copy_from(old, "t"), store.stat("t").revision) == (0, revision)
    assert {each.checkpoint["id"]: each for each in TurnlogSaver(store).list(THREAD)} == theirs
    around(agent(None, asking), saver).invoke(Command(resume="seat 42"), THREAD)
    assert mirrored(store) == ["One", *TURN, "Two", *TURN]
    assert store.verify("t").faults == ()


def test_a_frozen_sample_opens_and_its_question_can_be_answered(store, home):
    shutil.copytree(Path(__file__).parents[1] / "samples/langgraph", home / "sessions/_no-cwd/t")
    graph = around(agent(None, asking), TurnlogSaver(store))
    assert texts(graph) == ["To Lyon, please. " * 40, *TURN, "And back 🚆"]
    assert [call.id for call in graph.checkpointer.in_flight("t")] == ["c5"]
    assert len(list(graph.checkpointer.list(THREAD))) == 13
    graph.invoke(Command(resume="seat 42"), THREAD)
    assert texts(graph)[4:] == mirrored(store)[4:] == ["And back 🚆", *TURN]
    assert store.verify("t").faults == ()


def test_copying_again_fetches_an_answer_given_since(store):
    def ask(values):
        return prompt(interrupt("First?") + interrupt("Second?") + interrupt("Third?"))

    with SqliteSaver.from_conn_string(":memory:") as old:
        saver = TurnlogSaver(store)
        for given in (prompt("Go"), Command(resume="a"), Command(resume="b")):
            around(ask, old).invoke(given, THREAD)
            saver.copy_from(old, "t")
    graph = around(ask, saver)
    graph.invoke(Command(resume="c"), THREAD)
    assert texts(graph) == ["Go", "abc"]


def test_a_thread_that_is_missing_there_or_has_gone_on_in_both_is_not_copied(store):
    with SqliteSaver.from_conn_string(":memory:") as old:
        saver = TurnlogSaver(store)
        with pytest.raises(turnlog.UsageError, match="no thread 't'"):
            saver.copy_from(old, "t")
        assert store.list() == []
        agent(old).invoke(prompt("Old"), THREAD)
        agent(saver).invoke(prompt("New"), THREAD)
        with pytest.raises(turnlog.UsageError, match="gone on both"):
            saver.copy_from(old, "t")
    assert texts(agent(saver)) == mirrored(store) == ["New", *TURN]
