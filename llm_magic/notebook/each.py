"""`llm.each` and `llm.aeach`, which show their progress where there is a notebook."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llm_magic.core.classes import is_a
from llm_magic.experiments.each import Brief, Each
from llm_magic.session.api import variables
from llm_magic.session.fields import Namespace
from llm_magic.session.loop import Tick
from llm_magic.session.options import EachOptions, checked
from llm_magic.session.scope import shell
from llm_magic.session.session import current

Models = str | Sequence[str] | None


def planned(
    data: Any, text: str, names: Models, options: dict[str, Any], evaluate_in: Namespace | None = None
) -> Each:
    models: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    brief = Brief(text, models, checked(EachOptions, options), variables(), evaluate_in)
    if is_a(data, "dask.dataframe", "DataFrame") or is_a(data, "dask.dataframe", "Series"):
        from llm_magic.experiments.cluster import each_of_dask

        return each_of_dask(current(), data, brief)
    return Each(current(), data, brief)


@contextmanager
def _watching(run: Each) -> Iterator[Tick]:
    # An experiment runs many of these, and shows its own progress.
    if shell() is None or current().scope.mix is not None:
        try:
            yield None
        finally:
            current().tell(run.notices)
        return
    from llm_magic.notebook.rows_view import watching

    with watching(run, with_rows=False) as tick:
        yield tick


def _estimates(run: Each) -> Any:
    estimates = run.estimates()
    return estimates[0] if len(estimates) == 1 else estimates


def each(data: Any, prompt: str, *, model: Models = None, **options: Any) -> Any:
    """Ask `prompt` for every row, with its `{column}` fields filled, and return a frame of answers.

    After an error or an interrupt, the exception's `partial` has the finished rows.
    """
    run = planned(data, prompt, model, options)
    if options.get("dry_run"):
        return _estimates(run)
    with _watching(run) as tick:
        return run.run(tick)


async def aeach(data: Any, prompt: str, *, model: Models = None, **options: Any) -> Any:
    """`each`, to await."""
    run = planned(data, prompt, model, options)
    if options.get("dry_run"):
        return _estimates(run)
    with _watching(run) as tick:
        return await run.run_async(tick)
