"""Conversations that are worth compacting, and summarisers for them."""

from support.talk import chat

PROSE = "The train to Lyon leaves at five past nine. "
CHINESE = "去里昂的火车九点零五分出发。"


def talk(session, turns=3, words=PROSE * 20):
    for number in range(turns):
        chat(session, f"Question {number}. {words}", f"Answer {number}.")


def use_tools(turn, *results, **request):
    with turn.step("p", "m", **request) as step:
        calls = [step.tool_call(f"c{turn.number}-{n}", "read") for n in range(len(results))]
        for call, result in zip(calls, results, strict=True):
            with step.run(call) as run:
                run.result(result)


def brief(messages):
    return "They spoke of trains."


def broken(messages):
    raise OSError("the summariser is down")


def data_of(session, type):
    return [event.data for event in session.events() if event.type == type]
