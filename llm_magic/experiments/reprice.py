"""What the calls in the ledger would have cost on other models, without caching, or at another scale."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from llm_magic.core.errors import InputError, suggest
from llm_magic.core.money import total_dollars
from llm_magic.experiments.frames import Result
from llm_magic.experiments.ledger_frames import Reach, calls, contexts
from llm_magic.experiments.mixes import Mix, read_mix, uncalled
from llm_magic.session.options import LayerOptions
from llm_magic.session.prices import RateCard, unpriced_note
from llm_magic.session.session import current

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INPUT = "coalesce(guessed_input, input_tokens)"
# In the order that `Rates.cost` takes them. It is linear, so sums can be priced in place of calls.
_TOKENS = {
    "input_tokens": f"total({_INPUT})",
    "read": "total(cache_read_tokens)",
    "written": "total(cache_write_tokens)",
    "written_1h": "total(cache_write_1h_tokens)",
    "output_tokens": "total(coalesce(guessed_output, output_tokens))",
}
_SUMS = _TOKENS | {
    "calls": f"count({_INPUT})",  # a rejected request has no counts, and costs nothing anywhere
    "longest": f"max({_INPUT})",
    "searches": "total(web_searches)",
    "known_cost": "total(cost)",
    "unpriced_before": "count(*) - count(cost)",
}


class Repricing(Result):
    def chart(self) -> "Figure":
        """Each layer's cost as it was, beside the estimate."""
        from llm_magic.experiments.charts import cost_bars

        costs = self[["cost", "estimated_cost"]].set_axis(["as run", "estimate"], axis=1)
        return cost_bars(costs, "Cost by layer, repriced", stacked=False)


def reprice(
    models: Any = None,
    *,
    prompt_cache: bool = True,
    scale: float = 1,
    mix: str | None = None,
    scope: Reach = "kernel",
) -> Repricing:
    """Estimate from the ledger, with no call, what each layer would have cost on `models`, a mix.

    `prompt_cache=False` prices cached tokens as plain input, and `scale` multiplies the work.
    `mix` names a mix of an earlier `compare`, whose run is priced in place of the notebook's own calls.
    """
    if not isinstance(scale, Real) or not 0 < float(scale) < math.inf:
        raise InputError(f"`scale` is how many times the work to price, such as 100, not `{scale}`.")
    made = contexts(scope)
    wanted = read_mix({} if models is None else models, set(made["layer"]))
    made, source = _one_run(made[made["latest"]], wanted, mix)
    rows = _sums(scope, _SUMS).join(made, how="inner").sort_values("started", kind="stable")
    rows["model"] = rows["provider"] + "/" + rows["model"]
    rows = rows.assign(new_model=rows["model"], known_estimate=0.0, unpriced=0.0)
    above: dict[int, pd.DataFrame] = {}
    for (layer, _), group in rows.groupby(["layer", "model"], sort=False):
        choice = wanted.get(str(layer)) or wanted.get("default") or LayerOptions()
        cached = prompt_cache and choice.prompt_cache is not False
        for column, values in _repriced(group, choice, cached, scope, above).items():
            rows.loc[group.index, column] = values

    repeats = made["run"].nunique() if source else 1
    frame = _by_layer(rows, repeats, float(scale))
    unpriced = rows[rows["unpriced"] > 0]
    before = total_dollars(
        rows["known_cost"].sum() / repeats, math.ceil(rows["unpriced_before"].sum() / repeats)
    )
    after = total_dollars(rows["known_estimate"].sum() / repeats * scale, int(frame["unpriced"].sum()))
    how = " without caching" * (not prompt_cache) + f" at {scale:,g} times the work" * (scale != 1)
    return frame.noted(
        f"An estimate, since tokenizers and answer lengths differ between models: {after}{how}, "
        f"against {before} as run.",
        f"This is one run of mix `{source}`." if source else "",
        *(f"Layer `{layer}` has no calls to price." for layer in uncalled(wanted, list(frame.index))),
        unpriced_note(unpriced["new_model"].iloc[0]) if len(unpriced) else "",
    )


def _one_run(made: pd.DataFrame, wanted: Mix, mix: str | None) -> tuple[pd.DataFrame, str | None]:
    """The notebook's own calls. Where only `compare` called the layers, those of its first mix."""
    own, compared = made[made["mix"].isna()], made[made["role"] == "compare"]
    if mix is None:
        named = set(wanted) - {"default"} or set(made["layer"])
        if named & set(own["layer"]) or not named & set(compared["layer"]):
            return own, None
    elif mix in set(compared["mix"]):
        compared = compared[compared["mix"] == mix]
    else:
        raise InputError(f"No `compare` has run a mix `{mix}`.{suggest(str(mix), compared['mix'])}")
    compared = compared[compared["experiment"] == compared["experiment"].iloc[-1]]
    first = compared["mix"].iloc[0]
    return compared[compared["mix"] == first], first


def _sums(scope: Reach, columns: dict[str, str], where: str = "1") -> pd.DataFrame:
    rows = calls(scope, columns, ["context"], where).astype(dict.fromkeys(columns, "float64"))
    return rows.groupby("context").sum()  # calls that could not be written come as a second part


def _repriced(
    group: pd.DataFrame, choice: LayerOptions, cached: bool, scope: Reach, above: dict[int, pd.DataFrame]
) -> dict[str, Any]:
    """`group` has the sums of one layer on one model. `above` keeps the sums past each tier's start."""
    settings = current().settings
    model = choice.model or group["model"].iloc[0]
    own_price = choice.price or (choice.model and settings.model_facts.get(model, {}).get("price"))
    loses_cache = not cached and group[["read", "written"]].to_numpy().any()
    # The booked cost knows more than a rate card: a service tier, or a gateway's own bill.
    as_booked = model == group["model"].iloc[0] and not own_price and not loses_cache
    card = RateCard.of(choice.price) if choice.price else None
    if card is None and model.partition("/")[0] in settings.provider_names():
        card = None if as_booked and not group["unpriced_before"].any() else current().rate_card(model)
    if card is None:
        known, unpriced = (
            (group["known_cost"], group["unpriced_before"]) if as_booked else (0.0, group["calls"])
        )
        return {"new_model": model, "known_estimate": known, "unpriced": unpriced}

    cost = group["searches"] * card.per_search + group["calls"] * card.per_request
    rest = group[list(_TOKENS)]
    for rates in reversed(card.tiers):
        tokens = rest
        if rates.above:
            if group["longest"].max() <= rates.above:
                continue
            if rates.above not in above:
                above[rates.above] = _sums(scope, _TOKENS, f"{_INPUT} > {rates.above}")
            below = group[list(_TOKENS)] - above[rates.above].reindex(group.index, fill_value=0.0)
            tokens, rest = rest - below, below
        whole, read, written, written_1h, output = (tokens[name] for name in _TOKENS)
        whole = whole.clip(lower=read + written)
        cost += rates.cost(whole, read * cached, written * cached, written_1h * cached, output)
    return {"new_model": model, "known_estimate": cost, "unpriced": 0.0}


def _by_layer(rows: pd.DataFrame, repeats: int, scale: float) -> Repricing:
    layers = rows.groupby("layer", sort=False)
    counts = ["calls", "input_tokens", "output_tokens"]
    sums = layers[[*counts, "known_cost", "unpriced_before", "known_estimate", "unpriced"]].sum() / repeats
    frame = Repricing({name: layers[name].unique().map(", ".join) for name in ("model", "new_model")})
    frame[counts] = sums[counts].round().astype("int64")
    frame["cost"] = sums["known_cost"].mask(sums["unpriced_before"] > 0)
    frame["estimated_cost"] = (sums["known_estimate"] * scale).mask(sums["unpriced"] > 0)
    frame["unpriced"] = np.ceil(sums["unpriced"] * scale).astype("int64")
    return frame
