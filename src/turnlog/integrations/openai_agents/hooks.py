"""The hooks that are the barriers, and the one call that sets everything up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from agents import Agent, FunctionTool, ItemHelpers, ModelResponse, RunHooks, SessionSettings
from openai.types.responses import ResponseFunctionToolCall

from turnlog.compaction import Compactor
from turnlog.context.intake import usage_of
from turnlog.errors import UsageError
from turnlog.integrations.openai_agents.session import TurnlogSession
from turnlog.log.lifecycle import Call
from turnlog.log.values import Json
from turnlog.session.session import Session
from turnlog.session.store import Store


class _Hooks(RunHooks[Any]):
    """The user's own hook runs before a barrier, so that one which raises leaves no false start."""

    def __init__(self, session: TurnlogSession, inner: RunHooks[Any] | None) -> None:
        self._session = session
        self._inner = inner or RunHooks()

    async def on_llm_start(
        self, context: Any, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self._inner.on_llm_start(context, agent, system_prompt, input_items)
        tools = [
            {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.params_json_schema,
            }
            for tool in agent.tools
            if isinstance(tool, FunctionTool)
        ]
        model = getattr(agent.model, "model", agent.model)
        name = model if isinstance(model, str) and model else "default"
        await self._session.before_model(name, system_prompt or "", tools, input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        self._session.after_model(response.to_input_items(), _usage(response))
        await self._inner.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        await self._inner.on_tool_start(context, agent, tool)
        await self._session.before_tool(getattr(context, "tool_call_id", None))

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: object) -> None:
        if isinstance(tool, FunctionTool) and (call_id := getattr(context, "tool_call_id", None)):
            call = ResponseFunctionToolCall(
                type="function_call", call_id=call_id, name=tool.name, arguments=""
            )
            self._session.after_tool(ItemHelpers.tool_call_output_item(call, result))
        await self._inner.on_tool_end(context, agent, tool, result)

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        await self._inner.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        await self._session.after_run()
        await self._inner.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._inner.on_handoff(context, from_agent, to_agent)


def _usage(response: ModelResponse) -> Json:
    usage = response.usage
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "input_tokens_details": usage.input_tokens_details.model_dump(),
        "output_tokens_details": usage.output_tokens_details.model_dump(),
    }
    return usage_of(counts) if usage.input_tokens or usage.output_tokens else {}


class Durable(Mapping[str, Any]):
    """Holds the session for as long as its block. `**` it into any of the `Runner`'s methods."""

    def __init__(self, store: Store, id: str, hooks: RunHooks[Any] | None, **options: Any) -> None:
        self._store = store
        self._id = id
        self._inner = hooks
        self._options = options
        self._arguments: dict[str, Any] = {}

    @property
    def session(self) -> TurnlogSession:
        session: TurnlogSession = self["session"]
        return session

    @property
    def unknown_calls(self) -> list[Call]:
        """Calls that a crash cut off. The model is told, and your program can check too."""
        return self.session.log.unknown_calls

    def __getitem__(self, name: str) -> Any:
        if not self._arguments:
            raise UsageError("use `durable(...)` in a `with` or `async with` block")
        return self._arguments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(("session", "hooks"))

    def __len__(self) -> int:
        return 2

    def __enter__(self) -> Self:
        return self._hold(self._store.session(self._id))

    async def __aenter__(self) -> Self:
        return self._hold(await self._store.asession(self._id))

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        with self.session.log:
            self.session.finish(error)

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        async with self.session.log:
            self.session.finish(error)

    def _hold(self, log: Session) -> Self:
        session = TurnlogSession(log, **self._options)
        self._arguments = {"session": session, "hooks": _Hooks(session, self._inner)}
        return self


def durable(
    store: Store,
    id: str,
    *,
    hooks: RunHooks[Any] | None = None,
    compactor: Compactor | None = None,
    session_settings: SessionSettings | None = None,
) -> Durable:
    """The `session` and `hooks` for a run. A `compactor` makes room before each run."""
    return Durable(store, id, hooks, compactor=compactor, session_settings=session_settings)
