"""What the decoders of all wires share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from llm_magic.adapters.wires.plan import Plan
from llm_magic.core.completion import Completion, Draft, StopReason, Usage
from llm_magic.core.errors import ProviderError
from llm_magic.core.messages import Json, ToolCall

T = TypeVar("T")
_MOST_HELD = 64
_MOST_TOKENS = 2**40


class Malformed(ValueError):
    """The response is not what the wire speaks."""


class Shape(msgspec.Struct, gc=False):
    """The fields that we read from some JSON object. Others are skipped."""


def parser(shape: type[T]) -> "msgspec.json.Decoder[T]":
    # Lax, because some servers write a count as 12.0 or "12".
    return msgspec.json.Decoder(shape, strict=False)


def total(first: int | None, *others: int | None) -> int | None:
    """A sum that is known when its main term is."""
    return None if first is None else first + sum(filter(None, others))


def parse_object(text: str) -> Json | None:
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def tool_call(id: str | None, name: str | None, arguments: Any, raw_call: Json) -> ToolCall:
    """A call whose arguments came as an object or as JSON text. It gets an id if it has none."""
    if not name:
        raise Malformed
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(arguments).decode()
    if arguments.strip() in ("", "null"):
        arguments = "{}"
    id = id or f"call_{os.urandom(8).hex()}"
    return ToolCall(id, name, parse_object(arguments) or {}, arguments, raw_call=raw_call)


def failed(reason: str) -> ProviderError:
    """The model ran but gave nothing usable. That was billed, so it is not tried again unasked."""
    return ProviderError(f"The model's answer was unusable ({reason}). Ask again, or simplify the request.")


class Decoder(ABC):
    """Reads one response: a whole `body`, or each `event` of a stream and then its `end`."""

    # The stream has said all that the answer needs.
    complete = False
    service_tier: str | None = None
    reported_cost: float | None = None
    # Where the text stands with a leading <think> tag, and what is held back until that is known.
    _tag = "possible"
    _held = ""

    def __init__(self, plan: Plan, draft: Draft) -> None:
        self.plan = plan
        self.draft = draft
        self.text = draft.text
        self.reasoning = draft.reasoning

    @abstractmethod
    def body(self, data: bytes) -> Completion: ...

    @abstractmethod
    def event(self, data: bytes) -> None: ...

    @abstractmethod
    def end(self) -> Completion: ...

    def done_marker(self) -> None:  # noqa: B027
        """`[DONE]` arrived. Gateways add it to wires where it means nothing."""

    def say(self, delta: str) -> None:
        if self._tag:
            self._sift(self._held + delta)
        else:
            self.text.append(delta)

    def say_whole(self, text: str) -> None:
        """Take the final text over any deltas, which stay in the draft as they were shown."""
        if self.text or self._held or self._tag != "possible":
            self.text, self._tag, self._held = [], "possible", ""
            if text.lstrip().startswith(f"<{self.plan.profile.think_tag}>"):
                self.reasoning = []
        self.say(text)

    def _sift(self, text: str) -> None:
        """Send a leading <think> block to the reasoning, wherever the deltas cut its tags."""
        self._held = ""
        name = self.plan.profile.think_tag
        opening, closing = f"<{name}>", f"</{name}>"
        if self._tag == "possible":
            start = text.lstrip()
            if start.startswith(opening):
                self._tag, text = "open", start.removeprefix(opening)
            elif opening.startswith(start) and len(text) < _MOST_HELD:
                self._held = text
                return
            else:
                self._tag = ""
        if self._tag == "open":
            thought, closed, text = text.partition(closing)
            if closed:
                self._tag = "closed"
            elif (cut := thought.rfind("<")) >= 0 and closing.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            if thought:
                self.reasoning.append(thought)
        if self._tag == "closed" and (text := text.lstrip()):
            self._tag = ""
        if text:
            self.text.append(text)

    def count(self, *counts: int | None) -> None:
        """Take counts in the order of Usage's fields. They are running totals, so the latest of each wins."""
        known = list(msgspec.structs.astuple(self.draft.usage))
        for place, count in enumerate(counts):
            if count is not None and 0 <= count < _MOST_TOKENS:
                known[place] = count
        self.draft.usage = Usage(*known)

    def completion(
        self,
        raw: bytes,
        stop: StopReason,
        calls: Sequence[ToolCall] = (),
        native: Json | list[Json] | None = None,
        refusal: str = "",
    ) -> Completion:
        raw.decode()  # The fields that were skipped must be sound too, since all of it is kept.
        if self._held:
            (self.reasoning if self._tag == "open" else self.text).append(self._held)
        text = "".join(self.text)
        if answers := [call for call in calls if call.name == self.plan.answer_tool]:
            calls = [call for call in calls if call.name != self.plan.answer_tool]
            # The native turn holds a call that will get no result.
            native = None
            # An answer given beside other calls has not seen their results.
            text = text if calls else answers[0].raw_arguments
        if stop in ("length", "refusal"):
            # A call may be cut short and thinking unsigned: neither can be run or sent back.
            calls, native = (), None
        return Completion(
            text=text,
            reasoning="".join(self.reasoning),
            tool_calls=tuple([msgspec.structs.replace(c, index=i) for i, c in enumerate(calls)])
            if calls
            else (),
            usage=self.draft.usage,
            stop_reason="tool_calls" if calls else stop,
            refusal=refusal if stop == "refusal" else "",
            native=self.plan.remember(native),
            raw=raw,
            reported_cost=self.reported_cost,
            service_tier=self.service_tier or None,
            notes=self.plan.notes,
        )
