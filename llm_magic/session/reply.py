"""What `ask` returns: an answer, all the turns that led to it, and their cost."""

import math
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct, structs

from llm_magic.core.completion import NO_USAGE, Completion, Draft, Usage
from llm_magic.core.messages import Json, Message, ToolCall
from llm_magic.core.money import dollars
from llm_magic.core.request import Request
from llm_magic.session.conversation import write_messages
from llm_magic.session.tools import ToolRun
from llm_magic.session.values import HasText
from llm_magic.store.records import Outcome

if TYPE_CHECKING:
    import pandas as pd


class Route(Struct, frozen=True):
    provider: str
    model: str
    layer: str
    phase: str


class Reply(HasText):
    """It fills in while the call runs, so after an error or an interrupt it holds what had arrived."""

    # Most replies keep these as they are, and a run of a million rows makes a million replies.
    text = ""
    reasoning = ""
    data: Any = None
    usage: Usage = NO_USAGE
    cost = 0.0
    paid = 0.0
    latency = 0.0
    replayed_seconds = 0.0
    replayed = False
    estimated = False
    stop_reason: str | None = None
    status: int | None = None
    notes: tuple[str, ...] = ()
    turns = 0
    tool_runs: tuple[ToolRun, ...] = ()
    last: Completion | None = None

    def __init__(self, route: Route, wire: str, request: Request, conversation: list[Message]) -> None:
        self.route = route
        self.wire = wire
        self.conversation = conversation
        # The latest request, and the answer to it as it arrives.
        self.sent = request
        self.draft = Draft()

    def add(self, outcome: Outcome, *, replayed: bool) -> None:
        completion = outcome.completion
        paused = self.stop_reason == "pause"
        self.text = self.text + completion.text if paused else completion.text
        if completion.reasoning:
            self.reasoning = f"{self.reasoning}\n\n{completion.reasoning}".lstrip("\n")
        self.usage = completion.usage if self.usage is NO_USAGE else self.usage + completion.usage
        self.cost += outcome.cost
        if replayed:
            self.replayed_seconds += outcome.latency
        else:
            self.paid += outcome.cost
        self.latency += outcome.latency
        self.replayed = replayed and (self.replayed or not self.turns)
        self.estimated = self.estimated or outcome.guessed is not None
        self.stop_reason, self.status, self.wire = completion.stop_reason, completion.status, outcome.wire
        self.last = completion
        self.turns += 1
        for note in completion.notes:
            self.note(note)

    def add_unfinished(self, usage: Usage, cost: float, latency: float) -> None:
        self.usage += usage
        self.cost += cost
        self.paid += cost
        self.latency += latency
        self.estimated, self.replayed = True, False

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes += (text,)

    @property
    def provider(self) -> str:
        return self.route.provider

    @property
    def model(self) -> str:
        return self.route.model

    @property
    def layer(self) -> str:
        return self.route.layer

    @property
    def phase(self) -> str:
        return self.route.phase

    @property
    def cut_off(self) -> bool:
        return self.stop_reason == "length"

    @property
    def messages(self) -> list[Json]:
        """The conversation so far, to continue from."""
        return write_messages(self.conversation)

    @property
    def request(self) -> Json:
        """The latest request, in no provider's terms. Images are descriptors."""
        return written_request(self.sent, self.conversation[: self._asked()])

    def _asked(self) -> int:
        answered = self.stop_reason not in (None, "interrupted", "error")
        turns = [index for index, message in enumerate(self.conversation) if message.role == "assistant"]
        return turns[-1] if answered and turns else len(self.conversation)

    @property
    def raw(self) -> Any:
        """The provider's latest response."""
        return msgspec.json.decode(self.last.raw) if self.last else None

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls of every turn, run or not."""
        return [run.call for run in self.tool_runs]

    @property
    def tool_frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [
            (run.turn, run.call.id, run.call.name, run.call.arguments, run.result, run.error, run.seconds)
            for run in self.tool_runs
        ]
        columns = ["turn", "id", "name", "arguments", "result", "error", "seconds"]
        return pd.DataFrame(rows, columns=columns, dtype=object).astype({"turn": int, "seconds": float})

    def footer(self) -> str:
        parts = [f"{self.provider}/{self.model}"]
        if self.usage.input_tokens is not None:
            cached = f" ({self.usage.cache_read_tokens:,} cached)" if self.usage.cache_read_tokens else ""
            parts.append(f"{self.usage.input_tokens:,} in{cached}")
        if self.usage.output_tokens is not None:
            thought = f" ({self.usage.reasoning_tokens:,} reasoning)" if self.usage.reasoning_tokens else ""
            parts.append(f"{self.usage.output_tokens:,} out{thought}")
        about = "about " if self.estimated and self.cost else ""
        parts += [
            "price unknown" if math.isnan(self.cost) else about + dollars(self.cost),
            f"{self.latency:.1f} s",
        ]
        return " · ".join([*parts, "replayed, nothing paid"] if self.replayed else parts)

    def __getstate__(self) -> Json:
        """A pickled reply goes without the response's headers."""
        return vars(self) | {"draft": Draft()}

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return "\n".join([self.text, *(f"[{line}]" for line in (*self.notes, self.footer()))])


def written_request(request: Request, messages: list[Message]) -> Json:
    settings: Json = msgspec.to_builtins(structs.replace(request, messages=()))
    return settings | {"messages": write_messages(messages)}
