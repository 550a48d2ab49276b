"""OpenAI's Chat Completions, which most other hosts and gateways also speak."""

from typing import Any

import msgspec

from llm_magic.adapters.wires.decoder import Decoder, Malformed, Shape, parser, tool_call
from llm_magic.adapters.wires.faults import error_in_200
from llm_magic.adapters.wires.openai_common import Counts, add_settings, take_usage
from llm_magic.adapters.wires.plan import Plan
from llm_magic.adapters.wires.shaping import (
    UNSIGNED,
    function_of,
    limit_times,
    picture_of,
    present,
    with_call_ids,
)
from llm_magic.core.completion import Completion, Draft, StopReason
from llm_magic.core.errors import ProviderError
from llm_magic.core.messages import Image, Json, Message, Part, Text

_STOPS: dict[str | None, StopReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
    "refusal": "refusal",
}
_FAILURES = ("error", "network_error", "insufficient_system_resource", "abort")


def encode(plan: Plan) -> Json:
    request, profile = plan.request, plan.profile
    messages = with_call_ids(plan.messages, profile.call_ids) if profile.call_ids else plan.messages
    body: Json = {
        "model": request.model,
        "messages": [_message(message, plan) for message in messages],
        "stream": request.stream,
    }
    if request.stream and profile.takes_stream_options:
        body["stream_options"] = {"include_usage": True}
    if request.max_tokens:
        body[profile.limit_field] = request.max_tokens
    add_settings(body, plan)
    if plan.effort:
        body |= _reasoning(plan)
    if plan.tools or request.provider_tools:
        functions = [function_of(tool, "parameters") | present(strict=tool.strict) for tool in plan.tools]
        body["tools"] = [*({"type": "function", "function": f} for f in functions), *request.provider_tools]
    if choice := plan.tool_choice:
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice in ("auto", "none", "required") else named
    if plan.schema:
        schema = {"name": plan.schema.name, "schema": plan.schema.json_schema, "strict": plan.strict}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif plan.json:
        body["response_format"] = {"type": "json_object"}
    return body


def output_limit(body: Json) -> int | None:
    limits = [limit_times(body.get(name), body.get("n")) for name in ("max_tokens", "max_completion_tokens")]
    return max(filter(None, limits), default=None)


def _reasoning(plan: Plan) -> Json:
    if plan.profile.thinking_style != "switch":
        return {"reasoning_effort": plan.effort}
    if plan.effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": plan.effort}


def _message(message: Message, plan: Plan) -> Json:
    content = message.content
    shaped: Json = {
        "role": message.role,
        "content": content if isinstance(content, str) else _parts(content, plan),
    }
    if message.role == "assistant":
        _add_model_turn(shaped, message, plan)
    elif message.role == "tool":
        shaped["tool_call_id"] = message.tool_call_id
    elif message.role == "developer" and not plan.profile.developer_role:
        shaped["role"] = "system"
    return message.extra | shaped if message.extra else shaped


def _add_model_turn(shaped: Json, message: Message, plan: Plan) -> None:
    native = message.native or {}
    calls: list[Json] = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.raw_arguments or "{}"}}
        for c in message.tool_calls
    ]
    if calls:
        shaped["content"], shaped["tool_calls"] = shaped["content"] or None, calls
        for call, fields in zip(calls, native.get("tool_calls", ()), strict=False):
            call |= fields
        if plan.profile.signs_calls:
            calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})
    # DeepSeek rejects a turn without this field once tools are in play.
    if plan.profile.thinking_style == "switch" and (calls or plan.tools):
        shaped["reasoning_content"] = (message.extra or {}).get("reasoning_content", "")
    shaped |= native.get("message", {})


def _parts(parts: tuple[Part, ...], plan: Plan) -> str | list[Json]:
    texts = [part for part in parts if isinstance(part, Text)]
    # Text that was split only to mark a cache goes whole, since some servers put a line between parts.
    if not parts or (len(texts) == len(parts) and any(text.ends_shared_prefix for text in texts)):
        return "".join(text.text for text in texts)
    return [_part(part, plan) for part in parts]


def _part(part: Part, plan: Plan) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {
            "type": "image_url",
            "image_url": present(url=picture_of(part, plan).as_url, detail=part.detail),
        }
    return part.value


class _Function(Shape):
    name: str | None = None
    arguments: Any = None


class _Call(Shape):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Piece(Shape):
    """An item of content that is a list, as Mistral and Databricks send it."""

    type: str = "text"
    text: str | None = None
    thinking: "str | list[_Piece] | None" = None
    summary: "list[_Piece] | None" = None


class _Delta(Shape):
    content: str | list[_Piece] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_details: list[Json] | None = None
    thinking_blocks: list[Json] | None = None


class _Choice(Shape):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Groq(Shape):
    usage: Counts | None = None
    error: Any = None


class _Chunk(Shape):
    choices: list[_Choice] | None = None
    usage: Counts | None = None
    x_groq: _Groq | None = None
    service_tier: str | None = None
    error: Any = None
    object: str | None = None


_chunk = parser(_Chunk).decode


class _PendingCall:
    def __init__(self, id: str | None) -> None:
        self.id = id
        self.name = ""
        self.arguments: list[str] = []
        self.fields: Json = {}

    def add(self, piece: _Call) -> None:
        self.id = self.id or piece.id
        if piece.extra_content:
            self.fields["extra_content"] = piece.extra_content
        if function := piece.function:
            if function.name and function.name != self.name:
                self.name += function.name
            if text := function.arguments:
                self.arguments.append(text if isinstance(text, str) else msgspec.json.encode(text).decode())

    def is_followed_by(self, piece: _Call) -> bool:
        """Whether a piece starts another call. Some hosts give no index, or the same one to every call."""
        if not (piece.function and piece.function.name and self.name):
            return False
        if piece.id and self.id and piece.id != self.id:
            return True
        ended = bool(self.arguments) and self.arguments[-1].endswith("}")
        return (
            piece.index is None and not piece.id and ended and str(piece.function.arguments).startswith("{")
        )

    def as_json(self) -> Json:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "type": "function", "function": function, **self.fields}


class Decode(Decoder):
    _finish: str | None = None
    _has_reasoning_content = False
    # The last chunk with a choice, and the last with usage.
    _last = _counted = b""

    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._refusal: list[str] = []
        self._calls: list[_PendingCall] = []
        self._call_at: dict[int | str | None, _PendingCall] = {}
        self._opaque: dict[str, list[Json]] = {}

    def body(self, data: bytes) -> Completion:
        self.event(data)
        if not self._last:
            raise Malformed
        return self._settle(data)

    def event(self, data: bytes) -> None:
        chunk = _chunk(data)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.usage):
            take_usage(self, usage)
            self._counted = data
        if chunk.service_tier:
            self.service_tier = chunk.service_tier
        for choice in chunk.choices or ():
            if choice.index:
                continue
            if delta := choice.delta or choice.message:
                self._last = data
                if type(delta.content) is str:
                    if delta.content:
                        self.say(delta.content)
                elif delta.content:
                    self._read_pieces(delta.content)
                if thought := delta.reasoning_content or delta.reasoning:
                    self.reasoning.append(thought)
                    self._has_reasoning_content = bool(delta.reasoning_content)
                if delta.tool_calls or delta.refusal or delta.reasoning_details or delta.thinking_blocks:
                    self._read_rest(delta, whole=delta is choice.message)
            if choice.error:
                raise error_in_200(choice.error)
            if choice.finish_reason:
                self._finish, self.complete = choice.finish_reason, True
        if chunk.error or chunk.object == "error":
            raise error_in_200(msgspec.json.decode(data))
        if chunk.x_groq and chunk.x_groq.error:
            raise error_in_200(chunk.x_groq.error)

    def done_marker(self) -> None:
        self.complete = self.complete or bool(self._last)

    def end(self) -> Completion:
        return self._settle(None)

    def _read_pieces(self, pieces: Any, *, thought: bool = False) -> None:
        for piece in pieces:
            inner = piece.thinking or piece.summary
            if isinstance(inner, str):
                self.reasoning.append(inner)
            elif inner:
                self._read_pieces(inner, thought=True)
            elif piece.text and thought:
                self.reasoning.append(piece.text)
            elif piece.text and piece.type == "text":
                self.say(piece.text)

    def _read_rest(self, delta: _Delta, *, whole: bool) -> None:
        if delta.refusal:
            self._refusal.append(delta.refusal)
        for name in ("reasoning_details", "thinking_blocks"):
            if blocks := getattr(delta, name):
                self._opaque.setdefault(name, []).extend(blocks)
        if not (delta.reasoning or delta.reasoning_content):
            texts = (detail.get("text") or detail.get("summary") for detail in delta.reasoning_details or ())
            self.reasoning.extend(text for text in texts if isinstance(text, str))
        for piece in delta.tool_calls or ():
            key = (piece.id or None) if piece.index is None else piece.index
            call = self._call_at.get(key)
            if call is None and piece.index is None and not (piece.function and piece.function.name):
                call = self._call_at.get(None)
            if whole or call is None or call.is_followed_by(piece):
                call = _PendingCall(piece.id)
                self._calls.append(call)
            self._call_at[key] = self._call_at[None] = call
            call.add(piece)

    def _settle(self, body: bytes | None) -> Completion:
        if self._finish in _FAILURES:
            raise ProviderError(f"The provider gave up on the answer ({self._finish}).", retryable=True)
        refusal = "".join(self._refusal)
        stop = "refusal" if refusal else _STOPS.get(self._finish, "stop")
        if body and not (self._calls or self._opaque):
            return self.completion(body, stop, refusal=refusal)

        named = [call for call in self._calls if call.name]
        shaped = [call.as_json() for call in named]
        calls = [tool_call(c["id"], c["function"]["name"], c["function"]["arguments"], c) for c in shaped]
        echoed: Json = {key: blocks if body else _join_blocks(blocks) for key, blocks in self._opaque.items()}
        if calls and self._has_reasoning_content:
            echoed["reasoning_content"] = "".join(self.reasoning)
        fields = [call.fields for call in named]
        native = {"message": echoed, "tool_calls": fields} if echoed or any(fields) else None
        return self.completion(body or self._as_body(shaped, echoed), stop, calls, native, refusal)

    def _as_body(self, calls: list[Json], echoed: Json) -> bytes:
        message = present(
            role="assistant",
            content="".join(self.text),
            reasoning_content="".join(self.reasoning) or None,
            refusal="".join(self._refusal) or None,
            tool_calls=calls or None,
        )
        choice = {"index": 0, "message": message | echoed, "finish_reason": self._finish}
        head = msgspec.json.decode(self._last or b"{}") | msgspec.json.decode(self._counted or b"{}")
        return msgspec.json.encode(head | {"object": "chat.completion", "choices": [choice]})


def _join_blocks(fragments: list[Json]) -> list[Json]:
    """Put streamed reasoning blocks back together, since a signature covers the whole of one."""
    runs: list[list[Json]] = []
    for fragment in fragments:
        last = runs[-1][-1] if runs else None
        same = last and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
        if last and same and not (last.get("signature") or last.get("data")):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    blocks = []
    for run in runs:
        block = run[0] | {key: value for fragment in run for key, value in fragment.items() if value}
        for key in block.keys() & {"text", "summary", "thinking"}:
            block[key] = "".join(fragment.get(key) or "" for fragment in run)
        blocks.append(block)
    return blocks
