import pytest
from sayings import say
from support import logs

import turnlog
from turnlog.compaction import compact
from turnlog.recall import trace_event, trace_session
from turnlog.transfer import remove


def test_a_session_has_ancestors_and_descendants(any_store):
    say(any_store, "root", "hello")
    any_store.fork("root", "fork")
    with any_store.create("helper", parent="fork") as session, session.turn("Help"):
        pass
    below = trace_session(any_store, "root").descendants
    assert [(r.id, r.parent, r.kind) for r in below] == [
        ("fork", "root", "fork"),
        ("helper", "fork", "subagent"),
    ]
    above = trace_session(any_store, "helper")
    assert ([r.id for r in above.ancestors], above.complete) == (["fork", "root"], True)
    remove(any_store, "root")
    above = trace_session(any_store, "helper")
    assert ([r.id for r in above.ancestors], above.complete) == (["fork"], False)


def test_parents_that_go_round_in_a_circle_end_the_trace(files, home):
    for id, parent in ("ab", "ba"):
        logs.put(home, logs.lines(id=id, parentSession=parent), folder=f"_no-cwd/{id}")
    trace = trace_session(files, "a")
    assert ([r.id for r in trace.ancestors], trace.complete) == (["b"], False)


def test_an_event_leads_through_each_summary_that_replaced_it(store, recall):
    summaries = []
    for word in ("zebra", "yak"):
        say(store, "s", f"{word} " * 200, "Go on")
        with store.session("s") as session:
            compact(session, lambda _: "Animals.")
        summaries.append(recall.search("animals", visible=True)[0].seq)
    seq = recall.search("zebra")[0].seq
    first, summary, last = (trace_event(store, "s", at) for at in (seq, *summaries))
    assert (first.visible, first.replaced_by, first.cited_by) == (False, summaries, summaries[:1])
    assert (summary.replaced, summary.replaced_by) == ([seq], summaries[1:])
    assert last.visible and summaries[0] in last.replaced
    assert trace_event(store, "s", 0).type == "turn/start"
    for wrong in (9999, -1, "3"):
        with pytest.raises(turnlog.UsageError):
            trace_event(store, "s", wrong)
