"""Finds the least time that a provider wants between two calls, where it allows no burst at all."""

import itertools
from collections import deque

_REMEMBERED, _ENOUGH_SEEN = 32, 4
# Calls this close are a burst, for all that a timer can tell.
_LEAST_GAP = 0.002
# A longer gap may only show that slow calls went one at a time.
_LONGEST_GAP = 1.0
_MARGIN = 1.02
# After a refusal the gap holds for so many answers. Over the next ones it shrinks to nothing.
_HOLDING, _SHRINKING = 12, 20


class Cadence:
    """After a refusal, calls keep the least gap that was answered lately: none, where bursts get through.

    A refusal while the gap holds does not prolong the hold, so random 429s cannot make it grow for ever.
    """

    def __init__(self) -> None:
        self.gap = 0.0
        self._starts: deque[float] = deque(maxlen=_REMEMBERED)
        self._answers_left = 0

    def answered(self, started: float) -> None:
        self._starts.append(started)
        if self._answers_left:
            self._answers_left -= 1
            self._set_gap()

    def refused(self) -> None:
        if self._answers_left < _SHRINKING:
            self._answers_left = _HOLDING + _SHRINKING
            self._set_gap()

    def _set_gap(self) -> None:
        if len(self._starts) >= _ENOUGH_SEEN:
            least = min(later - earlier for earlier, later in itertools.pairwise(sorted(self._starts)))
            share = min(self._answers_left / _SHRINKING, _MARGIN)
            self.gap = min(least, _LONGEST_GAP) * share if least > _LEAST_GAP else 0.0
