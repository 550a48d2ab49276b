"""Ollama's own chat API. Its OpenAI-style route ignores `num_ctx` and trims long prompts."""

from typing import Any

import msgspec

from llm_magic.adapters.wires.decoder import Decoder, Malformed, Shape, parser, tool_call
from llm_magic.adapters.wires.faults import error_in_200
from llm_magic.adapters.wires.plan import Plan
from llm_magic.adapters.wires.shaping import field_of, function_of, limit_times, present, tool_name, translate
from llm_magic.core.completion import Completion, Draft, StopReason
from llm_magic.core.messages import Json, Message, Text

_STOPS: dict[str | None, StopReason] = {"length": "length", "content_filter": "refusal"}


def encode(plan: Plan) -> Json:
    request = plan.request
    names: dict[str, str] = {}
    body: Json = {
        "model": request.model,
        "messages": [_message(message, names, plan) for message in plan.messages],
        "stream": request.stream,
        # Without these the server silently drops what does not fit.
        "truncate": False,
        "shift": False,
        "options": present(
            num_predict=request.max_tokens or None, temperature=plan.temperature, top_p=plan.top_p
        ),
    }
    if plan.effort:
        body["think"] = plan.effort != "none" and (request.reasoning == "on" or plan.effort)
    # There is no tool choice, so "none" is met by offering none.
    if (plan.tools or request.provider_tools) and plan.tool_choice != "none":
        functions = [{"type": "function", "function": function_of(tool, "parameters")} for tool in plan.tools]
        body["tools"] = [*functions, *request.provider_tools]
    if plan.schema or plan.json:
        body["format"] = plan.schema.json_schema if plan.schema else "json"
    return body


def output_limit(body: Json) -> int | None:
    return limit_times(field_of(body, "options", "num_predict"))


def _message(message: Message, names: dict[str, str], plan: Plan) -> Json:
    shaped: Json = {
        "role": "system" if message.role == "developer" else message.role,
        "content": message.content,
    }
    if not isinstance(message.content, str):
        parts = [translate(part, plan, remote=False) for part in message.content]
        shaped["content"] = "".join(part.text for part in parts if isinstance(part, Text))
        if images := [part.data for part in parts if not isinstance(part, Text)]:
            shaped["images"] = images
    if message.tool_calls:
        names |= {call.id: call.name for call in message.tool_calls}
        shaped["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.role == "tool":
        shaped |= {"tool_name": tool_name(message, names), "tool_call_id": message.tool_call_id}
    return {**(message.extra or {}), **shaped, **(message.native or {})}


class _Function(Shape):
    name: str
    arguments: Any = None


class _Call(Shape):
    function: _Function
    id: str | None = None


class _Message(Shape):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Json] | None = None


class _Line(Shape):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    prompt_eval_cached_count: int | None = None
    eval_count: int | None = None
    error: Any = None


_line, _lines = parser(_Line).decode, parser(msgspec.Raw).decode_lines


class Decode(Decoder):
    _stop: StopReason = "stop"
    _last = b""

    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._calls: list[Json] = []

    def body(self, data: bytes) -> Completion:
        lines = _lines(data)
        for line in lines:
            self.event(bytes(line))
        if not self.complete:
            raise Malformed
        return self._settle(data) if len(lines) == 1 else self.end()

    def event(self, data: bytes) -> None:
        line = _line(data)
        if message := line.message:
            if message.thinking:
                self.reasoning.append(message.thinking)
            if message.content:
                self.say(message.content)
            if message.tool_calls:
                self._calls += message.tool_calls
        if line.error:
            raise error_in_200(line.error)
        if line.done:
            self.count(line.prompt_eval_count, line.prompt_eval_cached_count, None, line.eval_count)
            self._stop, self._last, self.complete = _STOPS.get(line.done_reason, "stop"), data, True

    def end(self) -> Completion:
        message = present(
            role="assistant",
            content="".join(self.text),
            thinking="".join(self.reasoning) or None,
            tool_calls=self._calls or None,
        )
        return self._settle(msgspec.json.encode(msgspec.json.decode(self._last) | {"message": message}))

    def _settle(self, data: bytes) -> Completion:
        calls = []
        for raw in self._calls:
            call = msgspec.convert(raw, _Call)
            calls.append(tool_call(call.id, call.function.name, call.function.arguments, raw))
        # Templates show the model its earlier thinking only within a run of tool calls.
        native = {"thinking": "".join(self.reasoning)} if calls and self.reasoning else None
        return self.completion(data, self._stop, calls, native)
