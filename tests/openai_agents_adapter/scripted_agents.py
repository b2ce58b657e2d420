"""Agents on the SDK's own scripted model, with a tool for each way that a call can go."""

import asyncio
import functools

from agents import (
    Agent,
    GuardrailFunctionOutput,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    ToolOutputText,
    Usage,
    function_tool,
    output_guardrail,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing.model import ScriptedModel, assistant_message, function_call

PICTURE = "data:image/png;base64,iVBORw0KGgo="


@function_tool
def pay() -> dict:
    return {"paid": True}


@function_tool
async def slow() -> str:
    await asyncio.sleep(0.01)
    return "At last"


@function_tool(needs_approval=True)
async def risky() -> str:
    return "Risked"


@function_tool
async def broken() -> str:
    raise OSError("no network")


@function_tool(failure_error_function=None)
async def fatal() -> str:
    raise OSError("no network")


@function_tool
async def draw():
    return [ToolOutputText(text="A map"), ToolOutputImage(image_url=PICTURE)]


def _refuse(data):
    return ToolGuardrailFunctionOutput.reject_content("Not allowed")


@function_tool(tool_input_guardrails=[tool_input_guardrail(_refuse)])
async def barred() -> str:
    return "Never"


@function_tool(tool_output_guardrails=[tool_output_guardrail(_refuse)])
async def censored() -> str:
    return "Secret"


@output_guardrail
async def polite(context, agent, output):
    return GuardrailFunctionOutput(None, tripwire_triggered="Rude" in str(output))


TOOLS = [pay, slow, risky, broken, fatal, draw, barred, censored]


def call(name, id=None):
    return function_call(name, {}, call_id=id or name)


def say(text):
    return assistant_message(text, item_id=f"msg_{text}")


def agent(*replies, tools=TOOLS, **options):
    usage = Usage(requests=1, input_tokens=10, output_tokens=3, total_tokens=13)
    model = ScriptedModel(replies, default_usage=usage)
    return Agent("clerk", instructions="Be brief.", model=model, tools=list(tools), **options)


async def run(agent, input, *, streamed=False, **arguments):
    if not streamed:
        return await Runner.run(agent, input, **arguments)
    result = Runner.run_streamed(agent, input, **arguments)
    async for _ in result.stream_events():
        pass
    return result


def approved(result):
    state = result.to_state()
    for interruption in result.interruptions:
        state.approve(interruption)
    return state


def outputs(items):
    found = [(item["call_id"], item["output"]) for item in items if "output" in item]
    assert len(dict(found)) == len(found)
    return dict(found)


def assert_sound(store, id="s"):
    assert store.verify(id).faults == ()  # Warnings are among them.


def on_a_loop(test):
    @functools.wraps(test)
    def wrapped(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return wrapped
