"""Runs a pipeline once under a mix, scores the result, and reads from the ledger what that cost."""

import copy
import inspect
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from llm_magic.core.errors import InputError
from llm_magic.experiments.ledger_frames import trial_run
from llm_magic.experiments.mixes import Mix
from llm_magic.experiments.scores import read_score
from llm_magic.experiments.usage import LABELS
from llm_magic.session.loop import complete
from llm_magic.session.scope import Scope, new_id
from llm_magic.session.session import current

# Takes a line that says how far an experiment is.
Report = Callable[[str], None]

SUMS = {
    "calls": "count(*)",
    "input_tokens": "total(input_tokens)",
    "cache_read_tokens": "total(cache_read_tokens)",
    "output_tokens": "total(output_tokens)",
    "known_cost": "total(cost)",
    "unpriced": "count(*) - count(cost)",
    "known_paid": "total(CASE WHEN replayed THEN 0.0 ELSE cost END)",
    "unpriced_paid": "total(NOT replayed AND cost IS NULL)",
    "errors": "count(error)",
}


@dataclass
class Trial:
    # A row per layer, phase and model, with SUMS: of the pipeline, and of the calls that scored it.
    calls: pd.DataFrame
    judge_calls: pd.DataFrame
    score: "float | pd.Series[float]"
    seconds: float
    error: BaseException | None


def total(calls: pd.DataFrame, what: str) -> float:
    """The "cost" or what was "paid": NaN where that includes a call with no price."""
    unpriced = calls["unpriced" if what == "cost" else "unpriced_paid"]
    return math.nan if unpriced.any() else math.fsum(calls[f"known_{what}"])


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Experiment:
    def __init__(self, role: str, pipeline: Callable[..., Any], score: Callable[..., Any] | None) -> None:
        if not callable(pipeline):
            raise InputError("The pipeline is a function that takes the data. Pass it without calling it.")
        if not (score is None or callable(score)):
            raise InputError("`score` is a function of the pipeline's result, and optionally of the data.")
        self.purchases: dict[tuple[bytes, int], float] = {}
        self._role, self._pipeline, self._score = role, pipeline, score
        self._session = current()
        self._cell = self._session.scope
        self._id, self._numbers = new_id()[:6], itertools.count(1)

    def run(self, name: str, mix: Mix, data: Any, repeat: int = 0) -> Trial:
        """A fault or an interrupt is returned in the trial, beside what had been paid until then."""
        own = self._scope(self._role, name, mix, repeat)
        judge = self._scope("judge", f"{name} (judge)", {}, repeat)
        score: float | pd.Series[float] = math.nan
        seconds, error = math.nan, None
        # Each run starts from the conversations as they are now, and leaves them so.
        chats, self._session.chats = self._session.chats, copy.deepcopy(self._session.chats)
        try:
            arguments = [] if data is None and _accepts(self._pipeline, 0) else [_own_copy(data)]
            started = time.perf_counter()
            with self._session.scoped(own):
                result = _finished(self._pipeline(*arguments))
            seconds = time.perf_counter() - started + own.time_saved
            if self._score:
                arguments = [result] if _accepts(self._score, 1) else [result, _own_copy(data)]
                with self._session.scoped(judge):
                    score = read_score(_finished(self._score(*arguments)), data)
        except (Exception, KeyboardInterrupt) as fault:
            error = fault
        finally:
            self._session.chats = chats
        return Trial(self._booked(own), self._booked(judge), score, seconds, error)

    def _scope(self, role: str, name: str, mix: Mix, repeat: int) -> Scope:
        cell = self._cell
        return Scope(
            notebook=cell.notebook,
            cell=cell.cell,
            run=trial_run(cell.run, role, self._id, next(self._numbers)),
            fresh=cell.fresh,
            mix=name,
            layers=mix,
            repeat=repeat,
            purchases=self.purchases,
        )

    def _booked(self, scope: Scope) -> pd.DataFrame:
        rows = self._session.store.database.query(
            f"SELECT {', '.join([*LABELS, *SUMS.values()])} FROM contexts JOIN calls ON context = id "
            "WHERE kernel = ? AND run = ? GROUP BY id ORDER BY started",
            [self._session.ledger.kernel, scope.run],
        )
        return pd.DataFrame(rows, columns=[*LABELS, *SUMS]).astype(dict.fromkeys(SUMS, "float64"))


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # a builtin with no signature
    return True


def _own_copy(data: Any) -> Any:
    """A pipeline may change its data, and the next mix must get the same."""
    copies = isinstance(data, pd.DataFrame | pd.Series | np.ndarray | list | tuple | dict)
    return copy.deepcopy(data) if copies else data


def _finished(value: Any) -> Any:
    async def awaited(pending: Awaitable[Any]) -> Any:
        return await pending

    return complete(awaited(value)) if inspect.isawaitable(value) else value
