import pytest
from support.graphs import THREAD, agent, around, mirrored, stored, texts
from support.processes import child

from turnlog import SessionLockedError
from turnlog.integrations.langgraph import TurnlogSaver

pytestmark = pytest.mark.slow

STUCK_IN_A_TOOL = """
    from support.graphs import THREAD, agent, around, prompt
    from turnlog.integrations.langgraph import TurnlogSaver

    def book():
        print("booking")
        sys.stdin.read()

    saver = TurnlogSaver(store)
    graph = around(agent(None, book), saver) if sys.argv[2:] else agent(saver, book)
    graph.invoke(prompt("Book it"), THREAD, durability="sync")
"""


def test_a_graph_killed_in_a_tool_names_the_call_and_resumes(location, any_store):
    saver = TurnlogSaver(any_store, wait=0)
    with child(STUCK_IN_A_TOOL, location) as process:
        assert process.stdout.readline() == "booking\n"
        with pytest.raises(SessionLockedError):
            agent(saver, lambda: pytest.fail("it ran twice at once")).invoke(None, THREAD)
    saver = TurnlogSaver(any_store, wait=30)
    [call] = saver.in_flight("t")
    assert (call.id, call.name, call.arguments) == ("c1", "book", '{"train":905}')

    graph = agent(saver)
    assert graph.get_state(THREAD).next == ("tools",)
    graph.invoke(None, THREAD, durability="sync")
    assert texts(graph) == mirrored(any_store) == ["Book it", "", "seat 42", "Done: 24 taes"]
    assert saver.in_flight("t") == []
    assert "OUTCOME_UNKNOWN" in stored(any_store)
    assert "NOT_STARTED" not in stored(any_store)
    assert any_store.verify("t").faults == ()


def test_a_call_inside_a_subgraph_is_named_too(store, home):
    with child(STUCK_IN_A_TOOL, home, "nested") as process:
        assert process.stdout.readline() == "booking\n"
    saver = TurnlogSaver(store)
    assert [call.id for call in saver.in_flight("t")] == ["c1"]
    around(agent(None), saver).invoke(None, THREAD)
    assert saver.in_flight("t") == []
    assert mirrored(store) == ["Book it", "", "seat 42", "Done: 24 taes"]
