"""Values and small tools that the wire tests share."""

import io
import json
import random
from typing import get_args

import PIL.Image

from llm_magic.adapters import catalog
from llm_magic.adapters.wires import Reader, encode
from llm_magic.core.completion import Draft
from llm_magic.core.messages import Message
from llm_magic.core.request import Request, WireName
from tests.standin import Raw
from tests.standin.forms import sse

WIRES = get_args(WireName)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def png(colour="red"):
    file = io.BytesIO()
    PIL.Image.new("RGB", (8, 8), colour).save(file, "PNG")
    return file.getvalue()


def called(id="call_1", name="add", arguments='{"a": 1, "b": 2}'):
    """An assistant message with one tool call, and its result."""
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": "3"},
    ]


def user(content):
    return {"role": "user", "content": content}


def whole(body):
    return Raw(json.dumps(body).encode())


def stream(*events):
    return Raw([sse(event) for event in events], "text/event-stream")


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def cut_up(data, seed, longest=40):
    sizes, pieces, at = random.Random(seed), [], 0
    while at < len(data):
        pieces.append(data[at : (at := at + sizes.randint(1, longest))])
    return pieces


def read(wire, pieces, content_type="", *, streamed=True):
    """Decode with no socket between, since one would join the pieces again."""
    request = Request(model="small", messages=(Message("user", "Hi"),), stream=streamed)
    reader = Reader(
        encode(request, catalog.lookup("small", "custom", wire, None), bytes), Draft(), content_type
    )
    for piece in pieces:
        reader.feed(piece)
    return reader.finish()
