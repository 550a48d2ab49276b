"""What the scores so far say of every mix, tried or not: a Bayesian linear regression.

A mix's score is the dearest mix's, plus a term for each candidate, for each pair of candidates, and for
the mix itself. Most terms are small and a few are large, so their priors have heavy tails.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from llm_magic.core.errors import InputError
from llm_magic.experiments.evidence import Choice, Choices, Evidence
from llm_magic.experiments.scores import Flags, Floats

# The usual size of each kind of term, as a share of the spread of the scores.
CANDIDATE_SCALE = 0.15
PAIR_SCALE = 0.005
MIX_SCALE = 0.003
# Two candidates that each hurt are the likeliest to interact.
PAIR_SHARE = 0.2
TAIL = 2.0
REFITS = 3


class Terms:
    """Which terms a mix has. The reference mix has only the first."""

    def __init__(self, sizes: Sequence[int], reference: Choice) -> None:
        singles = [
            (layer, n) for layer, size in enumerate(sizes) for n in range(size) if n != reference[layer]
        ]
        pairs = itertools.combinations(range(len(singles)), 2)
        self._layer, self._candidate = np.array(singles, np.intp).reshape(-1, 2).T
        self.first, self.second = (
            np.array([(a, b) for a, b in pairs if singles[a][0] != singles[b][0]], np.intp).reshape(-1, 2).T
        )
        self.singles = slice(1, 1 + len(singles))
        self.count = 1 + len(singles) + len(self.first)

    def of(self, mixes: Choices) -> Floats:
        single = mixes[:, self._layer] == self._candidate
        return np.hstack([np.ones((len(mixes), 1)), single, single[:, self.first] & single[:, self.second]])


class Belief:
    def __init__(self, evidence: Evidence, terms: Terms) -> None:
        self._terms = terms
        self._tried = {mix: number for number, mix in enumerate(evidence.runs)}
        blocks = [(np.array(mixes), scores) for mixes, scores in evidence.blocks()]
        seen = np.concatenate([scores.ravel() for _, scores in blocks])
        if not seen.size:
            raise InputError("`score` gave no number for any row, so there is nothing to search for.")
        self._centre = float(seen.mean())
        self._spread = float(seen.std()) or abs(self._centre) or 1.0
        self._learn_noise(blocks)

        size = terms.count + len(self._tried)
        precision, pull = np.zeros((size, size)), np.zeros(size)
        self._blocks = []
        for mixes, scores in blocks:
            rows, design = scores.shape[1], self.design(mixes)
            inverse = np.linalg.inv(self._covariance(mixes, mixes))
            self._blocks.append((mixes, design, inverse, rows))
            if rows:
                weighted = design.T @ inverse * rows
                precision += weighted @ design
                pull += weighted @ (scores.mean(axis=1) - self._centre)
        self._fit(precision, pull)

    def _learn_noise(self, blocks: list[tuple[Choices, Floats]]) -> None:
        """Two mixes differ on a row by chance, and more so for each layer in which they differ."""
        moments, sums = np.zeros((2, 2)), np.zeros(2)
        for mixes, scores in blocks:
            if len(mixes) > 1 and scores.shape[1] > 1:
                one, other = np.triu_indices(len(mixes), 1)
                covariance = np.cov(scores)
                halves = (covariance[one, one] + covariance[other, other]) / 2 - covariance[one, other]
                apart = np.stack(
                    [np.ones(len(one)), mixes.shape[1] - _shared_layers(mixes, mixes)[one, other]]
                )
                weight = (scores.shape[1] - 1) / len(mixes)
                moments += weight * apart @ apart.T
                sums += weight * apart @ halves
        per_layer = max(0.0, float(np.linalg.lstsq(moments, sums, rcond=1e-6)[0][1]))
        per_layer = min(per_layer, 0.9 * sums[0] / (moments[0, 1] or 1))
        own = (sums[0] - per_layer * moments[0, 1]) / (moments[0, 0] or 1)
        # A few rows that all agree do not show that there is no noise.
        rows = sum(scores.shape[1] for _, scores in blocks)
        self._own_noise, self._layer_noise = own + 2 * self._spread**2 / rows, per_layer

    def _covariance(self, these: Choices, those: Choices) -> Floats:
        """Of two mixes' scores on one row."""
        shared = _shared_layers(these, those)
        same = shared == these.shape[1]
        return np.asarray(self._spread**2 + self._layer_noise * shared + self._own_noise * same)

    def _fit(self, precision: Floats, pull: Floats) -> None:
        terms, spread = self._terms, self._spread
        scale = np.full(len(pull), (MIX_SCALE * spread) ** 2)
        scale[0], scale[terms.singles] = (10 * spread) ** 2, (CANDIDATE_SCALE * spread) ** 2
        pairs = slice(terms.singles.stop, terms.count)
        scale[pairs] = (PAIR_SCALE * spread) ** 2
        prior = 9 * scale
        for _ in range(REFITS):
            self._covariances = np.linalg.inv(precision + np.diag(1 / prior))
            self._means = self._covariances @ pull
            squares = self._means**2 + self._covariances.diagonal()
            sizes = np.abs(self._means[terms.singles])
            scale[pairs] = (PAIR_SCALE * spread) ** 2 + PAIR_SHARE**2 * sizes[terms.first] * sizes[
                terms.second
            ]
            prior = (TAIL * scale + squares) / (TAIL + 1)

    def design(self, mixes: Choices) -> Floats:
        own = np.zeros((len(mixes), len(self._tried)))
        for row, mix in enumerate(map(tuple, mixes.tolist())):
            if mix in self._tried:
                own[row, self._tried[mix]] = 1
        return np.hstack([self._terms.of(mixes), own])

    def expected(self, mixes: Choices) -> Floats:
        return self._centre + self.design(mixes) @ self._means

    def draws(self, shared_terms: npt.NDArray[np.float32], tried: Choices, count: int) -> Floats:
        """Scores that the mixes may really have, a line per draw. `tried` gives the places of the tried."""
        chance = np.random.default_rng(len(self._tried)).standard_normal((count, len(self._means)))
        root = np.linalg.cholesky((self._covariances + self._covariances.T) / 2)
        weights = self._means + chance @ root.T
        weights[:, 0] += self._centre
        scores = weights[:, : self._terms.count].astype(shared_terms.dtype) @ shared_terms.T
        scores[:, tried] += weights[:, self._terms.count :]
        return np.asarray(scores)

    def measurable(self, rows: int, layers: int) -> float:
        """About the least difference between two mixes that this many rows can show."""
        return float(2 * np.sqrt((2 * self._own_noise + layers * self._layer_noise) / rows))

    def gains(self, questions: Floats, mixes: Choices, to_run: Flags) -> Floats:
        """By mix and block, the share of the doubt in `questions` that running it that far would remove.

        A question is a line of `design`, or the difference of two. `to_run` is by mix and block too.
        """
        terms, whole = self.design(mixes), self._covariance(mixes[:1], mixes[:1]).item()
        doubts = ((questions @ self._covariances) * questions).sum(axis=1)
        signal, useful = np.zeros((2, *to_run.shape))
        for block, (there, design, inverse, rows) in enumerate(self._blocks):
            new = to_run[:, block]
            across = self._covariance(mixes[new], there)
            explained = across @ inverse
            news = terms[new] - explained @ design
            precision = rows / (whole - (explained * across).sum(axis=1))
            moved = news @ self._covariances
            signal[new, block] = precision * (moved * news).sum(axis=1)
            useful[new, block] = precision * ((moved @ questions.T) ** 2 / doubts).sum(axis=1)
        # A mix's blocks tell much the same thing, so each adds less than the one before.
        return np.asarray(useful.cumsum(axis=1) / (1 + signal.cumsum(axis=1)))


def _shared_layers(these: Choices, those: Choices) -> Floats:
    return np.asarray(sum(one[:, None] == other for one, other in zip(these.T, those.T, strict=True)))
