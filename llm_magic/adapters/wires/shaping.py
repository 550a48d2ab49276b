"""Steps that several wires share when they shape a body."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pybase64
from msgspec import Struct
from msgspec.structs import replace

from llm_magic.adapters.wires.plan import Plan
from llm_magic.core.errors import InputError
from llm_magic.core.messages import Image, Json, Message, Part, Text
from llm_magic.core.request import Tool

SYSTEM_ROLES = ("system", "developer")
# Gemini takes this, in base64, for a tool call that it did not sign.
UNSIGNED = pybase64.b64encode_as_string(b"skip_thought_signature_validator")
_FILLER = Message("user", "(empty)")
_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")


class Picture(Struct, frozen=True):
    """An image on its way out: base64 `data` of a known type, or a remote `url`."""

    mime_type: str = ""
    data: str = ""
    url: str = ""
    detail: str | None = None

    @property
    def as_url(self) -> str:
        return self.url or f"data:{self.mime_type};base64,{self.data}"


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def limit_times(limit: Any, answers: Any = None) -> int | None:
    """A limit over several answers. Either may be anything that the user put in `extra`."""
    if not isinstance(limit, int) or limit <= 0:
        return None
    return limit * answers if isinstance(answers, int) and answers > 1 else limit


def field_of(body: Json, section: str, name: str) -> Any:
    fields = body.get(section)
    return fields.get(name) if isinstance(fields, dict) else None


def function_of(tool: Tool, schema_key: str) -> Json:
    return present(name=tool.name, description=tool.description or None) | {schema_key: tool.parameters}


def picture_of(image: Image, plan: Plan) -> Picture:
    data = pybase64.b64encode_as_string(plan.load_image(image.artifact))
    return Picture(image.artifact.mime_type, data, detail=image.detail)


def translate(part: Part, plan: Plan, *, remote: bool = True) -> Text | Picture:
    """A part in the terms that every wire has. `remote` says whether this one can fetch an image."""
    if isinstance(part, Text):
        return part
    if isinstance(part, Image):
        return picture_of(part, plan)
    match part.value:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url) as source}:
            detail = source.get("detail") if isinstance(source, dict) else None
            if inline := _DATA_URL.match(url):
                return Picture(inline[1], url[inline.end() :], detail=detail)
            if remote:
                return Picture(url=url, detail=detail)
            raise InputError(
                f"The {plan.profile.wire} wire cannot fetch an image's URL. Pass the image itself."
            )
    raise InputError(
        f"The {plan.profile.wire} wire cannot send a message part of type `{part.value.get('type')}`. "
        "Pass text or an image, or use a model on the openai-chat wire."
    )


def text_of(message: Message, plan: Plan) -> str:
    """The content of a message whose role takes only text."""
    if isinstance(message.content, str):
        return message.content
    parts = [translate(part, plan) for part in message.content]
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) < len(parts):
        raise InputError(
            f"On the {plan.profile.wire} wire, {message.role} messages take only text. "
            "Move the image to a user message."
        )
    return "".join(texts)


def solid_parts(message: Message) -> list[Part]:
    """A message's parts with no blank text among them, which some hosts reject. Spacing is kept."""
    parts: list[Part] = []
    for part in message.parts:
        if not isinstance(part, Text) or (part.text and not part.text.isspace()):
            parts.append(part)
        elif parts and isinstance(last := parts[-1], Text):
            parts[-1] = Text(last.text + part.text, last.ends_shared_prefix or part.ends_shared_prefix)
    return parts


def system_texts(plan: Plan) -> list[str]:
    texts = [text_of(message, plan) for message in plan.messages if message.role in SYSTEM_ROLES]
    return [text for text in texts if text.strip()]


def turns(messages: Sequence[Message]) -> Iterator[tuple[bool, list[Message]]]:
    """Whether each turn is the model's, and its messages, for hosts that insist on alternation.

    The user goes first, no turn is empty, and tool results lead their turn.
    """
    if len(messages) == 1 and messages[0].role == "user" and solid_parts(messages[0]):
        yield False, [messages[0]]
        return
    spoken = [m for m in messages if m.role == "user" or (m.role not in SYSTEM_ROLES and _has_content(m))]
    if spoken and spoken[0].role == "assistant":
        yield False, [_FILLER]
    for is_model, run in itertools.groupby(spoken, lambda message: message.role == "assistant"):
        yield is_model, sorted(filter(_has_content, run), key=lambda m: m.role != "tool") or [_FILLER]


def _has_content(message: Message) -> bool:
    return bool(message.role == "tool" or message.tool_calls or message.native or solid_parts(message))


class CacheMarks:
    """Where a request marks its prompt for caching: at most four places, which is Claude's limit."""

    def __init__(self, plan: Plan, *, enabled: bool) -> None:
        self.on_system = enabled
        # A lone question is not marked, since its write would be billed and never read.
        self.on_last = enabled and any(message.role == "assistant" for message in plan.messages)
        self._spare = 2 if enabled else 0

    def take(self, text: Text) -> bool:
        """Whether to mark this text."""
        if not (text.ends_shared_prefix and self._spare):
            return False
        self._spare -= 1
        return True


def with_call_ids(messages: Sequence[Message], pattern: str) -> Sequence[Message]:
    """Rename the tool calls whose ids are repeated or would be rejected, and their results with them."""
    if not any(message.tool_calls for message in messages):
        return messages
    taken: set[str] = set()
    renamed: dict[str | None, list[str]] = {}
    fitted = []
    for message in messages:
        if message.tool_calls:
            renamed, calls = {}, []
            for call in message.tool_calls:
                new = call.id
                if message.native is None and (new in taken or not re.fullmatch(pattern, new)):
                    # Nine letters and digits suit every host.
                    new = hashlib.sha256(f"{len(taken)} {new!r}".encode()).hexdigest()[:9]
                taken.add(new)
                renamed.setdefault(call.id, []).append(new)
                calls.append(replace(call, id=new))
            message = replace(message, tool_calls=tuple(calls))
        elif waiting := renamed.get(message.tool_call_id):
            message = replace(message, tool_call_id=waiting.pop(0))
        fitted.append(message)
    return fitted


def tool_name(result: Message, names: dict[str, str]) -> str:
    """The tool that a result belongs to, given the names of the calls before it by id."""
    name = names.get(result.tool_call_id or "") or (result.extra or {}).get("name")
    if not name:
        raise InputError(
            f"The tool result for `{result.tool_call_id}` follows no call with that id. "
            "Put the assistant message that made the call before it."
        )
    return str(name)
