"""One model's share of a run over many rows: its workers and their answers."""

import asyncio
import functools
import itertools
import operator
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from llm_magic.core.errors import InputError, LLMError, ProviderError, RateLimited
from llm_magic.core.messages import Message, Part, Text
from llm_magic.experiments.row_prompts import RowPrompts
from llm_magic.session.dialogue import Dialogue, Messages
from llm_magic.session.estimate import Estimate
from llm_magic.session.gate import ROUNDING
from llm_magic.session.loop import Job
from llm_magic.session.plan import Plan
from llm_magic.session.reply import Reply

# About 512 tokens, the least that any provider caches.
CACHEABLE_CHARACTERS = 2_000
# This many rows rejected in the same words, with none answered, and the request itself is at fault.
SAME_REJECTIONS = 20
# This many rows out of retries, one after another, and the provider is down.
FAILURES_IN_A_ROW = 100
# Replays never wait, so they have to let timers and interrupts in.
_REPLAYS_BETWEEN_PAUSES = 512


class Lane:
    """A task is one sample of one distinct prompt. Results are lists by task, to stay small."""

    def __init__(self, plan: Plan, prompts: RowPrompts, samples: int, variables: Mapping[str, Any]) -> None:
        self.plan = plan
        self.total = len(prompts) * samples
        self.answers: list[Any] = [None] * self.total
        self.errors: list[str | None] = [None] * self.total
        self.costs = [0.0] * self.total
        self.latencies: list[float | None] = [None] * self.total
        self.finished = bytearray(self.total)
        self.done = self.failed = self.replayed = 0
        self.paid = 0.0
        self.notes: dict[str, None] = {}
        self._prompts = prompts
        self._samples = samples
        self._opening = plan.opening(variables)
        self._dialogue = Dialogue(plan)
        self._dialogue.sender.patient, self._dialogue.sender.rest = True, self._rest
        self._tasks = iter(range(self.total))
        self._running: dict[asyncio.Task[Any], Reply | None] = {}
        self._rejections: list[str] = []
        self._failures_in_a_row = self._back_from_rest = 0
        self._warms_cache = False
        if plan.first_turn.request.prompt_cache and self.total > 1:
            shared = prompts.shared_characters()
            before = sum(len(message.text) for message in self._opening) + plan.first_turn.size
            self._warms_cache = before + shared >= CACHEABLE_CHARACTERS
            if self._warms_cache:
                self._dialogue.mark = functools.partial(_marked, len(self._opening), shared)

    def _conversation(self, task: int) -> list[Message]:
        return [*self._opening, Message("user", self._prompts.content(task // self._samples))]

    def estimate(self) -> Estimate:
        estimate = Estimate(self.plan.name)
        for task in range(self.total):
            try:
                estimate.add(self._dialogue, self._conversation(task), task % self._samples)
            except (InputError, ProviderError):
                estimate.failing += 1
        return estimate

    async def run(self, job: Job[Any], concurrency: int, stop: Callable[[LLMError], None]) -> float:
        """Returns the seconds that replaying has saved."""
        started = time.perf_counter()
        concurrency = min(concurrency, self.plan.profile.max_calls or concurrency)
        self._places = asyncio.Semaphore(concurrency)
        async with asyncio.TaskGroup() as group:
            if self._warms_cache:
                # Calls that start together would each pay to write the same prefix.
                await asyncio.wait([group.create_task(self._worker(job, stop, only_one_call=True))])
            for _ in range(min(3 * concurrency, self.total)):  # the spare ones wait for a place
                group.create_task(self._worker(job, stop))
        latencies = [latency for latency in self.latencies if latency] if self.replayed else [0.0]
        live = max(sum(latencies) / concurrency, max(latencies, default=0.0))
        return max(0.0, live - (time.perf_counter() - started))

    def activity(self) -> str:
        replies = [reply for reply in list(self._running.values()) if reply and not reply.last]
        return next((reply.draft.activity for reply in replies if reply.draft.activity), "")

    def halt(self) -> None:
        """Start nothing more. A call in flight is being paid for, so it may finish."""
        self._tasks = iter(())
        self._dialogue.sender.halted = True
        for worker, reply in self._running.items():
            if reply is not None and not reply.draft.sent and worker is not asyncio.current_task():
                worker.cancel()

    async def _rest(self, seconds: float) -> None:
        """After a 429 whose wait may be mostly rounding, let another row use this one's place."""
        if seconds > ROUNDING:
            return await asyncio.sleep(seconds)
        self._places.release()
        await asyncio.sleep(seconds)
        self._back_from_rest += 1
        await self._places.acquire()
        self._back_from_rest -= 1
        return None

    async def _worker(
        self, job: Job[Any], stop: Callable[[LLMError], None], only_one_call: bool = False
    ) -> None:
        async with self._places:
            await self._work(job, stop, only_one_call)

    async def _work(self, job: Job[Any], stop: Callable[[LLMError], None], only_one_call: bool) -> None:
        worker, dialogue, form = asyncio.current_task(), self._dialogue, self.plan.first_turn
        assert worker
        for count in itertools.count(1):
            if (task := next(self._tasks, None)) is None:
                return
            reply = None
            try:
                conversation = self._conversation(task)
                reply = self._running[worker] = dialogue.new_reply(conversation)
                await dialogue.run(reply, dialogue.turn(form, conversation), task % self._samples, job)
            except LLMError as error:
                if error.fatal or self._is_every_rows_fault(error):
                    stop(error)
                    return
                self._finish(task, reply, str(error))
            else:
                self._failures_in_a_row = 0
                self._finish(task, reply, reply.notes[-1] if reply.cut_off else None)
            if only_one_call and reply and reply.last and not reply.replayed:
                return
            if count % _REPLAYS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            if self._back_from_rest:
                self._places.release()
                await self._places.acquire()

    def _is_every_rows_fault(self, error: LLMError) -> bool:
        if isinstance(error, ProviderError) and error.retryable:
            if isinstance(error, RateLimited) and self.plan.settings.retries != 0:
                # Nothing has got through for a long time. Only the last rows may be at fault themselves.
                return self.done == self.failed or operator.length_hint(self._tasks) > 0
            self._failures_in_a_row += 1
            return self._failures_in_a_row >= FAILURES_IN_A_ROW
        if type(error) is not ProviderError or self.done > self.failed:
            return False
        self._rejections = [*(text for text in self._rejections if text == str(error)), str(error)]
        return len(self._rejections) >= SAME_REJECTIONS

    def _finish(self, task: int, reply: Reply | None, error: str | None) -> None:
        self.finished[task] = True
        self.done += 1
        if error:
            self.errors[task] = error
            self.failed += 1
        if reply is None:
            return
        self.costs[task] = reply.cost
        self.paid += reply.paid
        self.replayed += reply.replayed
        if reply.last is None:
            return
        self.latencies[task] = reply.latency
        if self.plan.shape:
            self.answers[task] = reply.data
        elif reply.conversation[-1].tool_calls and not error:
            self.answers[task] = list(reply.conversation[-1].tool_calls)
        elif not error or reply.cut_off:
            self.answers[task] = reply.text
        if reply.last.notes:
            self.notes |= dict.fromkeys(reply.last.notes)


def _marked(position: int, shared: int, messages: Messages) -> Messages:
    """Mark where the prompt at `position` stops being the same in every row."""
    if shared == 0:
        position -= 1
        if position < 0 or (messages[position].role != "user" and messages[position].native is not None):
            return messages
        shared = len(messages[position].text)
    parts: list[Part] = []
    for part in messages[position].parts:
        if isinstance(part, Text) and 0 < shared <= len(part.text) and part.text[:shared].strip():
            # A provider refuses a block of nothing but spaces.
            end = shared if part.text[shared:].strip() else len(part.text)
            parts += [Text(part.text[:end], ends_shared_prefix=True), Text(part.text[end:])][
                : 1 + (end < len(part.text))
            ]
        else:
            parts.append(part)
        shared -= len(part.text) if isinstance(part, Text) else 0
    marked = structs.replace(messages[position], content=tuple(parts))
    return (*messages[:position], marked, *messages[position + 1 :])
