"""Reads the ledger into frames."""

from collections.abc import Sequence
from typing import Literal, get_args

import pandas as pd

from llm_magic.core.errors import InputError
from llm_magic.session.scope import notebook_path, shell
from llm_magic.session.session import current
from llm_magic.session.totals import latest
from llm_magic.store.records import Context

Reach = Literal["kernel", "notebook", "all"]


def trial_run(run: str, role: str, experiment: str, trial: int) -> str:
    """A run of a pipeline inside a cell's run. Totals count all of them as that one run of the cell."""
    return f"{run.partition('/')[0]}/{role}/{experiment}/{trial}"


def _condition(scope: Reach) -> tuple[str, list[str]]:
    if scope not in get_args(Reach):
        raise InputError(f"`scope` is kernel, notebook or all, not `{scope}`.")
    notebook = notebook_path(shell())
    if scope == "all":
        return "1", []
    if scope == "notebook" and notebook:
        return "notebook = ?", [notebook]
    return "kernel = ?", [current().ledger.kernel]


def contexts(scope: Reach) -> pd.DataFrame:
    """A row per context, by id, oldest first. `latest` is False where its cell has been run again since.

    `role` and `experiment` are empty for calls that no experiment made.
    """
    condition, parameters = _condition(scope)
    rows = current().store.database.query(f"SELECT * FROM contexts WHERE {condition}", parameters)
    by_id = {row[0]: Context(*row) for row in sorted(rows, key=lambda row: row[1])}
    frame = pd.DataFrame(list(by_id.values()), columns=list(Context._fields))
    frame["latest"] = frame["id"].isin(latest(by_id.values()))
    parts = [f"{each.run}//".split("/") for each in by_id.values()]
    frame["role"], frame["experiment"] = [run[1] for run in parts], [run[2] for run in parts]
    return frame.astype({"id": "int64"}).set_index("id")


def calls(
    scope: Reach, columns: dict[str, str], group_by: Sequence[str] = (), where: str = "1"
) -> pd.DataFrame:
    """`context`, and a column for each SQL expression over `calls`. `group_by` starts with "context"."""
    condition, parameters = _condition(scope)
    grouping = f"GROUP BY {', '.join(group_by)}" if group_by else ""
    sql = (
        f"SELECT context, {', '.join(columns.values())} FROM calls "
        f"WHERE context IN (SELECT id FROM contexts WHERE {condition}) AND {where} {grouping}"
    )
    rows = current().store.database.query(sql, parameters)
    return pd.DataFrame.from_records(rows, columns=["context", *columns]).astype({"context": "int64"})
