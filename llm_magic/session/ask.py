"""One prompt, put to one model or to several at once."""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from llm_magic.core.errors import InputError, InvalidAnswer, LLMError, Refusal
from llm_magic.core.messages import Message
from llm_magic.session.chats import Chat
from llm_magic.session.dialogue import Dialogue, abandon
from llm_magic.session.estimate import Estimate
from llm_magic.session.loop import Job, Tick
from llm_magic.session.options import AskOptions
from llm_magic.session.plan import Plan
from llm_magic.session.prices import unpriced_note
from llm_magic.session.session import Session
from llm_magic.session.values import Piece, content

ANSWER_TOKENS = 16_384

# Gives the prompt's pieces. It takes the plan, which knows where images are kept.
Prompt = Callable[[Plan], list[Piece]]


class Question:
    """The prompt for one model."""

    def __init__(self, plan: Plan, prompt: Prompt, variables: Mapping[str, Any], chat: Chat | None) -> None:
        self.dialogue = Dialogue(plan)
        self.error: BaseException | None = None
        self.ended = False
        self._chat = chat
        conversation = plan.opening(variables) + (chat.history(plan.scope) if chat else [])
        self._turn_starts = len(conversation)
        turn = content([*prompt(plan), *plan.attachments()])
        if not isinstance(turn, str) or turn.strip():
            conversation.append(Message("user", turn))
        elif plan.options.messages is None or all(message.role == "system" for message in conversation):
            raise InputError("The prompt is empty. Write one, or give `messages`.")
        self.reply = self.dialogue.new_reply(conversation)
        self._turn = self.dialogue.turn(plan.first_turn, conversation)

    def take_sample(self) -> None:
        self._sample = self.dialogue.plan.scope.take_sample(self._turn.key)

    def give_back_sample(self) -> None:
        self.dialogue.plan.scope.give_back(self._turn.key, self._sample)

    def estimate(self) -> Estimate:
        estimate = Estimate(self.dialogue.plan.name)
        estimate.add(self.dialogue, self.reply.conversation, self._sample)
        return estimate

    async def answer(self, job: Job[Any]) -> None:
        plan, reply = self.dialogue.plan, self.reply
        try:
            await self.dialogue.run(reply, self._turn, self._sample, job)
        except BaseException as error:
            self.error = error
            abandon(reply, error)
            if not (isinstance(error, Refusal | InvalidAnswer) and reply.last):
                self.give_back_sample()
            if not isinstance(error, LLMError):
                raise
            error.partial = reply
        else:
            if self._chat:
                self._chat.add(plan.scope, reply.conversation[self._turn_starts :])
        finally:
            self.ended = True
            if math.isnan(reply.cost):
                reply.note(unpriced_note(plan.name))


class Ask:
    def __init__(
        self,
        session: Session,
        names: Sequence[str | None],
        prompt: Prompt,
        options: AskOptions,
        variables: Mapping[str, Any],
    ) -> None:
        """Everything that can be refused before sending is refused here."""
        if options.chat and len(names) > 1:
            raise InputError("A chat goes on with one model at a time. Name one, or pass `messages` instead.")
        chat = session.chats.setdefault(options.chat, Chat()) if options.chat else None
        self._session = session
        self.questions = [
            Question(Plan(session, name, options, ANSWER_TOKENS), prompt, variables, chat) for name in names
        ]
        self.notices = session.notices_for(names)
        for question in self.questions:
            question.take_sample()

    def estimates(self) -> list[Estimate]:
        try:
            return [question.estimate() for question in self.questions]
        finally:
            for question in self.questions:
                question.give_back_sample()

    def run(self, tick: Tick = None) -> None:
        async_tools = self.questions[0].dialogue.plan.toolbox.is_async
        with self._raising_first_error():
            Job(self._work).wait(tick, async_tools=async_tools)

    async def run_async(self) -> None:
        with self._raising_first_error():
            await Job(self._work).wait_async()

    async def _work(self, job: Job[None]) -> None:
        try:
            if len(self.questions) == 1:
                await self.questions[0].answer(job)
            else:
                async with asyncio.TaskGroup() as group:
                    for question in self.questions:
                        group.create_task(question.answer(job))
        finally:
            if problem := await self._session.ledger.commit():
                self.notices.append(problem)
            for question in self.questions:
                for notice in self.notices:
                    question.reply.note(notice)

    @contextmanager
    def _raising_first_error(self) -> Iterator[None]:
        """One model's failure does not stop the others, so it is raised when all have ended."""
        scope = self.questions[0].dialogue.plan.scope
        try:
            with scope.timed(lambda: max(question.reply.replayed_seconds for question in self.questions)):
                yield
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["partial"] = self.questions[0].reply
            raise
        for question in self.questions:
            if question.error:
                # The frames of the private loop say nothing to a user, and their locals hold credentials.
                raise question.error.with_traceback(None)
