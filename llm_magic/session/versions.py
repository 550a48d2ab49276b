"""Keeps each version of an `%%llm` cell with its answer, for `%llm history`."""

import time

from llm_magic.session.plan import Plan
from llm_magic.store.records import Version


def add(plan: Plan, name: str, prompt: str, answer: str, score: float | None, cost: float) -> None:
    if plan.replay:
        scope = plan.scope
        plan.session.store.add_version(
            Version(
                scope.run,
                name,
                time.time(),
                scope.notebook,
                scope.cell,
                plan.name,
                prompt,
                answer,
                score,
                cost,
            )
        )
