"""A chat request in the engine's terms."""

import msgspec

from llm_magic.adapters.providers.connection import Prepared
from llm_magic.adapters.providers.local.grammar import call_schema, closed
from llm_magic.core.errors import InputError
from llm_magic.core.messages import Json

# The engine can also run code, read files and trim prompts. Nothing in a request may turn those on.
_SAMPLING = ("max_tokens", "temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
_TRANSLATED = ("messages", "stop", "tools", "tool_choice", "response_format", "reasoning_effort")
_IDLE = ("model", "stream", "stream_options")


class Job:
    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        body = prepared.body
        if unknown := body.keys() - {*_SAMPLING, *_PENALTIES, *_TRANSLATED, *_IDLE}:
            raise InputError(
                f"A local model does not take {', '.join(sorted(unknown))}."
                f" In `extra` it takes stop, {', '.join(_SAMPLING + _PENALTIES)}."
            )
        self.request: Json = {key: body[key] for key in (*_SAMPLING, *_PENALTIES) if key in body}
        self.request["messages"] = [_message(message) for message in body["messages"]]
        if stop := body.get("stop"):
            self.request["stop_seqs"] = [stop] if isinstance(stop, str) else stop
        if "reasoning_effort" in body:
            self.request["enable_thinking"] = body["reasoning_effort"] != "none"

        # What the output is held to, and whether that is a tool call.
        self.schema: Json | None = None
        self.is_call = False
        self._add_tools(body.get("tools", []), body.get("tool_choice", "auto"))
        if body.get("response_format"):
            self._add_format(body["response_format"])

    def _add_tools(self, tools: list[Json], choice: str | Json) -> None:
        if any(tool.get("type") != "function" for tool in tools):
            raise InputError("A local model has no provider to run tools for it. Pass Python functions.")
        if not tools or choice == "none":
            return
        self.request["tools"] = tools
        if choice != "auto":
            name = choice["function"]["name"] if isinstance(choice, dict) else None
            functions = [tool["function"] for tool in tools if name in (None, tool["function"]["name"])]
            self.schema, self.is_call = closed(call_schema(functions)), True

    def _add_format(self, format_: Json) -> None:
        asked = self.prepared.encoded.plan.request.schema
        # The body's copy is bent to OpenAI's rules, which the engine does not need.
        schema = asked.json_schema if asked else format_.get("json_schema", {}).get("schema")
        if schema:
            shown = f"Answer with JSON that fits this schema: {msgspec.json.encode(schema).decode()}"
            messages = self.request["messages"]
            if messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
                shown = f"{messages.pop(0)['content']}\n\n{shown}"
            messages.insert(0, {"role": "system", "content": shown})
        if format_.get("type") != "text":
            self.schema = closed(schema or {"type": "object"})


def _message(message: Json) -> Json:
    if not isinstance(content := message.get("content"), list):
        return message
    return message | {"content": [_part(part) for part in content]}


def _part(part: Json) -> Json:
    if part.get("type") == "text":
        return {"type": "text", "text": part.get("text", "")}
    image = part.get("image_url")
    url = image.get("url") if isinstance(image, dict) else image
    # The engine would read any other string as a file's path, or fetch it.
    if not (isinstance(url, str) and url.startswith("data:image/")):
        raise InputError("A local model takes text and attached images only, not links or files.")
    return {"type": "image_url", "image_url": {"url": url}}
