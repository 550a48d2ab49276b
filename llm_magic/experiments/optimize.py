"""Searches a pipeline's candidate models for the best score for the cost, within a budget."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llm_magic.core.errors import BudgetExceeded, InputError, LLMError
from llm_magic.core.money import dollars
from llm_magic.experiments import scores
from llm_magic.experiments.evidence import Choice, Evidence, Measured
from llm_magic.experiments.frames import Frame, Result
from llm_magic.experiments.measurer import Measurer, read_candidates
from llm_magic.experiments.mixes import Mix, as_written, describe, uncalled
from llm_magic.experiments.scores import Interval
from llm_magic.experiments.search import Aim, Search
from llm_magic.experiments.trial import Experiment, Report, in_words
from llm_magic.session.lines import layer_line
from llm_magic.session.options import given
from llm_magic.session.session import current

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ADVICE = "Give `optimize` a higher `budget`: it goes on from what is stored."


class Lines(str):
    def __repr__(self) -> str:
        return str(self)


class Optimization(Result):
    """A row per mix tried. Its details are each row's mix, and the layers that the pipeline called."""

    @property
    def frontier(self) -> pd.DataFrame:
        """The mixes that no other beats in both cost and expected score, cheapest first."""
        return self[self["on_frontier"]].sort_values("cost")

    @property
    def recommended(self) -> dict[str, Any]:
        """The recommended mix, in the form that `compare` and `reprice` take."""
        return {layer: as_written(options) for layer, options in self._mix(None).items()}

    @property
    def held_out(self) -> pd.DataFrame:
        """The recommended mix and the best one, on rows that the search did not see."""
        frame: pd.DataFrame = self._details["held_out"]
        return frame

    def lines(self, mix: int | None = None) -> str:
        """The `%llm layer` lines that set the recommended mix, or the one of this number."""
        return Lines("\n".join(layer_line(name, given(own)) for name, own in self._for_layers(mix).items()))

    def use(self, mix: int | None = None) -> None:
        """Set the layers to the recommended mix, or to the one of this number."""
        for layer, options in self._for_layers(mix).items():
            current().settings.set_layer(layer, given(options))

    def chart(self) -> "Figure":
        """Expected score against cost, with the frontier."""
        from llm_magic.experiments.charts import score_against_cost

        return score_against_cost(self, "expected", self._details["labels"])

    def _mix(self, number: int | None) -> Mix:
        mix: Mix | None = self._details["mixes"].get(1 if number is None else number)
        if mix is None:
            raise InputError(
                f"The search has no mix {number or 'to recommend'}. Its table lists them by number."
            )
        return mix

    def _for_layers(self, number: int | None) -> Mix:
        """A mix's default covers layers that have models of their own, so each of those is set too."""
        mix = self._mix(number)
        layers = [*self._details["called"], *(layer for layer in mix if layer != "default")]
        return {layer: own for layer in layers if (own := mix.get(layer) or mix.get("default"))}


def optimize(
    pipeline: Callable[..., Any],
    candidates: Mapping[str, Any],
    data: Any,
    score: Callable[..., Any],
    budget: float,
    aim: Aim,
    holdout: float,
    seed: int,
    report: Report,
) -> Optimization:
    _check(score, aim, holdout)
    experiment, purse = Experiment("search", pipeline, score), current().budget
    with purse.limited(budget, _ADVICE):
        before, amount = purse.spent, float(str(budget).removeprefix("$"))
        measurer = Measurer(experiment, read_candidates(candidates), data, holdout, seed, report)
        search, checked, stopped, stop = None, {}, "budget", None
        try:
            evidence = measurer.start()
            search = Search(evidence, aim, measurer.measure, measurer.spent)
            search.open()
            try:
                stopped = search.run(lambda: measurer.allowance(amount), measurer.held_out)
            except BudgetExceeded as error:
                measurer.notes.append(str(error))
            if stopped == "failed":
                raise next(iter(measurer.errors.values()))
            for mix in dict.fromkeys(search.conclude()[:2]):
                if measured := measurer.check(mix, evidence.rows(evidence.depth(mix))):
                    checked[mix] = measured
        except (BudgetExceeded, KeyboardInterrupt) as error:
            stop = error
    if search is None or not search.evidence.runs.keys() - search.evidence.failed:
        raise stop or LLMError("No mix could be run.")
    table = _table(search, measurer, checked, aim)
    ending = {"settled": "The search ended by itself.", "budget": f"The budget ended the search. {_ADVICE}"}
    table.noted(
        table.note,
        "The search was stopped early. Run it again to go on for free." if stop else ending[stopped],
        f"Its calls cost {dollars(measurer.spent())}, of which {dollars(purse.spent - before)} was paid now.",
        *measurer.notes,
    )
    if stop:
        vars(stop)["partial"] = table
        raise stop
    return table


def _check(score: Any, aim: Aim, holdout: Any) -> None:
    if score is None:
        raise InputError("`optimize` needs a `score` function, where higher is better.")
    if aim.min_score is not None and aim.tolerance is not None:
        raise InputError("Give `min_score` or `tolerance`, not both.")
    for name, value, low, high, meaning in (
        ("min_score", aim.min_score or 0, -math.inf, math.inf, "a score"),
        ("tolerance", aim.tolerance or 1, 0, math.inf, "how much score you would give up, such as 0.02"),
        ("holdout", holdout, 0, 1, "the share of rows to keep from the search, such as 0.25"),
    ):
        if not isinstance(value, Real) or not low < float(value) < high:
            raise InputError(f"`{name}` is {meaning}, not `{value}`.")


def _table(search: Search, measurer: Measurer, checked: dict[Choice, Measured], aim: Aim) -> Optimization:
    evidence = search.evidence
    pick, best, meets_aim = search.conclude()
    by_row = evidence.scores()
    binary = all(map(scores.passes_or_fails, by_row.values()))
    sound = [mix for mix in evidence.runs if mix not in evidence.failed]
    expected = dict(zip(sound, search.belief.expected(np.array(sound)), strict=True))
    sound.sort(key=lambda mix: (mix != pick, -evidence.depth(mix), search.costs.of(mix)))
    order = [*sound, *sorted(evidence.failed)]
    rows = [
        dict(zip(Interval._fields, scores.mean_interval(by_row[mix], binary), strict=True))
        | {"expected": expected[mix], "cost": search.costs.of(mix) * measurer.units_per_run}
        if mix in expected
        else {}
        for mix in order
    ]
    index = pd.RangeIndex(1, len(order) + 1, name="mix")
    figures = pd.DataFrame(rows, index).rename(columns={"value": "score"})
    figures["rows"] = [measurer.rows_in(evidence.rows(evidence.depth(mix))) for mix in order]
    figures["on_frontier"] = scores.on_frontier(figures["cost"].to_numpy(), figures["expected"].to_numpy())
    figures["is_recommended"] = index == 1
    figures["error"] = [in_words(measurer.errors[mix]) if mix in evidence.failed else None for mix in order]
    mixes = {number: measurer.mix(mix) for number, mix in enumerate(order, 1)}
    models = {
        # A layer may share its name with a figure.
        f"{layer} layer" if layer in figures else layer: [describe(mix[layer]) for mix in mixes.values()]
        for layer in mixes[1]
    }
    table = Optimization(pd.concat([pd.DataFrame(models, index), figures], axis=1))
    labels = {order.index(best) + 1: "best", 1: "recommended"}
    held_out = _held_out(checked, evidence, measurer, best, order)
    table._details = {"mixes": mixes, "called": list(measurer.called), "labels": labels, "held_out": held_out}
    return table.noted(
        _reason(aim, meets_aim, pick == best, order.index(best) + 1),
        f"It costs {dollars(figures['cost'].iloc[0])} a run.",
        _confirmation(held_out, aim, measurer.unit_name),
        *(f"Layer `{layer}` was never called." for layer in uncalled(mixes[1], measurer.called)),
        "Every mix is free. To weigh cost, give the models prices with `%llm price`."
        * (not figures["cost"].any()),
        f"Mixes that failed: {len(evidence.failed)}." * bool(evidence.failed),
    )


def _held_out(
    checked: dict[Choice, Measured], evidence: Evidence, measurer: Measurer, best: Choice, order: list[Choice]
) -> pd.DataFrame:
    rows = {}
    if checked:
        raw = np.array([measured.scores for measured in checked.values()])
        floor = scores.worst(np.concatenate([raw.ravel(), *evidence.scores().values()]))
        lines = dict(zip(checked, scores.filled(raw, floor), strict=True))
        binary = all(map(scores.passes_or_fails, lines.values()))
        for mix, line in lines.items():
            paired = mix != best and best in lines
            change = scores.change_interval(line, lines[best], binary) if paired else Interval()
            verdict = "best" if mix == best else change.verdict
            count = measurer.rows_in(len(line))
            rows[order.index(mix) + 1] = [*scores.mean_interval(line, binary), count, *change, verdict]
    columns = ["score", "low", "high", "rows", "score_change", "change_low", "change_high", "verdict"]
    return Frame(list(rows.values()), pd.Index(list(rows), name="mix"), columns)


def _reason(aim: Aim, meets_aim: bool, is_best: bool, best: int) -> str:
    if not meets_aim and aim.min_score is not None:
        return f"No mix was found to reach {aim.min_score:g}. Mix 1 scored best."
    if aim.min_score is not None:
        return f"Recommended: mix 1, the cheapest found to reach {aim.min_score:g}."
    if is_best:
        return "Recommended: mix 1, which scored best."
    rule = "not measurably worse than" if aim.tolerance is None else f"likely within {aim.tolerance:g} of"
    return f"Recommended: mix 1, the cheapest found that is {rule} the best, mix {best}."


def _confirmation(held_out: pd.DataFrame, aim: Aim, unit: str) -> str:
    if 1 not in held_out.index:
        return f"It has no score on held-out {unit}."
    own = held_out.iloc[0]
    text = f"On {own['rows']:,} {unit} that the search did not see, it scores {own['score']:.3g}"
    if not math.isnan(own["low"]):
        text += f" ({own['low']:.3g} to {own['high']:.3g})"
    if aim.min_score is not None and own["score"] < aim.min_score:
        return f"{text}, which is below `min_score`."
    if not math.isnan(own["change_low"]):
        text += f", {own['score_change']:+.3g} against the best: {own['verdict']}"
    return f"{text}."
