"""What each layer has cost in this kernel, and would have cost on the model that it has now."""

import math

from llm_magic.core.money import partly_known
from llm_magic.experiments.reprice import reprice
from llm_magic.session.session import Session
from llm_magic.session.totals import Total, Totals, latest


class Spending:
    """`measure` can take a second, and runs on a thread. `of` gives what it last found."""

    def __init__(self, session: Session) -> None:
        self._settings = session.settings
        self._totals = Totals(session.store.database, session.ledger.kernel)
        self._spent: dict[str, Total] = {}
        # By layer and model, so that a figure is never shown beside a model that was chosen since.
        self._repriced: dict[tuple[str, str], float] = {}

    def measure(self) -> None:
        self._totals.update()
        contexts = self._totals.contexts
        # An experiment runs the pipeline many times over, on models of its own, so its calls are left out.
        counted = [contexts[each] for each in latest(contexts.values()) if contexts[each].mix is None]
        models = {
            layer: self._model(layer)
            for layer in {each.layer for each in counted} & self._settings.layers.keys()
        }
        changed = {
            each.layer: models[each.layer]
            for each in counted
            if models.get(each.layer) not in (None, f"{each.provider}/{each.model}")
        }
        costs = reprice(changed)["estimated_cost"].to_dict() if changed else {}
        self._spent = self._totals.by(lambda context: context.layer if context.mix is None else "")
        self._repriced = {(layer, model): costs[layer] for layer, model in changed.items()}

    def of(self, layers: list[str]) -> tuple[str, str]:
        """The cost so far and the cost on today's models. Each is empty where there is nothing to say."""
        spent, repriced = Total(), Total()
        is_changed = False
        for layer in layers:
            total = self._spent.get(layer, Total())
            spent.add(total)
            if (cost := self._repriced.get((layer, self._model(layer)))) is not None:
                total, is_changed = Total(unpriced=1) if math.isnan(cost) else Total(cost=cost), True
            repriced.add(total)
        return (
            partly_known(spent.cost, spent.unpriced) if spent.calls else "",
            partly_known(repriced.cost, repriced.unpriced) if is_changed else "",
        )

    def _model(self, layer: str) -> str:
        return str(self._settings.resolve(layer)[1].model)
