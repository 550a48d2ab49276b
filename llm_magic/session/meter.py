"""What one model's calls can cost, and what they did."""

import math

from msgspec import structs

from llm_magic.core.completion import Draft, Usage
from llm_magic.core.errors import BrokenResponse, ProviderError, Timeout
from llm_magic.session.options import Price
from llm_magic.session.plan import Plan
from llm_magic.session.prices import PRICE_FIELDS, RateCard
from llm_magic.session.sizing import BYTES_PER_TOKEN, Size
from llm_magic.session.tools import is_function_dict

# What a provider-run tool is taken to use where the request sets it no limit, and to add to the input.
USES_OF_A_TOOL = 10
TOKENS_A_USE = 10_000
# How fast a model is taken to have written, where a call was cut off and nothing else is known.
TOKENS_A_SECOND = 50
# Fields that ask for one web search without naming a tool, at OpenAI and at OpenRouter.
_SEARCH_FIELDS = ("web_search_options", "plugins")
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")

Guess = tuple[int, int] | None


class Meter:
    def __init__(self, plan: Plan) -> None:
        self._prices = plan.session.prices
        self._source = plan.connection.price_source(plan.route.model)
        self._own = RateCard.of(plan.settings.price) if plan.settings.price else None
        self._listed_by_gateway: RateCard | None = None
        extra = plan.settings.extra or {}
        self._variant = tuple((name, str(extra[name])) for name in PRICE_FIELDS if name in extra)
        self._long_cache = "'1h'" in str(extra) or "'12h'" in str(extra)
        hosted = [*plan.toolbox.provider_tools]
        hosted += [t for t in extra.get("tools") or () if isinstance(t, dict) and not is_function_dict(t)]
        limits = [tool.get("max_uses") or extra.get("max_tool_calls") for tool in hosted]
        self._uses = sum(n if isinstance(n, int) and n > 0 else USES_OF_A_TOOL for n in limits)
        self._uses += sum(extra.get(field) is not None for field in _SEARCH_FIELDS)
        # A gateway may add a prompt of its own. What it has added so far is reserved from then on.
        self._unseen_input = 0
        # Over the answers so far: their output, and their input beyond what their size suggested.
        self._answers = self._output = self._extra_input = 0

    def use_gateway_price(self, price: tuple[float, float] | None) -> None:
        self._listed_by_gateway = RateCard.of(Price(*price)) if price else None

    def card(self, service_tier: str | None = None) -> RateCard | None:
        if self._own:
            return self._own
        variant = self._variant
        if service_tier and (variant or service_tier not in _STANDARD_TIERS):
            variant = tuple((dict(variant) | {"service_tier": service_tier}).items())
        return self._prices.card(self._source, variant) or self._listed_by_gateway

    def likely_tokens(self, size: Size, output_limit: int) -> int:
        """Input plus output. With no answer to go by, the call may use its whole limit."""
        if not self._answers:
            return size.likely + output_limit
        return max(1, size.likely + (self._extra_input + self._output) // self._answers)

    def most(self, size: Size, output_limit: int) -> float | None:
        card = self.card()
        if card is None:
            return None
        tokens = size.most + self._unseen_input + self._uses * TOKENS_A_USE
        return card.most(tokens, output_limit, self._uses, self._long_cache)

    def price(self, usage: Usage, guess: Guess, service_tier: str | None = None) -> float:
        card = self.card(service_tier)
        if card is None:
            return math.nan
        return card.cost(
            structs.replace(usage, input_tokens=guess[0], output_tokens=guess[1]) if guess else usage
        )

    def observe(self, usage: Usage, size: Size, written: int) -> Guess:
        """Take note of a finished call. Gives the counts to price it on, where it reported none."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return usage.input_tokens or size.likely, usage.output_tokens or written // BYTES_PER_TOKEN + 1
        if usage.input_tokens > size.most + self._unseen_input:
            self._unseen_input = usage.input_tokens - size.most
        self._answers += 1
        self._output += usage.output_tokens
        self._extra_input += usage.input_tokens - size.likely
        return None

    def guess_unfinished(
        self, draft: Draft, error: BaseException, size: Size, output_limit: int, seconds: float
    ) -> Guess:
        """The counts that an unfinished call may be billed for. None where it was rejected."""
        if not may_be_billed(draft, error):
            return None
        written = sum(map(len, draft.text)) + sum(map(len, draft.reasoning))
        output = max(draft.usage.output_tokens or 0, -(-written // BYTES_PER_TOKEN))
        if not written:  # an answer that is not streamed is written unseen, and so is some thinking
            usual = self._output // self._answers if self._answers else int(seconds * TOKENS_A_SECOND)
            output = max(output, min(usual, output_limit))
        likely_input = max(1, size.likely + self._extra_input // max(self._answers, 1))
        return draft.usage.input_tokens or likely_input, output


def may_be_billed(draft: Draft, error: BaseException) -> bool:
    if any(draft.text) or any(draft.reasoning) or draft.usage.input_tokens is not None:
        return True
    if not draft.sent or (draft.status or 200) >= 300:
        return False
    if "html" in (draft.headers or {}).get("content-type", ""):  # a proxy's page
        return False
    # Inside a 200, an error in place of the answer is a rejection too.
    is_stated = isinstance(error, ProviderError) and not isinstance(error, BrokenResponse | Timeout)
    return not (draft.status and is_stated)
