"""A step records what the real SDKs return, by every way that they have of asking."""

import asyncio
import json

import pytest
from support.provider import Provider, Reply
from support.provider_wire import REDACTED, message_events, thinking_block

import turnlog

APIS = ("chat", "responses", "anthropic")
WAYS = ("whole", "streamed", "helper", "async-whole", "async-streamed", "async-helper")
CALLS = [("c1", "book", {"train": 905}), ("c2", "weather", {"city": "Lyon 🌧"})]
HELLO = [{"role": "user", "content": "Hello"}]

every_api = pytest.mark.parametrize("api", APIS)
every_way = pytest.mark.parametrize("way", WAYS)


def ask(provider, api, way):
    client = (provider.anthropic if api == "anthropic" else provider.openai)("async" in way)
    if api == "anthropic":
        endpoint, arguments = client.messages, {"messages": HELLO, "max_tokens": 99}
    elif api == "responses":
        endpoint, arguments = client.responses, {"input": HELLO}
    else:
        usage = {} if "whole" in way else {"stream_options": {"include_usage": True}}
        endpoint, arguments = client.chat.completions, {"messages": HELLO} | usage
    if "helper" in way:
        return client, endpoint.stream(model="m", **arguments)
    return client, endpoint.create(model="m", stream="streamed" in way, **arguments)


def record(step, provider, api, way, on_text=None):
    client, reply = ask(provider, api, way)

    async def arecord():
        async with client:
            return await step.arecord(reply, on_text)

    if "async" in way:
        return asyncio.run(arecord())
    with client:
        return step.record(reply, on_text)


def converse(store, provider, api, way, on_text=None):
    with store.session("s") as session, session.turn("Hello") as turn, turn.step(api, "m") as step:
        reply = record(step, provider, api, way, on_text)
        for call in reply.calls:
            with step.run(call) as run:
                run.result("done")
    assert store.verify("s").faults == ()
    return reply


def last(store, type):
    return [event.data for event in store.events("s") if event.type == type][-1]


@every_api
@every_way
def test_reasoning_text_parallel_calls_and_usage_are_recorded(store, api, way):
    heard = []
    with Provider([Reply("On it 🚆.", "Two things to do.", CALLS, cached_tokens=60)]) as provider:
        reply = converse(store, provider, api, way, heard.append)
    assert (reply.text, reply.reasoning) == ("On it 🚆.", "Two things to do.")
    assert reply.finish == "tool-calls"
    assert "".join(heard) == reply.text
    assert [(call.id, call.name, json.loads(call.arguments)) for call in reply.calls] == CALLS
    stored = store.inspect("s").messages("dsh")[-3]["content"]
    assert [block["type"] for block in stored] == ["reasoning", "text", "tool-call", "tool-call"]
    assert [block["text"] for block in stored[:2]] == [reply.reasoning, reply.text]
    usage = {"inputTokens": 100, "outputTokens": 20, "cacheReadTokens": 60}
    assert last(store, "assistant/message")["usage"] == usage


@every_api
@pytest.mark.parametrize("way", ["whole", "streamed", "async-helper"])
def test_a_reply_cut_by_max_tokens_keeps_its_text_and_runs_no_call(store, api, way):
    cut = Reply("Booking", calls=[("c1", "book", '{"train": 9')], max_tokens=True)
    with Provider([cut]) as provider:
        reply = converse(store, provider, api, way)
    assert (reply.text, reply.calls, reply.finish) == ("Booking", [], "max-tokens")
    assert last(store, "turn/end")["reason"] == {"kind": "max-tokens"}
    assert store.inspect("s").messages()[-1] == {"role": "assistant", "content": "Booking"}


@every_way
def test_signed_and_redacted_thinking_come_back_unchanged_after_reopening(store, home, way):
    blocks = [
        thinking_block(" First,\n think. "),
        thinking_block(""),
        REDACTED,
        thinking_block("Then again."),
        {"type": "text", "text": "Booking."},
        {"type": "tool_use", "id": "c1", "name": "book", "input": {"train": 905}},
        thinking_block("And the weather."),
        {"type": "tool_use", "id": "c2", "name": "weather", "input": {}},
    ]
    with Provider([Reply(blocks=blocks), "Booked."]) as provider:
        converse(store, provider, "anthropic", way)
        with turnlog.open(home) as again, again.session("s") as session:
            request = session.request("anthropic")
        provider.anthropic().messages.create(model="m", max_tokens=99, **request)
    assert provider.requests[-1].messages[1] == {"role": "assistant", "content": blocks}


@every_api
@pytest.mark.parametrize("way", ["streamed", "async-helper"])
def test_a_stream_that_breaks_off_raises_and_is_not_shown_to_the_model(store, api, way):
    with (
        Provider([Reply("A long answer that never gets to its end", break_after=6)]) as provider,
        pytest.raises(Exception, match=r"(?i)closed|connection"),
    ):
        converse(store, provider, api, way)
    assert store.verify("s").ok
    assert last(store, "turn/end")["reason"]["kind"] == "error"
    assert store.inspect("s").messages() == HELLO


@pytest.mark.parametrize("count", [4, 6])
def test_a_call_that_an_anthropic_stream_quietly_stops_in_is_not_offered(store, count):
    events = list(message_events(Reply(calls=CALLS), {"model": "m"}))[:count]
    with store.session("s") as session, session.turn("Hello") as turn, turn.step("p", "m") as step:
        reply = step.record(events)
    assert (reply.calls, reply.finish) == ([], None)


@every_api
def test_an_http_error_propagates_and_its_status_is_logged(store, api):
    with (
        Provider([Reply("slow down", status=429)]) as provider,
        pytest.raises(Exception, match="slow down"),
    ):
        converse(store, provider, api, "whole")
    failure = last(store, "turn/end")["reason"]["error"]
    assert (failure["code"], failure["status"]) == ("RateLimitError", 429)


@pytest.mark.parametrize("way", ["whole", "streamed"])
def test_calls_with_no_id_or_the_same_id_each_get_their_own(store, way):
    with Provider([Reply(calls=[("", "a", {}), ("x", "b", {}), ("x", "c", {})])]) as provider:
        reply = converse(store, provider, "chat", way)
    assert [call.name for call in reply.calls] == ["a", "b", "c"]
    assert len({call.id for call in reply.calls if call.id}) == 3


@every_api
@pytest.mark.parametrize("way", ["whole", "streamed"])
def test_half_an_emoji_in_a_reply_is_recorded(store, api, way):
    with Provider([Reply("Rain \ud83c", calls=[("c1", "say", '{"a":"\ud83c"}')])]) as provider:
        reply = converse(store, provider, api, way)
    assert reply.text == "Rain \ud83c"
    assert json.loads(reply.calls[0].arguments) == {"a": "\ud83c"}


@pytest.mark.parametrize("wrong", ["Hello", None, {"text": "Hello"}, [1], [{"text": "Hello"}]])
def test_what_is_not_a_reply_is_refused_with_the_remedy(store, wrong):
    with (
        store.session("s") as session,
        session.turn("Hello") as turn,
        turn.step("p", "m") as step,
        pytest.raises(turnlog.UsageError, match=r"step\.text"),
    ):
        step.record(wrong)
