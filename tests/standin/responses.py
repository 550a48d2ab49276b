"""What a test can ask the stand-in to send."""

from dataclasses import dataclass, field

from llm_magic.core.completion import Usage


@dataclass
class Answer:
    """A model's answer, sent in the form of whichever wire asks."""

    text: str | list[str] = "pong"  # a list gives the deltas of a stream
    reasoning: str = ""
    signature: str | None = None
    tool_calls: list[tuple[str, dict]] = field(default_factory=list)
    usage: Usage = field(default=Usage(input_tokens=10, output_tokens=5))
    stop: str = "stop"  # or "length", "refusal"
    delay: float = 0  # seconds before the headers
    delta_delay: float = 0  # seconds between events
    cut: bool = False  # close cleanly before the end
    headers: dict = field(default_factory=dict)

    @property
    def deltas(self):
        return [delta for delta in ([self.text] if isinstance(self.text, str) else self.text) if delta]

    @property
    def whole_text(self):
        return "".join(self.deltas)


@dataclass
class Fault:
    """An error, in the shape of whichever wire asks."""

    status: int
    message: str = "The stand-in failed."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Exactly these bytes. Each item of a list is written on its own."""

    body: bytes | list[bytes]
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)
    reset: bool = False  # drop the connection instead of ending the response
