"""Opaque reasoning data goes back only to the model that made it, and only while it is still valid."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import structs

from llm_magic.core.messages import Image, Message
from llm_magic.core.request import Request


def sealed(message: Message, native: Any, origin: str, request: Request, sent: Sequence[Message]) -> Message:
    """An assistant turn that carries `native`, with what it depends on: the request that it answered."""
    context = _start(request)
    for earlier in sent:
        context.update(_essence(earlier))
    turn = hashlib.sha256(_essence(message)).hexdigest()[:16]
    envelope = {"origin": origin, "turn": turn, "context": context.hexdigest()[:16], "data": native}
    return structs.replace(message, native=envelope)


def unsealed(
    messages: Sequence[Message], origin: str, request: Request, *, bound: bool
) -> tuple[Message, ...]:
    """The messages to send: each envelope is opened, or dropped. `bound` ties it to all that came before."""
    context = _start(request)
    opened = []
    for message in messages:
        if (envelope := message.native) is not None:
            message = structs.replace(message, native=None)
            if (
                isinstance(envelope, dict)
                and envelope.get("origin") == origin
                and envelope.get("turn") == hashlib.sha256(_essence(message)).hexdigest()[:16]
                and (not bound or envelope.get("context") == context.hexdigest()[:16])
            ):
                message = structs.replace(message, native=envelope.get("data"))
        context.update(_essence(message))
        opened.append(message)
    return tuple(opened)


def _start(request: Request) -> "hashlib._Hash":
    return hashlib.sha256(
        msgspec.json.encode((request.tools, request.provider_tools, request.schema, request.json))
    )


def _essence(message: Message) -> bytes:
    """What a message says, in a form that survives the trip through the user's dicts."""
    images = [part.artifact.sha256 for part in message.parts if isinstance(part, Image)]
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return msgspec.json.encode(
        (message.role, message.text, images, calls, message.tool_call_id, message.native is not None)
    )
