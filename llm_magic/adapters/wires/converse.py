"""Amazon Bedrock's Converse API."""

from collections.abc import Sequence
from typing import Any

import msgspec

from llm_magic.adapters.wires.anthropic import thinking_fields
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
from llm_magic.adapters.wires.plan import Plan
from llm_magic.adapters.wires.shaping import (
    CacheMarks,
    field_of,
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

_MARK = {"cachePoint": {"type": "default"}}
_STOPS: dict[str | None, StopReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "refusal": "refusal",
}


def encode(plan: Plan) -> Json:
    request = plan.request
    # There is no choice of "none", so it is met by offering no tools.
    has_tools = bool(plan.tools or request.provider_tools) and plan.tool_choice != "none"
    history = (
        with_call_ids(plan.messages, "[a-zA-Z0-9_-]{1,64}") if has_tools else _tools_as_text(plan.messages)
    )
    marks = CacheMarks(plan, enabled=request.prompt_cache and plan.profile.caching == "marked")
    messages: list[Json] = [
        {
            "role": "assistant" if is_model else "user",
            "content": [b for m in run for b in _blocks(m, plan, marks)],
        }
        for is_model, run in turns(history)
    ]
    # Not every model takes a mark after other kinds of block.
    if marks.on_last and messages and messages[-1]["content"][-1].keys() & {"text", "image"}:
        messages[-1]["content"].append(_MARK)
    config = present(maxTokens=request.max_tokens or None, temperature=plan.temperature, topP=plan.top_p)
    body: Json = {"messages": messages, "inferenceConfig": config}
    if texts := system_texts(plan):
        body["system"] = [*({"text": text} for text in texts), *([_MARK] if marks.on_system else ())]
    if plan.effort and (fields := _reasoning(plan)):
        body["additionalModelRequestFields"] = fields
    if has_tools:
        body["toolConfig"] = _tool_config(plan)
    if plan.schema:
        schema = {"name": plan.schema.name, "schema": msgspec.json.encode(plan.schema.json_schema).decode()}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
    return body


def output_limit(body: Json) -> int | None:
    return limit_times(field_of(body, "inferenceConfig", "maxTokens"))


def _reasoning(plan: Plan) -> Json:
    """Converse has no setting of its own: each family's passes through."""
    style = plan.profile.thinking_style
    if style in ("adaptive", "budget"):
        return thinking_fields(plan)
    if style != "nova":
        return {"reasoning_effort": plan.effort}
    if plan.effort == "none":
        return {"reasoningConfig": {"type": "disabled"}}
    return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": plan.effort}}


def _tool_config(plan: Plan) -> Json:
    specs = [
        present(
            name=t.name,
            description=t.description or None,
            inputSchema={"json": t.parameters},
            strict=t.strict,
        )
        for t in plan.tools
    ]
    config: Json = {"tools": [*({"toolSpec": spec} for spec in specs), *plan.request.provider_tools]}
    if plan.tool_choice == "required":
        config["toolChoice"] = {"any": {}}
    elif plan.tool_choice not in (None, "auto"):
        config["toolChoice"] = {"tool": {"name": plan.tool_choice}}
    return config


def _tools_as_text(messages: Sequence[Message]) -> list[Message]:
    """Tool blocks are rejected in a request that offers no tools, so earlier calls are told in words."""
    told = []
    for message in messages:
        if message.tool_calls:
            calls = (Text(f"[Call {c.id}: {c.name}({c.raw_arguments})]") for c in message.tool_calls)
            message = Message("assistant", (*message.parts, *calls))
        elif message.role == "tool":
            outcome = "Error from" if message.is_error else "Result of"
            message = Message("user", (Text(f"[{outcome} call {message.tool_call_id}]\n"), *message.parts))
        told.append(message)
    return told


def _blocks(message: Message, plan: Plan, marks: CacheMarks) -> list[Json]:
    if message.native:
        return list(message.native)
    blocks: list[Json] = []
    for part in solid_parts(message):
        plain = translate(part, plan, remote=False)
        if isinstance(plain, Text):
            blocks += [{"text": plain.text}, _MARK] if marks.take(plain) else [{"text": plain.text}]
        else:
            image = {"format": plain.mime_type.removeprefix("image/"), "source": {"bytes": plain.data}}
            blocks.append({"image": image})
    if message.role == "tool":
        result = {"toolUseId": message.tool_call_id, "content": blocks or [{"text": "(no output)"}]}
        return [{"toolResult": result | ({"status": "error"} if message.is_error else {})}]
    for call in message.tool_calls:
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}})
    return blocks


class _Use(Shape, rename="camel"):
    tool_use_id: str | None = None
    name: str | None = None
    input: Any = None
    type: str | None = None


class _Thought(Shape, rename="camel"):
    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None
    reasoning_text: "_Thought | None" = None


class _Block(Shape, rename="camel"):
    """A block of content, or a delta to one."""

    text: str | None = None
    tool_use: _Use | None = None
    reasoning_content: _Thought | None = None
    tool_result: Any = None
    citations_content: "_Holder | None" = None


class _Holder(Shape):
    message: "_Holder | None" = None
    content: list[_Block] = msgspec.field(default_factory=list)


class _CacheWrite(Shape, rename="camel"):
    ttl: str = ""
    input_tokens: int = 0


class _Counts(Shape, rename="camel"):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cache_details: list[_CacheWrite] | None = None


class _Tier(Shape):
    type: str | None = None


class _Response(Shape, rename="camel"):
    output: _Holder | None = None
    stop_reason: str | None = None
    usage: _Counts | None = None
    service_tier: _Tier | None = None
    error: Any = None


class _Change(Shape, rename="camel"):
    content_block_index: int = 0
    start: Json | None = None
    delta: _Block | None = None


class _Event(Shape, rename="camel"):
    content_block_delta: _Change | None = None
    content_block_start: _Change | None = None
    message_stop: Json | None = None
    metadata: Json | None = None
    error: Any = None


_event, _response = parser(_Event).decode, parser(_Response).decode


class Decode(Decoder):
    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._ending: Json = {}
        # By index. Only a tool's block has a start.
        self._starts: dict[int, Json] = {}
        self._deltas: dict[int, list[_Block]] = {}

    def body(self, data: bytes) -> Completion:
        response = _response(data)
        self._count(response)
        if response.error:
            raise error_in_200(response.error)
        for block in _content(response):
            self._show(block)
        return self._settle(response, data)

    def event(self, data: bytes) -> None:
        event = _event(data)
        if (change := event.content_block_delta) and (delta := change.delta):
            self._deltas.setdefault(change.content_block_index, []).append(delta)
            self.say(delta.text) if delta.text else self._show(delta)
        elif (change := event.content_block_start) and change.start:
            self._starts[change.content_block_index] = change.start
            self._deltas.setdefault(change.content_block_index, [])
        elif fields := event.message_stop or event.metadata:
            self._ending |= fields
            self._count(msgspec.convert(fields, _Response, strict=False))
            self.complete = "stopReason" in self._ending
        elif event.error:
            raise error_in_200(event.error)

    def end(self) -> Completion:
        blocks = [_join(self._starts.get(index), deltas) for index, deltas in self._deltas.items()]
        message = {"role": "assistant", "content": list(filter(None, blocks))}
        data = msgspec.json.encode(self._ending | {"output": {"message": message}})
        return self._settle(_response(data), data)

    def _show(self, block: _Block) -> None:
        if block.text:
            self.say(block.text)
        elif (thought := block.reasoning_content) and (text := (thought.reasoning_text or thought).text):
            self.reasoning.append(text)
        elif block.citations_content:
            for cited in block.citations_content.content:
                self._show(cited)

    def _count(self, response: _Response) -> None:
        if response.service_tier:
            self.service_tier = response.service_tier.type
        if counts := response.usage:
            read, written = counts.cache_read_input_tokens, counts.cache_write_input_tokens
            writes = counts.cache_details
            hour = sum(write.input_tokens for write in writes if write.ttl == "1h") if writes else None
            self.count(
                total(counts.input_tokens, read, written), read, written, counts.output_tokens, None, hour
            )

    def _settle(self, response: _Response, data: bytes) -> Completion:
        reason, content = response.stop_reason or "", _content(response)
        if reason.startswith("malformed_"):
            raise failed(reason)
        stop = _STOPS.get(reason, "stop")
        calls, native = [], None
        if any(block.text is None for block in content):
            raws = msgspec.json.decode(data)["output"]["message"]["content"]
            for block, raw in zip(content, raws, strict=True):
                if (use := block.tool_use) and use.type != "server_tool_use":
                    calls.append(tool_call(use.tool_use_id, use.name, use.input, raw))
                    raw["toolUse"] = raw["toolUse"] | {"input": calls[-1].arguments}
            # Models that do not sign their reasoning reject it when it comes back.
            if any(map(_is_signed, content)):
                native = [raw for raw in raws if raw.get("text", "kept").strip()]
        return self.completion(data, stop, calls, native, "".join(self.text) or reason)


def _content(response: _Response) -> list[_Block]:
    if response.output and response.output.message:
        return response.output.message.content
    if response.stop_reason in _STOPS:
        return []
    raise Malformed


def _is_signed(block: _Block) -> bool:
    thought = block.reasoning_content
    return bool(thought and (thought.redacted_content or (thought.reasoning_text or thought).signature))


def _join(start: Json | None, deltas: list[_Block]) -> Json | None:
    """A streamed block as it would have come whole. Input that is not JSON stays text."""
    if start and "toolUse" in start:
        arguments = "".join([delta.tool_use.input or "" for delta in deltas if delta.tool_use])
        parsed = parse_object(arguments or "{}")
        return {"toolUse": start["toolUse"] | {"input": arguments if parsed is None else parsed}}
    if start and "toolResult" in start:
        content = [item for delta in deltas for item in delta.tool_result or ()]
        return {"toolResult": start["toolResult"] | {"content": content}}
    if thoughts := [delta.reasoning_content for delta in deltas if delta.reasoning_content]:
        if redacted := "".join([thought.redacted_content or "" for thought in thoughts]):
            return {"reasoningContent": {"redactedContent": redacted}}
        text = "".join([thought.text or "" for thought in thoughts])
        signature = "".join([thought.signature or "" for thought in thoughts])
        return {"reasoningContent": {"reasoningText": present(text=text, signature=signature or None)}}
    text = "".join([delta.text or "" for delta in deltas])
    return {"text": text} if text else None
