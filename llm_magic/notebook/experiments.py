"""`llm.compare` and `llm.optimize`, which show their progress where there is a notebook."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from llm_magic.experiments import compare as comparing
from llm_magic.experiments import optimize as optimizing
from llm_magic.experiments.search import Aim
from llm_magic.experiments.trial import Report
from llm_magic.session.scope import shell


@contextmanager
def _progress() -> Iterator[Report]:
    if shell() is None:
        yield lambda line: None
        return
    from llm_magic.notebook.output import Output, is_live, small, table

    output = Output()
    try:
        yield lambda line: output.update(lambda: (small(line), line))
    except BaseException as stop:
        if isinstance(
            partial := getattr(stop, "partial", None), comparing.Comparison | optimizing.Optimization
        ):
            output.show((table(partial), repr(partial)))
        raise
    if is_live():
        output.show(("", ""))


def compare(
    pipeline: Callable[..., Any],
    mixes: Mapping[Any, Any],
    data: Any = None,
    score: Callable[..., Any] | None = None,
    *,
    repeats: int = 1,
) -> comparing.Comparison:
    """Run `pipeline(data)` under each mix, and return score, cost and time, each beside the first mix's.

    A mix gives layers a model or a dict of layer options. `score(result)` or `score(result, data)` gives
    one number, or one per row. After an interrupt, the exception's `partial` has the finished mixes.
    """
    with _progress() as report:
        return comparing.compare(pipeline, mixes, data, score, repeats, report)


def optimize(
    pipeline: Callable[..., Any],
    candidates: Mapping[str, Any],
    data: Any = None,
    *,
    score: Callable[..., Any],
    budget: float,
    min_score: float | None = None,
    tolerance: float | None = None,
    holdout: float = 0.25,
    seed: int = 0,
) -> optimizing.Optimization:
    """Search the layers' candidates for the cheapest mix that is not measurably worse than the best.

    `min_score` asks for the cheapest that reaches a score, and `tolerance` for the cheapest that is so
    close to the best. `budget` is a hard cap in USD. Running it again goes on from the stored answers.
    """
    aim = Aim(min_score, tolerance)
    with _progress() as report:
        return optimizing.optimize(pipeline, candidates, data, score, budget, aim, holdout, seed, report)
