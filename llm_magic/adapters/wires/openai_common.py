"""What OpenAI's two wires share: how usage is reported, and a few fields of the request."""

import math
from typing import Any

from llm_magic.adapters.wires.decoder import Decoder, Shape
from llm_magic.adapters.wires.plan import Plan
from llm_magic.core.messages import Json


class _Details(Shape):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_tokens_details: "_Details | None" = None
    ttl_12h_tokens: int | None = None
    reasoning_tokens: int | None = None
    web_search_requests: int | None = None
    upstream_inference_cost: float | None = None


_NO_DETAILS = _Details()


class Counts(Shape):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    total_tokens: int | None = None
    # Other hosts' names for the cache counts.
    cached_tokens: int | None = None
    num_cached_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    # OpenRouter's.
    cost: Any = None
    is_byok: bool | None = None
    cost_details: _Details | None = None
    server_tool_use_details: _Details | None = None


def add_settings(body: Json, plan: Plan) -> None:
    if plan.temperature is not None:
        body["temperature"] = plan.temperature
    if plan.top_p is not None:
        body["top_p"] = plan.top_p
    if plan.profile.caching == "billed" and not plan.request.prompt_cache:
        body["prompt_cache_options"] = {"mode": "explicit"}


def take_usage(decoder: Decoder, counts: Counts) -> None:
    inner = counts.prompt_tokens_details or counts.input_tokens_details or _NO_DETAILS
    prompt = _first(counts.prompt_tokens, counts.input_tokens)
    output = _first(counts.completion_tokens, counts.output_tokens)
    reasoning = (
        counts.completion_tokens_details or counts.output_tokens_details or _NO_DETAILS
    ).reasoning_tokens
    read = _first(
        inner.cached_tokens,
        counts.cached_tokens,
        counts.num_cached_tokens,
        counts.prompt_cache_hit_tokens,
        counts.cache_read_input_tokens,
    )
    written = _first(inner.cache_write_tokens, counts.cache_creation_input_tokens)
    if prompt is not None:
        # Some gateways pass on Claude's count, which leaves the cache out.
        if (cached := (read or 0) + (written or 0)) > prompt:
            prompt += cached
        # Gemini's and xAI's endpoints count thinking in the total alone.
        if (rest := (counts.total_tokens or 0) - prompt) > (output or 0):
            reasoning, output = reasoning or (None if output is None else rest - output), rest
    long_lived = (inner.cache_write_tokens_details or _NO_DETAILS).ttl_12h_tokens
    searches = (counts.server_tool_use_details or _NO_DETAILS).web_search_requests
    decoder.count(prompt, read, written, output, reasoning, long_lived, searches)
    if type(counts.cost) in (int, float):
        # With the user's own key, `cost` is only the gateway's fee.
        upstream = (counts.cost_details or _NO_DETAILS).upstream_inference_cost if counts.is_byok else 0.0
        if upstream is not None and counts.cost >= 0 and 0 <= upstream < math.inf and counts.cost < 2**53:
            decoder.reported_cost = counts.cost + upstream


def _first(*counts: int | None) -> int | None:
    for count in counts:
        if count is not None:
            return count
    return None
