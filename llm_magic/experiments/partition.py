"""One partition of a Dask DataFrame, run on a worker by the same `Each` as any other table.

The task itself carries no secret and returns nothing. It asks the notebook for a grant, and reports back as
it goes, so what a worker has paid reaches the notebook even where that worker dies.
"""

import dataclasses
import io
import time
from collections import deque
from contextlib import closing
from typing import Any, Literal

import cloudpickle
import pandas as pd
from distributed import Queue, get_worker
from msgspec import Struct, structs

from llm_magic.core.errors import ConfigError, LLMError
from llm_magic.core.messages import Json
from llm_magic.experiments.each import Brief, Each, Progress
from llm_magic.session.estimate import Estimate
from llm_magic.session.ledger import FLUSH_SECONDS, Ledger
from llm_magic.session.loop import block_on
from llm_magic.session.scope import Scope, new_id
from llm_magic.session.session import Session
from llm_magic.session.settings import Settings
from llm_magic.store.records import Context

POLL_SECONDS = 0.05
# "halt" lets the calls in flight finish. "interrupt" does not.
Stop = Literal["halt", "interrupt"]
Booking = tuple[Context, tuple[Any, ...], Json]


class Task(Struct):
    inbox: str
    brief: Brief
    scope: Scope


class Parcel(Struct):
    """A pickled `Task`."""

    content: bytes

    def __repr__(self) -> str:
        return "Parcel(...)"  # Dask logs the arguments of a task that fails


class Grant(Struct):
    """The notebook's settings and keys, with this attempt's share of its limits."""

    settings: Json
    keys: dict[str, str]
    addresses: list[str]
    budget: float | None
    budget_set_by_user: bool

    def __repr__(self) -> str:
        return "Grant(...)"


class Result(Struct):
    error: LLMError | None = None
    estimates: list[Estimate] = []
    frame: pd.DataFrame | None = None
    places: tuple[Any, ...] = ()
    first_inputs: dict[str, list[Any]] = {}
    notices: list[str] = []
    purchases: dict[tuple[bytes, int], float] | None = None


class Report(Struct):
    """An attempt's first report asks for its grant, and its last has the result."""

    attempt: str
    partition: int
    worker: str
    is_first: bool = False
    bookings: list[Booking] = []
    reserved: float = 0.0
    progress: Progress | None = None
    result: Result | None = None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A copy of this marker would give each field of a notebook's dataclass a default.
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def send(queue: Queue, message: Report | Grant | Stop) -> None:
    queue.put(pickled(message))


def receive(queue: Queue) -> list[Any]:
    return [cloudpickle.loads(message) for message in queue.get(batch=True)]


class _Relay(Ledger):
    """Its rows go to the notebook's ledger alone, so a store that both share has each of them once."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.store, lambda: None)
        self.bookings: deque[Booking] = deque()

    def book(self, context: Context, *counts: Any, **outcome: Any) -> None:
        self.bookings.append((context, counts, outcome))
        if self._timer is None:
            self._schedule(FLUSH_SECONDS)  # the answers are stored here


class _Attempt:
    def __init__(self, task: Task, partition: int) -> None:
        self._task = task
        self._worker = get_worker()
        self._key = self._worker.get_current_task()
        self._heading = Report(f"{task.inbox}-{new_id()}", partition, self._worker.address)
        self._inbox, self._orders = Queue(task.inbox), Queue(self._heading.attempt)
        self._heard: deque[Grant | Stop] = deque()
        self._session = Session()
        self._session.ledger = self._ledger = _Relay(self._session)
        self._run: Each | None = None

    def close(self) -> None:
        self._session.close()
        self._inbox.close()
        self._orders.close()

    def _listen(self) -> Grant | Stop | None:
        state = self._worker.state.tasks.get(self._key)
        if state is None or state.state == "cancelled":  # as when the notebook's kernel has gone
            raise LLMError("Dask cancelled a partition. Run it again to send only the rest.")
        self._heard += receive(self._orders)
        return self._heard.popleft() if self._heard else None

    def _report(self, result: Result | None = None) -> None:
        budget, bookings = self._session.budget, self._ledger.bookings
        report = structs.replace(
            self._heading,
            reserved=budget.reserved + budget.margin,
            bookings=[bookings.popleft() for _ in range(len(bookings))],
            progress=self._run.progress() if self._run else None,
            result=result,
        )
        send(self._inbox, report)

    def answer(self, table: Any) -> None:
        send(self._inbox, structs.replace(self._heading, is_first=True))
        result = Result()
        try:
            while (grant := self._listen()) is None:
                time.sleep(POLL_SECONDS)
            if not isinstance(grant, Grant):
                return
            self._work(self._planned(table, grant), result)
        except LLMError as error:
            result.error, error.partial = error, None
        finally:
            self._report()  # what was paid is booked, even where the answers cannot be pickled
        self._report(result)

    def _planned(self, table: Any, grant: Grant) -> Each:
        task, session = self._task, self._session
        session.settings = Settings(grant.keys.get, lambda: None)
        vars(session.settings).update(grant.settings)
        session.budget.cap, session.budget.set_by_user = grant.budget, grant.budget_set_by_user
        session.budget.advice = f"That is one Dask partition's share. {session.budget.advice}"
        with session.scoped(task.scope):
            run = Each(session, table, task.brief)
        for lane, address in zip(run.lanes, grant.addresses, strict=True):
            if lane.plan.address != address:
                raise ConfigError(
                    f"Provider `{lane.plan.route.provider}` has another address on the Dask workers than in "
                    "the notebook, so its key was not used. Give it `base_url`, or set the same variables."
                )
        return run

    def _work(self, run: Each, result: Result) -> None:
        if self._task.brief.options.dry_run:
            result.estimates = run.estimates()
            return
        self._run = run

        async def halt() -> None:
            for lane in run.lanes:
                lane.halt()

        def tick() -> None:
            self._report()
            stop = self._listen()
            if stop == "interrupt":
                raise KeyboardInterrupt
            if stop == "halt":
                block_on(halt)

        try:
            run.run(tick)
            # The next partition starts with a clean slate, so this one sits out what it has used.
            plans = [lane.plan for lane in run.lanes]
            due = max(self._session.gate(plan.connection, plan.route.model).pace.due for plan in plans)
            while time.monotonic() < due and not self._listen():
                time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:
            pass
        finally:
            result.frame, result.places, result.first_inputs = run.frame(), run.places(), run.first_inputs()
            result.notices, result.purchases = run.notices, run.lanes[0].plan.scope.purchases


def llm_each(table: Any, partition: int, parcel: Parcel) -> None:
    """Dask's dashboard shows this name."""
    with closing(_Attempt(cloudpickle.loads(parcel.content), partition)) as attempt:
        attempt.answer(table)
