"""Whether a call that has failed is tried again, and when."""

import random
from time import monotonic

from llm_magic.core.errors import ProviderError, RateLimited
from llm_magic.session.gate import LONGEST_WAIT, Gate

DEFAULT_RETRIES = 3
# How long a row goes on while nothing gets through: past a minute's window, where the server has answered
# before and does not say when it will again.
SHORT_PATIENCE, LONG_PATIENCE = 10.0, 75.0
_LONGEST_CALL = 600.0


class Retries:
    """For one call, from its first failure on."""

    def __init__(self, allowed: int | None, gate: Gate, patient: bool) -> None:
        self._allowed = DEFAULT_RETRIES if allowed is None else allowed
        self._gate = gate
        self._patient = patient
        self._failures = self._refusals = 0
        self._answered, self._moved_at = gate.answered, monotonic()

    def wait_after(self, error: ProviderError) -> float | None:
        """The seconds until the next attempt, or None where there is none."""
        if not error.retryable or not self._allowed:
            return None
        if error.retry_after and error.retry_after > LONGEST_WAIT:
            _add(error, f"It asks for a wait of {error.retry_after:,.0f} s. Try again then.")
            return None
        if isinstance(error, RateLimited):
            return self._wait_for_limit(error)
        self._failures += 1
        return _delay(error, self._failures) if self._failures <= self._allowed else None

    def _wait_for_limit(self, error: RateLimited) -> float | None:
        """While other calls get through, a 429 is only a queue, and uses up no retry."""
        gate, now = self._gate, monotonic()
        if gate.answered > self._answered:
            self._answered, self._moved_at, self._refusals = gate.answered, now, 0
        # A call that is still in flight may be getting through, or be a slow refusal.
        is_stuck = not gate.in_flight or now - self._moved_at > _LONGEST_CALL
        self._refusals += is_stuck
        if not self._patient:
            return _delay(error, self._refusals) if self._refusals <= self._allowed else None
        patience = LONG_PATIENCE if gate.answered and error.retry_after is None else SHORT_PATIENCE
        if is_stuck and now - self._moved_at > patience + (error.retry_after or 0) * self._allowed:
            _add(
                error,
                f"No call has got through for {now - self._moved_at:.0f} s. "
                "Check the account's rate limits, or try again later.",
            )
            return None
        return error.retry_after or 0.0  # the gate spaces the attempts


def _delay(error: ProviderError, failures: int) -> float:
    if error.retry_after is not None:
        return error.retry_after
    return min(8.0, 0.5 * 2.0 ** max(failures - 1, 0)) * random.uniform(0.75, 1.0)


def _add(error: ProviderError, advice: str) -> None:
    error.args = (f"{str(error).removesuffix('.')}. {advice}",)
