"""What a search has measured so far, and what that says of the cost of any mix.

A mix here is a tuple with one candidate's number for each layer. The rows are cut into blocks that double
in size, and every mix goes through the same blocks in the same order, so scores are always paired.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from llm_magic.experiments.scores import Floats, filled, worst

Choice = tuple[int, ...]
Choices = npt.NDArray[np.intp]

# A weak mix is dropped after this many rows, or up to twice as many.
SMALLEST_BLOCK = 16


class Measured(NamedTuple):
    """One mix on some rows."""

    scores: Floats
    # For each layer that is searched, and last for the rest of the pipeline.
    costs: Floats
    judge_cost: float


class Evidence:
    def __init__(self, sizes: Sequence[int], rows: int, smallest_block: int) -> None:
        self.sizes = sizes
        self.ends = [rows]
        while self.ends[0] >= 2 * smallest_block:
            self.ends.insert(0, self.ends[0] // 2)
        self.runs: dict[Choice, list[Measured]] = {}
        self.failed: set[Choice] = set()

    def depth(self, mix: Choice) -> int:
        """How many blocks the mix has been through."""
        return len(self.runs.get(mix, ()))

    @property
    def deepest(self) -> int:
        return max(map(len, self.runs.values()), default=0)

    def rows(self, depth: int) -> int:
        return self.ends[depth - 1] if depth else 0

    def blocks(self) -> list[tuple[list[Choice], Floats]]:
        """For each block, the mixes that ran on it and a line of scores for each."""
        floor = worst(np.concatenate([run.scores for runs in self.runs.values() for run in runs]))
        blocks = []
        for block in range(self.deepest):
            mixes = [mix for mix, runs in self.runs.items() if len(runs) > block]
            blocks.append((mixes, filled(np.array([self.runs[mix][block].scores for mix in mixes]), floor)))
        return blocks

    def scores(self) -> dict[Choice, Floats]:
        lines: dict[Choice, list[Floats]] = {mix: [] for mix in self.runs}
        for mixes, scores in self.blocks():
            for mix, line in zip(mixes, scores, strict=True):
                lines[mix].append(line)
        return {mix: np.concatenate(parts) for mix, parts in lines.items()}


class Costs:
    """The cost of a row. It is measured for a mix that has run, and otherwise summed over its layers."""

    def __init__(self, evidence: Evidence) -> None:
        # Rows differ in length, so a mix that ran on the first blocks only is corrected by how much
        # dearer the later ones proved for the mixes that ran on both.
        reach = [float(evidence.ends[0])]
        for block in range(1, evidence.deepest):
            deep = [runs for runs in evidence.runs.values() if len(runs) > block]
            before = sum(run.costs.sum() for runs in deep for run in runs[:block])
            here = sum(runs[block].costs.sum() for runs in deep)
            reach.append(reach[-1] * (1 + here / before) if before else evidence.ends[block])
        rows = np.array(reach) * evidence.rows(evidence.deepest) / reach[-1]

        layers = np.arange(len(evidence.sizes) + 1)
        spent, served = np.zeros((2, len(layers), max(evidence.sizes)))
        self._measured: dict[Choice, float] = {}
        judged = 0.0
        for mix, runs in evidence.runs.items():
            costs = np.sum([run.costs for run in runs], axis=0)
            spent[layers, (*mix, 0)] += costs
            served[layers, (*mix, 0)] += rows[len(runs) - 1]
            judged += sum(run.judge_cost for run in runs)
            self._measured[mix] = float(costs.sum() / rows[len(runs) - 1])
        self.by_candidate: Floats = spent / np.maximum(served, 1e-9)
        self.judge = judged / float(served[-1, 0])

    def by_layer(self, mixes: Choices) -> Floats:
        return self.by_candidate[np.arange(mixes.shape[1]), mixes]

    def of(self, mix: Choice) -> float:
        if mix in self._measured:
            return self._measured[mix]
        return float(self.summed(np.array([mix]))[0])

    def summed(self, mixes: Choices) -> Floats:
        return np.asarray(self.by_layer(mixes).sum(axis=1) + self.by_candidate[-1, 0])
