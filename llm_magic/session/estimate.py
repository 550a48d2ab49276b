"""What `--dry-run` shows. Nothing is sent, not even a question about the model."""

import math
from collections.abc import Sequence

from msgspec import Struct, structs

from llm_magic.core.completion import Usage
from llm_magic.core.messages import Json, Message
from llm_magic.core.money import dollars
from llm_magic.session.dialogue import Dialogue
from llm_magic.session.reply import written_request


class Estimate(Struct):
    """Each range is for the first turn of the calls that are not stored yet."""

    model: str
    request: Json = {}  # the first one
    calls: int = 0
    stored: int = 0
    failing: int = 0  # rows that cannot be sent
    input_tokens: tuple[int, int] = (0, 0)
    output_tokens: tuple[int, int] = (0, 0)
    cost: tuple[float, float] = (0.0, 0.0)

    def add(self, dialogue: Dialogue, conversation: list[Message], sample: int) -> None:
        sender, form = dialogue.sender, dialogue.plan.first_turn
        turn = dialogue.turn(form, conversation)
        messages = turn.messages
        size = sender.measure(form, messages, turn.json_bytes)
        stored = dialogue.stored(dialogue.key(turn, sample))
        limit = sender.window.wanted if stored else sender.window.fit(size, messages)
        request = structs.replace(form.request, messages=messages, max_tokens=limit)
        if not self.calls:
            self.request = written_request(request, conversation)
        self.calls += 1
        if stored:
            self.stored += 1
            return
        if form.request.extra:
            limit = sender.prepare(request).output_limit or limit
        fewest = turn.json_bytes // 6
        most = sender.meter.most(size, limit)
        least = sender.meter.price(Usage(input_tokens=fewest, output_tokens=1), None)
        self.input_tokens = (self.input_tokens[0] + fewest, self.input_tokens[1] + size.most)
        self.output_tokens = (self.output_tokens[0] + 1, self.output_tokens[1] + limit)
        self.cost = (self.cost[0] + least, self.cost[1] + (math.nan if most is None else most))

    @staticmethod
    def total(parts: "Sequence[Estimate]") -> "Estimate":
        """Of one model's estimates for several parts of a table."""
        sums: Json = {name: sum(getattr(p, name) for p in parts) for name in ("calls", "stored", "failing")}
        for name in ("input_tokens", "output_tokens", "cost"):
            sums[name] = tuple(sum(getattr(part, name)[end] for part in parts) for end in (0, 1))
        return Estimate(parts[0].model, next((part.request for part in parts if part.calls), {}), **sums)

    def __repr__(self) -> str:
        to_send = self.calls - self.stored
        head = f"Dry run, nothing sent. {self.model}: {to_send:,} to send, {self.stored:,} stored."
        if self.failing:
            head += f" {self.failing:,} cannot be sent."
        if not to_send:
            return head
        cost = "price unknown" if math.isnan(self.cost[1]) else " to ".join(map(dollars, self.cost))
        tokens = "{:,} to {:,} tokens in, and up to {:,} out".format(
            *self.input_tokens, self.output_tokens[1]
        )
        return f"{head} Estimate: {tokens}; {cost}."
