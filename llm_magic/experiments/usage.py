"""Tokens and cost, per call or per group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from llm_magic.core.errors import InputError, suggest
from llm_magic.core.money import total_dollars
from llm_magic.experiments.frames import Result
from llm_magic.experiments.ledger_frames import Reach, calls, contexts
from llm_magic.session.prices import unpriced_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COUNTS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"]
LABELS = ["phase", "layer", "provider", "model"]
ORIGINS = ["notebook", "cell", "run", "mix"]
# What a group can be made of, beside the labels that all calls of a context share.
_PER_CALL = {
    "stop_reason": "stop_reason",
    "error": "error",
    "replayed": "replayed",
    "estimated": "guessed_input IS NOT NULL",
    "date": "date(time, 'unixepoch', 'localtime')",
}
_PAID = "CASE WHEN replayed THEN 0.0 ELSE cost END"
_OF_LATEST_RUN = {
    "calls": "count(*)",
    **{count: f"sum({count})" for count in COUNTS},
    "known_cost": "total(cost)",
    "unpriced": "count(*) - count(cost)",
    "latency": "total(latency)",
    "replays": "sum(replayed)",
    "errors": "count(error)",
    "estimates": "count(guessed_input)",
}
_OF_ALL_RUNS = {"known_paid": f"total({_PAID})", "unpriced_paid": f"count(*) - count({_PAID})"}


class Calls(Result):
    def chart(self) -> "Figure":
        """Spend over time."""
        from llm_magic.experiments.charts import spend_over_time

        return spend_over_time(self)


class Totals(Result):
    """With one key, its details are the costs by that key and by model."""

    def chart(self) -> "Figure":
        """Cost by the first key, stacked by the others, or by model where there is only one."""
        from llm_magic.experiments.charts import stacked_costs

        if self._details is None:
            return stacked_costs(self["cost"], "Cost")
        return stacked_costs(self._details[self._details.index.isin(self.index, level=0)], "Cost")


def usage(by: str | Sequence[str] | None = None, *, scope: Reach = "kernel") -> pd.DataFrame:
    """A row per call, or with `by` a row per group.

    `scope` reaches back to earlier kernels: "notebook" or "all". In a group, `paid` counts every call,
    and the other columns count each cell's latest run.
    """
    keys = group_keys(by or (), [*LABELS, *ORIGINS, "kernel", *_PER_CALL])
    return _grouped(keys, scope) if keys else _per_call(scope)


def group_keys(by: str | Sequence[str], known: Sequence[str]) -> list[str]:
    keys = [str(key).strip().lower() for key in (by.split(",") if isinstance(by, str) else by)]
    for key in keys:
        if key not in known:
            raise InputError(
                f"Usage cannot be grouped by `{key}`.{suggest(key, known)} Use {', '.join(known)}."
            )
    return list(dict.fromkeys(keys))


def _per_call(scope: Reach) -> pd.DataFrame:
    stored = ["time", *COUNTS, "cost", "latency", "stop_reason", "replayed", "error"]
    rows = calls(scope, {name: name for name in stored} | {"estimated": _PER_CALL["estimated"]})
    rows = rows.astype(
        dict.fromkeys(["time", *COUNTS, "cost", "latency"], "float64") | {"replayed": bool, "estimated": bool}
    ).astype(dict.fromkeys(COUNTS, "Int64"))
    rows = rows.sort_values("time", kind="stable", ignore_index=True).join(contexts(scope), on="context")
    rows["time"] = pd.to_datetime(rows["time"], unit="s", utc=True).dt.round("ms")
    rows["paid"] = rows["cost"].mask(rows["replayed"], 0.0)
    outcome = ["cost", "paid", "latency", "stop_reason", "replayed", "estimated", "error"]
    frame = Calls(rows[["time", *LABELS, *COUNTS, *outcome, *ORIGINS]])
    return frame.noted(price_advice(rows[rows["cost"].isna()]))


def _grouped(keys: list[str], scope: Reach) -> pd.DataFrame:
    per_call = {key: _PER_CALL[key] for key in keys if key in _PER_CALL}
    sums = [*_OF_LATEST_RUN, *_OF_ALL_RUNS]
    rows = calls(scope, per_call | _OF_LATEST_RUN | _OF_ALL_RUNS, ["context", *per_call.values()])
    rows = rows.astype(
        dict.fromkeys(sums, "float64") | {k: bool for k in keys if k in ("replayed", "estimated")}
    )
    rows = rows.join(contexts(scope), on="context").sort_values("started", kind="stable")
    rows[list(_OF_LATEST_RUN)] = rows[list(_OF_LATEST_RUN)].mul(rows["latest"].astype(float), axis=0)
    totals = rows.groupby(keys, dropna=False, sort=False)[sums].sum(min_count=1)
    totals["cost"] = np.where(totals["unpriced"] > 0, np.nan, totals["known_cost"])
    totals["paid"] = np.where(totals["unpriced_paid"] > 0, np.nan, totals["known_paid"])
    tallies = ["calls", "unpriced", "replays", "errors", "estimates"]
    totals = totals.astype(dict.fromkeys(COUNTS, "Int64") | dict.fromkeys(tallies, "int64"))
    # Money comes first, since a notebook cuts a wide table off on the right.
    columns = ["cost", "paid", "known_cost", "unpriced", "calls", *COUNTS, "latency", "replays", "errors"]
    frame = Totals(totals[columns])
    if len(keys) == 1 and keys != ["model"]:
        parts = rows[rows["latest"]].groupby([*keys, "model"], dropna=False, sort=False)
        frame._details = parts["known_cost"].sum().mask(parts["unpriced"].sum() > 0)
    cost = total_dollars(totals["known_cost"].sum(), int(totals["unpriced"].sum()))
    paid = total_dollars(totals["known_paid"].sum(), int(totals["unpriced_paid"].sum()))
    estimates = int(totals["estimates"].sum())
    return frame.noted(
        f"Cost, counting each cell's latest run: {cost}. Paid in all: {paid}.",
        f"Calls whose cost is an estimate: {estimates:,}." if estimates else "",
        price_advice(rows[rows["unpriced"] > 0]),
    )


def price_advice(unpriced: pd.DataFrame) -> str:
    return unpriced_note("{provider}/{model}".format(**unpriced.iloc[0])) if len(unpriced) else ""
