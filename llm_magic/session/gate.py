"""Paces the calls to one provider's model, within its stated limits and the ones that it reveals."""

import asyncio
import time

from llm_magic.adapters.config import ProviderConfig
from llm_magic.core.completion import Draft
from llm_magic.core.errors import RateLimited


class Gate:
    def __init__(self, config: ProviderConfig) -> None:
        self.config = config
        self.answered = 0
        self._next = 0.0

    async def enter(self, tokens: int) -> None:
        """Wait for this call's turn. `tokens` is a guess at its input plus output."""
        requests, allowed = self.config.requests_per_minute, self.config.tokens_per_minute
        now = time.monotonic()
        turn = max(now, self._next)
        self._next = turn + max(60 / requests if requests else 0, 60 * tokens / allowed if allowed else 0)
        if turn > now:
            await asyncio.sleep(turn - now)

    def leave(self, tokens: int, draft: Draft, error: BaseException | None) -> None:
        """Follows each `enter` that returned, however the call ended."""
        if error is None:
            self.answered += 1
        elif isinstance(error, RateLimited):
            self._next = max(self._next, time.monotonic() + min(error.retry_after or 0, 120))
