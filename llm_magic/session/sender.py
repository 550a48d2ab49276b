"""Sends one request until it is answered: window, rate limits, budget, retries, and a ledger row."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec import structs

from llm_magic.adapters.providers import Prepared
from llm_magic.core.completion import NO_USAGE, Draft
from llm_magic.core.errors import ContextOverflow, ProviderError, RateLimited
from llm_magic.core.messages import Message
from llm_magic.core.request import Request
from llm_magic.session.images import check_limits, images_in
from llm_magic.session.meter import Guess, Meter, may_be_billed
from llm_magic.session.plan import Form, Plan
from llm_magic.session.reply import Reply
from llm_magic.session.retries import Retries
from llm_magic.session.sizing import Size, Window, size_of
from llm_magic.store.records import Outcome

DEFAULT_TIMEOUT = 600.0


class Sender:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._session = plan.session
        self._gate = plan.session.gate(plan.connection, plan.route.model)
        self._profile = plan.profile
        self._inspected = False
        # The budget allows for a call that is cut off to have cost as much as any answer so far.
        self._dearest = 0.0
        self.window = Window(plan, plan.profile)
        self.meter = Meter(plan)
        # Set by a run of many rows, which waits for a rate limit to clear, and may work on meanwhile.
        self.patient = False
        self.rest: Callable[[float], Awaitable[None]] = asyncio.sleep
        # Set when the run has met a fatal error. Calls in flight finish, and no other starts.
        self.halted = False

    def measure(self, form: Form, messages: Sequence[Message], json_bytes: int) -> Size:
        images = images_in(messages)
        if images:
            check_limits(images, self._plan.options)
        has_tools = bool(form.request.tools or form.request.schema)
        return size_of(form.size + json_bytes, messages, images, has_tools)

    def prepare(self, request: Request) -> Prepared:
        return self._plan.connection.prepare(request, self._profile, self._plan.images.load)

    async def _inspect(self) -> None:
        """Only a call that is really sent asks the server about its model."""
        plan = self._plan
        profile = await plan.connection.inspect(plan.route.model, plan.settings.wire)
        if self.meter.card() is None:
            self.meter.use_gateway_price(await plan.connection.reported_price(plan.route.model))
        if profile != self._profile:
            self._profile, self.window = profile, Window(plan, profile)
        self._inspected = True

    async def send(self, form: Form, messages: tuple[Message, ...], json_bytes: int, reply: Reply) -> Outcome:
        size = self.measure(form, messages, json_bytes)
        if not self._inspected:
            await self._inspect()
        max_tokens = self.window.fit(size, messages)
        retries, refitted = None, False
        while True:
            request = reply.sent = structs.replace(form.request, messages=messages, max_tokens=max_tokens)
            try:
                return await self._attempt(self.prepare(request), size, reply)
            except ContextOverflow as error:
                lower = None if refitted else self.window.refit(error, size, max_tokens)
                if lower is None:
                    self._book_rejection(error, reply.draft)
                    tokens = error.input_tokens or size.likely
                    raise self.window.overflow(
                        tokens, estimated=not error.input_tokens, cause=error
                    ) from None
                max_tokens, refitted = lower, True
            except ProviderError as error:
                draft = reply.draft
                retries = retries or Retries(self._plan.settings.retries, self._gate, self.patient)
                # Text that the user has watched arriving is kept. Nobody watches a row's.
                is_shown = (draft.text or draft.reasoning) and not self.patient
                wait = None if is_shown else retries.wait_after(error)
                if wait is None:
                    self._book_rejection(error, draft)
                    raise
                if wait:
                    reply.draft = Draft(activity=f"Trying again in {wait:.1f} s after {label(error)}")
                    try:
                        await (self.rest if isinstance(error, RateLimited) else asyncio.sleep)(wait)
                    except asyncio.CancelledError:
                        self._book_rejection(error, draft)
                        raise
            reply.draft = Draft()

    async def _attempt(self, prepared: Prepared, size: Size, reply: Reply) -> Outcome:
        plan, meter, budget, draft = self._plan, self.meter, self._session.budget, reply.draft
        output_limit = prepared.output_limit or self.window.output
        reserved = await budget.reserve(meter.most(size, output_limit), plan.name)
        cost = 0.0
        try:
            tokens = meter.likely_tokens(size, output_limit)
            await self._gate.enter(tokens)
            draft.started = time.perf_counter()
            try:
                if self.halted:
                    raise asyncio.CancelledError
                completion = await plan.connection.send(
                    prepared, draft, plan.settings.timeout or DEFAULT_TIMEOUT
                )
            except BaseException as error:
                latency = time.perf_counter() - draft.started
                guess = meter.guess_unfinished(draft, error, size, output_limit, latency)
                self._gate.leave(sum(guess or ()) - tokens, draft, error)
                if guess:
                    cost = self._book_unfinished(error, guess, latency, reply)
                    if (margin := min(self._dearest, reserved) - cost) > 0:
                        budget.margin += margin
                raise
            latency = time.perf_counter() - draft.started
            usage = draft.usage = completion.usage
            guess = meter.observe(usage, size, len(completion.text) + len(completion.reasoning))
            used = sum(guess) if guess else (usage.input_tokens or 0) + (usage.output_tokens or 0)
            self._gate.leave(used - tokens, draft, None)
            if completion.reported_cost is None or plan.settings.price:
                cost = meter.price(usage, guess, completion.service_tier)
            else:
                cost, guess = completion.reported_cost, None
            if cost > self._dearest:
                self._dearest = cost
            self._session.ledger.book(
                plan.context, usage, cost, latency, stop_reason=completion.stop_reason, guessed=guess
            )
            return Outcome(completion, prepared.wire, cost, latency, guess)
        finally:
            budget.settle(reserved, cost)

    def _book_unfinished(self, error: BaseException, guess: Guess, latency: float, reply: Reply) -> float:
        """An attempt that may be billed is a row of its own, even where it is tried again."""
        usage = reply.draft.usage
        cost = self.meter.price(usage, guess)
        self._session.ledger.book(self._plan.context, usage, cost, latency, error=label(error), guessed=guess)
        reply.add_unfinished(usage, cost, latency)
        return cost

    def _book_rejection(self, error: ProviderError, draft: Draft) -> None:
        """A call that ends with nothing billed has one row, however often it was tried."""
        if not may_be_billed(draft, error):
            self._session.ledger.book(self._plan.context, NO_USAGE, 0.0, 0.0, error=label(error))


def label(error: BaseException) -> str:
    """An error without its message, which can quote the prompt."""
    if isinstance(error, asyncio.CancelledError):
        return "Interrupted"
    status = getattr(error, "status", None)
    return type(error).__name__ + (f" (HTTP {status})" if status else "")
