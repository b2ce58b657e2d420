"""The scripted provider does refuse, or its acceptance of our requests would prove nothing."""

import openai
import pytest
from support.provider import Provider
from support.provider_rules import refusal
from support.provider_wire import thinking_block

HI = {"role": "user", "content": "Hi"}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "done"}
TEXT = {"type": "text", "text": "Hello"}
USE = {"type": "tool_use", "id": "c", "name": "t", "input": {}}
ANSWER = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]}


def call(arguments="{}"):
    function = {"name": "t", "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


@pytest.mark.parametrize(
    ("api", "messages", "reason"),
    [
        ("chat", [call()], "no result"),
        ("chat", [call(), HI, RESULT], "no result"),
        ("chat", [RESULT], "follows no call"),
        ("chat", [call(), RESULT, call(), RESULT], "duplicate"),
        ("chat", [call('{"a'), RESULT], "JSON object"),
        ("chat", [HI | {"content": "\ud83c"}], "surrogate"),
        ("responses", [{"type": "function_call_output", "call_id": "c"}], "follows no call"),
        ("anthropic", [said(thinking_block("a"), USE), HI], "no result"),
        ("anthropic", [said(TEXT | {"text": " "})], "blank"),
        ("anthropic", [said(thinking_block("a") | {"thinking": "b"}, TEXT)], "signature"),
        ("anthropic", [said({"type": "thinking", "thinking": "a"}, TEXT)], "signature"),
        ("anthropic", [said(USE), ANSWER], "thinking was removed"),
    ],
)
def test_a_bad_request_is_refused_for_its_own_reason(api, messages, reason):
    body = {"model": "m", "max_tokens": 9, "messages": [HI, *messages]}
    assert reason in refusal(api, body, {"c": [thinking_block("a")]})


def test_a_refusal_is_a_400_and_uses_up_no_reply():
    with Provider(["Hello"]) as provider, provider.openai() as client:
        with pytest.raises(openai.BadRequestError, match="follows no call"):
            client.chat.completions.create(model="m", messages=[RESULT])
        assert client.responses.create(model="m", input="Hi").output_text == "Hello"
