"""How often `llm.optimize`'s search finds the right mix, on simulated pipelines whose truth is known.

    python benchmarks/search_quality.py [--seeds 200] [--first-seed 2000] [--rows 1000 5000] [--runs 20]
    python benchmarks/search_quality.py --local

A pipeline has 6 layers of 4 candidates. A hit is a mix whose true score is within 2 points of the best of
all 4,096, and whose cost is within 10% of the cheapest such mix. The search's constants were chosen on
seeds below 1000.
"""

import argparse
import functools
import itertools
import os
from concurrent.futures import ProcessPoolExecutor
from statistics import NormalDist
from typing import Literal

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd

import llm_magic as llm
from llm_magic.experiments.evidence import SMALLEST_BLOCK, Evidence, Measured
from llm_magic.experiments.search import Aim, Search

LAYERS, CANDIDATES, TOLERANCE = 6, 4, 0.02
MIXES = np.array(list(itertools.product(range(CANDIDATES), repeat=LAYERS)))
PREMIUM = (0,) * LAYERS
EACH_LAYER = np.arange(LAYERS)


class Pipeline:
    """A chain of layers. A call replays when the same row has been through the same models up to it."""

    def __init__(self, seed, rows, kind):
        self.seed, self.rows, self.kind = seed, rows, kind
        chance = np.random.default_rng(seed)
        # Each model costs a half to a fifth of the one above it, and layers differ in their tokens.
        prices = np.cumprod([1, *chance.uniform(0.2, 0.5, CANDIDATES - 1)])
        self.prices = prices * chance.lognormal(0, 0.7, (LAYERS, 1)) * chance.lognormal(0, 0.1, (LAYERS, 4))
        # A layer needs some ability. Models that have it lose next to nothing, and may beat the dearest.
        shortfall = np.maximum(0, np.arange(CANDIDATES) - chance.uniform(0, 3.5, (LAYERS, 1)))
        self.losses = shortfall**1.5 * chance.uniform(0.02, 0.06, (LAYERS, 1))
        self.losses += np.abs(chance.normal(0, 0.004, (LAYERS, CANDIDATES)))
        # With an odd seed, three pairs of layers lose 2 to 6 points more when both have a cheaper model.
        self.pairs = [
            (
                *chance.choice(LAYERS, 2, replace=False),
                *chance.integers(1, CANDIDATES, 2),
                chance.uniform(0.02, 0.06),
            )
            for _ in range(3 * (seed % 2))
        ]
        self.lengths = chance.lognormal(-0.125, 0.5, rows)
        self.difficulty = chance.normal(0, 1, rows)
        self.luck = chance.normal(0, 1, (LAYERS, CANDIDATES, rows))
        self.spent = 0.0
        self._stored = {}

    def quality(self, mixes):
        quality = 0.9 * np.prod(1 - self.losses[EACH_LAYER, mixes], axis=1)
        for one, other, from_one, from_other, loss in self.pairs:
            quality = quality - loss * ((mixes[:, one] >= from_one) & (mixes[:, other] >= from_other))
        return quality

    def cost(self, mixes):
        return self.prices[EACH_LAYER, mixes].sum(axis=-1)

    def measure(self, mix, rows):
        rows = np.array(rows)
        for layer in range(LAYERS):
            stored = self._stored.setdefault(mix[: layer + 1], np.zeros(self.rows, bool))
            self.spent += self.prices[layer, mix[layer]] * self.lengths[rows][~stored[rows]].sum()
            stored[rows] = True
        # Noise of variance 1: the row's difficulty, each model's luck on it, and this very mix's.
        own = np.random.default_rng([self.seed, 1, *mix]).normal(0, 1, self.rows)
        luck = self.luck[EACH_LAYER, mix].sum(axis=0) / LAYERS**0.5
        noise = (0.7**0.5 * self.difficulty + 0.15**0.5 * luck + 0.15**0.5 * own)[rows]
        quality = self.quality(np.array([mix]))[0]
        scores = (
            quality + 0.15 * noise if self.kind == "graded" else 1.0 * (noise < NormalDist().inv_cdf(quality))
        )
        return Measured(scores, np.append(self.prices[EACH_LAYER, mix] * self.lengths[rows].sum(), 0), 0.0)


def cheapest_within_tolerance(pipeline, scores):
    bar = max(scores.values()) - TOLERANCE
    return min((mix for mix in scores if scores[mix] >= bar), key=lambda mix: pipeline.cost(np.array(mix)))


def ours(pipeline, budget):
    """As `llm.optimize` does it, with a quarter of the rows held out and their check paid for."""
    held_out = pipeline.rows // 4
    evidence = Evidence([CANDIDATES] * LAYERS, pipeline.rows - held_out, SMALLEST_BLOCK)
    search = Search(evidence, Aim(tolerance=TOLERANCE), pipeline.measure, lambda: pipeline.spent)
    search.open()
    search.run(lambda: budget, held_out)
    pick, best, _ = search.conclude()
    for mix in (pick, best):
        pipeline.measure(mix, range(pipeline.rows - held_out, pipeline.rows))
    return pick


def random_search(pipeline, budget):
    """The premium mix and random ones, on a quarter of the rows each, until the budget is spent."""
    scores, rows = {}, range(pipeline.rows // 4)
    for mix in [PREMIUM, *map(tuple, np.random.default_rng(pipeline.seed).permutation(MIXES).tolist())]:
        if pipeline.spent + pipeline.cost(np.array(mix)) * len(rows) > budget:
            break
        scores[mix] = pipeline.measure(mix, rows).scores.mean()
    return cheapest_within_tolerance(pipeline, scores)


def one_layer_at_a_time(pipeline, budget):
    """From the premium mix, on all rows: settle each layer in turn, dearest first, and go round again."""
    rows = range(pipeline.rows)
    scores, current = {PREMIUM: pipeline.measure(PREMIUM, rows).scores.mean()}, PREMIUM
    for layer in np.tile(np.argsort(-pipeline.prices[:, 0]), 3):
        for candidate in range(CANDIDATES):
            mix = (*current[:layer], candidate, *current[layer + 1 :])
            if mix not in scores and pipeline.spent + pipeline.cost(np.array(mix)) * len(rows) <= budget:
                scores[mix] = pipeline.measure(mix, rows).scores.mean()
        current = cheapest_within_tolerance(pipeline, scores)
    return current


METHODS = {"optimize": ours, "one layer at a time": one_layer_at_a_time, "random": random_search}


def trial(kind, rows, runs, seed):
    results = []
    for name, method in METHODS.items():
        pipeline = Pipeline(seed, rows, kind)
        premium_run = pipeline.cost(np.array(PREMIUM)) * pipeline.lengths.sum()
        mix = np.array([method(pipeline, runs * premium_run)])
        quality = pipeline.quality(MIXES)
        lost = quality.max() - pipeline.quality(mix)[0]
        dearer = pipeline.cost(mix)[0] / pipeline.cost(MIXES)[quality >= quality.max() - TOLERANCE].min()
        hit = lost <= TOLERANCE and dearer <= 1.1
        results.append(
            {
                "method": name,
                "hits": hit,
                "hits, layers interact": float(hit) if pipeline.pairs else np.nan,
                "within 3 points and 10%": lost <= 0.03 and dearer <= 1.1,
                "points lost": 100 * lost,
                "cost / cheapest": dearer,
                "premium runs spent": pipeline.spent / premium_run,
            }
        )
    return results


def on_local_models():
    """The whole of `llm.optimize`, on two real models with made-up prices in the ratio of their sizes."""
    things = {"food": ["soup", "pizza", "cake"], "staff": ["waiter", "manager", "cashier"]}
    words = {"positive": ["wonderful", "better than I hoped"], "negative": ["awful", "a real letdown"]}
    reviews = pd.DataFrame(
        {"text": f"The {thing} was {word}.", "topic": topic, "mood": mood}
        for topic, mood in itertools.product(things, words)
        for thing, word in itertools.product(things[topic], words[mood])
    )
    models = [f"local/HuggingFaceTB/SmolLM2-{size}M-Instruct" for size in (360, 135)]
    for model, price in zip(models, (0.36, 0.135), strict=True):
        llm.price(model, (price, price))
    labels = {"topic": tuple(things), "mood": tuple(words)}
    for layer in labels:
        llm.layer(layer, temperature=0)

    def pipeline(data):
        return [
            llm.each(
                data,
                f"Review: {{text}}\nIs the {layer} {' or '.join(own)}?",
                model=layer,
                schema=Literal[own],
                expect=f"answer={layer}",
                max_tokens=24,
            )["llm_correct"]
            for layer, own in labels.items()
        ]

    found = llm.optimize(
        pipeline,
        dict.fromkeys(labels, models),
        reviews,
        score=lambda right: sum(own.astype(float) for own in right) / 2,
        budget=0.01,
    )
    print(found.to_string(), found.note, found.held_out.to_string(), found.lines(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"--seeds": 200, "--first-seed": 2000, "--runs": 20}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 5000, 20_000])
    parser.add_argument("--local", action="store_true", help="run on the two SmolLM2 models instead")
    given = parser.parse_args()
    if given.local:
        on_local_models()
        return
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    with ProcessPoolExecutor() as pool:
        for kind, rows in itertools.product(["graded", "pass/fail"], given.rows):
            trials = pool.map(functools.partial(trial, kind, rows, given.runs), seeds)
            results = pd.DataFrame(itertools.chain(*trials))
            print(f"Simulation: {kind} scores, means over {given.seeds} pipelines of {rows:,} rows")
            print(results.groupby("method", sort=False).mean().round(3).to_string())
            print(f"Most spent: {results['premium runs spent'].max():.2f} premium runs\n", flush=True)


if __name__ == "__main__":
    main()
