"""A cell's earlier versions, and the difference between two of them."""

import difflib
from collections.abc import Sequence

import pandas as pd

from llm_magic.core.errors import InputError
from llm_magic.core.money import dollars
from llm_magic.experiments.accuracy import summary
from llm_magic.experiments.each import Each
from llm_magic.experiments.frames import Frame
from llm_magic.session import versions
from llm_magic.session.scope import TEXT_CELL, notebook_path, shell
from llm_magic.session.session import current
from llm_magic.store.records import Version

_ANSWERS_KEPT = 20


def add_rows(run: Each, names: Sequence[str], prompt: str) -> None:
    """A finished run over many rows is a version for each of its models, with its first answers."""
    frame = run.frame()
    for number, (name, lane) in enumerate(zip(names, run.lanes, strict=True)):
        own = frame.iloc[run.places()[1] == number]
        if len(own):
            totals = summary(own).iloc[0]
            first = own.head(_ANSWERS_KEPT).drop(columns=[c for c in own.columns if c.startswith("llm_")])
            answers = first.to_csv(lineterminator="\n")
            versions.add(lane.plan, name, prompt, answers, totals.get("accuracy"), totals["cost"])


def history(cell: str | None = None) -> pd.DataFrame:
    """The versions of the `%%llm` cell that ran last, oldest first.

    `cell` picks another by its id or by words in its text, and "all" lists every cell's.
    """
    session, notebook = current(), notebook_path(shell())
    where = "notebook = ?" if notebook else "run IN (SELECT run FROM contexts WHERE kernel = ?)"
    rows = session.store.database.query(
        f"SELECT * FROM versions WHERE {where}", [notebook or session.ledger.kernel]
    )
    found = sorted((Version(*row) for row in rows), key=lambda version: version.time)
    if cell != "all" and (found or cell):
        matching = [v for v in found if cell is None or cell == v.cell or cell in v.prompt]
        if not matching:
            raise InputError(
                f"No stored cell has `{cell}` as its id or in its text. `%llm history all` lists all."
            )
        chosen = str(matching[-1].cell)
        # Where cells have no ids, an edited cell cannot be told from another one.
        found = matching if chosen.startswith(TEXT_CELL) else [v for v in found if v.cell == chosen]
    frame = Frame(found, columns=list(Version._fields)).astype({"score": float, "cost": float})
    frame["time"] = pd.to_datetime(frame["time"], unit="s", utc=True).dt.round("s")
    # Running a cell again unchanged makes no new version.
    frame = frame.drop_duplicates(["cell", "model", "prompt", "answer"])
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="version")
    return frame[["time", "prompt", "model", "answer", "score", "cost", "cell"]]


def difference(versions: pd.DataFrame, first: int, second: int) -> str:
    """A unified diff of two rows of `history`."""

    def lines(number: int) -> list[str]:
        if number not in versions.index:
            raise InputError(
                f"There is no version {number}. This cell has {len(versions)}: see `%llm history`."
            )
        row = versions.loc[[number]].to_dict("records")[0]
        score = [] if pd.isna(row["score"]) else [f"score: {row['score']:.3f}"]
        facts = [f"model: {row['model']}", *score, f"cost: {dollars(row['cost'])}"]
        return [*facts, "", *row["prompt"].splitlines(), "", "answer:", *row["answer"].splitlines()]

    diff = difflib.unified_diff(
        lines(first), lines(second), f"version {first}", f"version {second}", lineterm="", n=50
    )
    return "\n".join(diff) or "These versions are the same."
