"""Keeps the same request from being on its way twice, in this process or in any that shares the store."""

import asyncio
from time import monotonic

from llm_magic.core.completion import Draft
from llm_magic.store.claims import Claims

# How long to wait for another process, which may have been suspended.
PATIENCE = 900.0
_POLL_SECONDS = 0.02


class Flights:
    """It lives on the private loop."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        # Each request on its way, with the identical ones that wait for it.
        self._waiting: dict[bytes, list[asyncio.Future[None]]] = {}

    async def begin(self, key: bytes, draft: Draft) -> None:
        """Wait until nobody else is sending this request. Its answer may be stored by then."""
        while key in self._waiting:
            landed = asyncio.get_running_loop().create_future()
            self._waiting[key].append(landed)
            await landed
        self._waiting[key] = []
        if self._claims.take(key):
            return
        draft.activity = "Waiting for another kernel that asks the same"
        deadline = monotonic() + PATIENCE
        try:
            while not self._claims.take(key) and monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        except asyncio.CancelledError:
            self.end(key, is_answered=False)
            raise
        finally:
            draft.activity = ""

    def end(self, key: bytes, *, is_answered: bool) -> None:
        """Follows each `begin` that returned."""
        self._claims.drop(key, once_written=is_answered)
        for landed in self._waiting.pop(key):
            if not landed.done():
                landed.set_result(None)
