"""Shows a run over many rows: its progress, then a summary and the answers."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from llm_magic.core.money import counted, dollars, total_dollars
from llm_magic.experiments.accuracy import summary
from llm_magic.experiments.each import ROWS_SHOWN, Each
from llm_magic.experiments.frames import Answers
from llm_magic.notebook.output import Content, Output, div, fields_line, notes, small, table
from llm_magic.session.loop import Tick

_CHARACTERS_SHOWN = 200


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(datetime.timedelta(seconds=round(seconds)))


def _progress(run: Each) -> Content:
    now = run.progress()
    parts = [f"{now.done:,} of {now.total:,}", counted(now.failed, "error"), f"paid {dollars(now.paid)}"]
    if projection := now.projection():
        parts += [f"about {dollars(projection[0])} in all"] * (projection[0] > 0)
        parts.append(f"{_duration(projection[1])} left")
    line = " · ".join([*parts, *filter(None, [now.activity])])
    return div("bar", f'<div style="width:{now.done / max(now.total, 1):.1%}"></div>') + small(line), line


def _beside_their_columns(run: Each, frame: pd.DataFrame) -> pd.DataFrame:
    """The first rows, after the columns that the prompt used."""
    answers = frame.head(ROWS_SHOWN)
    if len(run.lanes) == 1:
        answers = answers.drop(columns="llm_model")
    if not answers["llm_error"].notna().any():
        answers = answers.drop(columns="llm_error")
    answers = answers.round({"llm_latency": 2})
    for position, (name, values) in enumerate(run.first_inputs().items()):
        answers.insert(position, name, np.fromiter(values, object), allow_duplicates=True)
    return Answers(answers)


def _totals(run: Each, frame: pd.DataFrame) -> str:
    now, costs = run.progress(), frame["llm_cost"]
    rows = counted(len(frame), "row")
    parts = [run.lanes[0].plan.name] if len(run.lanes) == 1 else []
    parts.append(f"Stopped with {rows} finished" if now.done < now.total else rows)
    parts.append(counted(int(frame["llm_error"].count()), "error"))
    if now.replayed:
        parts.append(f"{now.replayed:,} replayed")
    parts.append(f"cost {total_dollars(costs.sum(), int(costs.isna().sum()))}")
    return " · ".join([*parts, f"paid {dollars(now.paid)}", _duration(now.seconds)])


def _result(run: Each, *, with_rows: bool) -> Content:
    frame, now = run.frame(), run.progress()
    line, filled = _totals(run, frame), fields_line(run.prompts.filled)
    commonest = frame["llm_error"].value_counts().head(3)
    remarks = [*run.notices, *(f"{counted(count, 'row')}: {text}" for text, count in commonest.items())]
    if now.done < now.total and run.lanes[0].plan.replay:
        remarks.append("Run it again to send only the rest.")
    tables = []
    if with_rows and len(frame):
        tables.append(_beside_their_columns(run, frame))
        if len(frame) > ROWS_SHOWN:
            line = f"The first {ROWS_SHOWN} are shown · {line}"
    if len(frame) and (len(run.lanes) > 1 or run.labels):
        tables.append(summary(frame).round(dict.fromkeys(["accuracy", "low", "high", "latency"], 3)))
    with pd.option_context("display.max_colwidth", _CHARACTERS_SHOWN):
        body = small(filled) + "".join(map(table, tables)) + notes(remarks) + small(line)
    return body, "\n".join(filter(None, [filled, *map(repr, tables), *remarks, line]))


@contextmanager
def watching(run: Each, *, with_rows: bool) -> Iterator[Tick]:
    output = Output()
    try:
        yield lambda: output.update(lambda: _progress(run))
    finally:
        output.show(_result(run, with_rows=with_rows))
