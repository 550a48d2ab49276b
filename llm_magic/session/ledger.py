"""Books each call in the store, and reports it, without content, to the `llm_magic.usage` logger."""

import asyncio
import itertools
import logging
import os
import time
from collections.abc import Callable

from llm_magic.core.completion import Usage
from llm_magic.core.money import dollars
from llm_magic.session.scope import Scope, new_id
from llm_magic.store.records import Call, Context
from llm_magic.store.store import Store

log = logging.getLogger("llm_magic.usage")

# A killed process loses the calls that finished within this time, at most.
FLUSH_SECONDS = 0.05
# How long an answer waits for another process's lock before it is handed over unstored.
LOCK_PATIENCE = 1.0


class Ledger:
    def __init__(self, store: Store, changed: Callable[[], None]) -> None:
        self.kernel = new_id()
        self._store = store
        self._changed = changed
        self._contexts: dict[tuple[str | None, ...], Context] = {}
        self._numbers = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._flush_by = 0.0

    def context(self, scope: Scope, phase: str, layer: str, provider: str, model: str) -> Context:
        labels = (scope.notebook, scope.cell, scope.run, scope.mix, phase, layer, provider, model)
        if labels not in self._contexts:
            # Random, so that processes need not agree on the next number.
            number = int.from_bytes(os.urandom(6))
            self._contexts.setdefault(labels, Context(number, time.time(), self.kernel, *labels))
        return self._contexts[labels]

    def book(
        self,
        context: Context,
        usage: Usage,
        cost: float,
        latency: float,
        *,
        stop_reason: str | None = None,
        replayed: bool = False,
        error: str | None = None,
        guessed: tuple[int, int] | None = None,
    ) -> None:
        """On the private loop."""
        now = time.time()
        guessed_input, guessed_output = guessed or (None, None)
        call = Call(
            context.id,
            next(self._numbers),
            now,
            usage.input_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.output_tokens,
            usage.reasoning_tokens,
            usage.cache_write_1h_tokens,
            usage.web_searches,
            cost,
            latency,
            stop_reason,
            int(replayed),
            error,
            guessed_input,
            guessed_output,
        )
        self._store.record(context, call)
        if now > self._flush_by:  # a busy loop is late with its timers
            self.flush()
        if self._timer is None:  # also for this call's answer, which is kept next
            self._schedule(FLUSH_SECONDS)
            if replayed:  # more are likely to follow
                self._store.database.read_on()
        if log.isEnabledFor(logging.INFO):
            _log(context, call)

    def _schedule(self, delay: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(delay, self.flush)
        self._flush_by = time.time() + delay

    def flush(self) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._timer = None
        database = self._store.database
        is_written = database.flush()
        if not is_written:
            self._schedule(FLUSH_SECONDS / 5 if database.locked else 1.0)
        if is_written or not database.locked:  # nobody should wait for a full disk
            self._store.claims.drop_answered()
        self._changed()

    async def commit(self) -> str | None:
        """Write now. Where that fails, the reason in words for the user."""
        database = self._store.database
        await asyncio.sleep(0)  # calls that end together share one transaction
        deadline = time.monotonic() + LOCK_PATIENCE
        self.flush()
        while self._timer and database.locked and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
            self.flush()
        if self._timer is None or database.problem is None:
            return None
        return (
            f"Not stored ({database.problem}). This kernel keeps it and tries again; "
            "LLM_MAGIC_HOME can name another folder."
        )


def _log(context: Context, call: Call) -> None:
    row = context._asdict() | call._asdict()
    for private in ("id", "started", "context", "number", "guessed_input", "guessed_output"):
        del row[private]
    row |= {
        "replayed": bool(call.replayed),
        "paid": 0.0 if call.replayed else call.cost,
        "estimated": call.guessed_input is not None,
    }
    log.info(
        "phase=%s layer=%s model=%s/%s input_tokens=%s output_tokens=%s cost=%s replayed=%s error=%s",
        *(
            context.phase,
            context.layer,
            context.provider,
            context.model,
            call.input_tokens,
            call.output_tokens,
        ),
        *(dollars(call.cost), row["replayed"], call.error),
        extra={"usage": row},
    )
