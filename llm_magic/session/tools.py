"""Python functions as tools: their declarations, and running a model's calls to them."""

import functools
import inspect
import re
import time
import typing
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from llm_magic.core.errors import InputError, ToolError, suggest
from llm_magic.core.messages import Image, Json, Message, ToolCall
from llm_magic.core.request import Tool
from llm_magic.session.images import Images
from llm_magic.session.shapes import validation_message
from llm_magic.session.values import content, pieces

MAX_CALLS_A_TURN = 32


class ToolRun(Struct):
    """A call, and what came of it. All three results are None while it is unrun."""

    turn: int
    call: ToolCall
    result: Any = None
    error: str | None = None
    seconds: float | None = None


class _Function(Struct, frozen=True):
    tool: Tool
    function: Callable[..., Any]
    # Checks a call's arguments, and gives them as the function takes them.
    bind: Callable[[Json], inspect.BoundArguments]


class Toolbox:
    def __init__(self, given: Any) -> None:
        self._functions: dict[str, _Function] = {}
        tools, provider_tools = [], []
        for item in _flat(given):
            if callable(item):
                function = (
                    _declared(item) if isinstance(item, typing.Hashable) else _declared.__wrapped__(item)
                )
                self._functions[function.tool.name] = function
                tools.append(function.tool)
            elif not isinstance(item, Mapping):
                raise InputError(f"A tool is a function or a dict, not a {type(item).__name__}.")
            elif is_function_dict(item):
                tools.append(_from_dict(item))
            else:
                provider_tools.append(dict(item))
        self.tools = tuple(tools)
        self.provider_tools = tuple(provider_tools)
        self.names = [tool.name for tool in tools]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Two tools are named `{max(self.names, key=self.names.count)}`. Rename one.")
        self.is_async = any(inspect.iscoroutinefunction(each.function) for each in self._functions.values())

    def is_left_to_user(self, call: ToolCall) -> bool:
        """A tool that was given as a dict has nothing to run."""
        return call.name in self.names and call.name not in self._functions

    def start(self, run: ToolRun, images: Images, *, raising: bool) -> Any:
        """On the caller's thread. Gives the result's messages, or for an async tool an awaitable of them."""
        call, started = run.call, time.perf_counter()

        def ended(result: Any, error: Exception | str | None = None) -> list[Message]:
            run.seconds = time.perf_counter() - started
            if error is None:
                try:
                    messages = _result_messages(call, result, images)
                except InputError as unsendable:
                    return ended(None, unsendable)
                run.result = result
                return messages
            run.error = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
            if raising and isinstance(error, Exception):
                stop = ToolError(f"The tool `{call.name}` raised {run.error}")
                stop.fatal = True
                raise stop from error
            return [Message("tool", run.error, tool_call_id=call.id, is_error=True)]

        async def awaited(pending: Any) -> list[Message]:
            try:
                result = await pending
            except Exception as error:
                return ended(None, error)
            return ended(result)

        function = self._functions.get(call.name)
        if function is None:
            return ended(None, f"There is no tool `{call.name}`.{suggest(call.name, self._functions)}")
        try:
            if not call.arguments and re.sub(r"\s", "", call.raw_arguments) not in ("", "{}", "null"):
                raise ValueError("they are not a JSON object")
            bound = function.bind(call.arguments)
        except ValueError as error:
            return ended(None, f"Invalid arguments: {error}")
        try:
            result = function.function(*bound.args, **bound.kwargs)
        except Exception as error:
            return ended(None, error)
        return awaited(result) if inspect.isawaitable(result) else ended(result)


def _result_messages(call: ToolCall, result: Any, images: Images) -> list[Message]:
    parts = pieces(result, images, None)
    if not any(isinstance(part, Image) for part in parts):
        return [Message("tool", content(parts), tool_call_id=call.id)]
    # Few wires take an image inside a tool's result, and all take one from the user.
    shown = Message("user", content([f"The result of `{call.name}`:", *parts]))
    return [Message("tool", "The result is the image that follows.", tool_call_id=call.id), shown]


def _flat(given: Any) -> list[Any]:
    return [tool for item in given for tool in _flat(item)] if isinstance(given, list | tuple) else [given]


def is_function_dict(item: Mapping[str, Any]) -> bool:
    return item.get("type") == "function" or ("type" not in item and ("name" in item or "function" in item))


def _from_dict(item: Mapping[str, Any]) -> Tool:
    spec = item.get("function", item)
    if not isinstance(spec, Mapping) or not isinstance(spec.get("name"), str):
        raise InputError(
            'A tool dict looks like {"type": "function", "function": {"name": …, "parameters": …}}.'
        )
    parameters = spec.get("parameters") or spec.get("input_schema") or {"type": "object", "properties": {}}
    return Tool(spec["name"], spec.get("description") or "", parameters, spec.get("strict"))


@functools.lru_cache(maxsize=128)
def _declared(function: Callable[..., Any]) -> _Function:
    import docstring_parser
    import pydantic

    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InputError(
            f"A tool needs a plain name of up to 64 characters, and `{name}` is not one. Use `def`."
        )
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    notes = {each.arg_name: each.description for each in docstring.params}
    # What a partial has fixed is neither shown to the model nor open to it.
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    try:
        signature = inspect.signature(function, eval_str=True)
        open_ones = [
            each
            for each in signature.parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in fixed
        ]
        # Aliases let a parameter have any name, even one that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"p{number}": (
                typing.Annotated[
                    Any if each.annotation is each.empty else each.annotation,
                    _field(each.name, notes.get(each.name)),
                ],
                ... if each.default is each.empty else each.default,
            )
            for number, each in enumerate(open_ones)
        }
        model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        parameters = model.model_json_schema()
    except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
        reason = str(error).splitlines()[0].partition(". Set ")[0]
        raise InputError(
            f"The parameters of `{name}` cannot be given as JSON: {reason}. Use plainer types."
        ) from None
    for node in (parameters, *parameters["properties"].values()):
        node.pop("title", None)

    def bind(arguments: Json) -> inspect.BoundArguments:
        try:
            valid = model.model_validate_json(msgspec.json.encode(arguments))
        except pydantic.ValidationError as error:
            raise ValueError(validation_message(error)) from None
        bound = signature.bind_partial()
        bound.arguments.update({each.name: getattr(valid, f"p{n}") for n, each in enumerate(open_ones)})
        return bound

    description = "\n\n".join(filter(None, (docstring.short_description, docstring.long_description)))
    return _Function(Tool(name, description, parameters), function, bind)


def _field(name: str, description: str | None) -> Any:
    from pydantic import Field

    # A description of None would hide one that the annotation gives.
    return Field(alias=name, description=description) if description else Field(alias=name)
