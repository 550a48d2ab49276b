"""Each option, defined once. It serves the keyword, the flag, the layer, the settings file and the help."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from llm_magic.core.errors import ConfigError, suggest
from llm_magic.core.messages import Detail, Json
from llm_magic.core.request import Reasoning, WireName

MAX_IMAGES = 32
MAX_IMAGE_BYTES = 50 * 2**20


def option(text: str, **flag: Any) -> Meta:
    """Help text, and how the flag differs from the usual `--name VALUE`.

    `short` and `long` name it, `value` names its value, `expression` has it evaluated in the notebook,
    `many` lets it repeat, and `off` makes a switch `--no-name`.
    """
    return Meta(description=text, extra=flag)


Count = Annotated[int, Meta(ge=1, le=10**9)]
Rate = Annotated[float, Meta(ge=0, le=10**6)]


class Price(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """USD per million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a layer sets and a call may override. None is unset."""

    phase: Annotated[str | None, option("The label that cost is booked under.", value="NAME")] = None
    system: Annotated[str | None, option("The system prompt.", short="-s", value="TEXT")] = None
    temperature: Annotated[Annotated[float, Meta(ge=0, le=2)] | None, option("Sampling temperature.")] = None
    top_p: Annotated[Annotated[float, Meta(ge=0, le=1)] | None, option("Nucleus sampling's share.")] = None
    reasoning: Annotated[Reasoning | None, option("How much the model thinks. Unset sends nothing.")] = None
    prompt_cache: Annotated[bool | None, option("The provider's prompt cache. On unless set.", off=True)] = (
        None
    )
    replay: Annotated[bool | None, option("Storing and replaying answers. On unless set.", off=True)] = None
    extra: Annotated[Json | None, option("Fields merged into the request's body.", expression=True)] = None
    timeout: Annotated[
        Annotated[float, Meta(gt=0, le=86_400)] | None, option("Seconds of silence to wait. 600 unless set.")
    ] = None
    retries: Annotated[
        Annotated[int, Meta(ge=0, le=100)] | None, option("Retries after a passing fault. 3 unless set.")
    ] = None
    max_tokens: Annotated[Count | None, option("The most tokens to write, thinking included.")] = None
    max_input_tokens: Annotated[
        Count | None, option("The model's context window, where we have it wrong.")
    ] = None
    max_output_tokens: Annotated[Count | None, option("The model's own output limit, likewise.")] = None
    price: Annotated[
        Price | None, option("USD per million tokens: in, out, cache read, cache write.", value="IN,OUT")
    ] = None
    wire: Annotated[WireName | None, option("The model's wire, in place of the catalog's.")] = None


class LayerOptions(Options, frozen=True, kw_only=True):
    model: Annotated[str | None, option("provider/model-id.", value="MODEL")] = None
    group: Annotated[str | None, option("Layers that the picker sets together.", value="NAME")] = None
    refuse_always_thinking: Annotated[bool | None, option("Reject models that cannot stop thinking.")] = None


class CallOptions(Options, frozen=True, kw_only=True):
    messages: Annotated[Any, option("Earlier messages, sent verbatim.", expression=True)] = None
    attach: Annotated[
        Any, option("A value to send after the text.", short="-a", expression=True, many=True)
    ] = ()
    detail: Annotated[Detail | None, option("How closely the model looks at images.")] = None
    max_images: Annotated[int, Meta(ge=0, le=MAX_IMAGES), option("Lowers the limit of 32 images.")] = (
        MAX_IMAGES
    )
    max_image_bytes: Annotated[
        int, Meta(ge=0, le=MAX_IMAGE_BYTES), option("Lowers the limit of 50 MiB of images.")
    ] = MAX_IMAGE_BYTES
    stream: Annotated[bool, option("Streaming. On in a cell without --each.", off=True)] = False
    tools: Annotated[
        Any, option("A function or a tool dict.", short="-T", long="--tool", expression=True, many=True)
    ] = ()
    tool_choice: Annotated[str | None, option("auto, none, required or a tool's name.", value="CHOICE")] = (
        None
    )
    max_turns: Annotated[Count, option("The most model turns in a tool loop. 10 unless set.")] = 10
    run_tools: Annotated[bool, option("Running the tool calls. Off returns them unrun.", off=True)] = True
    tool_errors: Annotated[
        Literal["report", "raise"], option("A tool's exception goes to the model (report) or stops the call.")
    ] = "report"
    schema: Annotated[Any, option("The answer's type, or a shorthand for it.", expression=True)] = None
    json: Annotated[bool, option("Ask for any JSON object.")] = False
    fresh: Annotated[bool, option("Ask again, and replace the stored answer.")] = False
    dry_run: Annotated[bool, option("Show the request and its estimated cost. Send nothing.")] = False


class AskOptions(CallOptions, frozen=True, kw_only=True):
    chat: Annotated[str | None, option("Continue the conversation of this name.", value="NAME")] = None


class EachOptions(CallOptions, frozen=True, kw_only=True):
    limit: Annotated[Annotated[int, Meta(ge=0)] | None, option("Take only the first rows.")] = None
    concurrency: Annotated[int, Meta(ge=1, le=4096), option("The most calls at once. 32 unless set.")] = 32
    samples: Annotated[int, Meta(ge=1, le=10_000), option("How many times to ask each row.")] = 1
    expect: Annotated[Any, option("Score answers against labels.", value="FIELD=COLUMN", many=True)] = ()


class Option(Struct, frozen=True):
    """One field of an options class, for whatever lists them."""

    name: str
    type: Any
    help: str
    default: Any
    flag: Json
    choices: tuple[str, ...]
    base: Any  # the plain type, without None and constraints


@functools.cache
def describe(options: type[Struct]) -> dict[str, Option]:
    described = {}
    for field in msgspec.structs.fields(options):
        base, *notes = get_args(field.type)
        if type(None) in get_args(base):
            base = get_args(base)[0]
        if get_origin(base) is Annotated:
            base = get_args(base)[0]
        choices = get_args(base) if get_origin(base) is Literal else ()
        about = notes[-1]
        described[field.name] = Option(
            field.name, field.type, about.description, field.default, about.extra or {}, choices, base
        )
    return described


AnyOptions = TypeVar("AnyOptions", bound=Struct)


def checked(options: type[AnyOptions], values: Mapping[str, Any], place: str = "") -> AnyOptions:
    """Values as a user typed them, checked and converted. None leaves an option unset."""
    known = describe(options)
    clean = {}
    for name, value in values.items():
        if name not in known:
            raise ConfigError(f"{place}`{name}` is not an option here.{suggest(name, known)}")
        if value is not None:
            clean[name] = _converted(known[name], value, place)
    return options(**clean)


def _converted(option: Option, value: Any, place: str) -> Any:
    if option.base is Any:
        return value
    if hasattr(value, "item"):  # a numpy number
        value = value.item()
    if option.choices:
        if isinstance(value, bool) and "on" in option.choices:
            value = "on" if value else "off"
        choice = str(value).strip().lower()
        if choice not in option.choices:
            raise ConfigError(
                f"{place}`{option.name}` cannot be `{value}`. Choose from {', '.join(option.choices)}."
                + suggest(choice, option.choices)
            )
        return choice
    if option.base is Price:
        value = value.split(",") if isinstance(value, str) else value
        if isinstance(value, list | tuple) and len(value) <= len(Price.__struct_fields__):
            value = {name: _number(rate) for name, rate in zip(Price.__struct_fields__, value, strict=False)}
    elif option.base is str and hasattr(value, "__fspath__"):
        value = str(value)
    try:
        return msgspec.convert(_number(value) if option.base is float else value, option.type, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{place}`{option.name}` is not valid. {error}. It is: {option.help}") from None


def _number(value: Any) -> Any:
    """People write `.5` and ` 2`, which are not JSON numbers."""
    try:
        return value if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return value


def given(options: Struct) -> Json:
    """The options that differ from their defaults, as plain data."""
    values: Json = msgspec.to_builtins(options)
    return values
