"""What a model gave back for one request."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from llm_magic.core.messages import ToolCall

# "pause": a provider-run tool needs the turn sent back to go on.
StopReason = Literal["stop", "tool_calls", "length", "refusal", "pause"]


class Usage(Struct, frozen=True, gc=False, omit_defaults=True):
    """The provider's own counts. `None` means not reported."""

    input_tokens: int | None = None  # the whole prompt, cache included
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None  # reasoning included
    reasoning_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # the part of the writes that is kept for an hour or more
    web_searches: int | None = None

    def __add__(self, other: "Usage") -> "Usage":
        pairs = zip(structs.astuple(self), structs.astuple(other), strict=True)
        return Usage(*(b if a is None else a + (b or 0) for a, b in pairs))


NO_USAGE = Usage()


class Completion(Struct, kw_only=True, omit_defaults=True):
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = NO_USAGE
    stop_reason: StopReason = "stop"
    # The provider's explanation, where `stop_reason` is "refusal".
    refusal: str = ""
    # JSON that the next turn must carry back, such as signed thinking. None where text and calls suffice.
    native: Any = None
    # The response as JSON: its body, or for a stream the message that its events add up to.
    raw: bytes = b"null"
    status: int = 200
    # USD, where a gateway states what it charged.
    reported_cost: float | None = None
    # The tier that served the request ("flex", "priority"...), which can change its price.
    service_tier: str | None = None
    # What was changed or left out to suit the model, in words for the user.
    notes: tuple[str, ...] = ()


class Draft(Struct):
    """An answer as it arrives. It outlives an error or an interrupt, and other threads may read it."""

    text: list[str] = []
    reasoning: list[str] = []
    usage: Usage = NO_USAGE
    # The request may have reached the provider, so it may be billed.
    sent: bool = False
    # By `time.perf_counter`. A host that first queues the call, or loads its model, moves it on.
    started: float = 0.0
    status: int | None = None
    # Response headers. Look them up by their lower-case names.
    headers: Mapping[str, str] | None = None
    # What is holding the answer up, such as a model's download.
    activity: str = ""
    # Makes text fit to show before the call has ended: a server may echo the key.
    clean: Callable[[str], str] = str
