"""Anthropic's Messages API, direct or through a cloud."""

from typing import Any

import msgspec

from llm_magic.adapters.wires.decoder import (
    Decoder,
    Malformed,
    Shape,
    failed,
    parse_object,
    parser,
    tool_call,
    total,
)
from llm_magic.adapters.wires.faults import error_in_200
from llm_magic.adapters.wires.plan import CLAUDE_LEAST_BUDGET, Plan
from llm_magic.adapters.wires.shaping import (
    CacheMarks,
    function_of,
    limit_times,
    present,
    solid_parts,
    system_texts,
    translate,
    turns,
    with_call_ids,
)
from llm_magic.core.completion import Completion, Draft, StopReason
from llm_magic.core.messages import Json, Message, Text

_MARK = {"cache_control": {"type": "ephemeral"}}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_STOPS: dict[str | None, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


def encode(plan: Plan) -> Json:
    request = plan.request
    marks = CacheMarks(plan, enabled=request.prompt_cache)
    messages: list[Json] = [
        {
            "role": "assistant" if is_model else "user",
            "content": [b for m in run for b in _blocks(m, plan, marks)],
        }
        for is_model, run in turns(with_call_ids(plan.messages, "[a-zA-Z0-9_-]{1,64}"))
    ]
    if marks.on_last and messages:
        _mark_end(messages[-1]["content"])
    body: Json = {
        "model": request.model,
        "max_tokens": request.max_tokens or plan.profile.max_output or 64_000,
        "messages": messages,
        "stream": request.stream,
    }
    if texts := system_texts(plan):
        body["system"] = [{"type": "text", "text": text} for text in texts]
        if marks.on_system:
            _mark_end(body["system"])
    if plan.temperature is not None or plan.top_p is not None:
        body |= present(temperature=plan.temperature, top_p=plan.top_p)
    if plan.effort:
        body |= thinking_fields(plan)
    if plan.tools or request.provider_tools:
        functions = [function_of(tool, "input_schema") | present(strict=tool.strict) for tool in plan.tools]
        body["tools"] = [*functions, *request.provider_tools]
    if choice := plan.tool_choice:
        body["tool_choice"] = (
            {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
        )
    if plan.schema:
        body.setdefault("output_config", {})["format"] = {
            "type": "json_schema",
            "schema": plan.schema.json_schema,
        }
    return body


def output_limit(body: Json) -> int | None:
    return limit_times(body.get("max_tokens"))


def thinking_fields(plan: Plan) -> Json:
    if plan.effort == "none":
        return {"thinking": {"type": "disabled"}}
    if plan.profile.thinking_style != "adaptive":
        return {
            "thinking": {"type": "enabled", "budget_tokens": max(plan.thinking_budget, CLAUDE_LEAST_BUDGET)}
        }
    # Recent models hide their thinking unless a summary is asked for.
    fields: Json = {"thinking": {"type": "adaptive", "display": "summarized"}}
    return fields if plan.request.reasoning == "on" else fields | {"output_config": {"effort": plan.effort}}


def _mark_end(blocks: list[Json]) -> None:
    if blocks[-1].get("type") not in ("thinking", "redacted_thinking"):
        blocks[-1] = blocks[-1] | _MARK


def _blocks(message: Message, plan: Plan, marks: CacheMarks) -> list[Json]:
    if message.native:
        return list(message.native)
    blocks: list[Json] = []
    for part in solid_parts(message):
        plain = translate(part, plan)
        if isinstance(plain, Text):
            block = {"type": "text", "text": plain.text}
            blocks.append(block | _MARK if marks.take(plain) else block)
        elif plain.url:
            blocks.append({"type": "image", "source": {"type": "url", "url": plain.url}})
        else:
            source = {"type": "base64", "media_type": plain.mime_type, "data": plain.data}
            blocks.append({"type": "image", "source": source})
    if message.role == "tool":
        # An error result may not be empty.
        content = blocks or ("The tool failed." if message.is_error else None)
        result = present(tool_use_id=message.tool_call_id, content=content, is_error=message.is_error or None)
        return [{"type": "tool_result", **result}]
    for call in message.tool_calls:
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
    return blocks


class _Details(Shape):
    ephemeral_1h_input_tokens: int | None = None
    thinking_tokens: int | None = None
    web_search_requests: int | None = None


class _Counts(Shape):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None


class _Block(Shape):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _StopDetails(Shape):
    category: str | None = None
    explanation: str | None = None


class _Message(Shape):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _Counts | None = None
    error: Any = None


class _Delta(Shape):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    content: Any = None
    citation: Any = None


class _Event(Shape):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    error: Any = None


_event, _message = parser(_Event).decode, parser(_Message).decode
_NO_DETAILS = _Details()


class Decode(Decoder):
    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._message: Json = {}
        self._usage: Json = {}
        # By index: each block as it started, and the deltas that followed.
        self._blocks: dict[int, tuple[Json, list[_Delta]]] = {}

    def body(self, data: bytes) -> Completion:
        message = _message(data)
        if message.usage:
            self._count(message.usage)
        if message.error:
            raise error_in_200(message.error)
        for block in message.content or ():
            self._show(block)
        return self._settle(message, data)

    def event(self, data: bytes) -> None:
        event = _event(data)
        if event.type == "content_block_delta" and (delta := event.delta):
            if event.index not in self._blocks:
                self._start(event.index, {"type": "text" if delta.thinking is None else "thinking"})
            self._blocks[event.index][1].append(delta)
            if delta.text:
                self.say(delta.text)
            elif delta.thinking:
                self.reasoning.append(delta.thinking)
        elif event.type == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif event.type in ("message_start", "message_delta"):
            fields = msgspec.json.decode(data)
            self._message |= fields.get("message") or fields.get("delta") or {}
            self._usage |= present(**(self._message.pop("usage", None) or fields.get("usage") or {}))
            self._count(msgspec.convert(self._usage, _Counts, strict=False))
            # A turn that resumes a provider's tool can arrive whole in its first event.
            for index, block in enumerate(self._message.pop("content", None) or ()):
                self._start(index, block)
            self.complete = bool(self._message.get("stop_reason"))
        elif event.type == "message_stop":
            self.complete = bool(self._message)
        elif event.error:
            raise error_in_200(event.error)

    def end(self) -> Completion:
        blocks = [_join(*started) for started in self._blocks.values()]
        data = msgspec.json.encode(self._message | {"content": blocks, "usage": self._usage})
        return self._settle(_message(data), data)

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = (block, [])
        self._show(msgspec.convert(block, _Block))

    def _show(self, block: _Block) -> None:
        if block.type == "text" and block.text:
            self.say(block.text)
        elif block.type == "thinking":
            self.reasoning.extend(filter(None, ("\n\n" if self.reasoning else "", block.thinking)))

    def _count(self, counts: _Counts) -> None:
        read, written = counts.cache_read_input_tokens, counts.cache_creation_input_tokens
        self.count(
            total(counts.input_tokens, read, written),
            read,
            written,
            counts.output_tokens,
            (counts.output_tokens_details or _NO_DETAILS).thinking_tokens,
            (counts.cache_creation or _NO_DETAILS).ephemeral_1h_input_tokens,
            (counts.server_tool_use or _NO_DETAILS).web_search_requests,
        )
        self.service_tier = "fast" if counts.speed == "fast" else counts.service_tier

    def _settle(self, message: _Message, data: bytes) -> Completion:
        if message.content is None:
            raise Malformed
        if message.stop_reason == "schema_enforcement_failed":
            raise failed(message.stop_reason)
        stop = _STOPS.get(message.stop_reason, "stop")
        details = message.stop_details
        refusal = (details.explanation or details.category or "") if details else ""
        kinds = {block.type for block in message.content}
        if kinds <= {"text"}:
            return self.completion(data, stop, refusal=refusal)
        blocks = list(zip(message.content, msgspec.json.decode(data)["content"], strict=True))
        calls = [tool_call(b.id, b.name, b.input, raw) for b, raw in blocks if b.type == "tool_use"]
        native = None
        if not kinds <= {"text", "tool_use"}:
            # The API rejects an empty text, or an input that is not an object, even when they are its own.
            native = [
                raw | {"input": {}} if isinstance(block.input, str) else raw
                for block, raw in blocks
                if block.type != "text" or block.text
            ]
        return self.completion(data, stop, calls, native, refusal)


def _join(block: Json, deltas: list[_Delta]) -> Json:
    """A streamed block as it would have come whole. Input that is not JSON stays text."""
    for key in ("text", "thinking", "signature", "content"):
        if pieces := [piece for delta in deltas if (piece := getattr(delta, key))]:
            block[key] = (block.get(key) or "") + "".join(pieces)
    if arguments := "".join([delta.partial_json for delta in deltas if delta.partial_json]):
        parsed = parse_object(arguments)
        block["input"] = arguments if parsed is None else parsed
    if citations := [delta.citation for delta in deltas if delta.citation]:
        block["citations"] = [*(block.get("citations") or ()), *citations]
    return block
