"""Google's generateContent, on the Gemini API and on Vertex."""

import itertools
from typing import Any

import msgspec

from llm_magic.adapters.wires.decoder import Decoder, Malformed, Shape, failed, parser, tool_call, total
from llm_magic.adapters.wires.faults import error_in_200
from llm_magic.adapters.wires.plan import Plan
from llm_magic.adapters.wires.shaping import (
    UNSIGNED,
    field_of,
    function_of,
    limit_times,
    present,
    solid_parts,
    system_texts,
    tool_name,
    translate,
    turns,
)
from llm_magic.core.completion import Completion, Draft, StopReason
from llm_magic.core.messages import Json, Message, Text

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# Every model that takes a budget accepts this range.
_LEAST_BUDGET, _MOST_BUDGET = 512, 24_576
_CUT_OFF = ("MAX_TOKENS", "CONTINUATION")
_REFUSALS = (
    *(
        "SAFETY",
        "RECITATION",
        "LANGUAGE",
        "BLOCKLIST",
        "PROHIBITED_CONTENT",
        "SPII",
        "MODEL_ARMOR",
        "ESCALATION",
    ),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "PUP_LIMITED_DISABLED"),
)
_FAILURES = (
    *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
    *("MISSING_THOUGHT_SIGNATURE", "OTHER"),
)


def encode(plan: Plan) -> Json:
    request = plan.request
    body: Json = {"contents": _contents(plan)}
    if texts := system_texts(plan):
        body["systemInstruction"] = {"parts": [{"text": text} for text in texts]}
    config = present(
        maxOutputTokens=request.max_tokens or None, temperature=plan.temperature, topP=plan.top_p
    )
    if plan.effort:
        config["thinkingConfig"] = _thinking(plan, plan.effort)
    if plan.schema or plan.json:
        config["responseMimeType"] = "application/json"
    if plan.schema:
        config["responseJsonSchema"] = plan.schema.json_schema
    body["generationConfig"] = config
    if plan.tools or request.provider_tools:
        functions = [function_of(tool, "parametersJsonSchema") for tool in plan.tools]
        body["tools"] = [
            *([{"functionDeclarations": functions}] if functions else ()),
            *request.provider_tools,
        ]
    if plan.tools and (choice := plan.tool_choice):
        calling = (
            {"mode": _MODES[choice]}
            if choice in _MODES
            else {"mode": "ANY", "allowedFunctionNames": [choice]}
        )
        body["toolConfig"] = {"functionCallingConfig": calling}
    return body


def output_limit(body: Json) -> int | None:
    limit, answers = (
        field_of(body, "generationConfig", name) for name in ("maxOutputTokens", "candidateCount")
    )
    return limit_times(limit, answers)


def _thinking(plan: Plan, effort: str) -> Json:
    if effort == "none":
        return {"thinkingBudget": 0}
    if plan.profile.thinking_style == "budget":
        budget = min(max(plan.thinking_budget, _LEAST_BUDGET), _MOST_BUDGET)
        return {"thinkingBudget": budget, "includeThoughts": True}
    return {"thinkingLevel": effort.upper(), "includeThoughts": True}


def _contents(plan: Plan) -> list[Json]:
    contents = []
    asked: list[Message] = []
    for is_model, run in turns(plan.messages):
        if is_model:
            asked, parts = run, [part for message in run for part in _model_parts(message, plan)]
        else:
            parts = _user_parts(run, asked, plan)
        contents.append({"role": "model" if is_model else "user", "parts": parts})
    return contents


def _parts(message: Message, plan: Plan) -> list[Json]:
    parts: list[Json] = []
    for part in solid_parts(message):
        plain = translate(part, plan)
        if isinstance(plain, Text):
            parts.append({"text": plain.text})
        elif plain.url:
            import mimetypes

            mime_type = mimetypes.guess_type(plain.url.partition("?")[0])[0] or "image/jpeg"
            parts.append({"fileData": {"mimeType": mime_type, "fileUri": plain.url}})
        else:
            parts.append({"inlineData": {"mimeType": plain.mime_type, "data": plain.data}})
    return parts


def _model_parts(message: Message, plan: Plan) -> list[Json]:
    if message.native:
        return list(message.native)
    calls: list[Json] = [{"functionCall": {"name": c.name, "args": c.arguments}} for c in message.tool_calls]
    if calls:
        calls[0]["thoughtSignature"] = UNSIGNED
    return _parts(message, plan) + calls


def _user_parts(run: list[Message], asked: list[Message], plan: Plan) -> list[Json]:
    """Results go first, in the order of their calls: most calls have no id to match them by."""
    if run[0].role != "tool":
        return [part for message in run for part in _parts(message, plan)]
    names = {call.id: call.name for message in asked for call in message.tool_calls}
    places: dict[str | None, int] = {id: place for place, id in enumerate(names)}
    own_ids = {p["functionCall"].get("id") for m in asked for p in m.native or () if "functionCall" in p}
    results, others = [], []
    for message in sorted(run, key=lambda message: places.get(message.tool_call_id, len(places))):
        parts = _parts(message, plan)
        if message.role == "tool":
            text = "".join(part.get("text", "") for part in parts)
            result = present(
                id=message.tool_call_id if message.tool_call_id in own_ids else None,
                name=tool_name(message, names),
                response={"error" if message.is_error else "output": text},
            )
            results.append({"functionResponse": result})
            parts = [part for part in parts if "text" not in part]
        others += parts
    return results + others


class _Content(Shape):
    parts: list[Json] | None = None


class _Grounding(Shape, rename="camel"):
    web_search_queries: list[str] | None = None


class _Candidate(Shape, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: _Grounding | None = None


class _Counts(Shape, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    service_tier: str | None = None
    traffic_type: str | None = None


class _Feedback(Shape, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Response(Shape, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Counts | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


class _Call(Shape):
    name: str
    id: str | None = None
    args: Any = None


_response, _responses = parser(_Response).decode, parser(list[msgspec.Raw]).decode


class Decode(Decoder):
    _finish = _explanation = ""
    _blocked = False
    _counts: _Counts | None = None
    # The last response, and the last that had a candidate.
    _last = _answered = b""

    def __init__(self, plan: Plan, draft: Draft) -> None:
        super().__init__(plan, draft)
        self._parts: list[Json] = []

    def body(self, data: bytes) -> Completion:
        # A stream that was asked for without `alt=sse` is one array.
        if data.startswith(b"["):
            for response in _responses(data):
                self.event(bytes(response))
            if not self.complete:
                raise Malformed
            return self.end()
        self.event(data)
        if not (self.complete or self._answered):
            raise Malformed
        return self._settle(data, self._parts)

    def event(self, data: bytes) -> None:
        response, self._last = _response(data), data
        if (counts := response.usage_metadata) and counts != self._counts:
            self._count(counts)
        for candidate in response.candidates or ():
            if candidate.index:
                continue
            self._answered = data
            if candidate.content and candidate.content.parts:
                self._parts += candidate.content.parts
                for part in candidate.content.parts:
                    if (text := part.get("text")) and isinstance(text, str):
                        self.reasoning.append(text) if part.get("thought") else self.say(text)
            if candidate.grounding_metadata and (queries := candidate.grounding_metadata.web_search_queries):
                self.draft.usage = msgspec.structs.replace(self.draft.usage, web_searches=len(queries))
            if candidate.finish_reason and candidate.finish_reason != "FINISH_REASON_UNSPECIFIED":
                self._finish, self._explanation = candidate.finish_reason, candidate.finish_message or ""
                self.complete = True
        if (feedback := response.prompt_feedback) and feedback.block_reason and not self._answered:
            self._finish, self._explanation = feedback.block_reason, feedback.block_reason_message or ""
            self.complete = self._blocked = True
        if response.error:
            raise error_in_200(response.error)

    def end(self) -> Completion:
        parts = _join(self._parts)
        whole = msgspec.json.decode(self._answered or b"{}") | msgspec.json.decode(self._last)
        if self._answered:
            candidate = msgspec.json.decode(self._answered)["candidates"][0]
            content = {"role": "model", "parts": parts}
            whole["candidates"] = [candidate | {"content": content, "finishReason": self._finish}]
        return self._settle(msgspec.json.encode(whole), parts)

    def _count(self, counts: _Counts) -> None:
        self._counts = counts
        if tier := counts.service_tier or counts.traffic_type:
            self.service_tier = tier.lower().removeprefix("on_demand_")
        # A count of zero is left out. Vertex's early chunks have no counts at all.
        if counts.prompt_token_count is not None or counts.candidates_token_count is not None:
            thoughts = counts.thoughts_token_count
            prompt = total(counts.prompt_token_count, counts.tool_use_prompt_token_count)
            output = (counts.candidates_token_count or 0) + (thoughts or 0)
            self.count(prompt, counts.cached_content_token_count, None, output, thoughts)

    def _settle(self, data: bytes, parts: list[Json]) -> Completion:
        stop: StopReason = "length" if self._finish in _CUT_OFF else "stop"
        if self._blocked or self._finish in _REFUSALS:
            stop = "refusal"
        elif self._finish in _FAILURES:
            raise failed(self._finish)
        calls = []
        plain = True
        for part in parts:
            if "functionCall" in part:
                call = msgspec.convert(part["functionCall"], _Call)
                calls.append(tool_call(call.id, call.name, call.args, part))
            plain = plain and _is_plain_text(part)
        native = None if plain else [part for part in parts if part.get("text") or not _is_plain_text(part)]
        return self.completion(data, stop, calls, native, self._explanation or self._finish)


def _is_plain_text(part: Json) -> bool:
    return len(part) == ("text" in part) + ("thought" in part)


def _join(parts: list[Json]) -> list[Json]:
    """Join a stream's runs of text. A part with a signature must stay as it came."""
    joined: list[Json] = []
    for kind, run in itertools.groupby(
        parts, lambda part: _is_plain_text(part) and 1 + bool(part.get("thought"))
    ):
        if not kind:
            joined += run
        elif text := "".join([part.get("text") or "" for part in run]):
            joined.append({"text": text, "thought": True} if kind == 2 else {"text": text})
    return joined
