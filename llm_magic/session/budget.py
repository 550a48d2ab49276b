"""A hard cap on what a kernel pays: reserve a call's highest cost, send it, settle."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from llm_magic.core.errors import BudgetExceeded, ConfigError
from llm_magic.core.money import dollars, total_dollars

DEFAULT_CAP = 10.0


class Budget:
    """`reserve` and `settle` run on the private loop alone, so they need no lock."""

    def __init__(self) -> None:
        self.cap: float | None = DEFAULT_CAP
        self.set_by_user = False
        self.spent = 0.0
        self.unpriced = 0
        # What calls whose cost is an estimate may have cost beyond it. It is kept clear of the cap.
        self.margin = 0.0
        self.advice = "Raise it with `%llm budget N`, or lift it with `%llm budget off`."
        self.reserved = 0.0
        self._open = 0
        self._waiting: deque[tuple[asyncio.Future[None], float]] = deque()

    def __repr__(self) -> str:
        cap = "no cap" if self.cap is None else f"a cap of {dollars(self.cap)}"
        return f"Paid {total_dollars(self.spent, self.unpriced)} in this kernel, with {cap}."

    def set(self, cap: float | None) -> None:
        self.cap = None if cap is None else _amount(cap)
        self.set_by_user = True

    @contextmanager
    def limited(self, amount: float, advice: str) -> Iterator[None]:
        """Allow `amount` more inside the block. A cap that the user set still holds."""
        before = (self.cap, self.set_by_user, self.advice)
        cap = self.spent + self.margin + _amount(amount)
        if self.cap is None or cap < self.cap or not self.set_by_user:
            self.cap, self.advice = cap, advice
        self.set_by_user = True
        try:
            yield
        finally:
            self.cap, self.set_by_user, self.advice = before

    async def reserve(self, most: float | None, model: str) -> float:
        """Wait until `most` fits, and return what to hand to `settle`. None is an unknown price."""
        if most is None and self.set_by_user and self.cap is not None:
            raise BudgetExceeded(
                f"{model} has no known price, so the budget cannot cover it. Give it one with "
                f"`%llm price {model} IN,OUT` (USD per million tokens), or run `%llm budget off`."
            )
        if not most or self.cap is None or (most <= self.free and not self._waiting):
            return self.hold(most or 0.0)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((turn, most))
        self._grant()
        try:
            await turn
        except asyncio.CancelledError:
            granted = not turn.cancelled() and turn.exception() is None
            self.settle(most if granted else 0.0, 0.0)
            raise
        return most

    @property
    def free(self) -> float:
        """What is neither spent nor reserved."""
        return math.inf if self.cap is None else self.cap - self.spent - self.margin - self.reserved

    def hold(self, amount: float) -> float:
        self.reserved += amount
        self._open += bool(amount)
        return amount

    def settle(self, reserved: float, paid: float) -> None:
        if math.isnan(paid):
            self.unpriced += 1
        else:
            self.spent += paid
        self._open -= bool(reserved)
        # Exactly zero when idle, so that rounding cannot build up.
        self.reserved = self.reserved - reserved if self._open else 0.0
        if self._waiting:
            self._grant()

    def _grant(self) -> None:
        """In order of arrival, so that a stream of small calls cannot starve a large one."""
        while self._waiting:
            turn, most = self._waiting[0]
            if turn.cancelled():
                pass
            elif self.cap is None or most <= self.free:
                self.hold(most)
                turn.set_result(None)
            elif self._open:
                return
            else:
                turn.set_exception(self._exceeded(most, self.cap))
            self._waiting.popleft()

    def _exceeded(self, most: float, cap: float) -> BudgetExceeded:
        which = "budget" if self.set_by_user else "default budget"
        held = f", with {dollars(self.margin)} held for calls that were cut off" if self.margin else ""
        return BudgetExceeded(
            f"The next call could cost up to {dollars(most)}, and {dollars(self.spent)} of the {which} of "
            f"{dollars(cap)} is spent{held}. {self.advice} A lower `--max-tokens` reserves less. "
            "Finished answers are kept."
        )


def _amount(value: object) -> float:
    try:
        amount = float(str(value).removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ConfigError(f"A budget is an amount in USD, such as 2.00, not `{value}`.")
    return amount
