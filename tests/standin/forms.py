"""An Answer in each wire's form.

Each function gives the whole body, the events of a stream up to its last delta, and the events that end it.
"""

import base64
import itertools
import json
import struct
import zlib

_serial = itertools.count(1)


def render(answer, seen):
    """The content type and the pieces to write."""
    whole, events, ending = FORMS[seen.wire](answer, seen.model)
    if not seen.stream:
        body = dumps(whole)
        return "application/json", [body[: len(body) // 2] if answer.cut else body]
    if not answer.cut:
        events = events + ending
    if seen.wire == "converse":
        frames = [aws_frame(dumps(payload), name) for event in events for name, payload in event.items()]
        return "application/vnd.amazon.eventstream", frames
    if seen.path.endswith("/invoke-with-response-stream"):
        chunks = [{"bytes": base64.b64encode(dumps(event)).decode()} for event in events]
        return "application/vnd.amazon.eventstream", [aws_frame(dumps(chunk), "chunk") for chunk in chunks]
    if seen.wire == "ollama":
        return "application/x-ndjson", [dumps(event) + b"\n" for event in events]
    return "text/event-stream", [sse(event) for event in events]


def render_fault(fault, wire, path):
    """The headers and the body."""
    if wire == "converse" or "/invoke" in path:
        return {"x-amzn-errortype": fault.code} if fault.code else {}, {"message": fault.message}
    if wire == "anthropic":
        return {}, {"type": "error", "error": {"type": fault.code or "error", "message": fault.message}}
    if wire == "google":
        return {}, {"error": {"code": fault.status, "message": fault.message, "status": fault.code}}
    if wire == "ollama":
        return {}, {"error": fault.message}
    return {}, {"error": {"message": fault.message, "type": "error", "param": None, "code": fault.code}}


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def sse(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return name + b"data: " + dumps(event) + b"\n\n"


def aws_frame(payload, name, kind="event"):
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def _present(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _calls(answer):
    return [(f"call_{next(_serial)}", name, arguments) for name, arguments in answer.tool_calls]


def _halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _stop(answer, stop, tool_calls, length, refusal):
    normal = tool_calls if answer.tool_calls else stop
    return {"stop": normal, "length": length, "refusal": refusal}[answer.stop]


def _uncached(usage):
    if usage.input_tokens is None:
        return None
    return usage.input_tokens - (usage.cache_read_tokens or 0) - (usage.cache_write_tokens or 0)


def _openai_usage(usage, input_name, output_name):
    cache = _present(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)
    counts = {
        f"{input_name}_tokens": usage.input_tokens,
        f"{output_name}_tokens": usage.output_tokens,
        f"{input_name}_tokens_details": cache or None,
        f"{output_name}_tokens_details": _present(reasoning_tokens=usage.reasoning_tokens) or None,
    }
    if usage.input_tokens is not None and usage.output_tokens is not None:
        counts["total_tokens"] = usage.input_tokens + usage.output_tokens
    return _present(**counts) or None


def _chat(answer, model):
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": model}
    finish = _stop(answer, "stop", "tool_calls", "length", "content_filter")
    usage = _openai_usage(answer.usage, "prompt", "completion")
    details = [{"type": "reasoning.encrypted", "data": answer.signature}] if answer.signature else None
    thought = _present(reasoning_content=answer.reasoning or None, reasoning_details=details)
    deltas = [{"role": "assistant", "content": "", **thought}, *({"content": text} for text in answer.deltas)]
    calls = []
    for index, (id, name, arguments) in enumerate(_calls(answer)):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        calls.append(call)
        pieces = [call | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(arguments)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    message = {"role": "assistant", "content": answer.whole_text or None, **thought}
    choice = {"index": 0, "message": message | _present(tool_calls=calls or None), "finish_reason": finish}
    ending = [chunk({}, finish), chunk({}) | {"choices": [], "usage": usage}, "[DONE]"]
    return head | {"choices": [choice], "usage": usage}, [chunk(delta) for delta in deltas], ending


def _responses(answer, model):
    items = []  # each with its deltas
    if answer.reasoning or answer.signature:
        summary = [{"type": "summary_text", "text": answer.reasoning}] if answer.reasoning else []
        item = {"type": "reasoning", "summary": summary, **_present(encrypted_content=answer.signature)}
        items.append((item, "reasoning_summary_text", [part["text"] for part in summary]))
    message = {"type": "message", "role": "assistant", "status": "completed"}
    if answer.stop == "refusal":
        part = {"type": "refusal", "refusal": answer.whole_text}
        items.append((message | {"content": [part]}, "refusal", answer.deltas))
    elif answer.deltas:
        part = {"type": "output_text", "text": answer.whole_text, "annotations": []}
        items.append((message | {"content": [part]}, "output_text", answer.deltas))
    for id, name, arguments in _calls(answer):
        call = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        items.append((call, "function_call_arguments", _halves(arguments)))

    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, (item, kind, deltas) in enumerate(items):
        item["id"] = f"item_{next(_serial)}"
        empty = {key: type(item[key])() for key in ("summary", "content", "arguments") if key in item}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        place = {"item_id": item["id"], "output_index": index, "content_index": 0}
        events += [{"type": f"response.{kind}.delta", **place, "delta": delta} for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    status = "incomplete" if answer.stop == "length" else "completed"
    whole = head | {
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.stop == "length" else None,
        "output": [item for item, _, _ in items],
        "usage": _openai_usage(answer.usage, "input", "output"),
    }
    return whole, events, [{"type": f"response.{status}", "response": whole}]


def _anthropic(answer, model):
    blocks = []  # each with its empty form and its deltas
    if answer.reasoning or answer.signature:
        block = {"type": "thinking", "thinking": answer.reasoning, "signature": answer.signature or ""}
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if answer.deltas:
        deltas = [{"type": "text_delta", "text": text} for text in answer.deltas]
        blocks.append(({"type": "text", "text": answer.whole_text}, {"text": ""}, deltas))
    for id, name, arguments in _calls(answer):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append(
            ({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas)
        )

    counts = answer.usage
    usage = _present(
        input_tokens=_uncached(counts),
        cache_read_input_tokens=counts.cache_read_tokens,
        cache_creation_input_tokens=counts.cache_write_tokens,
    )
    if counts.cache_write_1h_tokens is not None:
        usage["cache_creation"] = {
            "ephemeral_5m_input_tokens": counts.cache_write_tokens - counts.cache_write_1h_tokens,
            "ephemeral_1h_input_tokens": counts.cache_write_1h_tokens,
        }
    output = _present(
        output_tokens=counts.output_tokens,
        output_tokens_details=_present(thinking_tokens=counts.reasoning_tokens) or None,
        server_tool_use=_present(web_search_requests=counts.web_searches) or None,
    )
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    stop = {"stop_reason": _stop(answer, "end_turn", "tool_use", "max_tokens", "refusal")}
    first_usage = usage | ({"output_tokens": 1} if counts.output_tokens else {})
    events = [{"type": "message_start", "message": head | {"content": [], "usage": first_usage}}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    whole = head | stop | {"content": [block for block, _, _ in blocks], "usage": usage | output}
    return (
        whole,
        events,
        [{"type": "message_delta", "delta": stop, "usage": output}, {"type": "message_stop"}],
    )


def _google(answer, model):
    counts = answer.usage
    usage = _present(
        promptTokenCount=counts.input_tokens,
        cachedContentTokenCount=counts.cache_read_tokens,
        candidatesTokenCount=counts.output_tokens and counts.output_tokens - (counts.reasoning_tokens or 0),
        thoughtsTokenCount=counts.reasoning_tokens,
    )
    finish = _stop(answer, "STOP", "STOP", "MAX_TOKENS", "SAFETY")
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in answer.tool_calls]

    def parts(texts):
        said = [{"text": text} for text in texts if text]
        if answer.signature and (signed := calls[:1] or said[-1:]):
            signed[0]["thoughtSignature"] = answer.signature
        return ([{"text": answer.reasoning, "thought": True}] if answer.reasoning else []) + said + calls

    def response(parts, finish=None):
        candidate = {"content": {"role": "model", "parts": parts}, **_present(finishReason=finish)}
        return {
            "candidates": [candidate],
            "modelVersion": model,
            **({"usageMetadata": usage} if finish else {}),
        }

    events = [response([part]) for part in parts(answer.deltas)]
    return response(parts([answer.whole_text]), finish), events, [response([{"text": ""}], finish)]


def _ollama(answer, model):
    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in answer.tool_calls]
    thought, called = _present(thinking=answer.reasoning or None), _present(tool_calls=calls or None)
    done = _present(
        done=True,
        done_reason=_stop(answer, "stop", "stop", "length", "content_filter"),
        prompt_eval_count=answer.usage.input_tokens,
        prompt_eval_cached_count=answer.usage.cache_read_tokens,
        eval_count=answer.usage.output_tokens,
    )

    def line(**message):
        return {"model": model, "message": {"role": "assistant", "content": "", **message}, "done": False}

    events = [
        line(**fields) for fields in (thought, *({"content": t} for t in answer.deltas), called) if fields
    ]
    return line(content=answer.whole_text, **thought, **called) | done, events, [line() | done]


def _converse(answer, model):
    blocks = []  # each with its start, if it has one, and its deltas
    if answer.reasoning or answer.signature:
        thought = _present(text=answer.reasoning, signature=answer.signature)
        deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
        blocks.append(({"reasoningContent": {"reasoningText": thought}}, None, deltas))
    if answer.deltas:
        blocks.append(({"text": answer.whole_text}, None, [{"text": text} for text in answer.deltas]))
    for id, name, arguments in _calls(answer):
        use = {"toolUseId": id, "name": name}
        deltas = [{"toolUse": {"input": half}} for half in _halves(arguments)]
        blocks.append(({"toolUse": use | {"input": arguments}}, {"toolUse": use}, deltas))

    counts = answer.usage
    hour = counts.cache_write_1h_tokens
    usage = _present(
        inputTokens=_uncached(counts),
        outputTokens=counts.output_tokens,
        cacheReadInputTokens=counts.cache_read_tokens,
        cacheWriteInputTokens=counts.cache_write_tokens,
        cacheDetails=None if hour is None else [{"ttl": "1h", "inputTokens": hour}],
    )
    stop = {"stopReason": _stop(answer, "end_turn", "tool_use", "max_tokens", "guardrail_intervened")}
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (_, start, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        events += [{"contentBlockStart": place | {"start": start}}] if start else []
        events += [{"contentBlockDelta": place | {"delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": place})
    message = {"role": "assistant", "content": [block for block, _, _ in blocks]}
    ending = [{"messageStop": stop}, {"metadata": {"usage": usage}}]
    return {"output": {"message": message}, "usage": usage, **stop}, events, ending


FORMS = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "google": _google,
    "ollama": _ollama,
    "converse": _converse,
}
