"""A request as the stand-in saw it."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

# A path's ending gives the wire, and whether it streams (None: the body says).
ENDINGS = {
    "/chat/completions": ("openai-chat", None),
    "/responses": ("openai-responses", None),
    "/messages": ("anthropic", None),
    ":rawPredict": ("anthropic", False),
    ":streamRawPredict": ("anthropic", True),
    "/invoke": ("anthropic", False),
    "/invoke-with-response-stream": ("anthropic", True),
    ":generateContent": ("google", False),
    ":streamGenerateContent": ("google", True),
    "/api/chat": ("ollama", None),
    "/converse": ("converse", False),
    "/converse-stream": ("converse", True),
}


@dataclass
class Seen:
    method: str
    path: str  # as sent, with its percent-encoding
    query: dict
    headers: Mapping[str, str]  # in any case
    body: Any
    raw: bytes
    wire: str | None
    stream: bool
    model: str | None
    time: float  # time.monotonic()

    @property
    def turns(self):
        turns = self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []
        return [{"role": "user", "content": turns}] if isinstance(turns, str) else turns

    @property
    def prompt(self):
        """The text of the last user turn that has any."""
        texts = (_text(_content(turn)) for turn in reversed(self.turns) if turn.get("role") == "user")
        return next(filter(None, texts), "")

    @property
    def tool_results(self):
        return [result for turn in self.turns for result in _results(turn)]


def see(request, raw):
    path = request.rel_url.raw_path
    try:
        body = json.loads(raw)
    except ValueError:
        body = None
    fields = body if isinstance(body, dict) else {}
    known = (kind for ending, kind in ENDINGS.items() if request.path.endswith(ending))
    wire, stream = next(known, (None, False)) if request.method == "POST" else (None, False)
    if "/publishers/mistralai/" in path and wire:
        wire = "openai-chat"
    if stream is None:
        stream = bool(fields.get("stream", wire == "ollama"))
    in_path = re.search(r"/model/([^/]+)/|/models/(.+):\w+$|/deployments/([^/]+)/", path)
    model = fields.get("model") or (unquote(in_path[in_path.lastindex]) if in_path else None)
    query = dict(request.query)
    return Seen(
        request.method, path, query, request.headers, body, raw, wire, stream, model, time.monotonic()
    )


def _content(turn):
    return turn.get("content") or turn.get("parts") or []


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _results(turn):
    if turn.get("role") == "tool":
        yield _text(_content(turn))
    elif turn.get("type") == "function_call_output":
        yield _text(turn["output"])
    elif isinstance(_content(turn), list):
        for part in _content(turn):
            if part.get("type") == "tool_result":
                yield _text(_content(part))
            elif "toolResult" in part:
                yield _text(_content(part["toolResult"]))
            elif "functionResponse" in part:
                yield str(*part["functionResponse"]["response"].values())
