import asyncio
import shutil

import pytest
from conversations import CHINESE, PROSE, brief, broken, data_of, talk
from support.commands import cli, cli_json
from support.logs import said
from support.talk import assert_sound, chat, types

import turnlog
from turnlog.compaction import CompactionError, Compactor, Summary, acompact, compact


@pytest.fixture
def session(store):
    with store.session("s") as session:
        talk(session)
        yield session


def seen(session):
    return [message["content"] for message in session.messages()]


def test_a_summary_replaces_all_but_the_last_message_and_deletes_nothing(store, session):
    before = list(session.events())
    done = compact(session, brief)
    summary, last = seen(store.inspect("s"))
    assert "<compacted-summary>They spoke of trains.</compacted-summary>" in summary.replace(
        "\n", ""
    )
    assert (last, done.messages, done.fallback) == ("Answer 2.", 5, False)
    after = list(store.events("s"))
    assert after[: len(before)] == before
    added = ["compaction/start", "compaction/summary", "user/message", "compaction/end"]
    assert types(after[len(before) :]) == added
    assert_sound(store)


def test_an_earlier_summary_is_merged_into_the_next(session):
    compact(session, lambda _: "FIRST")
    assert compact(session, broken) is None
    talk(session)
    compact(session, lambda messages: f"SECOND after {messages[0]['content'].count('FIRST')}")
    assert "SECOND after 1" in seen(session)[0]
    assert "FIRST" not in str(seen(session))


def test_the_summariser_is_asked_for_the_users_language(session):
    asked = []
    compact(session, lambda messages: asked.extend(messages) or "Trains.")
    assert "in the language that the user writes in" in asked[-1]["content"]


def test_a_summary_can_name_its_model_and_cost(session):
    usage = {"prompt_tokens": 90, "completion_tokens": 9}
    compact(session, lambda _: Summary("Trains.", "q", "small", usage))
    [data] = data_of(session, "compaction/summary")
    assert (data["provider"], data["model"]) == ("q", "small")
    assert (data["usage"]["inputTokens"], data["usage"]["outputTokens"]) == (90, 9)


@pytest.mark.parametrize("bad", [broken, lambda _: " ", lambda _: None, lambda _: PROSE * 200])
def test_a_failed_summary_changes_nothing_and_leaves_no_lock(store, session, bad):
    before = seen(session)
    with pytest.raises(CompactionError) as refusal:
        compact(session, bad)
    assert (refusal.value.code, seen(session)) == ("summary", before)
    assert "error" in list(store.events("s"))[-1].data
    assert compact(session, brief)


def test_the_fallback_needs_no_model_and_says_so_in_the_log(store, session):
    done = compact(session, broken, fallback=True)
    assert done.fallback and done.tokens_after < done.tokens_before
    assert "Question 0." in seen(session)[0]
    assert "the summariser is down" in data_of(session, "compaction/end")[0]["error"]
    assert data_of(session, "compaction/summary")[0]["model"] == "excerpts"
    assert_sound(store)


def test_a_range_longer_than_the_window_is_summarised_in_pieces(session):
    talk(session, 6, CHINESE * 100)
    chat(session, " ".join(f"<{n}>" for n in range(5000)))
    with session.turn("Last") as turn, turn.step(context_window=4000) as step:
        step.text("Done.")
    asked = []

    def summarize(messages):
        asked.append("".join(message["content"] for message in messages))
        return Summary(f"Piece {len(asked)}.", usage={"inputTokens": 1, "outputTokens": 2})

    compact(session, summarize)
    assert all(sum(1 / 4 if c.isascii() else 1 for c in text) < 4000 for text in asked)
    assert all(f"Piece {n}." in text for n, text in enumerate(asked[1:], 1))
    assert "".join(asked).count(CHINESE) == 600
    assert sum(f"<{n}>" not in "".join(asked) for n in range(5000)) < len(asked)  # Cut in two.
    assert data_of(session, "compaction/summary")[0]["usage"]["outputTokens"] == 2 * len(asked)


def test_a_summariser_with_a_smaller_window_gets_smaller_pieces(session):
    talk(session, 20)

    def small(messages):
        if len(str(messages)) > 5000:
            raise ValueError("prompt is too long")
        return "Trains."

    assert compact(session, small).summary == "Trains."


async def slowly(messages):
    await asyncio.sleep(0)
    return "Trains."


@pytest.mark.parametrize("summarize", [slowly, lambda m: slowly(m), lambda _: "Trains."])
def test_sync_and_async_summarisers_serve_sync_and_async_callers(session, summarize):
    assert compact(session, summarize).summary == "Trains."
    talk(session)
    assert asyncio.run(acompact(session, summarize)).summary == "Trains."


@pytest.mark.parametrize("summarize", [slowly, lambda m: slowly(m)])
def test_on_an_event_loop_an_async_summariser_is_sent_to_acompact(session, summarize):
    async def main():
        with pytest.raises(turnlog.UsageError, match="acompact"):
            compact(session, summarize, fallback=True)

    asyncio.run(main())
    assert compact(session, brief).messages == 5


def test_a_cancelled_compaction_leaves_no_lock(session):
    async def cancelled(messages):
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(acompact(session, cancelled))
    assert data_of(session, "compaction/end")[0]["error"] == "cancelled"
    assert compact(session, brief).messages == 5


def test_a_session_has_one_compaction_at_a_time(session):
    def nested(messages):
        with pytest.raises(CompactionError) as refusal:
            compact(session, brief)
        return refusal.value.code

    assert compact(session, nested).summary == "busy"


def test_a_crash_after_any_line_leaves_the_old_view_or_the_new_and_no_lock(tmp_path, format):
    whole = tmp_path / "whole"
    with (
        turnlog.open(whole, format=format, compression="none") as store,
        store.session("s") as session,
    ):
        talk(session, 12)
        with session.turn("Next") as turn, turn.step():
            old, log = said(session), next(whole.rglob("*.jsonl"))
            start = len(log.read_bytes().splitlines())
            Compactor(brief, window=2000).fit(session)
            new = said(session)
        compact(session, lambda _: "Again.")
        views = [old, new, said(session)]
    lines, met = log.read_bytes().splitlines(keepends=True), set()
    for count in range(start, len(lines) + 1):
        copy = shutil.copytree(whole, tmp_path / str(count))
        torn = b"".join(lines[count : count + 1])[:30]
        (copy / log.relative_to(whole)).write_bytes(b"".join(lines[:count]) + torn)
        with turnlog.open(copy) as store, store.session("s") as session:
            met.add(views.index(said(session)))
            talk(session, 2)
            assert compact(session, brief)
            assert_sound(store)
    assert met == {0, 1, 2}


def test_the_command_compacts_without_a_model_when_told_to(home, session):
    session.close()
    assert "--base-url" in cli(home, "compact", "s", status=2).stderr
    assert cli_json(home, "compact", "s", "--no-model")["fallback"]
    assert cli(home, "compact", "s", "--no-model").stdout == "Nothing to compact.\n"
