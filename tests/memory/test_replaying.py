import pytest
from conversations import PROSE, brief, broken
from support.commands import cli_json
from support.provider import Provider, Reply

from turnlog.compaction import Compactor
from turnlog.replay import DivergenceError, Recording
from turnlog.usage import totals

PROMPTS = ["Book it", *[PROSE * 60] * 7, PROSE * 900, "Thanks"]


def agent(session, create, summarize, prompts, seat="seat 42", shape="openai"):
    compactor = Compactor(summarize, window=4000)
    for prompt in prompts:
        with session.turn(prompt) as turn:
            calls = True
            while calls:
                with turn.step("p", "m", system="Be brief.") as step:
                    compactor.fit(session)
                    calls = step.record(create(model="m", **session.request(shape))).calls
                    for call in calls:
                        with step.run(call) as run:
                            run.result(seat)


def record(store, prompts, summarize=brief):
    first = Reply("Booking.", "Hm.", [("c1", "book", {"train": 905})], cached_tokens=30)
    with Provider([first, *["Done."] * len(prompts)]) as provider, store.session("s") as session:
        agent(session, provider.openai().chat.completions.create, summarize, prompts)
    return [request.messages for request in provider.requests]


def in_pieces(messages):
    return f"A summary of {len(str(messages))} characters."


@pytest.mark.parametrize("summarize", [in_pieces, broken])
def test_a_recording_reruns_an_agent_through_tools_and_compactions(store, summarize):
    record(store, PROMPTS, summarize)
    recording = Recording(store, "s")
    with store.session("again") as session:
        agent(session, recording.create, recording.summarize, recording.prompts)
    recording.finish()
    assert store.inspect("again").messages() == store.inspect("s").messages()
    assert totals(store, "again").cache_read_tokens == 30
    with pytest.raises(DivergenceError, match="after the last"):
        recording.create(messages=[])


@pytest.mark.parametrize("shape", ["openai", "anthropic"])
def test_a_divergence_is_told_with_its_place_and_both_values(store, shape):
    record(store, ["Book it"])
    recording = Recording(store, "s", shape)
    with pytest.raises(DivergenceError, match=r"turn 1, step 2.*'seat 42' and is now 'seat 7'"):
        agent(store.session(), recording.create, None, ["Book it"], "seat 7", shape)
    with pytest.raises(DivergenceError, match="stopped before"):
        recording.finish()


def test_messages_at_the_seq_before_a_reply_are_what_the_provider_got(store, home):
    sent = record(store, PROMPTS)
    replies = [event.seq for event in store.events("s") if event.type == "assistant/message"]
    assert [cli_json(home, "messages", "s", "--at", str(seq - 1)) for seq in replies] == sent
