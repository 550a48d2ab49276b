"""One request to a model, in no provider's terms."""

from typing import Literal

from msgspec import Struct

from llm_magic.core.messages import Json, Message

Reasoning = Literal["off", "on", "low", "medium", "high"]
WireName = Literal["openai-chat", "openai-responses", "anthropic", "google", "ollama", "converse"]

# Output tokens set aside for thinking, on top of the answer's own limit.
THINKING_ROOM: dict[str, int] = {"low": 4_096, "medium": 16_384, "on": 16_384, "high": 32_768}


class Tool(Struct, frozen=True):
    """A function that the caller runs."""

    name: str
    description: str
    parameters: Json
    strict: bool | None = None


class Schema(Struct, frozen=True):
    """The shape of a structured answer. Its root is always an object."""

    name: str
    json_schema: Json


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str
    # System prompts are messages too.
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    # Tools that the provider runs, such as web search, in the provider's own form.
    provider_tools: tuple[Json, ...] = ()
    # "auto", "none", "required" or a tool's name.
    tool_choice: str | None = None
    schema: Schema | None = None
    json: bool = False
    temperature: float | None = None
    top_p: float | None = None
    # The whole output limit, thinking included.
    max_tokens: int = 0
    reasoning: Reasoning | None = None
    prompt_cache: bool = True
    # Merged into the body last.
    extra: Json | None = None
    stream: bool = False
