"""Scores by row, their 95% intervals, and whether two of them differ."""

import math
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pandas as pd

from llm_magic.core.errors import InputError

Floats = npt.NDArray[np.float64]
Flags = npt.NDArray[np.bool_]

Z_95 = 1.959964
# Student's t for 1 to 4 degrees of freedom, where the series below is not yet exact.
_T_95 = (12.706205, 4.302653, 3.182446, 2.776445)


class Interval(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def verdict(self) -> str:
        """Of a difference."""
        if math.isnan(self.low):
            return "unknown"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "within noise"


def row_count(data: Any) -> int | None:
    is_table = isinstance(data, pd.DataFrame | pd.Series | list | tuple)
    return len(data) if is_table or (isinstance(data, np.ndarray) and data.ndim) else None


def read_score(value: Any, data: Any) -> "float | pd.Series[float]":
    """One number, or a Series by the rows' positions in `data`. Failing that, by the score's own index."""
    try:
        if value is None or isinstance(value, str | pd.DataFrame):
            raise TypeError
        if not pd.api.types.is_list_like(value):
            return float(_floats(pd.Series([value]))[0])
        series = value if isinstance(value, pd.Series | dict) else list(value)
        series = pd.Series(series)
        scores = pd.Series(_floats(series), series.index)
    except (TypeError, ValueError):
        raise InputError(
            f"`score` must return a number, or a number for each row, and it gave a {type(value).__name__}"
            " that is neither."
        ) from None
    count = row_count(data)
    if count is None:
        return _by_label(scores)
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) else pd.RangeIndex(count)
    if isinstance(value, pd.Series | dict) and index.is_unique and scores.index.isin(index).all():
        scores = _by_label(scores).reindex(index)
    return scores.reset_index(drop=True) if len(scores) == count else _by_label(scores)


def _floats(values: "pd.Series[Any]") -> Floats:
    numbers: Floats = values.astype(object).where(values.notna(), math.nan).to_numpy(float)
    return np.where(np.isfinite(numbers), numbers, math.nan)


def _by_label(scores: "pd.Series[float]") -> "pd.Series[float]":
    """Samples of one row repeat its label. They are not independent, so they count as one row."""
    if scores.index.is_unique:
        return scores
    return scores.groupby(level=list(range(scores.index.nlevels)), sort=False, dropna=False).mean()


def worst(scores: Floats) -> float:
    """What a missing score counts as: 0 among shares, or else the lowest that was seen."""
    seen = scores[~np.isnan(scores)]
    return 0.0 if _are_shares(seen) else float(seen.min())


def _are_shares(scores: Floats) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def filled(runs: Floats, floor: float) -> Floats:
    """`runs` has a line of scores per run. A row that no run scored is left out.

    A row that only some runs scored counts as `floor` for the others: dropping it would flatter them.
    """
    missing = np.isnan(runs)
    return np.where(missing, floor, runs)[:, ~missing.all(axis=0)]


def passes_or_fails(scores: Floats) -> bool:
    return bool(np.isin(scores, (0, 1)).all())


def mean_interval(scores: Floats, binary: bool) -> Interval:
    mean, low, high = _student(scores)
    if len(scores) < 2 or not _are_shares(scores):
        return Interval(mean, low, high)
    return Interval(mean, *(wilson(mean, len(scores)) if binary else (max(0.0, low), min(1.0, high))))


def wilson(share: float, count: int) -> tuple[float, float]:
    """A 95% interval for a share, which stays sound near 0 and 1 and for few rows."""
    if not count:
        return math.nan, math.nan
    spread = Z_95**2 / count
    half = Z_95 * math.sqrt(share * (1 - share) / count + spread / (4 * count))
    return max(0.0, (share + spread / 2 - half) / (1 + spread)), min(
        1.0, (share + spread / 2 + half) / (1 + spread)
    )


def _student(values: Floats) -> Interval:
    if len(values) < 2:
        return Interval(*values)
    mean = float(values.mean())
    half = _t_95(len(values) - 1) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


def change_interval(scores: Floats, baseline: Floats, binary: bool) -> Interval:
    """The difference from `baseline`, paired row by row."""
    changes = np.round(scores - baseline, 12)  # rounding errors are no difference
    if not binary or len(changes) < 2:
        return _student(changes)
    # Bonett and Price: one more win and one more loss keep the interval sound where few rows differ.
    padded = np.append(changes, (1.0, -1.0))
    centre, half = float(padded.mean()), Z_95 * float(padded.std()) / math.sqrt(len(padded))
    return Interval(float(changes.mean()), max(-1.0, centre - half), min(1.0, centre + half))


def _t_95(freedom: int) -> float:
    if freedom <= len(_T_95):
        return _T_95[freedom - 1]
    z = Z_95
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / freedom**power for power, term in enumerate(terms)))


def on_frontier(costs: Floats, scores: Floats) -> Flags:
    """True where nothing else is as cheap and as good, and better in one of the two."""
    cost, score = costs[:, None], scores[:, None]
    beaten = (costs <= cost) & (scores >= score) & ((costs < cost) | (scores > score))
    return np.asarray(~beaten.any(axis=1) & ~np.isnan(costs + scores))
