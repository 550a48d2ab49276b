"""What a model's tokens cost.

genai-prices takes most of a second to load and 0.1 ms a call. So a model's rates are read from it once,
kept in the store until they or the package change, and applied by plain arithmetic.
"""

import functools
import importlib.util
import math
import os
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from llm_magic.adapters.providers import PriceSource
from llm_magic.core.completion import Usage
from llm_magic.session.options import Price
from llm_magic.store.store import Store

# Request fields that select other rates, by the same name in the body and in the price data.
PRICE_FIELDS = ("service_tier", "speed")
# What Anthropic and OpenAI list for one web search. It stands in where a price says nothing of searches.
SEARCH_FEE = 0.01


class Rates(Struct, frozen=True):
    """USD per million tokens, for a request of more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def cost(self, input: Any, read: Any, written: Any, written_1h: Any, output: Any) -> Any:
        """Takes counts, or arrays of them. `input` includes the cache counts, `written` the 1h writes."""
        return (
            (input - read - written) * self.input
            + read * self.cache_read
            + (written - written_1h) * self.cache_write
            + written_1h * self.cache_write_1h
            + output * self.output
        ) / 1e6


class RateCard(Struct, frozen=True):
    tiers: tuple[Rates, ...]  # lowest first; a tier reprices the whole request
    per_search: float = SEARCH_FEE
    per_request: float = 0.0

    @classmethod
    def of(cls, price: Price) -> "RateCard":
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        # An hour's write costs twice the input where a short one carries a premium.
        write_1h = max(write, 2 * price.input) if write > price.input else write
        fee = SEARCH_FEE if price.input or price.output else 0.0
        return cls((Rates(0, price.input, price.output, read, write, write_1h),), fee)

    def rates(self, input_tokens: int) -> Rates:
        for tier in reversed(self.tiers):
            if input_tokens > tier.above:
                break
        return tier

    def cost(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        total = max(usage.input_tokens or 0, read + written)
        tokens: float = self.rates(total).cost(
            total, read, written, usage.cache_write_1h_tokens or 0, usage.output_tokens or 0
        )
        return tokens + (usage.web_searches or 0) * self.per_search + self.per_request

    def most(self, input_tokens: int, output_tokens: int, searches: int, long_cache: bool) -> float:
        """The highest bill for a request of this size: all of its input written to the cache."""
        rates = self.rates(input_tokens)
        input_rate = max(rates.input, rates.cache_write_1h if long_cache else rates.cache_write)
        tokens = (input_tokens * input_rate + output_tokens * rates.output) / 1e6
        return tokens + searches * self.per_search + self.per_request


FREE = RateCard.of(Price(0, 0))


class _Listing(Struct):
    card: RateCard | None
    until: float
    edition: str


class PriceList:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listings: dict[tuple[Any, ...], _Listing] = {}

    def card(self, source: PriceSource, variant: tuple[tuple[str, str], ...] = ()) -> RateCard | None:
        """Today's rates, or None where they are not known. `variant` holds values of PRICE_FIELDS."""
        if source.free:
            return FREE
        if source.provider_id is None:
            return None
        key = (source.provider_id, source.model, source.factor, variant)
        listing = self._listings.get(key)
        if listing is None or listing.until <= time.time():
            listing = msgspec.convert(self._store.fact(f"rates {key}"), _Listing | None)
            if listing is None or listing.until <= time.time() or listing.edition != _edition():
                listing = look_up(source, dict(variant))
                self._store.learn(f"rates {key}", listing)
            self._listings[key] = listing
        return listing.card


@functools.cache
def _edition() -> str:
    """Changes when genai-prices is upgraded, and is known without importing it."""
    spec = importlib.util.find_spec("genai_prices")
    assert spec and spec.origin
    data = os.stat(os.path.join(os.path.dirname(spec.origin), "data.py"))
    return f"{data.st_size} {data.st_mtime_ns}"


def look_up(source: PriceSource, variant: dict[str, str]) -> _Listing:
    from genai_prices.data_snapshot import get_snapshot

    try:
        provider, model = get_snapshot().find_provider_model(source.model, None, source.provider_id, None)
    except LookupError:
        return _Listing(None, math.inf, _edition())
    now = datetime.now(UTC)
    # As in genai-prices, a host that resells another's model does not take over its variants.
    own = any(model is listed for listed in provider.models)
    prices = {k: v for k, v in vars(model.get_prices(now, variant if own else None)).items() if v is not None}
    conditions = [*(model.prices if isinstance(model.prices, list) else ()), *(model.price_variants or ())]
    until = min((_next_change(each.constraint, now) for each in conditions), default=math.inf)
    return _Listing(_card(prices, source.factor), until, _edition())


def _card(prices: dict[str, Any], factor: float) -> RateCard:
    def rate(above: int, *names: str) -> float:
        price = next((prices[f"{name}_mtok"] for name in names if f"{name}_mtok" in prices), 0)
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return float(reached[-1] if reached else getattr(price, "base", price)) * factor

    steps = {0} | {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    tiers = tuple(
        Rates(
            above,
            rate(above, "input"),
            rate(above, "output"),
            rate(above, "cache_read", "input"),
            rate(above, "cache_write", "input"),
            rate(above, "cache_write_1h", "cache_write", "input"),
        )
        for above in sorted(steps)
    )
    per_search = float(prices.get("web_searches_kcount", SEARCH_FEE * 1000)) / 1000
    return RateCard(tiers, per_search, float(prices.get("requests_kcount", 0)) / 1000)


def _next_change(constraint: Any, now: datetime) -> float:
    """When a dated or off-peak price next starts or ends."""
    if hasattr(constraint, "start_date"):
        moments = [datetime.combine(constraint.start_date, datetime.min.time(), UTC)]
    elif constraint is not None:
        moments = [
            datetime.combine(now.date() + timedelta(days), edge, edge.tzinfo or UTC)
            for edge in (constraint.start_time, constraint.end_time)
            for days in (-1, 0, 1)
        ]
    else:
        moments = []
    return min((moment.timestamp() for moment in moments if moment > now), default=math.inf)


def unpriced_note(model: str) -> str:
    return f"No price is known for {model}. Set one, in USD per million tokens: `%llm price {model} IN,OUT`."
