"""Converts between our messages and the OpenAI-style dicts that users hold."""

import base64
import binascii
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import msgspec

from llm_magic.core.classes import is_a
from llm_magic.core.errors import InputError, suggest
from llm_magic.core.messages import Detail, Image, Json, Message, Part, Role, Text, ToolCall, Verbatim
from llm_magic.session.images import Images, descriptor
from llm_magic.session.values import as_text

# Holds a turn's opaque reasoning data, and where it may be sent.
NATIVE_KEY = "provider_state"
_KNOWN_KEYS = {"role", "content", "tool_calls", "tool_call_id", "is_error", NATIVE_KEY}
_ROLES = get_args(Role)


def read_messages(given: Any, images: Images, variables: Mapping[str, Any]) -> list[Message]:
    """Nothing in them is filled, and no string in them is read as a path."""
    given = getattr(given, "messages", given) if not is_a(given, "pandas", "DataFrame") else _records(given)
    if not isinstance(given, list | tuple):
        raise InputError(
            f"`messages` is a list or a frame with role and content, not a {type(given).__name__}."
        )
    messages = []
    for number, item in enumerate(given, 1):
        try:
            messages.append(_message(item, images, variables))
        except InputError as error:
            raise InputError(f"Message {number}: {error}") from None
    return messages


def _records(frame: Any) -> list[Json]:
    frame = frame.rename(columns=lambda name: str(name).strip().lower())
    if not {"role", "content"} <= set(frame.columns):
        raise InputError("A frame of messages needs the columns `role` and `content`.")
    # Its other columns are the user's data, not fields of a message.
    frame = frame[[name for name in frame.columns if name in _KNOWN_KEYS or name == "name"]].dropna(how="all")
    records: list[Json] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return records


def _message(item: Any, images: Images, variables: Mapping[str, Any]) -> Message:
    if hasattr(item, "model_dump"):  # an SDK's message object
        item = item.model_dump(exclude_none=True)
    if not isinstance(item, Mapping):
        raise InputError(f"it must be a dict with role and content, not a {type(item).__name__}.")
    role: Any = str(item.get("role")).strip().lower()
    if role not in _ROLES:
        raise InputError(f"its role is `{role}`, not one of {', '.join(_ROLES)}.{suggest(role, _ROLES)}")
    if role == "tool" and not item.get("tool_call_id"):
        raise InputError("a tool's result needs the `tool_call_id` of the call that it answers.")
    if "content" not in item and not item.get("tool_calls"):
        raise InputError("it has no `content`.")
    value = item.get("content")
    content: str | tuple[Part, ...]
    if isinstance(value, list | tuple) and (role != "tool" or all(_is_part(part) for part in value)):
        content = tuple(_part(part, images, variables) for part in value)
    elif value is None or isinstance(value, str | int | float) or role == "tool":
        content = "" if value is None else as_text(value)
    else:
        raise InputError(f"its content is text or a list of parts, not a {type(value).__name__}.")
    return Message(
        role,
        content,
        tuple(_tool_call(call, index) for index, call in enumerate(item.get("tool_calls") or ())),
        item.get("tool_call_id"),
        bool(item.get("is_error")),
        item.get(NATIVE_KEY),
        {key: value for key, value in item.items() if key not in _KNOWN_KEYS and value is not None} or None,
    )


def _is_part(value: object) -> bool:
    return isinstance(value, Mapping) and value.get("type") in ("text", "image_url", "image_artifact")


def _part(part: Any, images: Images, variables: Mapping[str, Any]) -> Part:
    if isinstance(part, str):
        return Text(part)
    if not isinstance(part, Mapping) or "type" not in part:
        raise InputError(
            'a part is a dict with a `type`. For an image: {"type": "image_artifact", "artifact": …}.'
        )
    if part["type"] == "text" and not isinstance(part.get("text"), str):
        raise InputError("a text part needs a string under `text`.")
    if part["type"] == "text" and len(part) == 2:
        return Text(part["text"])
    if part["type"] == "image_artifact":
        return _artifact_part(part, images, variables)
    link = part.get("image_url")
    if isinstance(link, Mapping) and str(link.get("url")).startswith("data:"):
        header, _, encoded = link["url"].partition(",")
        try:
            data = base64.b64decode(encoded)
        except binascii.Error:
            raise InputError("its data: URL is not valid base64.") from None
        return Image(images.add(data, header[5:].partition(";")[0]), _detail(link))
    return Verbatim(dict(part))


def _artifact_part(part: Mapping[str, Any], images: Images, variables: Mapping[str, Any]) -> Image:
    known = ("type", "artifact", "source_key", "detail", "mime_type")
    for key in part:
        if key not in known:
            raise InputError(f"an image_artifact has no `{key}`.{suggest(str(key), known)}")
    if ("artifact" in part) == ("source_key" in part):
        raise InputError("an image_artifact needs exactly one of `artifact` and `source_key`.")
    if "artifact" in part:
        return Image(images.find(part["artifact"], part.get("mime_type")), _detail(part))
    name = str(part["source_key"])
    if name not in variables:
        raise InputError(f"`source_key` names `{name}`, which is not a variable.{suggest(name, variables)}")
    value = variables[name]
    # A message may come from anywhere, so it cannot have a file read, even by naming a Path.
    read = images.find if isinstance(value, str) or hasattr(value, "__fspath__") else images.add
    return Image(read(value, part.get("mime_type")), _detail(part))


def _detail(part: Mapping[str, Any]) -> Detail | None:
    detail: Detail | None = part.get("detail")
    if detail is not None and detail not in get_args(Detail):
        raise InputError(f"`detail` is auto, low or high, not `{detail}`.")
    return detail


def _tool_call(call: Any, index: int) -> ToolCall:
    if isinstance(call, ToolCall):
        return call
    try:
        function = call["function"]
        raw = function.get("arguments") or "{}"
        raw = raw if isinstance(raw, str) else msgspec.json.encode(raw).decode()
        call_id, name = str(call["id"]), str(function["name"])
    except (KeyError, TypeError, AttributeError):
        raise InputError('a tool call is {"id": …, "function": {"name": …, "arguments": …}}.') from None
    try:
        arguments = msgspec.json.decode(raw, type=Json)
    except (msgspec.DecodeError, RecursionError):
        arguments = {}
    return ToolCall(call_id, name, arguments, raw, index)


def write_messages(messages: Iterable[Message]) -> list[Json]:
    return [_written(message) for message in messages]


def _written(message: Message) -> Json:
    content = (
        message.content if isinstance(message.content, str) else [_written_part(p) for p in message.content]
    )
    item: Json = {"role": message.role, "content": content, **(message.extra or {})}
    if message.tool_calls:
        item["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.raw_arguments},
            }
            for call in message.tool_calls
        ]
    optional = {
        "tool_call_id": message.tool_call_id,
        "is_error": message.is_error,
        NATIVE_KEY: message.native,
    }
    return item | {key: value for key, value in optional.items() if value}


def _written_part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Verbatim):
        return part.value
    item = {"type": "image_artifact", "artifact": descriptor(part.artifact)}
    return item | {"detail": part.detail} if part.detail else item
