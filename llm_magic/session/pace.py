"""When the next call may start, by the limits that the user states and that a provider's headers state."""

import re
import time
from collections.abc import Mapping
from datetime import datetime

from llm_magic.adapters.config import ProviderConfig
from llm_magic.core.completion import Usage

# Timers fire late. So much lateness is made up for, and the stated minute is as much longer.
_CATCH_UP = 0.05
_MINUTE = 60 + _CATCH_UP
# No header slows calls further, so one that is wrong cannot stall a run.
_LONGEST_GAP = 10.0
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}

# What is counted, then the headers for its remainder, its limit, and when it is whole again.
_ALLOWANCES = [
    (counted, *(pattern.format(what=what, counted=counted) for what in ("remaining", "limit", "reset")))
    for pattern, kinds in {
        "x-ratelimit-{what}-{counted}": ("requests", "tokens"),
        "anthropic-ratelimit-{counted}-{what}": ("requests", "tokens", "input-tokens", "output-tokens"),
    }.items()
    for counted in kinds
]


class Pace:
    """Calls are spaced evenly, since providers enforce a minute's limit over much shorter times."""

    def __init__(self, config: ProviderConfig) -> None:
        self.per_token = _MINUTE / config.tokens_per_minute if config.tokens_per_minute else 0.0
        self._stated_gap = self._gap = (
            _MINUTE / config.requests_per_minute if config.requests_per_minute else 0.0
        )
        self.is_set = bool(self._gap or self.per_token)
        self._requests_due = self._tokens_due = 0.0

    @property
    def due(self) -> float:
        return max(self._requests_due, self._tokens_due)

    def start(self, tokens: int, now: float) -> None:
        self._requests_due = _kept_up(self._requests_due, now) + self._gap
        self.count(tokens, now)

    def count(self, tokens: int, now: float) -> None:
        """A number below zero gives back what a call was thought to need, and did not."""
        self._tokens_due = _kept_up(self._tokens_due, now) + tokens * self.per_token

    def read(self, headers: Mapping[str, str], usage: Usage, in_flight: int) -> None:
        """While an allowance is nearly used, go no faster than it refills."""
        gap = 0.0
        for counted, remaining, limit, reset in _ALLOWANCES:
            if remaining in headers:
                try:
                    left, whole = float(headers[remaining]), float(headers[limit])
                    share = _used(counted, usage)
                    # The calls in flight may have started since this was counted.
                    if left <= min(whole / 2, whole / 20 + share * (in_flight + 1)):
                        gap = max(gap, share * _seconds_until(headers[reset]) / (whole - left))
                except (KeyError, ValueError, ArithmeticError):
                    continue
        self._gap = max(self._stated_gap, min(gap, _LONGEST_GAP))
        self.is_set = bool(self._gap or self.per_token)


def _kept_up(due: float, now: float) -> float:
    return due if now - due < _CATCH_UP else now


def _used(counted: str, usage: Usage) -> int:
    if counted == "requests":
        return 1
    read = (usage.input_tokens or 0) - (usage.cache_read_tokens or 0)
    return read * (counted != "output-tokens") + (usage.output_tokens or 0) * (counted != "input-tokens")


def _seconds_until(reset: str) -> float:
    """OpenAI writes a duration, such as 6m0s, and Anthropic a time that may be rounded up to a second."""
    if "T" in reset:
        return datetime.fromisoformat(reset).timestamp() - time.time() - 1
    spans = re.findall(r"([\d.]+)(ms|s|m|h)", reset[:40])
    return sum(float(number) * _SECONDS[unit] for number, unit in spans)
