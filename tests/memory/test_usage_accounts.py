import pytest
from conversations import PROSE, broken, use_tools
from support.commands import cli, cli_json
from support.logs import MODEL, T, closing, lines, message, opening, put, row
from support.shared import cases

import turnlog
from turnlog.compaction import CompactionError, Compactor, Summary, compact
from turnlog.usage import totals


def spend(session, tokens=100, model="m"):
    with session.turn(PROSE * 9) as turn, turn.step("p", model) as step:
        step.text("Yes.")
        step.usage(tokens, 10, cache_read_tokens=300, reasoning_tokens=4)


def sample(tokens):
    return {"type": "usage", "usage": {"inputTokens": tokens, "outputTokens": 1}}


def chunk(value, time=5):
    return row("assistant/chunk", T | {"chunk": value}, time=time)


def stream(*tokens):
    return {"stream": [{"type": "chunk", "time": 5, "chunk": sample(n)} for n in tokens]}


def reply(time=5, **data):
    said = {"message": message("assistant", "Yes.", MODEL)}
    return row("assistant/message", T | said | data, surfaceOp="append", time=time)


def counted(home, version, *rows):
    put(home, lines(*opening(version), *rows, *closing(), version=version), version)
    with turnlog.open(home) as store:
        return totals(store, "s")


RETRY = row("llm/retry-started", T | {"retryId": "r", "retry": 1})
BRACKET = {"compactionId": "c", "turn": 1}
OVERFLOW = [row("compaction/start", BRACKET), row("compaction/end", BRACKET | {"error": "no"})]


@pytest.mark.parametrize(
    ("version", "rows", "calls", "tokens"),
    [
        (0, [chunk(sample(5)), chunk(sample(7)), reply(usage=sample(7)["usage"])], 1, 7),
        (0, [chunk(sample(5)), RETRY, chunk(sample(7)), reply()], 2, 12),
        (0, [chunk(sample(5)), *OVERFLOW, chunk(sample(7)), reply()], 2, 12),
        (4, [reply(**stream(5, 7))], 1, 7),
        (4, [reply(**stream(5), usage=sample(7)["usage"])], 1, 7),
        (4, [row("assistant/attempt", T | stream(3, 5)), reply(**stream(7))], 2, 12),
    ],
)
def test_each_attempt_is_one_call_and_its_last_sample_counts(home, version, rows, calls, tokens):
    total = counted(home, version, *rows)
    assert (total.calls, total.input_tokens, total.unreported_calls) == (calls, tokens, 0)


def test_timings_run_from_the_steps_start_and_its_first_word(home):
    words = [
        chunk({"type": "text-delta", "index": 0, "text": t}, at) for t, at in [("", 9), ("Y", 25)]
    ]
    t = counted(home, 0, *words, reply(105, usage=sample(7)["usage"]))
    assert (t.llm_ms, t.ttft_ms, t.decode_ms, t.decode_tokens) == (100, 20, 80, 1)
    assert (t.turns, t.steps) == (1, 1)


def test_a_fork_leaves_out_what_it_inherited_and_a_resume_leaves_out_nothing(store):
    for id, tokens, copy in [("s", 1, "a"), ("a", 10, "b"), ("b", 100, None), ("a", 1000, None)]:
        with store.session(id) as session:
            spend(session, tokens)
        if copy:
            store.fork(id, copy)
    assert [totals(store, id).input_tokens for id in "sab"] == [1, 1010, 100]


def test_summaries_add_to_the_calls_that_they_hide_and_a_prune_is_no_tool_call(store):
    with store.session("s") as session:
        spend(session)
        with session.turn("Read") as turn:
            use_tools(turn, "x" * 60_000)
            assert Compactor(broken, window=8000).fit(session)
        with pytest.raises(CompactionError):
            compact(session, broken)
        compact(session, lambda _: Summary("Trains.", usage={"inputTokens": 7, "outputTokens": 2}))
    total = totals(store, "s")
    assert (total.input_tokens, total.output_tokens, total.tool_calls) == (107, 12, 1)
    assert (total.calls, total.unreported_calls) == (3, 1)


def test_excerpts_are_no_model_call(store):
    with store.session("s") as session:
        spend(session)
        compact(session, None)
    assert (totals(store, "s").calls, totals(store, "s").unreported_calls) == (1, 0)


def test_the_command_groups_and_adds_a_sessions_subagents_but_not_its_forks(store, home):
    with store.session("s", cwd="/a") as session, store.create("t", cwd="/b", parent="s") as child:
        spend(session)
        spend(child, 20, "small")
    with store.session(store.fork("s", "f")) as fork:
        spend(fork, 3)

    def by(key):
        return {r[key]: r["inputTokens"] for r in cli_json(home, "usage", "--by", key)["rows"]}

    assert by("session") == {"s": 100, "t": 20, "f": 3}
    assert by("model") == {"p/m": 103, "p/small": 20}
    assert by("project") == {"/a": 103, "/b": 20}
    assert sum(by("day").values()) == 123
    total = cli_json(home, "usage", "s")["total"]
    assert (total["inputTokens"], total["outputTokens"], total["reasoningTokens"]) == (120, 20, 8)
    assert total["cacheHitRate"] == 600 / 720
    assert "83%" in cli(home, "usage", "s").stdout


def test_only_the_newest_generation_of_a_session_counts(home):
    counted(home, 0, reply(usage=sample(5)["usage"]))
    counted(home, 4, reply(**stream(7)))
    assert cli_json(home, "usage")["total"]["inputTokens"] == 7


def test_an_unreadable_session_is_named_and_hides_no_other(home):
    counted(home, 4, reply(**stream(7)))
    put(home, b"not a log\n", folder="_no-cwd/bad")
    report = cli_json(home, "usage", status=1)
    assert (report["unread"], report["total"]["inputTokens"]) == (["bad"], 7)


@pytest.mark.parametrize("recorded", cases("recorded/0.*/compaction"))
def test_a_recorded_session_costs_the_sum_of_its_replies_and_summaries(recorded):
    with turnlog.open(recorded) as store:
        total, events = totals(store, "compaction"), list(store.events("compaction"))
    calls = [e.data for e in events if e.type in ("assistant/message", "compaction/summary")]
    assert (total.calls, total.tool_calls) == (len(calls), 11)
    assert total.output_tokens == sum(call["usage"]["outputTokens"] for call in calls)
