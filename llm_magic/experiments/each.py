"""A prompt over every row of a table, on one model or several."""

import asyncio
import enum
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct, structs

from llm_magic.core.errors import InputError, LLMError
from llm_magic.experiments.accuracy import correct, expectations
from llm_magic.experiments.frames import Answers
from llm_magic.experiments.lane import Lane
from llm_magic.experiments.row_prompts import RowPrompts
from llm_magic.session.estimate import Estimate
from llm_magic.session.fields import Namespace
from llm_magic.session.images import is_image
from llm_magic.session.loop import Job, Tick
from llm_magic.session.options import EachOptions
from llm_magic.session.plan import Plan
from llm_magic.session.prices import unpriced_note
from llm_magic.session.session import Session
from llm_magic.session.shapes import ANY_OBJECT
from llm_magic.session.values import summary

ANSWER_TOKENS = 4_096
ROWS_SHOWN = 10
_DTYPES: dict[str, Any] = {"integer": "Int64", "number": "float64", "boolean": "boolean"}


class Progress(Struct):
    """Counts are of calls: rows that ask the same are one, and each model and sample adds its own."""

    total: int
    done: int
    failed: int
    replayed: int
    paid: float
    seconds: float
    # What is holding calls up, such as a model's download.
    activity: str = ""

    def projection(self) -> tuple[float, float] | None:
        """The total to pay and the seconds left, if the rest is like what was sent so far."""
        sent = self.done - self.replayed
        if sent <= 0:
            return None
        rest = (self.total - self.done) / sent
        return self.paid * (1 + rest), self.seconds * rest


class Brief(Struct):
    """What to ask of each row, and whom."""

    text: str
    names: list[str | None]
    options: EachOptions
    variables: Mapping[str, Any]
    # Fields are evaluated only where this is given.
    evaluate_in: Namespace | None


class Each:
    def __init__(self, session: Session, data: Any, brief: Brief) -> None:
        """Whatever can be refused is refused here."""
        text, names, options, variables, evaluate_in = structs.astuple(brief)
        if not isinstance(text, str) or not names:
            raise InputError("`each` takes the data, then the prompt as a string, and at least one model.")
        self._session = session
        self._options = options
        plans = [Plan(session, name, options, ANSWER_TOKENS) for name in names]
        # Where one layer keeps its prompts off the disk, the images that all share stay off it.
        first = min(plans, key=lambda plan: plan.replay)
        self.prompts = RowPrompts(data, text, evaluate_in, first.pieces, first.attachments(), options.limit)
        shape = first.shape
        self._fields = shape.columns() if shape and shape.is_record and shape is not ANY_OBJECT else {}
        self.labels = expectations(options.expect, list(self._fields) or ["answer"], self.prompts.columns)
        self.lanes = [Lane(plan, self.prompts, options.samples, variables) for plan in plans]
        self.notices = session.notices_for(names)
        self._started = time.perf_counter()
        self._time_saved = 0.0
        self._fatal: LLMError | None = None
        self._frame: pd.DataFrame | None = None

    def estimates(self) -> list[Estimate]:
        return [lane.estimate() for lane in self.lanes]

    def progress(self) -> Progress:
        counts = (sum(getattr(lane, name) for lane in self.lanes) for name in Progress.__struct_fields__[:5])
        total, done, failed, replayed, paid = counts
        activity = next(filter(None, (lane.activity() for lane in self.lanes)), "")
        return Progress(total, done, failed, replayed, paid, time.perf_counter() - self._started, activity)

    def run(self, tick: Tick = None) -> pd.DataFrame:
        with self._keeping_finished_rows():
            Job(self._work).wait(tick, async_tools=self.lanes[0].plan.toolbox.is_async)
        return self.frame()

    async def run_async(self, tick: Tick = None) -> pd.DataFrame:
        with self._keeping_finished_rows():
            await Job(self._work).wait_async(tick)
        return self.frame()

    @contextmanager
    def _keeping_finished_rows(self) -> Iterator[None]:
        try:
            with self.lanes[0].plan.scope.timed(lambda: self._time_saved):
                yield
            if self._fatal:
                raise self._fatal.with_traceback(None)
        except (LLMError, KeyboardInterrupt) as stop:
            vars(stop)["partial"] = self.frame()
            raise

    async def _work(self, job: Job[None]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                runs = [
                    group.create_task(lane.run(job, self._options.concurrency, self._stop))
                    for lane in self.lanes
                ]
            self._time_saved = max(run.result() for run in runs)
        finally:
            for lane in self.lanes:
                self.notices += lane.notes
                if math.isnan(sum(lane.costs)):
                    self.notices.append(unpriced_note(lane.plan.name))
            if problem := await self._session.ledger.commit():
                self.notices.append(problem)

    def _stop(self, error: LLMError) -> None:
        self._fatal = self._fatal or error
        for lane in self.lanes:
            lane.halt()

    def places(self) -> tuple[Any, Any, Any]:
        """For each finished row of the result: its position in the input, its lane and its task."""
        lanes, samples = len(self.lanes), self._options.samples
        rows, rest = np.divmod(np.arange(len(self.prompts.table) * lanes * samples), lanes * samples)
        lane, sample = np.divmod(rest, samples)
        task = self.prompts.of_row[rows] * samples + sample
        finished = np.array([np.frombuffer(each.finished, bool) for each in self.lanes])[lane, task]
        return rows[finished], lane[finished], task[finished]

    def first_inputs(self) -> dict[str, list[Any]]:
        """The prompt's and the labels' columns for the first finished rows, with each image in words."""
        rows = self.places()[0][:ROWS_SHOWN]
        return {
            name: [summary(v) if is_image(v) else v for v in self.prompts.columns[name].iloc[rows]]
            for name in (*self.prompts.used, *self.labels.values())
        }

    def frame(self) -> pd.DataFrame:
        """The finished rows, once the run has ended."""
        if self._frame is None:
            self._frame = self._gathered()
        return self._frame

    def _gathered(self) -> pd.DataFrame:
        rows, lane, task = self.places()
        result = lane * self.lanes[0].total + task

        def gathered(name: str, dtype: Any = object) -> Any:
            values = [value for each in self.lanes for value in getattr(each, name)]
            return (np.fromiter(values, object, len(values)) if dtype is object else np.array(values, dtype))[
                result
            ]

        answers, errors = gathered("answers"), gathered("errors")
        columns = {name: _typed(answers, name, kind) for name, kind in self._fields.items()} or {
            "answer": answers
        }
        models = [each.plan.name for each in self.lanes]
        columns["llm_model"] = np.array(models, object)[lane]
        # Rows that ask the same share one call. The first bears its cost, so that the column adds up.
        columns["llm_cost"] = np.where(pd.Index(result).duplicated(), 0.0, gathered("costs", float))
        columns["llm_latency"] = gathered("latencies", float)
        columns["llm_error"] = errors
        if len(self.lanes) > 1 or self._options.samples > 1:
            columns["llm_sample"] = task % self._options.samples + 1
        if len(set(models)) < len(models):
            columns["llm_layer"] = np.array([each.plan.route.layer for each in self.lanes], object)[lane]
        frame = Answers(columns, index=pd.RangeIndex(len(rows)))
        if self.labels:
            labels = {field: self.prompts.columns[name].iloc[rows] for field, name in self.labels.items()}
            frame["llm_correct"] = correct(frame, labels)
        index = self.prompts.table.index
        frame.index = index if np.array_equal(rows, np.arange(len(index))) else index[rows]
        return frame


def _typed(answers: Any, name: str, kind: str | None) -> Any:
    values = [_field_of(answer, name) for answer in answers]
    if kind in _DTYPES:
        try:
            return pd.array(values, dtype=_DTYPES[kind]) if kind != "number" else np.array(values, float)
        except (OverflowError, TypeError, ValueError):
            pass  # such as an integer past 64 bits
    return np.fromiter(values, object, len(values))


def _field_of(answer: Any, name: str) -> Any:
    if answer is None or isinstance(answer, dict):
        value = answer.get(name) if answer else None
    else:
        # A pydantic field may have another name in the schema than in Python.
        fields = getattr(type(answer), "model_fields", {})
        attribute = next((key for key, field in fields.items() if field.alias == name), name)
        value = getattr(answer, attribute, None)
    return value.value if isinstance(value, enum.Enum) else value
