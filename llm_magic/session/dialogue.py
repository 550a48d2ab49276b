"""The one call path: each turn is replayed or sent, tools run, and the answer is checked."""

import functools
import math
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from llm_magic.core.completion import Draft
from llm_magic.core.errors import InvalidAnswer, Refusal, ToolError
from llm_magic.core.messages import Message
from llm_magic.session.loop import Job
from llm_magic.session.native import sealed, unsealed
from llm_magic.session.plan import Form, Plan, encoded
from llm_magic.session.reply import Reply
from llm_magic.session.sender import Sender
from llm_magic.session.tools import MAX_CALLS_A_TURN, ToolRun
from llm_magic.store.records import Outcome

Messages = tuple[Message, ...]


class Turn(Struct, gc=False):
    """One request of a dialogue."""

    form: Form
    messages: Messages
    json_bytes: int
    # The same for all its samples.
    key: bytes


class Dialogue:
    """Serves one `ask`, or all the rows that `each` sends to one model."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sender = Sender(plan)
        # Marks a prefix for the provider's cache. That does not decide the answer, so it is not in the key.
        self.mark: Callable[[Messages], Messages] | None = None
        self._replies = plan.session.store.replies

    def new_reply(self, conversation: list[Message]) -> Reply:
        plan = self.plan
        return Reply(plan.route, plan.profile.wire, plan.first_turn.request, conversation)

    def turn(self, form: Form, conversation: list[Message]) -> Turn:
        messages = tuple(conversation)
        for message in messages:
            if message.native is not None:
                profile = self.plan.profile
                origin = self.plan.origin(profile.wire)
                messages = unsealed(conversation, origin, form.request, bound=profile.thinking_is_bound)
                break
        messages_json = encoded(messages)
        return Turn(form, messages, len(messages_json), form.key(messages_json))

    def key(self, turn: Turn, sample: int) -> bytes:
        repeat = self.plan.scope.repeat
        return turn.key + b"%d.%d" % (repeat, sample) if sample or repeat else turn.key

    def stored(self, key: bytes) -> Outcome | None:
        plan = self.plan
        # An experiment that is run fresh asks each request anew once, and its mixes still share it.
        fresh = plan.fresh and (
            plan.options.fresh or (key, plan.max_tokens) not in (plan.scope.purchases or ())
        )
        if fresh or not plan.replay:
            return None
        return self._replies.find(key, plan.max_tokens, plan.settings.max_tokens is None)

    async def run(self, reply: Reply, turn: Turn, sample: int, job: Job[Any]) -> None:
        """Take turns, from this one on, until `reply` holds the answer."""
        plan, form, repaired = self.plan, turn.form, False
        while True:
            key = self.key(turn, sample)
            if outcome := self.stored(key):
                self._replay(key, outcome, reply)
            else:
                outcome = await (self._send_once if plan.replay else self._send)(key, turn, reply)
            completion = outcome.completion
            said = Message("assistant", completion.text, completion.tool_calls)
            if completion.native is not None:
                said = sealed(said, completion.native, plan.origin(outcome.wire), form.request, turn.messages)
            reply.conversation.append(said)

            if completion.stop_reason == "refusal":
                raise self._refusal(reply, completion.refusal)
            if completion.stop_reason == "length":
                return self._cut_off(reply)
            if completion.tool_calls:
                if not await self._use_tools(reply, job):
                    return None
                form = plan.later_turns
            elif completion.stop_reason == "pause":
                self._require_another_turn(reply)
            elif plan.shape is None:
                return None
            else:
                try:
                    reply.data = plan.shape.parse(reply.text)
                    return None
                except ValueError as fault:
                    self._ask_again(reply, str(fault), repaired)
                    repaired = True
            reply.draft, turn = Draft(), self.turn(form, reply.conversation)

    def _replay(self, key: bytes, outcome: Outcome, reply: Reply) -> None:
        plan, completion = self.plan, outcome.completion
        # The model may have been given a price since, and an experiment weighs mixes at today's.
        if math.isnan(outcome.cost) or (plan.scope.mix is not None and plan.settings.price):
            outcome.cost = self.sender.meter.price(completion.usage, outcome.guessed)
        if plan.scope.purchases is not None:
            plan.scope.purchases.setdefault((key, plan.max_tokens), outcome.cost)
        plan.session.ledger.book(
            plan.context,
            completion.usage,
            outcome.cost,
            outcome.latency,
            stop_reason=completion.stop_reason,
            replayed=True,
            guessed=outcome.guessed,
        )
        reply.add(outcome, replayed=True)

    async def _send_once(self, key: bytes, turn: Turn, reply: Reply) -> Outcome:
        """Where the same request is on its way already, its answer serves both."""
        plan, flights = self.plan, self.plan.session.flights
        await flights.begin(key, reply.draft)
        outcome = None
        try:
            if outcome := self.stored(key):
                self._replay(key, outcome, reply)
            else:
                outcome = await self._send(key, turn, reply)
                self._replies.keep(key, plan.max_tokens, outcome)
            return outcome
        finally:
            flights.end(key, is_answered=outcome is not None)

    async def _send(self, key: bytes, turn: Turn, reply: Reply) -> Outcome:
        messages = self.mark(turn.messages) if self.mark else turn.messages
        outcome = await self.sender.send(turn.form, messages, turn.json_bytes, reply)
        if (purchases := self.plan.scope.purchases) is not None:
            bought = (key, self.plan.max_tokens)
            purchases[bought] = purchases.get(bought, 0.0) + outcome.cost
        reply.add(outcome, replayed=False)
        return outcome

    async def _use_tools(self, reply: Reply, job: Job[Any]) -> bool:
        """False where the calls are left for the user to run."""
        toolbox, options = self.plan.toolbox, self.plan.options
        calls = reply.conversation[-1].tool_calls
        runs = tuple(ToolRun(reply.turns, call) for call in calls)
        reply.tool_runs += runs
        if not options.run_tools or not toolbox.tools or any(toolbox.is_left_to_user(call) for call in calls):
            return False
        if len(calls) > MAX_CALLS_A_TURN:
            raise ToolError(
                f"{self.plan.name} made {len(calls)} tool calls in one turn, and the limit is "
                f"{MAX_CALLS_A_TURN}. None was run. Ask for less at once."
            )
        self._require_another_turn(reply)
        reply.draft = Draft(activity=f"Running {', '.join(dict.fromkeys(call.name for call in calls))}")
        start = functools.partial(
            toolbox.start, images=self.plan.images, raising=options.tool_errors == "raise"
        )
        reply.conversation += await run_calls(runs, start, job)
        return True

    def _require_another_turn(self, reply: Reply) -> None:
        if reply.turns >= self.plan.options.max_turns:
            raise ToolError(
                f"{self.plan.name} was still using tools after {reply.turns} turns. Raise `--max-turns`: "
                "the turns so far replay for free."
            )

    def _refusal(self, reply: Reply, explanation: str) -> Refusal:
        return Refusal(
            f"{self.plan.name} refused to answer in layer `{reply.layer}`. {explanation}".rstrip()
            + f" Reword the prompt, or change the model with `%llm layer {reply.layer} MODEL`.",
            provider=reply.provider,
            status=reply.status,
        )

    def _cut_off(self, reply: Reply) -> None:
        written = reply.last.usage.output_tokens if reply.last else None
        at = f" at {written:,} tokens" if written else ""
        why = "Cut off" if reply.text.strip() else "No answer: thinking used the whole limit, and was cut off"
        limit = self.sender.window.output
        at_most = written and written >= limit and not self.plan.settings.max_tokens
        reply.note(f"{why}{at}. Raise {'--max-output-tokens and ' if at_most else ''}--max-tokens.")
        if self.plan.shape:
            raise InvalidAnswer(f"{self.plan.name} did not finish its JSON. {reply.notes[-1]}")

    def _ask_again(self, reply: Reply, fault: str, repaired: bool) -> None:
        if repaired:
            raise InvalidAnswer(
                f"{self.plan.name} gave an answer that does not fit the schema, twice: {fault} "
                "Simplify the schema, choose a stronger model, or ask anew with `--fresh`."
            ) from None
        reply.note("The first answer did not fit the schema, so the model was asked once more.")
        reply.conversation.append(
            Message("user", f"That answer is not valid: {fault}\nGive the corrected JSON, and nothing else.")
        )


async def run_calls(
    runs: tuple[ToolRun, ...], start: Callable[[ToolRun], Any], job: Job[Any]
) -> list[Message]:
    """The results of one turn's calls, which run in the order that the model gave."""
    results: list[Message] = []
    for run in runs:
        results += await job.on_caller(functools.partial(start, run))
    # Every call needs its result before anything else is said.
    return sorted(results, key=lambda message: message.role != "tool")


def abandon(reply: Reply, error: BaseException) -> None:
    """Leave a reply with the text that had arrived, and a conversation that can be continued."""
    interrupted = not isinstance(error, Exception)
    if isinstance(error, Refusal | InvalidAnswer) and reply.last:
        return
    if not reply.last or (reply.draft.text and reply.conversation[-1].role != "assistant"):
        reply.text, reply.reasoning = "".join(reply.draft.text), "".join(reply.draft.reasoning)
    reply.stop_reason = "interrupted" if interrupted else "error"
    reply.status = getattr(error, "status", None) or reply.status
    reply.conversation += [
        Message("tool", "The call was cancelled.", tool_call_id=call.id, is_error=True)
        for call in reply.conversation[-1].tool_calls
    ]
    if interrupted or reply.text:
        reply.note("Interrupted: this answer is incomplete." if interrupted else "This answer is incomplete.")
