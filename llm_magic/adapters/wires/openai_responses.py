"""OpenAI's Responses API."""

import itertools
from typing import Any

import msgspec

from llm_magic.adapters.wires.decoder import Decoder, Malformed, Shape, parser, tool_call
from llm_magic.adapters.wires.faults import error_in_200
from llm_magic.adapters.wires.openai_common import Counts, add_settings, take_usage
from llm_magic.adapters.wires.plan import Plan
from llm_magic.adapters.wires.shaping import function_of, limit_times, text_of, translate, with_call_ids
from llm_magic.core.completion import Completion, Draft, StopReason
from llm_magic.core.errors import ProviderError
from llm_magic.core.messages import Json, Message, Part, Text, Verbatim

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def encode(plan: Plan) -> Json:
    request = plan.request
    messages = with_call_ids(plan.messages, ".{1,64}")
    body: Json = {"model": request.model, "store": False, "stream": request.stream}
    # JSON mode looks for the word "JSON" in the input alone, so there our instruction stays in it.
    if messages and messages[0].role == "system" and not plan.json:
        system = list(itertools.takewhile(lambda message: message.role == "system", messages))
        body["instructions"] = "\n\n".join(text_of(message, plan) for message in system)
        messages = messages[len(system) :]
    body["input"] = [item for message in messages for item in _items(message, plan)]
    if request.max_tokens:
        body["max_output_tokens"] = request.max_tokens
    add_settings(body, plan)
    if plan.effort:
        body["reasoning"] = {"effort": plan.effort} | (
            {} if request.reasoning == "off" else {"summary": "auto"}
        )
    # Nothing is stored, so reasoning reaches the next turn only in this form.
    if plan.effort != "none" and (plan.effort or plan.profile.thinks in ("default", "always")):
        body["include"] = ["reasoning.encrypted_content"]
    if plan.tools or request.provider_tools:
        functions = [
            {"type": "function", **function_of(tool, "parameters"), "strict": bool(tool.strict)}
            for tool in plan.tools
        ]
        body["tools"] = [*functions, *request.provider_tools]
    if choice := plan.tool_choice:
        named = {"type": "function", "name": choice}
        body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
    if plan.schema:
        schema = {"name": plan.schema.name, "schema": plan.schema.json_schema, "strict": plan.strict}
        body["text"] = {"format": {"type": "json_schema", **schema}}
    elif plan.json:
        body["text"] = {"format": {"type": "json_object"}}
    return body


def output_limit(body: Json) -> int | None:
    return limit_times(body.get("max_output_tokens"))


def _items(message: Message, plan: Plan) -> list[Json]:
    if message.native:
        return list(message.native)
    if message.role == "assistant":
        text = text_of(message, plan)
        calls = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.raw_arguments or "{}"}
            for c in message.tool_calls
        ]
        # OpenAI infers the type from the role; llama.cpp does not.
        return [{"type": "message", "role": "assistant", "content": text}, *calls] if text else calls
    content = message.content
    shaped = content if isinstance(content, str) else [_part(part, plan) for part in content] or ""
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": shaped}]
    return [{"role": message.role, "content": shaped}]


def _part(part: Part, plan: Plan) -> Json:
    if isinstance(part, Verbatim):
        match part.value:
            case {"type": "input_text" | "input_image" | "input_file"}:
                return part.value
            case {"type": "file", "file": dict(file)}:
                return {"type": "input_file", **file}
    plain = translate(part, plan)
    if isinstance(plain, Text):
        return {"type": "input_text", "text": plain.text}
    return {"type": "input_image", "image_url": plain.as_url, "detail": plain.detail or "auto"}


class _Piece(Shape):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _Item(Shape):
    type: str = ""
    phase: str | None = None
    content: list[_Piece] | str | None = None
    summary: list[_Piece] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    action: Any = None


class _Incomplete(Shape):
    reason: str | None = None


class _Response(Shape):
    status: str | None = None
    output: list[msgspec.Raw] | None = None
    usage: Counts | None = None
    incomplete_details: _Incomplete | msgspec.UnsetType | None = msgspec.UNSET
    service_tier: str | None = None
    error: Any = None


class _Event(Shape):
    type: str = ""
    delta: str | Json | None = None
    item: msgspec.Raw = msgspec.Raw()
    response: msgspec.Raw = msgspec.Raw()
    error: Any = None


_event, _response, _item = parser(_Event).decode, parser(_Response).decode, parser(_Item).decode


class Decode(Decoder):
    _ending = b""

    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._finished_items: list[msgspec.Raw] = []

    def event(self, data: bytes) -> None:
        event = _event(data)
        kind, delta = event.type, event.delta
        if kind == "response.output_text.delta":
            if delta and isinstance(delta, str):
                self.say(delta)
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            if isinstance(delta, str):
                self.reasoning.append(delta)
        elif kind == "response.reasoning_summary_part.added" and self.reasoning:
            self.reasoning.append("\n\n")
        elif kind == "response.output_item.done":
            self._finished_items.append(event.item)
        elif kind in _ENDINGS:
            self._ending, self.complete = bytes(event.response), True
            self._open(self._ending)
        elif kind == "error" or event.error:
            raise error_in_200(msgspec.json.decode(data))

    def end(self) -> Completion:
        return self.body(self._ending)

    def body(self, data: bytes) -> Completion:
        response = self._open(data)
        if not self.complete and response.status in ("queued", "in_progress", "cancelled"):
            raise ProviderError(f"The response is {response.status}. Leave `background` out of `extra`.")
        if not self.complete and response.output is None:
            raise Malformed
        # Some hosts leave the output out of a stream's last event.
        output = response.output or self._finished_items
        items = [_item(raw) for raw in output]
        refusal = self._read_content(items)
        calls = [
            tool_call(item.call_id, item.name, item.arguments, msgspec.json.decode(raw))
            for item, raw in zip(items, output, strict=True)
            if item.type == "function_call"
        ]
        native = None
        if any(item.phase or item.type not in ("message", "function_call") for item in items):
            native = [msgspec.json.decode(raw) for raw in output]
            # Opening a page, or looking within one, is not billed as a search.
            if searches := sum(item.type == "web_search_call" and _is_search(item.action) for item in items):
                self.draft.usage = msgspec.structs.replace(self.draft.usage, web_searches=searches)
            # The API rejects reasoning that nothing follows.
            native = None if items[-1].type == "reasoning" else native
        return self.completion(data, self._stop(response, refusal), calls, native, refusal)

    def _open(self, data: bytes) -> _Response:
        response = _response(data)
        if response.usage:
            take_usage(self, response.usage)
        self.service_tier = response.service_tier
        if response.error or response.status == "failed":
            raise error_in_200(response.error)
        return response

    def _read_content(self, items: list[_Item]) -> str:
        """Take the text and reasoning of the finished items. Gives the refusal, if there is one."""
        wants_json = self.plan.request.schema or self.plan.request.json
        texts, thoughts, refusals = [], [], []
        for item in items:
            pieces = (
                [_Piece("output_text", item.content)] if isinstance(item.content, str) else item.content or []
            )
            if item.type == "reasoning":
                thoughts += [piece.text for piece in item.summary or pieces if piece.text]
            elif item.type == "message" and not (wants_json and item.phase == "commentary"):
                texts += [piece.text for piece in pieces if piece.text]
                refusals += [
                    piece.refusal or "The model declined." for piece in pieces if piece.type == "refusal"
                ]
        if thoughts and not self.reasoning:
            self.reasoning.append("\n\n".join(thoughts))
        if texts:
            self.say_whole("".join(texts))
        return "".join(refusals)

    def _stop(self, response: _Response, refusal: str) -> StopReason:
        details, request = response.incomplete_details, self.plan.request
        if refusal or (isinstance(details, _Incomplete) and details.reason == "content_filter"):
            return "refusal"
        # llama.cpp has no such field, and calls an answer complete when it ran into the limit.
        if details is msgspec.UNSET:
            limit = (request.extra or {}).get("max_output_tokens", request.max_tokens)
            if limit and self.draft.usage.output_tokens == limit:
                return "length"
        return "length" if response.status == "incomplete" else "stop"


def _is_search(action: Any) -> bool:
    return not isinstance(action, dict) or action.get("type") == "search"
