"""What one model, on one host, speaks and accepts."""

from typing import Literal

from msgspec import Struct

from llm_magic.core.request import WireName

When = Literal["always", "without_reasoning", "never"]


class Profile(Struct, frozen=True, kw_only=True):
    wire: WireName
    # Token limits. None where neither the catalog nor the server knows.
    window: int | None = None  # input plus output
    max_input: int | None = None  # only where the input has a lower limit of its own
    max_output: int | None = None
    # Lower than ours, for a call that sets no limit.
    default_output: int | None = None
    # Where the host works on only so many calls at once.
    max_calls: int | None = None
    # "default": thinks unless told not to. None: an uncatalogued model, which gets what the user sets.
    thinks: Literal["never", "on_request", "default", "always"] | None = None
    # Its signed thinking is valid only after the very same system prompt, tools and earlier turns.
    thinking_is_bound: bool = False
    # The limit's name on the openai-chat wire.
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"

    # How depth is asked for: a named effort, Claude's adaptive thinking, a budget of tokens,
    # an effort behind a separate switch (DeepSeek), or Nova's own settings.
    thinking_style: Literal["effort", "adaptive", "budget", "switch", "nova"] = "effort"
    # The efforts that it takes, lowest first.
    efforts: tuple[str, ...] = ("low", "medium", "high")
    # The tag around reasoning that a host leaves at the start of the text.
    think_tag: str = "think"
    # When it takes `temperature` and `top_p`, and whether it takes both at once.
    sampling: When = "always"
    both_samplers: bool = True
    # When it can be made to call a tool.
    forced_tools: When = "always"
    # It can be held to a JSON schema, and can still call tools while it is.
    native_schema: bool = True
    schema_with_tools: bool = False
    # The server may keep the schema from the model, so the prompt spells it out as well.
    hides_schema: bool = False
    # "marked": caches only what the request marks. "billed": caches unasked, and bills the writes.
    caching: Literal["marked", "billed"] | None = None

    # The rest concerns the openai-chat wire alone.
    developer_role: bool = True
    takes_stream_options: bool = True
    reasons_with_tools: bool = True
    # Each earlier tool turn must carry a thought signature.
    signs_calls: bool = False
    # The pattern that a tool call's id must match.
    call_ids: str | None = None
