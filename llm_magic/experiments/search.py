"""Finds the cheapest mix that is good enough, by always buying the measurement that says most for its price.

Each step follows from the scores and costs so far, and from nothing else. So a search that is run again
asks for the same answers, and finds them stored.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from llm_magic.experiments.belief import Belief, Terms
from llm_magic.experiments.evidence import Choice, Choices, Costs, Evidence, Measured
from llm_magic.experiments.scores import Floats, change_interval, passes_or_fails

# Up to this many mixes are all weighed at each step. Of more, those near the leaders are.
MOST_WEIGHED = 4096
MOST_ROUNDS = 150
STEPS_A_ROUND = 4
DRAWS = 128
SURE = 0.99
# Before it settles, the search tries what it has ruled out on up to about this many rows.
SECOND_LOOK_ROWS = 100
CHALLENGERS = 24
# Between mixes this close in cost, the one that is surer to be good enough wins.
SAME_COST = 1.1
# The next block is opened once the search has spent this many times what the leader costs on it.
OPENING_FACTOR = 10
# Steps are charged this share of the spend so far, so that they grow, and few are needed.
STEP_FEE = 0.05
# Even a free row takes time, so it is weighed as if it cost this much.
FREE_ROW = 1e-9
# Costs that are not yet measured may turn out this much higher.
SAFETY = 1.1


@dataclass(frozen=True)
class Aim:
    """With neither set, a mix is good enough when it is not measurably worse than the best."""

    min_score: float | None = None
    tolerance: float | None = None


class Search:
    def __init__(
        self,
        evidence: Evidence,
        aim: Aim,
        measure: Callable[[Choice, range], Measured | None],
        spent: Callable[[], float],
    ) -> None:
        """`measure` runs a mix on some rows, and gives None where that failed."""
        self.evidence = evidence
        self._aim, self._measure, self._spent = aim, measure, spent
        self._working: list[list[int]] = []

    def open(self) -> None:
        """Try each candidate once: in mixes of equal rank, and alone where its mix failed."""
        sizes, runs = self.evidence.sizes, self.evidence.runs
        for rank in range(max(sizes)):
            self._run(tuple(min(rank, size - 1) for size in sizes), 1)
        for layer, size in enumerate(sizes):
            for candidate in range(size):
                if not any(mix[layer] == candidate for mix in runs):
                    self._run(_changed(next(iter(runs), (0,) * len(sizes)), layer, candidate), 1)

    def _run(self, mix: Choice, depth: int) -> None:
        evidence = self.evidence
        while (block := evidence.depth(mix)) < depth and mix not in evidence.failed:
            measured = self._measure(mix, range(evidence.rows(block), evidence.rows(block + 1)))
            if measured is None:
                evidence.failed.add(mix)
            else:
                evidence.runs.setdefault(mix, []).append(measured)

    def run(self, allowance: Callable[[], float], held_out: int) -> str:
        """Search, and leave enough to run two mixes on `held_out` more rows. Says why it stopped."""
        evidence = self.evidence
        for rounds in itertools.count():
            if not evidence.runs.keys() - evidence.failed:
                return "failed"
            self.weigh()
            deepest, effort = evidence.deepest, self._effort()
            behind = [(mix, deepest) for mix in (self.pick, self.best) if evidence.depth(mix) < deepest]
            steps = self._most_telling() if self._chance < SURE and rounds < MOST_ROUNDS else []
            if not steps and rounds < MOST_ROUNDS:
                steps = self._second_looks()
            is_due = effort > OPENING_FACTOR * self._price(self.pick, deepest + 1, FREE_ROW)
            if deepest < len(evidence.ends) and (is_due or not (steps or behind)):
                steps.insert(0, (self.pick, deepest + 1))
            if not (steps or behind):
                break
            taken = 0
            for step in steps:
                if self._closing(step, held_out) <= allowance() - self._spent():
                    self._run(*step)
                    taken += 1
                if taken == STEPS_A_ROUND or self._effort() > (1 + 2 * STEP_FEE) * effort:
                    break
            if not taken:
                if (
                    not behind
                    or self._closing(behind[0], held_out, level=False) > allowance() - self._spent()
                ):
                    return "budget"
                self._run(*behind[0])
        return "settled"

    def _effort(self) -> float:
        rows = sum(self.evidence.rows(len(runs)) for runs in self.evidence.runs.values())
        return self._spent() + FREE_ROW * rows

    def _price(self, mix: Choice, depth: int, extra: float = 0.0) -> float:
        depth = min(depth, len(self.evidence.ends))
        rows = max(0, self.evidence.rows(depth) - self.evidence.rows(self.evidence.depth(mix)))
        return rows * (self.costs.of(mix) + self.costs.judge + extra)

    def _closing(self, step: tuple[Choice, int], held_out: int, level: bool = True) -> float:
        """The price of this step, of bringing the leaders level after it, and of the held-out check."""
        leaders, depth = {self.pick, self.best}, max(step[1], self.evidence.deepest)
        depths = dict([step]) | dict.fromkeys(leaders if level else (), depth)
        rows = min(held_out, self.evidence.rows(depth))
        check = rows * sum(self.costs.of(mix) + self.costs.judge for mix in sorted(leaders))
        return SAFETY * (math.fsum(itertools.starmap(self._price, depths.items())) + check)

    def weigh(self) -> None:
        """Bring `pick` and `best` up to date with the evidence."""
        evidence, self.costs = self.evidence, Costs(self.evidence)
        working = [sorted({mix[layer] for mix in evidence.runs}) for layer in range(len(evidence.sizes))]
        is_small = math.prod(map(len, working)) <= MOST_WEIGHED
        if working != self._working:
            self._working, rates = working, self.costs.by_candidate
            dearest = tuple(max(own, key=rates[layer].__getitem__) for layer, own in enumerate(working))
            self._terms = Terms(evidence.sizes, dearest)
            self._dearest = self.pick = self.best = dearest
            if is_small:
                self._consider(list(itertools.product(*working)))
        if not is_small:
            self._consider([*evidence.runs, *self._nearby()])
        self.belief = Belief(evidence, self._terms)
        tried = np.array([self._places[mix] for mix in evidence.runs])
        self._row_costs = self.costs.summed(self._mixes)
        self._row_costs[tried] = [self.costs.of(mix) for mix in evidence.runs]
        draws = self.belief.draws(self._shared_terms, tried, DRAWS)
        draws[:, [self._places[mix] for mix in evidence.failed if mix in self._places]] = -math.inf
        self._judge(draws)

    def _consider(self, mixes: list[Choice]) -> None:
        self._places = {mix: place for place, mix in enumerate(dict.fromkeys(mixes))}
        self._mixes = np.array(list(self._places), np.intp)
        self._shared_terms = self._terms.of(self._mixes).astype(np.float32)

    def _nearby(self) -> list[Choice]:
        """The leaders, and mixes that differ from one of them in about two layers."""
        chance = np.random.default_rng(len(self.evidence.runs))
        mixes = np.array([self.pick, self.best] * (MOST_WEIGHED // 2))
        for layer, own in enumerate(self._working):
            changed = chance.random(len(mixes)) < 2.5 / len(self._working)
            mixes[changed, layer] = chance.choice(own, changed.sum())
        return [self.pick, self.best, *map(tuple, mixes.tolist())]

    def _judge(self, draws: Floats) -> None:
        """In each draw some mixes are the right answer. The pick is the one that most often is."""
        aim, costs, top = self._aim, self._row_costs, draws.max(axis=1)
        if aim.min_score is not None:
            bar = np.minimum(top, aim.min_score)
        elif aim.tolerance is not None:
            bar = top - aim.tolerance
        else:
            rows = self.evidence.rows(self.evidence.deepest)
            bar = top - self.belief.measurable(rows, len(self._working))
        good = draws >= bar[:, None]
        hopeful = np.flatnonzero(good.any(axis=0))
        hopeful = hopeful[np.argsort(costs[hopeful], kind="stable")]
        self._targets, self._bests = hopeful[good[:, hopeful].argmax(axis=1)], draws.argmax(axis=1)
        self._chances = np.zeros(len(costs))
        means = self._means = draws.mean(axis=0)
        dearest = SAME_COST * costs[self._targets]
        self._chances[hopeful] = (good[:, hopeful] & (costs[hopeful] <= dearest[:, None])).mean(axis=0)
        pick = np.lexsort((-means, costs, -self._chances))[0]
        self.pick, self.best = self._mix(pick), self._mix(np.lexsort((costs, -means))[0])
        self._chance = self._chances[pick]
        # Where the pick is wrong, either it falls short or a cheaper mix does not.
        wrong = ~good[:, pick] | (costs[pick] > dearest)
        self._doubted = np.where(good[:, pick], self._targets, pick)[wrong]
        self._against = self._bests[wrong]
        self._is_relative = top[wrong] < (math.inf if aim.min_score is None else aim.min_score)

    def _mix(self, place: int) -> Choice:
        return tuple(self._mixes[place].tolist())

    def _most_telling(self) -> list[tuple[Choice, int]]:
        """Mixes, each with the depth to take it to, the best value first."""
        evidence, design = self.evidence, self.belief.design
        questions = design(self._mixes[self._doubted])
        questions -= design(self._mixes[self._against]) * self._is_relative[:, None]
        questions = questions[questions.any(axis=1)]
        options = [
            *evidence.runs,
            *map(self._mix, [*self._targets[:60], *self._bests[:30]]),
            *(
                _changed(mix, layer, candidate)
                for mix in (self.pick, self.best)
                for layer, own in enumerate(self._working)
                for candidate in own
            ),
        ]
        options = [mix for mix in dict.fromkeys(options) if mix not in evidence.failed]
        mixes, blocks = np.array(options), range(evidence.deepest)
        to_run = np.array([evidence.depth(mix) for mix in options])[:, None] <= np.array(blocks)
        prices = np.stack([self._fresh_price(mixes, block) for block in blocks], axis=1) * to_run
        fee = STEP_FEE * self._effort()
        worth = self.belief.gains(questions, mixes, to_run) / (prices.cumsum(axis=1) + fee)
        most = worth.max(axis=1)
        ranked = np.argsort(-most, kind="stable")[: 2 * STEPS_A_ROUND]
        return [(options[n], int(worth[n].argmax()) + 1) for n in ranked if most[n] > most.max() / 2]

    def _second_looks(self) -> list[tuple[Choice, int]]:
        """Runs that could show a sure belief to be wrong, as where a candidate is blamed for a pair's loss.

        They are each cheaper candidate with no other change, and the cheaper mixes that come closest.
        """
        evidence, rates = self.evidence, self.costs.by_candidate
        depth = min(evidence.deepest, 1 + sum(end < SECOND_LOOK_ROWS for end in evidence.ends))
        alone = [
            _changed(self._dearest, layer, candidate)
            for layer, own in enumerate(self._working)
            for candidate in own
            if rates[layer][candidate] < rates[layer][self.pick[layer]]
        ]
        cheaper = np.flatnonzero(self._row_costs * SAME_COST < self.costs.of(self.pick))
        closest = cheaper[np.argsort(-self._means[cheaper], kind="stable")[:CHALLENGERS]]
        scores = evidence.scores()

        def is_plainly_worse(mix: Choice) -> bool:
            rows = evidence.rows(min(evidence.depth(mix), evidence.depth(self.pick)))
            return rows > 0 and (
                change_interval(scores[mix][:rows], scores[self.pick][:rows], False).verdict == "worse"
            )

        return [
            (mix, evidence.depth(mix) + 1)
            for mix in dict.fromkeys([*alone, *map(self._mix, closest)])
            if evidence.depth(mix) < depth and mix not in evidence.failed and not is_plainly_worse(mix)
        ]

    def _fresh_price(self, mixes: Choices, block: int) -> Floats:
        """Leading layers that another mix has run on the same rows are taken to replay."""
        evidence = self.evidence
        there = np.array([mix for mix, runs in evidence.runs.items() if len(runs) > block])
        stored, same = np.zeros(mixes.shape, bool), np.ones((len(mixes), len(there)), bool)
        for layer in range(mixes.shape[1]):
            same &= mixes[:, layer, None] == there[:, layer]
            stored[:, layer] = same.any(axis=1)
        per_row = (self.costs.by_layer(mixes) * ~stored).sum(axis=1) + self.costs.judge + FREE_ROW
        return np.asarray(per_row * (evidence.rows(block + 1) - evidence.rows(block)))

    def conclude(self) -> tuple[Choice, Choice, bool]:
        """The recommendation and the best, among the mixes that ran on the most rows, and whether the
        recommendation meets the aim."""
        self.weigh()
        evidence, aim, scores = self.evidence, self._aim, self.evidence.scores()
        sound = [mix for mix in evidence.runs if mix not in evidence.failed]
        depth = max(map(evidence.depth, sound))
        finalists = [mix for mix in sound if evidence.depth(mix) == depth]
        finalists.sort(key=lambda mix: (self.costs.of(mix), -scores[mix].mean()))
        best = max(finalists, key=lambda mix: scores[mix].mean())
        if aim.min_score is not None:
            good = [mix for mix in finalists if scores[mix].mean() >= aim.min_score - 1e-12]
        elif aim.tolerance is not None:
            expected = dict(zip(finalists, self.belief.expected(np.array(finalists)), strict=True))
            best = max(finalists, key=expected.__getitem__)
            chances = {mix: self._chances[self._places[mix]] for mix in finalists}
            likeliest = max(chances.values())
            good = [
                mix
                for mix in finalists
                if (
                    chances[mix] == likeliest
                    if likeliest
                    else expected[mix] >= expected[best] - aim.tolerance
                )
            ]
        else:
            binary = all(passes_or_fails(scores[mix]) for mix in finalists)
            good = [
                m for m in finalists if change_interval(scores[m], scores[best], binary).verdict != "worse"
            ]
        return (good[0] if good else best), best, bool(good)


def _changed(mix: Choice, layer: int, candidate: int) -> Choice:
    return (*mix[:layer], candidate, *mix[layer + 1 :])
