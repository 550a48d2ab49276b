"""Gives a search its measurements: runs the real pipeline under one mix, on some of the data.

The search counts in units. A unit is a row where scores are per row, a batch of rows where the score is
one number, and a repeat of the whole run where the data has too few rows to be split.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from llm_magic.core.errors import BudgetExceeded, ConfigError, InputError
from llm_magic.core.money import dollars
from llm_magic.experiments.evidence import SMALLEST_BLOCK, Choice, Evidence, Measured
from llm_magic.experiments.mixes import Mix, check_runnable, read_choice, read_mix, with_default_model
from llm_magic.experiments.scores import row_count
from llm_magic.experiments.trial import Experiment, Report, Trial, in_words, total
from llm_magic.session.loop import block_on
from llm_magic.session.options import LayerOptions
from llm_magic.session.prices import RateCard, unpriced_note
from llm_magic.session.session import current

MOST_CANDIDATES = 64
FEWEST_ROWS = 8
REPEATS = 16
# Batches and repeats are large, so a first look takes only this many of them.
FIRST_LOOK = 2
BATCHES = 12
LARGEST_BATCH = 50

Candidates = dict[str, list[LayerOptions]]


def read_candidates(written: Any) -> Candidates:
    if not isinstance(written, Mapping) or not written:
        raise InputError('Give each layer\'s candidates, such as {"triage": [small, big]}.')
    candidates: Candidates = {}
    for layer, listed in written.items():
        choices = [listed] if isinstance(listed, str | Mapping) else listed
        if not pd.api.types.is_list_like(choices) or not (choices := list(choices)):
            raise InputError(f"Layer `{layer}` needs a list of at least one model.")
        own = candidates[layer] = []
        for choice in choices:
            check_runnable(read_mix({layer: choice}))
            if (options := read_choice(layer, choice)) not in own:
                own.append(options)
    if (count := sum(map(len, candidates.values()))) > MOST_CANDIDATES:
        raise InputError(
            f"{count} candidates in all are more than the limit of {MOST_CANDIDATES}. List fewer."
        )
    return candidates


def _card(layer: str, options: LayerOptions) -> RateCard | None:
    """A model with no price is refused before anything is paid. A gateway may list one of its own."""
    settings = current().settings
    resolved = settings.resolve(layer, {layer: options})[1]
    card = RateCard.of(resolved.price) if resolved.price else current().rate_card(str(resolved.model))
    provider, _, model = str(resolved.model).partition("/")
    if card is None and not block_on(lambda: settings.connection(provider).reported_price(model)):
        raise ConfigError(f"A search weighs costs. {unpriced_note(str(resolved.model))}")
    return card


class Measurer:
    def __init__(
        self,
        experiment: Experiment,
        candidates: Candidates,
        data: Any,
        holdout: float,
        seed: int,
        report: Report,
    ) -> None:
        self.errors: dict[Choice, BaseException] = {}
        self.called: dict[str, None] = {}
        self.notes: list[str] = []
        self._experiment, self._candidates, self._data = experiment, candidates, data
        self._holdout, self._report = holdout, report
        cards = [_card(layer, options) for layer, own in candidates.items() for options in own]
        self._output_rate = max((card.tiers[0].output for card in cards if card), default=0.0)
        self._order = np.random.default_rng(seed).permutation(row_count(data) or 0)
        self._numbers: dict[Choice, int] = {}
        self._trials: dict[tuple[Choice, int, int], Trial] = {}
        self._paid = 0.0
        # Rows to a unit. None where a unit is a repeat.
        self._batch: int | None = 1 if len(self._order) >= FEWEST_ROWS else None

    def start(self) -> Evidence:
        """Looks at a first score, which tells whether it is one number or one for each row."""
        evidence = self._evidence()
        if self._batch:
            for rank in range(max(evidence.sizes)):
                mix = tuple(min(rank, size - 1) for size in evidence.sizes)
                trial = self._trials[mix, 0, evidence.ends[0]] = self._trial(mix, 0, evidence.ends[0])
                if not trial.error:
                    if not isinstance(trial.score, pd.Series):
                        self._batch = max(2, min(LARGEST_BATCH, len(self._order) // BATCHES))
                        self.notes.append(
                            f"The score is one number, so it is the mean over batches of {self._batch} rows."
                        )
                    break
        return self._evidence()

    def _evidence(self) -> Evidence:
        units = len(self._order) // self._batch if self._batch else REPEATS
        self.held_out = min(max(1, round(units * self._holdout)), units - 2)
        self._searched = units - self.held_out
        self.unit_name = "rows" if self._batch else "repeats"
        self.units_per_run = len(self._order) / self._batch if self._batch else 1
        sizes = [len(own) for own in self._candidates.values()]
        return Evidence(sizes, self._searched, SMALLEST_BLOCK if self._batch == 1 else FIRST_LOOK)

    def rows_in(self, units: int) -> int:
        return units * (self._batch or 1)

    def mix(self, choice: Choice) -> Mix:
        chosen = zip(self._candidates.items(), choice, strict=True)
        return with_default_model({layer: own[number] for (layer, own), number in chosen})

    def spent(self) -> float:
        """What the search has cost had nothing been stored before it, so that a second run stops where
        the first did."""
        return max(math.fsum(self._experiment.purchases.values()), self._paid)

    def allowance(self, budget: float) -> float:
        """A call is only sent where its longest answer fits the budget, so the last of it cannot be used."""
        longest = max((limit for _, limit in self._experiment.purchases), default=0)
        return budget - min(budget / 2, longest * self._output_rate / 1e6)

    def check(self, mix: Choice, searched: int) -> Measured | None:
        measured = self.measure(mix, range(self._searched, self._searched + min(self.held_out, searched)))
        if measured is None:
            self.notes.append(f"A mix failed on the held-out {self.unit_name}. {in_words(self.errors[mix])}")
        return measured

    def measure(self, mix: Choice, units: range) -> Measured | None:
        by_row, size = self._batch == 1, self._batch or 1
        spans = [(units.start, units.stop)] if by_row else [(n * size, (n + 1) * size) for n in units]
        layers = list(self._candidates)
        rest = layers.index("default") if "default" in layers else len(layers)
        scores, costs, judge_cost = [], np.zeros(len(layers) + 1), 0.0
        for start, stop in spans:
            trial = self._trials.pop((mix, start, stop), None) or self._trial(mix, start, stop)
            if trial.error:
                self.errors[mix] = trial.error
                return None
            if not by_row:
                scores.append(float(np.mean(trial.score)))
            elif isinstance(trial.score, pd.Series) and trial.score.index.equals(pd.RangeIndex(stop - start)):
                scores += trial.score.tolist()
            else:
                raise InputError(
                    "`score` must give a value for each row that the pipeline was given, or a Series on the "
                    "data's index. The search passes a part of the data each time."
                )
            for layer, cost in zip(trial.calls["layer"], trial.calls["known_cost"], strict=True):
                self.called[layer] = None
                costs[layers.index(layer) if layer in layers else rest] += cost
            judge_cost += total(trial.judge_calls, "cost")
        return Measured(np.array(scores, float), costs, judge_cost)

    def _trial(self, mix: Choice, start: int, stop: int) -> Trial:
        number = self._numbers.setdefault(mix, len(self._numbers) + 1)
        self._report(f"Searching · mixes tried: {len(self._numbers):,} · cost {dollars(self.spent())}")
        data, repeat = (
            (_part(self._data, np.sort(self._order[start:stop])), 0) if self._batch else (self._data, start)
        )
        trial = self._experiment.run(f"search {number}", self.mix(mix), data, repeat)
        self._paid += trial.calls["known_paid"].sum() + trial.judge_calls["known_paid"].sum()
        if isinstance(trial.error, KeyboardInterrupt | BudgetExceeded):
            raise trial.error
        return trial


def _part(data: Any, positions: Any) -> Any:
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[positions]
    return data[positions] if isinstance(data, np.ndarray) else [data[position] for position in positions]
