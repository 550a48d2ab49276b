"""`each` on a Dask cluster. Dask schedules and retries; the notebook deals shares and keeps the books."""

import asyncio
import math
import re
import time
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import delayed
from distributed import Client, Queue, default_client
from msgspec import Struct, structs

from llm_magic.core.errors import InputError, LLMError
from llm_magic.experiments.each import ROWS_SHOWN, Brief, Each, Progress
from llm_magic.experiments.frames import Answers
from llm_magic.experiments.partition import (
    POLL_SECONDS,
    Grant,
    Parcel,
    Report,
    Result,
    Stop,
    Task,
    llm_each,
    pickled,
    receive,
    send,
)
from llm_magic.session.estimate import Estimate
from llm_magic.session.loop import Job
from llm_magic.session.scope import new_id
from llm_magic.session.session import Session
from llm_magic.session.template import Field, names_in, parse

# How long an interrupt waits for the partitions' finished rows.
_LAST_CALL_SECONDS = 8.0
_LIMITS = ("requests_per_minute", "tokens_per_minute")
_COUNTS = ("total", "done", "failed", "replayed")


def each_of_dask(session: Session, data: Any, brief: Brief) -> Each:
    """With no cluster to run on, or only the first rows to ask, the rows come to the notebook."""
    if brief.options.limit is not None:
        data = data.head(brief.options.limit, npartitions=-1)
    else:
        try:
            client = default_client()
        except ValueError:
            data = data.compute()
        else:
            return ClusterEach(client, session, data, brief)
    return Each(session, data, brief)


class _Attempt(Struct):
    worker: str
    orders: Queue
    granted: bool = False
    told: Stop | None = None
    # What the notebook's budget holds for it, and what it last had reserved for calls in flight.
    held: float = 0.0
    reserved: float = 0.0


class ClusterEach(Each):
    def __init__(self, client: Client, session: Session, data: Any, brief: Brief) -> None:
        # Planned on no rows, so that a fault in the prompt or the settings is refused in the notebook.
        super().__init__(session, data._meta, brief)
        self._client, self._partitions = client, data.to_delayed()
        named = {name for item in parse(brief.text) if isinstance(item, Field) for name in _names(item)}
        named -= set(self.prompts.columns.names())
        evaluate_in = brief.evaluate_in
        used = {name: evaluate_in[name] for name in named if evaluate_in and name in evaluate_in}
        scope = self.lanes[0].plan.scope
        self._inbox = f"llm-{new_id()}"
        brief = structs.replace(brief, variables=used, evaluate_in=None if evaluate_in is None else used)
        task = Task(self._inbox, brief, scope)
        try:
            self._parcel = Parcel(pickled(task))
        except Exception as error:
            raise InputError(
                f"A field's variable, a tool or the schema cannot be sent to Dask's workers ({error}). "
                "Have a tool open its own connections and files."
            ) from None
        self._attempts: dict[str, _Attempt] = {}
        self._progress: dict[int, Progress] = {}
        self._results: dict[int, Result] = {}
        self._shares = 0
        self._paid = 0.0
        self._unaccounted: list[float] = []
        self._stopping: Stop | None = None
        self._deadline = math.inf

    async def _work(self, job: Job[None]) -> None:
        # Shielded, since a report that is cancelled on its way would be lost with what it has paid.
        watch = asyncio.create_task(self._watch())
        try:
            await asyncio.shield(watch)
        except asyncio.CancelledError:
            self._stopping, self._deadline = "interrupt", time.monotonic() + _LAST_CALL_SECONDS
            await watch
            raise

    def _submit(self) -> tuple[Queue, list[Any]]:
        inbox, task = Queue(self._inbox, self._client), delayed(self._parcel, traverse=False)
        calls = [delayed(llm_each)(table, number, task) for number, table in enumerate(self._partitions)]
        return inbox, self._client.compute(calls)

    async def _watch(self) -> None:
        inbox, futures = await asyncio.to_thread(self._submit)
        try:
            while len(self._results) < len(futures) and time.monotonic() < self._deadline:
                threads = await asyncio.to_thread(self._client.nthreads)
                failed = next((f for f in futures if f.status in ("error", "cancelled")), None)
                for report in await asyncio.to_thread(receive, inbox):
                    await self._hear(report)
                    threads.setdefault(report.worker, 0)
                if failed:
                    cause = (
                        "cancelled" if failed.cancelled() else repr(await asyncio.to_thread(failed.exception))
                    )
                    self._stop(LLMError(f"A Dask task failed ({cause}). See the workers' logs."))
                    self._deadline = min(self._deadline, time.monotonic() + _LAST_CALL_SECONDS)
                for name, attempt in list(self._attempts.items()):
                    if attempt.worker not in threads:
                        await self._end(name)
                await self._give_orders(sum(threads.values()))
                if self._stopping and not self._attempts:
                    break
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await self._finish(inbox, futures)

    async def _finish(self, inbox: Queue, futures: list[Any]) -> None:
        for held in (*self._unaccounted, *(attempt.held for attempt in self._attempts.values())):
            self._session.budget.settle(held, 0.0)
        notices = [notice for result in self._results.values() for notice in result.notices]
        notices += filter(None, [await self._session.ledger.commit()])
        self.notices = list(dict.fromkeys(self.notices + notices))
        if self._client.status == "running":
            await asyncio.to_thread(self._client.cancel, futures)
            inbox.close()

    def _stop(self, error: LLMError) -> None:
        self._fatal, self._stopping = self._fatal or error, self._stopping or "halt"

    async def _hear(self, report: Report) -> None:
        session, scope = self._session, self.lanes[0].plan.scope
        for context, (usage, cost, latency), outcome in report.bookings:
            here = session.ledger.context(
                scope, context.phase, context.layer, context.provider, context.model
            )
            session.ledger.book(here, usage, cost, latency, **outcome)
            if not outcome.get("replayed"):
                self._pay(self._attempts.get(report.attempt), cost)
        if report.is_first:
            orders = await asyncio.to_thread(Queue, report.attempt, self._client)
            self._attempts[report.attempt] = _Attempt(report.worker, orders)
            if report.partition in self._results:  # Dask runs a task again where its worker has died since
                await asyncio.to_thread(send, orders, "halt")
                self._attempts.pop(report.attempt).orders.close()
            return
        if report.attempt in self._attempts:
            self._attempts[report.attempt].reserved = report.reserved
        if report.progress:
            self._progress[report.partition] = report.progress
        if result := report.result:
            self._results.setdefault(report.partition, result)
            await self._end(report.attempt)
            if result.error:
                self._stop(result.error)
            if scope.purchases is not None:
                scope.purchases |= result.purchases or {}

    def _pay(self, attempt: _Attempt | None, cost: float) -> None:
        self._paid += cost
        held = attempt.held if attempt else 0.0
        if attempt:
            attempt.held = self._session.budget.hold(max(held - cost, 0.0) if cost > 0 else held)
        self._session.budget.settle(held, cost)

    async def _end(self, name: str) -> None:
        """What it still had reserved, as a dead worker does, may be billed: no other partition gets that."""
        if attempt := self._attempts.pop(name, None):
            self._unaccounted.append(self._session.budget.hold(min(attempt.reserved, attempt.held)))
            self._session.budget.settle(attempt.held, 0.0)
            await asyncio.to_thread(receive, attempt.orders)  # leaves no key with the scheduler
            attempt.orders.close()

    async def _give_orders(self, threads: int) -> None:
        # The number of shares is fixed with the first grant, so that a cluster that grows keeps the limits.
        stated = [lane.plan.connection.config.requests_per_minute or threads for lane in self.lanes]
        self._shares = self._shares or min(threads, len(self._partitions), *stated)
        for name, attempt in list(self._attempts.items()):
            running = sum(each.granted for each in self._attempts.values())
            if self._stopping and attempt.told != self._stopping:
                attempt.told = self._stopping
                await asyncio.to_thread(send, attempt.orders, self._stopping)
                if not attempt.granted:
                    self._attempts.pop(name).orders.close()
            elif not attempt.granted and running < self._shares:
                budget = self._session.budget
                takers = min(self._shares, len(self._partitions) - len(self._results)) - running
                share = None if budget.cap is None else max(budget.free, 0.0) / max(takers, 1)
                attempt.granted, attempt.held = True, budget.hold(share or 0.0)
                await asyncio.to_thread(send, attempt.orders, self._grant(share))

    def _grant(self, share: float | None) -> Grant:
        """Only the providers that this run uses, and only their keys."""
        settings, plans = self._session.settings, [lane.plan for lane in self.lanes]
        providers, keys = {}, {}
        for plan in plans:
            provider, connection = settings.provider(plan.route.provider), plan.connection
            limits = {name: getattr(provider.config, name) for name in _LIMITS}
            limits = {name: limit and max(limit // self._shares, 1) for name, limit in limits.items()}
            providers[connection.name] = structs.replace(
                provider, config=structs.replace(provider.config, **limits)
            )
            source = connection.key_source()
            if source and (key := connection.credentials.getenv(source)):
                keys[source] = key
        # Workers must not choose a default model by their own keys.
        default = settings.layers["default"] | {"model": settings.resolve("default")[1].model}
        copied = {
            "providers": providers,
            "layers": settings.layers | {"default": default},
            "model_facts": settings.model_facts,
            "limits": settings.limits,
        }
        return Grant(copied, keys, [plan.address for plan in plans], share, self._session.budget.set_by_user)

    def _in_order(self) -> list[Result]:
        return [result for _, result in sorted(self._results.items())]

    def estimates(self) -> list[Estimate]:
        self.run()
        return [Estimate.total(parts) for parts in zip(*(r.estimates for r in self._in_order()), strict=True)]

    def progress(self) -> Progress:
        """Partitions that have not started are taken to be of the same size as the others."""
        parts = list(self._progress.values())
        total, done, failed, replayed = (sum(getattr(p, name) for p in parts) for name in _COUNTS)
        total += (len(self._partitions) - len(parts)) * max(total // max(len(parts), 1), 1)
        activity = next((part.activity for part in parts if part.activity), "")
        return Progress(total, done, failed, replayed, self._paid, super().progress().seconds, activity)

    def places(self) -> tuple[Any, Any, Any]:
        """Positions and tasks count from the start of each partition."""
        parts = [super().places(), *(result.places for result in self._in_order() if result.places)]
        rows, lane, task = map(np.concatenate, zip(*parts, strict=True))
        return rows, lane, task

    def first_inputs(self) -> dict[str, list[Any]]:
        parts = [result.first_inputs for result in self._in_order() if result.first_inputs]
        return (
            {name: [v for part in parts for v in part[name]][:ROWS_SHOWN] for name in parts[0]}
            if parts
            else {}
        )

    def _gathered(self) -> pd.DataFrame:
        frames = [result.frame for result in self._in_order() if result.frame is not None]
        frames = [frame for frame in frames if len(frame)]
        return Answers(pd.concat(frames)) if frames else super()._gathered()


def _names(field: Field) -> list[str]:
    """With those in a format spec, such as `width` in {price:{width}}."""
    return [*names_in(field), *re.findall(r"\{(\w+)\}", field.spec)]
