"""What a conversation is made of."""

from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
Detail = Literal["auto", "low", "high"]

ARTIFACT_PREFIX = "artifact://sha256/"


class Artifact(Struct, frozen=True):
    """Describes a stored image. Its bytes stay in the store."""

    sha256: str
    mime_type: str
    size: int
    width: int
    height: int

    @property
    def uri(self) -> str:
        return ARTIFACT_PREFIX + self.sha256


class Text(Struct, frozen=True, tag=True, omit_defaults=True):
    text: str
    # Many requests share everything up to the end of this part, so it is worth a cache mark.
    ends_shared_prefix: bool = False


class Image(Struct, frozen=True, tag=True, omit_defaults=True):
    artifact: Artifact
    detail: Detail | None = None


class Verbatim(Struct, frozen=True, tag=True):
    """An OpenAI-style part that we do not interpret, such as a remote `image_url` or a file."""

    value: Json


Part = Text | Image | Verbatim


class ToolCall(Struct, frozen=True):
    """A model's request to run one of the caller's tools.

    `arguments` is empty where `raw_arguments` is not a JSON object.
    """

    id: str
    name: str
    arguments: Json
    raw_arguments: str
    index: int = 0
    type: str = "function"
    raw_call: Json | None = None


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str | tuple[Part, ...] = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    # An assistant turn as its wire gave it (`Completion.native`). The session keeps it only
    # while it is valid for the receiving model, so a wire sends it back without checks.
    native: Any = None
    # Other keys of a user's OpenAI-style message, such as `name`.
    extra: Json | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        if isinstance(self.content, str):
            return (Text(self.content),) if self.content else ()
        return self.content

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(part.text for part in self.content if isinstance(part, Text))
