"""One pipeline under several mixes, side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llm_magic.core.errors import BudgetExceeded, InputError
from llm_magic.core.money import total_dollars
from llm_magic.experiments import scores
from llm_magic.experiments.frames import Result
from llm_magic.experiments.mixes import Mix, check_runnable, read_mix, uncalled
from llm_magic.experiments.scores import Floats, Interval
from llm_magic.experiments.trial import SUMS, Experiment, Report, Trial, in_words, total
from llm_magic.experiments.usage import LABELS, group_keys, price_advice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_REPEATS = 1000


class Comparison(Result):
    """A row per mix. Its details are the sums of each mix's calls, for one run."""

    def by(self, keys: str | Sequence[str] = "phase") -> "Breakdown":
        """Each mix's calls, tokens and cost per run, by phase, layer, provider or model."""
        calls = self._details[self._details["mix"].isin(self.index)]
        sums = calls.groupby(["mix", *group_keys(keys, LABELS)], sort=False)[list(SUMS)].sum()
        frame = Breakdown(
            sums[["calls", "input_tokens", "cache_read_tokens", "output_tokens"]].round().astype("int64")
        )
        frame["cost"] = sums["known_cost"].mask(sums["unpriced"] > 0)
        frame["paid"] = sums["known_paid"].mask(sums["unpriced_paid"] > 0)
        return frame

    def chart(self) -> "Figure":
        """Score against cost, with the frontier. Where nothing was scored, cost by phase."""
        from llm_magic.experiments.charts import score_against_cost

        if self["score"].isna().all():
            return self.by("phase").chart()
        return score_against_cost(self, "score", {name: str(name) for name in self.index})


class Breakdown(Result):
    def chart(self) -> "Figure":
        """A bar per mix, stacked by what it was broken down by."""
        from llm_magic.experiments.charts import stacked_costs

        return stacked_costs(self["cost"], "Cost per run")


def compare(
    pipeline: Callable[..., Any],
    mixes: Any,
    data: Any,
    score: Callable[..., Any] | None,
    repeats: int,
    report: Report,
) -> Comparison:
    experiment = Experiment("compare", pipeline, score)
    if not isinstance(mixes, Mapping) or not mixes:
        raise InputError('Give the mixes by name, such as {"cheap": {"default": "provider/model-id"}}.')
    if not isinstance(repeats, int | np.integer) or not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"`repeats` is a whole number from 1 to {MAX_REPEATS:,}, not `{repeats}`.")
    read = {name: read_mix(mix) for name, mix in mixes.items()}
    for mix in read.values():
        check_runnable(mix)

    trials: dict[Any, list[Trial]] = {}
    for number, (name, mix) in enumerate(read.items(), 1):
        for repeat in range(repeats):
            report(f"Running {name}, mix {number} of {len(read)}" + f", repeat {repeat + 1}" * (repeats > 1))
            trial = experiment.run(str(name), mix, data, repeat)
            trials.setdefault(name, []).append(trial)
            if trial.error:
                break
        if isinstance(trial.error, KeyboardInterrupt):
            break

    table = _table(read, trials)
    errors = [runs[-1].error for runs in trials.values() if runs[-1].error]
    stops = [error for error in errors if isinstance(error, KeyboardInterrupt | BudgetExceeded)]
    # Where no run at all finished, the fault is the pipeline's, and its traceback is what helps.
    if stops or all(runs[0].error for runs in trials.values()):
        error = stops[-1] if stops else errors[0]
        vars(error)["partial"] = table
        raise error
    return table


def _table(mixes: Mapping[Any, Mix], trials: Mapping[Any, list[Trial]]) -> Comparison:
    finished = {name: [run for run in runs if not run.error] for name, runs in trials.items()}
    by_unit, binary, score_notes = _scores_by_unit(finished)
    first = next(iter(trials))
    rows, details = [], []
    for name, runs in trials.items():
        per_run, judged = _per_run(finished[name], "calls"), _per_run(finished[name], "judge_calls")
        own = scores.mean_interval(by_unit[name], binary) if name in by_unit else Interval()
        change = Interval()
        if name in by_unit and first in by_unit and name != first:
            shared = min(len(by_unit[name]), len(by_unit[first]))  # a failed repeat has no partner
            change = scores.change_interval(by_unit[name][:shared], by_unit[first][:shared], binary)
        # The part of a run that a failed mix got through is not its cost.
        known = 1.0 if finished[name] else math.nan
        rows.append(
            dict(zip(("score", "low", "high"), own, strict=True))
            | {
                "cost": total(per_run, "cost") * known,
                "paid": sum(total(run.calls, "paid") for run in runs),
                "seconds": round(sum(run.seconds for run in finished[name]) / (len(finished[name]) or 1), 3)
                * known,
                **dict(zip(("score_change", "change_low", "change_high"), change, strict=True)),
                "verdict": "baseline" if name == first else change.verdict,
                "cache_read_tokens": round(per_run["cache_read_tokens"].sum()),
                "judge_cost": total(judged, "cost") * known,
                "judge_paid": sum(total(run.judge_calls, "paid") for run in runs),
                "error": in_words(runs[-1].error) if runs[-1].error else None,
            }
        )
        details.append(per_run.assign(mix=[name] * len(per_run)))
    frame = Comparison(rows, index=pd.Index(list(trials), name="mix", tupleize_cols=False))
    for offset, column in enumerate(("cost", "seconds")):
        frame.insert(10 + offset, f"{column}_change", frame[column] - frame[column].iloc[0])
    frame._details = pd.concat(details, ignore_index=True)
    return frame.noted(
        *score_notes,
        *(note for name in trials for note in _notes(name, mixes[name], trials[name], frame._details)),
        "Some input was read from the provider's cache, which an earlier mix may have warmed."
        * bool(frame["cache_read_tokens"].iloc[1:].any()),
        price_advice(frame._details[frame._details["unpriced"] > 0]),
    )


def _per_run(runs: list[Trial], which: str) -> pd.DataFrame:
    """The runs' calls, scaled to the mean of one run. What was paid stays whole."""
    if not runs:
        return pd.DataFrame(columns=[*LABELS, *SUMS]).astype(dict.fromkeys(SUMS, "float64"))
    calls: pd.DataFrame = pd.concat([getattr(run, which) for run in runs], ignore_index=True)
    calls[[name for name in SUMS if "paid" not in name]] /= len(runs)
    return calls


def _scores_by_unit(finished: Mapping[Any, list[Trial]]) -> tuple[dict[Any, Floats], bool, list[str]]:
    """Each mix's score for each row, or for each repeat where the score is one number."""
    runs = [(name, run.score) for name, own in finished.items() for run in own]
    by_row = [score for _, score in runs if isinstance(score, pd.Series)]
    if not runs or len(by_row) < len(runs):
        numbers = {name: np.array([np.mean(run.score) for run in own]) for name, own in finished.items()}
        kept = {
            name: values for name, values in numbers.items() if len(values) and not np.isnan(values).any()
        }
        hint = "For intervals, return a score for each row, or set `repeats`."
        notes = [hint] if any(len(values) == 1 for values in kept.values()) else []
        return kept, all(map(scores.passes_or_fails, kept.values())), notes
    raw = pd.concat(by_row, axis=1, ignore_index=True, sort=False).to_numpy(float).T
    floor = scores.worst(raw)
    lines, scored = scores.filled(raw, floor), ~np.isnan(raw).all(axis=0)
    notes = [f"Rows that no mix scored, and that are left out: {(~scored).sum():,}."] * (not scored.all())
    by_unit = {}
    for name in finished:
        own = np.array([each == name for each, _ in runs])
        if own.any() and scored.any():
            by_unit[name] = lines[own].mean(axis=0)
            if missing := np.isnan(raw[own][:, scored]).sum():
                notes.append(f"Missing scores of `{name}`, each counted as {floor:g}: {missing:,}.")
    return by_unit, scores.passes_or_fails(lines), notes


def _notes(name: Any, mix: Mix, runs: list[Trial], details: pd.DataFrame) -> list[str]:
    notes = [f"`{name}` failed. {in_words(runs[-1].error)}"] if runs[-1].error else []
    if runs[0].error:
        return notes
    calls = details[details["mix"].isin([name])]
    notes += [
        f"`{name}` sets layer `{each}`, which was never called."
        for each in uncalled(mix, set(calls["layer"]))
    ]
    if unpriced := math.ceil(round(calls["unpriced"].sum(), 6)):
        notes.append(f"`{name}` costs {total_dollars(calls['known_cost'].sum(), unpriced)}.")
    if errors := sum(run.calls["errors"].sum() for run in runs):
        notes.append(f"Calls of `{name}` that failed, which can lower its score and its cost: {errors:,.0f}.")
    return notes
