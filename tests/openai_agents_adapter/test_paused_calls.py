import turnlog
from turnlog.integrations.scribe import Scribe
from turnlog.session.reading import transcript
from turnlog.usage import totals


def test_a_paused_call_is_shown_as_not_run_and_resuming_it_is_no_model_call(home):
    with turnlog.open(home) as store:
        with store.session("s") as session:
            scribe = Scribe(session, "p")
            scribe.reply([{"type": "tool-call", "id": "c", "name": "pay", "arguments": "{}"}], {})
            scribe.pause("c", {})
            scribe.end_turn("blocked")
            scribe.answer("c", [{"type": "text", "text": "paid"}], False, {}, {})
            scribe.end_turn("completed")
        items = transcript(store.backend, store.stat("s"))
        assert [item.problem for item in items if item.kind == "result"] == ["unstarted", ""]
        assert totals(store, "s").calls == 1
