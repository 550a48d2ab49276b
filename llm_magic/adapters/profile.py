"""What one model, on one host, speaks and accepts."""

from typing import Literal

from msgspec import Struct

from llm_magic.core.request import WireName


class Profile(Struct, frozen=True, kw_only=True):
    wire: WireName
    # Token limits. None where neither the catalog nor the server knows.
    window: int | None = None  # input plus output
    max_input: int | None = None  # only where the input has a lower limit of its own
    max_output: int | None = None
    # "default": thinks unless told not to. None: an uncatalogued model, which gets what the user sets.
    thinks: Literal["never", "on_request", "default", "always"] | None = None
    # Its signed thinking is valid only after the very same system prompt, tools and earlier turns.
    thinking_is_bound: bool = False
    # The limit's name on the openai-chat wire.
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
