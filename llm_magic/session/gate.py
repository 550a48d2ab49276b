"""Admits the calls to one provider's model as fast as it will take them.

A call needs a slot. There is no end of slots until the first 429. From then on an answered call hands its
slot to the next, a refused call loses it, and new slots are added at a fraction of the rate at which calls
get through. That one rule finds a limit on requests, on tokens or on concurrency, without knowing which.
"""

import asyncio
import math
from collections import deque
from time import monotonic

from llm_magic.adapters.config import ProviderConfig
from llm_magic.core.completion import Draft
from llm_magic.core.errors import RateLimited
from llm_magic.session.cadence import Cadence
from llm_magic.session.pace import Pace

# Told to wait longer than this, a user would rather hear of it.
LONGEST_WAIT = 120.0
# Retry-After is in whole seconds, so the true wait may be this much shorter.
ROUNDING = 1.0
# New slots per call that gets through. At a limit each is refused, so this is also the 429s per answer.
_LEAST_HEADROOM, _MOST_HEADROOM = 0.25, 1.5
# The answers and the seconds, at least, between two changes of headroom.
_ROUND_ANSWERS, _ROUND_SECONDS = 40, 0.5
_LONGEST_GAP = 4.0
# After a pause of this length, what the gate has learned is out of date.
_IDLE_SECONDS = 2.0
_HEADER_SECONDS = 0.01
_TIMER_SECONDS = 0.002


class Gate:
    """It lives on the private loop."""

    def __init__(self, config: ProviderConfig) -> None:
        self.pace = Pace(config)
        self.answered = 0
        self.in_flight = 0
        self._line: deque[tuple[asyncio.Future[None], int]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._left_at = self._read_at = self._closed_until = 0.0
        self._open(0.0)

    def _open(self, now: float) -> None:
        self._slots = math.inf
        # When the latest calls that were not refused started.
        self._starts: deque[float] = deque(maxlen=256)
        self._opened_at = self._added_at = self._admitted_at = now
        self._added_since_refusal = self._refused_in_a_row = 0
        self._headroom = 1.0
        # Answers a second, and until a round has measured that, the seconds between accepted calls.
        self._rate = self._first_gap = 0.0
        self._round = (now, self.answered)
        self._spacing = 0.0
        self._cadence = Cadence()

    async def enter(self, tokens: int) -> None:
        """Wait for this call's turn. `tokens` is a guess at its input plus output."""
        now = monotonic()
        if not self._line and now >= self._closed_until:
            if not self.in_flight and now - self._left_at > _IDLE_SECONDS:
                self._open(now)
            if self.in_flight < self._slots and not (self.pace.is_set or self._spacing or self._cadence.gap):
                self.in_flight += 1
                self._starts.append(now)
                return
        turn = asyncio.get_running_loop().create_future()
        self._line.append((turn, tokens))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # its turn came at the same moment
                self.in_flight -= 1
                self.pace.count(-tokens, monotonic())
            self._admit()
            raise

    def leave(self, unforeseen_tokens: int, draft: Draft, error: BaseException | None) -> None:
        """Follows each `enter` that returned, however the call ended."""
        now = self._left_at = monotonic()
        self.in_flight -= 1
        if self.pace.per_token:
            self.pace.count(unforeseen_tokens, now)
        if error is None:
            self.answered += 1
            self._refused_in_a_row = 0
            if now - self._read_at > _HEADER_SECONDS and draft.headers is not None:
                self._read_at = now
                self.pace.read(draft.headers, draft.usage, self.in_flight)
            if self._slots != math.inf:
                self._cadence.answered(draft.started)
                self._review(now)
        elif isinstance(error, RateLimited) and error.retryable:
            self._refused(error.retry_after or 0.0, now)
        if self._line:
            self._admit()

    def _refused(self, retry_after: float, now: float) -> None:
        if self._slots == math.inf:
            self._slots, self._added_at = self.in_flight, now
        else:
            self._slots = max(self._slots - 1, 0)
        self._added_since_refusal = 0
        self._cadence.refused()
        if self._starts:
            self._starts.pop()
        # The longer nothing has got through, the further apart are the calls that ask again.
        if self._starts:
            self._spacing = min((now - self._starts[-1]) / 5, _LONGEST_GAP)
            self._first_gap = (now - self._starts[0]) / len(self._starts)
        else:
            self._spacing = min((now - self._opened_at) / 2 + 0.02, _LONGEST_GAP)
        # One refusal holds up its own call. Where call after call is refused, the wait is meant for all.
        self._refused_in_a_row += not self.in_flight
        if self._refused_in_a_row > 3 and retry_after <= LONGEST_WAIT:
            self._closed_until = now + retry_after - ROUNDING

    def _review(self, now: float) -> None:
        """Ask for fewer 429s for as long as that costs no answers.

        It does cost answers where 429s come at random, whatever the pace. So those never slow a run much.
        """
        began, answered = self._round
        if self.answered - answered < _ROUND_ANSWERS or now - began < _ROUND_SECONDS:
            return
        self._round = (now, self.answered)
        rate = (self.answered - answered) / (now - began)
        if rate >= 0.9 * self._rate:
            if rate < 1.15 * self._rate or not self._rate:
                self._headroom = max(_LEAST_HEADROOM, self._headroom * 0.7)
            self._rate = (self._rate + rate) / 2 if self._rate else rate
        elif self._headroom < _MOST_HEADROOM and rate > self._rate / 3:
            self._headroom = min(_MOST_HEADROOM, self._headroom * 2)
        else:  # the limit itself is lower now
            self._rate = rate

    def _next_slot(self) -> float:
        gap = (1 / self._rate if self._rate else self._first_gap) / self._headroom
        # While new slots are accepted, they come ever faster.
        return self._added_at + min(gap, _LONGEST_GAP) / (1 + self._added_since_refusal)

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now = monotonic()
        while self._line:
            turn, tokens = self._line[0]
            if turn.cancelled():
                self._line.popleft()
                continue
            is_full = self.in_flight >= self._slots
            due = max(self._closed_until, self.pace.due, self._next_slot() if is_full else 0.0)
            on_beat = self._starts[-1] + self._cadence.gap if self._starts else 0.0
            if (wait := max(due, on_beat, self._admitted_at + self._spacing) - now) > 0:
                self._timer = turn.get_loop().call_later(max(wait, _TIMER_SECONDS / 2), self._admit)
                return
            if is_full:
                self._slots += 1
                self._added_since_refusal += 1
                self._added_at = max(due, now - _TIMER_SECONDS)
            self._line.popleft()
            self.in_flight += 1
            self._starts.append(now)
            self._admitted_at = now
            self._spacing = self._spacing / 2 if self._spacing > _TIMER_SECONDS else 0.0
            self.pace.start(tokens, now)
            turn.set_result(None)
