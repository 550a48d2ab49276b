"""The pictures of cost and score. They use no pyplot, so they leave the user's own figures alone."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from llm_magic.core.errors import InputError
from llm_magic.core.money import dollars
from llm_magic.experiments.scores import on_frontier

MOST_BARS = 30
MOST_COLOURS = 10
MOST_POINTS_IN_TIME = 2_000
_COLOURS = [colormaps["tab10"](number) for number in range(MOST_COLOURS)]


class Chart(Figure):
    """Shows in a notebook whether or not matplotlib's inline backend has been loaded."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def _plain(label: Any) -> str:
    """Matplotlib would typeset what stands between two dollar signs."""
    parts = label if isinstance(label, tuple) else [label]
    text = ", ".join("(none)" if pd.isna(part) else str(part) for part in parts)
    return (text if len(text) <= 48 else f"{text[:20]}…{text[-27:]}").replace("$", r"\$")


_MONEY = FuncFormatter(lambda amount, _: _plain(dollars(amount)))


def _chart(title: str, height: float = 4.2) -> tuple[Chart, Axes]:
    figure = Chart(figsize=(8, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return figure, axes


def _require(anything: bool, what: str) -> None:
    if not anything:
        raise InputError(f"There is nothing to chart: the table has no {what}.")


def stacked_costs(costs: "pd.Series[float]", title: str) -> Figure:
    """A bar for each value of the index's first level, stacked by the other levels."""
    _require(len(costs) > 0, "calls")
    labels = [label if isinstance(label, tuple) else (label,) for label in costs.index]
    bars: dict[str, dict[str, float]] = {}
    for (bar, *stack), cost in zip(labels, costs, strict=True):
        parts = bars.setdefault("(none)" if pd.isna(bar) else str(bar), {})
        part = ", ".join(map(str, stack))
        parts[part] = parts.get(part, 0.0) + cost
    stacks = list(dict.fromkeys(part for parts in bars.values() for part in parts))
    table = pd.DataFrame([[parts.get(s, 0.0) for s in stacks] for parts in bars.values()], list(bars), stacks)
    first, *others = costs.index.names
    return cost_bars(table, f"{title} by {first}" + f" and {', '.join(map(str, others))}" * bool(others))


def _largest(costs: pd.DataFrame, most: int) -> pd.DataFrame:
    """The rows that cost most, in their order, and one row for all the rest."""
    if len(costs) <= most:
        return costs
    kept = (costs.sum(axis=1).rank(method="first", ascending=False) < most).to_numpy()
    return pd.concat([costs[kept], costs[~kept].sum(skipna=False).to_frame(f"{(~kept).sum()} others").T])


def cost_bars(costs: pd.DataFrame, title: str, stacked: bool = True) -> Figure:
    """A bar per row, and a colour per column. NaN is an unknown price, and is written as one."""
    _require(len(costs) > 0, "calls")
    costs = _largest(_largest(costs, MOST_BARS).T, MOST_COLOURS).T
    lanes = 1 if stacked else costs.shape[1]
    figure, axes = _chart(title, 1.9 + 0.3 * len(costs) * lanes)
    values, places, thickness = costs.to_numpy(float), np.arange(len(costs)), 0.7 / lanes
    known = np.nan_to_num(values)
    handles = []
    for number, widths in enumerate(known.T):
        middles = places + (0 if stacked else (number - (lanes - 1) / 2) * thickness)
        left = known[:, :number].sum(axis=1) * stacked
        handles.append(axes.barh(middles, widths, thickness, left=left, color=_COLOURS[number]))
        if not stacked or number == costs.shape[1] - 1:
            unknown = np.isnan(values).any(axis=1) if stacked else np.isnan(values[:, number])
            for middle, end, partly in zip(middles, left + widths, unknown, strict=True):
                text = (
                    f"{dollars(end)} + unpriced" if partly and end else "unpriced" if partly else dollars(end)
                )
                axes.annotate(_plain(text), (end, middle), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(places, [_plain(label) for label in costs.index])
    axes.set_ylim(len(costs) - 0.5, -0.5)
    axes.set_xlim(0, 1.2 * (known.sum(axis=1) if stacked else known).max() or 1)
    axes.xaxis.set_major_formatter(_MONEY)
    axes.locator_params("x", nbins=6)
    if any(costs.columns):
        _legend(figure, handles, [_plain(label) for label in costs.columns])
    return figure


def _legend(figure: Figure, handles: list[Any], labels: list[str]) -> None:
    columns = max(1, min(len(labels), 90 // (max(map(len, labels)) + 8)))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


def spend_over_time(calls: pd.DataFrame) -> Figure:
    _require(len(calls) > 0, "calls")
    calls = calls.sort_values("time", kind="stable")
    unpriced = int(calls["cost"].isna().sum())
    figure, axes = _chart("Spend over time" + f" (unpriced calls left out: {unpriced:,})" * bool(unpriced))
    shown = np.unique(np.linspace(0, len(calls) - 1, MOST_POINTS_IN_TIME).round().astype(int))
    times = calls["time"].dt.tz_convert(None).to_numpy()[[0, *shown]]
    handles, labels = [], []
    for column, label, style in (("paid", "paid", "-"), ("cost", "cost, had nothing been replayed", ":")):
        running = calls[column].fillna(0.0).cumsum().to_numpy()
        handles += axes.step(times, [0.0, *running[shown]], style, where="post", linewidth=2)
        labels.append(f"{label}: {_plain(dollars(running[-1]))}")
    locator = AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    margin = max((times[-1] - times[0]) / 25, np.timedelta64(2, "s"))
    axes.set(xlim=(times[0] - margin, times[-1] + margin), ylim=(0, None), xlabel="Time (UTC)")
    axes.yaxis.set_major_formatter(_MONEY)
    axes.grid(axis="y", alpha=0.3)
    _legend(figure, handles, labels)
    return figure


def score_against_cost(mixes: pd.DataFrame, score: str, labels: Mapping[Any, str]) -> Figure:
    """The mixes in `labels` are named, and drawn with their interval where `score` is the measured one."""
    placed = mixes.dropna(subset=["cost", score])
    _require(len(placed) > 0, "mix with both a score and a known cost")
    left_out = len(mixes) - len(placed)
    figure, axes = _chart("Score against cost" + f" (mixes without both: {left_out})" * bool(left_out), 4.8)
    costs, values = placed["cost"].to_numpy(float), placed[score].to_numpy(float)
    best = on_frontier(costs, values)
    order = np.argsort(costs[best])
    line = axes.step(costs[best][order], values[best][order], "o-", where="post", color=_COLOURS[0], zorder=3)
    handles, legend = [*line], ["frontier: no other mix is both cheaper and better"]
    if not best.all():
        handles += axes.plot(costs[~best], values[~best], "o", color="0.65", markersize=5)
        legend.append("other mixes")
    for name, cost, value in zip(placed.index, costs, values, strict=True):
        if name in labels:
            axes.plot(cost, value, "o", markersize=11, fillstyle="none", color="0.2", zorder=4)
            axes.annotate(_plain(labels[name]), (cost, value), (8, -14), textcoords="offset points", zorder=5)
    if score == "score":
        axes.vlines(costs, placed["low"], placed["high"], color="0.65", linewidth=1)
    if costs.min() > 0 and costs.max() > 20 * costs.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(x=0.15)
    else:
        axes.set_xlim(-0.03 * costs.max() or -0.03, 1.2 * costs.max() or 1)
    axes.margins(y=0.12)
    axes.xaxis.set_major_formatter(_MONEY)
    axes.set(
        xlabel="Cost per run", ylabel="Score, with its 95% interval" if score == "score" else "Expected score"
    )
    axes.grid(alpha=0.3)
    _legend(figure, handles, legend)
    return figure
