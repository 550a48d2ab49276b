"""Scores the answers of `each` against labels."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from llm_magic.core.errors import InputError, suggest
from llm_magic.experiments.frames import Frame
from llm_magic.experiments.row_prompts import Columns
from llm_magic.experiments.scores import wilson

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def expectations(expect: Any, fields: list[str], columns: Columns) -> dict[str, str]:
    """From `"FIELD=COLUMN"`, a list of those or a dict: each answer field with its column of labels."""
    if isinstance(expect, Mapping):
        pairs = [(str(field), str(column)) for field, column in expect.items()]
    else:
        written = [str(each).rpartition("=") for each in ([expect] if isinstance(expect, str) else expect)]
        pairs = [
            (field.strip() or fields[0] * (len(fields) == 1), column.strip()) for field, _, column in written
        ]
    for field, column in pairs:
        if field not in fields:
            raise InputError(f"`expect` is FIELD=COLUMN, and the answer's fields are: {', '.join(fields)}.")
        if column not in columns.names():
            raise InputError(
                f"`expect` names `{column}`, which is not a column.{suggest(column, columns.names())}"
            )
        columns[column]  # which refuses a name that two columns share
    return dict(pairs)


def correct(answers: pd.DataFrame, labels: Mapping[str, "pd.Series[Any]"]) -> Any:
    """A failed row is wrong. A row with no label is neither right nor wrong."""
    right = pd.array(answers["llm_error"].isna().to_numpy(), dtype="boolean")
    for field, expected in labels.items():
        pairs = zip(answers[field].tolist(), expected.tolist(), strict=True)
        right &= pd.array([_plain(answer) == _plain(label) for answer, label in pairs], dtype="boolean")
    for expected in labels.values():
        right[expected.isna().to_numpy()] = pd.NA
    return right


def _plain(value: Any) -> Any:
    """Letter case, quotes and a full stop do not make an answer wrong, nor does 3 for 3.0."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        value = value.date()
    text = str(value).strip(" \t\r\n\"'*`").removesuffix(".").strip("\"'*`").casefold()
    try:
        number = _TRUTH.get(text) if text in _TRUTH else float(text)
    except ValueError:
        return text
    return number if number is not None and abs(number) < 2**53 else text


def summary(answers: pd.DataFrame) -> pd.DataFrame:
    """A row per model of a frame from `each`: accuracy with its 95% interval, cost and median latency."""
    if "llm_model" not in getattr(answers, "columns", ()):
        raise InputError("`summary` takes the frame that `each` returns.")
    rows = {}
    keys = [key for key in ("llm_layer", "llm_model") if key in answers]
    for names, group in answers.groupby(keys, sort=False):
        # Samples of one row are not independent, so they do not narrow the interval.
        samples = group["llm_sample"].nunique() if "llm_sample" in group else 1
        row: dict[str, Any] = {"rows": len(group) // samples, "errors": int(group["llm_error"].notna().sum())}
        if "llm_correct" in group:
            scored = group["llm_correct"].dropna()
            row["accuracy"] = float(scored.mean()) if len(scored) else math.nan
            row["low"], row["high"] = wilson(row["accuracy"], len(scored) // samples)
        row["cost"] = group["llm_cost"].sum(skipna=False)
        row["cost_per_1000"] = row["cost"] / len(group) * 1000
        row["latency"] = group["llm_latency"].dropna().median()
        rows[": ".join(map(str, names))] = row
    return Frame.from_dict(rows, orient="index").rename_axis("model")
