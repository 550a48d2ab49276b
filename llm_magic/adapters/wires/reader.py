"""From the bytes of a successful response to a completion."""

import contextlib

from llm_magic.adapters.wires.encoding import Encoded, load_wire
from llm_magic.adapters.wires.framing import AwsFrames, JsonLines, ServerSentEvents
from llm_magic.core.completion import Completion, Draft
from llm_magic.core.errors import BrokenResponse

_PADDING = b" \t\r\n\xef\xbb\xbf"  # with the byte order mark
# What reading JSON of the wrong shape raises.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_CUT_SHORT = "The response ended before the answer was complete."


class Reader:
    """Reads one 2xx response into a fresh draft, which keeps what arrived if reading fails.

    Servers and proxies mislabel responses, and ignore `stream`, so the first byte chooses the framing.
    Errors never quote the response, and have no cause attached, since it may echo a key.
    """

    def __init__(self, encoded: Encoded, draft: Draft, content_type: str) -> None:
        self._plan = encoded.plan
        self._content_type = content_type
        self._decoder = load_wire(self._plan.profile.wire).Decode(self._plan, draft)
        self._frames: JsonLines | AwsFrames | None = None
        self._body: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        if not (self._frames or self._body):
            chunk = chunk.lstrip(_PADDING)
            self._frames = self._framing(chunk[0]) if chunk else None
        if not chunk:
            return
        if not self._frames:
            self._body.append(chunk)
            return
        try:
            self._frames.feed(chunk)
            return
        except _UNREADABLE:
            pass
        raise self._unreadable()

    def finish(self) -> Completion:
        try:
            if self._body:
                return self._decoder.body(b"".join(self._body))
            self._close_frames()
            if self._decoder.complete:
                return self._decoder.end()
            error = BrokenResponse(_CUT_SHORT, retryable=True)
        except _UNREADABLE:
            error = self._unreadable()
        raise error

    def _close_frames(self) -> None:
        # Half an event may be left. Whether the answer is whole without it is for the decoder to say.
        if isinstance(self._frames, JsonLines):
            with contextlib.suppress(ValueError):
                self._frames.close()

    def _framing(self, first: int) -> JsonLines | AwsFrames | None:
        if first in b"{[":
            expects_lines = self._plan.profile.wire == "ollama" and self._plan.request.stream
            kind = self._content_type
            by_line = "ndjson" in kind or (expects_lines and "application/json" not in kind)
            return JsonLines(self._decoder) if by_line else None
        if first == ord("<"):
            raise BrokenResponse(
                "The server sent a web page in place of an answer. Check the address, and any proxy.",
                retryable=True,
            )
        # A frame starts with its length, which is far below 2**27.
        return AwsFrames(self._decoder) if first < 8 else ServerSentEvents(self._decoder)

    def _unreadable(self) -> BrokenResponse:
        return BrokenResponse(
            f"The response is cut short, damaged, or not of the {self._plan.profile.wire} wire. "
            "If it happens again, check the provider's address and wire.",
            retryable=True,
        )
