"""How many tokens a request has, with no tokenizer, and how many its answer may have."""

import time
from collections.abc import Sequence

from msgspec import Struct

from llm_magic.adapters.profile import Profile
from llm_magic.core.errors import ContextOverflow
from llm_magic.core.messages import Artifact, Message, Verbatim
from llm_magic.core.request import THINKING_ROOM
from llm_magic.session.plan import Plan

# For a model that nobody has told us about.
FALLBACK_WINDOW = 128_000
FALLBACK_OUTPUT = 64_000
# A server may be restarted with a larger window, and learning one again costs nothing.
LEARNED_SECONDS = 7 * 86_400
BYTES_PER_TOKEN = 4


class Size(Struct, gc=False):
    """A request's input tokens."""

    likely: int
    # No tokenizer makes more tokens than there are bytes. This is what the budget reserves on.
    most: int


def size_of(
    json_bytes: int, messages: Sequence[Message], images: Sequence[Artifact], has_tools: bool
) -> Size:
    # Hosts add a chat template, and a preamble where there are tools.
    size = Size(json_bytes // BYTES_PER_TOKEN, json_bytes + (800 if has_tools else 32))
    for image in images:
        pixels = image.width * image.height
        size.likely += min(pixels // 750, 1_600)
        size.most += 3_000 + min(pixels // 500, 30_000)
    for message in messages:
        if not isinstance(message.content, str):
            size.most += 30_000 * sum(isinstance(part, Verbatim) for part in message.content)
    return size


class Window:
    """The limits in force: the layer's, else learned ones, else the server's or the catalog's."""

    def __init__(self, plan: Plan, profile: Profile) -> None:
        self._plan = plan
        self._fact = f"window {plan.route.provider} {plan.origin('')}"
        settings = plan.settings
        self.total = profile.window or max(FALLBACK_WINDOW, profile.max_input or 0)
        self.input = profile.max_input or self.total
        if settings.max_input_tokens:
            self.total = self.input = settings.max_input_tokens
        elif (learned := plan.session.learned(self._fact)) and learned[2] > time.time():
            self._set(learned[0], learned[1])
        self.output = settings.max_output_tokens or profile.max_output or FALLBACK_OUTPUT
        room = 0 if settings.max_tokens else _thinking_room(settings.reasoning, profile)
        asked = plan.max_tokens if settings.max_tokens else profile.default_output or plan.max_tokens
        self.wanted = min(asked + room, self.output)

    def _set(self, tokens: int, input_only: bool) -> None:
        self.input = tokens
        self.total = max(self.total, tokens) if input_only else tokens

    def fit(self, size: Size, messages: Sequence[Message]) -> int:
        """The output limit to send."""
        cautious = size.likely * 4 // 3
        if cautious <= self.input and cautious + self.wanted <= self.total:
            return self.wanted
        # Refuse only what surely cannot fit. In between, the server's own count decides.
        least = sum(len(message.text) for message in messages) * 2 // 9
        if least >= self.input:
            raise self.overflow(max(least, size.likely), estimated=True)
        floor = min(1_024, self.total // 8, self.total - least)
        return max(1, min(self.wanted, max(self.total - cautious, floor)))

    def refit(self, error: ContextOverflow, size: Size, sent: int) -> int | None:
        """Learn from an overflow. Gives a lower output limit that fits, if there is one."""
        if not error.window:
            return None
        self._set(error.window, error.input_only)
        self._plan.session.learn(self._fact, [error.window, error.input_only, time.time() + LEARNED_SECONDS])
        room = error.window - (error.input_tokens or size.likely * 4 // 3) - 8
        return room if 0 < room < sent and not error.input_only else None

    def overflow(
        self, tokens: int, *, estimated: bool, cause: ContextOverflow | None = None
    ) -> ContextOverflow:
        if cause and not cause.window:
            numbers = f"It has about {tokens:,} tokens, and we took the window to be {self.input:,}. {cause}"
        else:
            numbers = f"It has {'about ' * estimated}{tokens:,} tokens, and the window is {self.input:,}."
        error = ContextOverflow(
            f"The prompt does not fit {self._plan.name}. {numbers} Send less (`df.head()`, or `--each` for a "
            "row at a time), choose a larger model, or set `--max-input-tokens` if that window is wrong.",
            provider=self._plan.route.provider,
            status=cause.status if cause else None,
        )
        error.window, error.input_tokens = self.input, tokens
        return error


def _thinking_room(reasoning: str | None, profile: Profile) -> int:
    if profile.thinks == "never":
        return 0
    if reasoning == "off":
        return THINKING_ROOM["low"] if profile.thinks == "always" else 0
    if reasoning is None:
        return THINKING_ROOM["on"] if profile.thinks in ("default", "always") else 0
    return THINKING_ROOM[reasoning]
