"""The one-line schema: `label: positive|negative, score: float, tags: list[str], note: str?`."""

import datetime
import re
from typing import Any, Literal, TypedDict

from llm_magic.core.errors import InputError, suggest

MAX_LENGTH = 100_000
MAX_DEPTH = 8
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("str", "string", "text"), str),
    **dict.fromkeys(("int", "integer"), int),
    **dict.fromkeys(("float", "number"), float),
    **dict.fromkeys(("bool", "boolean"), bool),
    "date": datetime.date,
    "list": list[str],
}
_LIST = re.compile(r"(?:list)?\[(.*)\]", re.IGNORECASE | re.DOTALL)
_EXAMPLE = 'A shorthand looks like "label: positive|negative, score: float".'


def parse_shorthand(text: str, depth: int = 0) -> Any:
    """A TypedDict with those fields, or a list of one where the text is in square brackets."""
    if len(text) > MAX_LENGTH or depth > MAX_DEPTH:
        raise InputError(
            f"A shorthand has at most {MAX_LENGTH:,} characters and {MAX_DEPTH} levels. Use a class."
        )
    if inner := _LIST.fullmatch(text.strip()):
        return _list_of(parse_shorthand(inner[1], depth + 1))
    fields: dict[str, Any] = {}
    for entry in _split(text, ",;\n"):
        name, colon, kind = (part.strip() for part in entry.partition(":"))
        if not re.fullmatch(r"\w[\w -]*", name):
            raise InputError(f"`{entry}` in the schema has no field name. {_EXAMPLE}")
        if name in fields:
            raise InputError(f"The schema has two fields named `{name}`.")
        fields[name] = _type(kind, name, depth) if colon else str
    if not fields:
        raise InputError(f"The schema is empty. {_EXAMPLE}")
    make: Any = TypedDict
    return make("Answer", fields)


def _type(text: str, name: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"The type of `{name}` is nested more than {MAX_DEPTH} levels deep. Use a class.")
    choices = _split(text.rstrip("?"), "|")
    values = [choice for choice in choices if choice not in ("None", "null")]
    kind: Any
    if len(values) > 1:
        words = tuple(dict.fromkeys(value.strip("'\"") for value in values))
        numbers = all(re.fullmatch(r"-?[0-9]{1,18}", value) for value in values)
        literal: Any = Literal
        kind = literal[tuple(map(int, words)) if numbers else words]
    elif values and (inner := _LIST.fullmatch(values[0])):
        kind = _list_of(_type(inner[1], name, depth + 1))
    elif values and values[0].lower() in _TYPES:
        kind = _TYPES[values[0].lower()]
    else:
        raise InputError(
            f"`{name}` has the unknown type `{text}`.{suggest(text, _TYPES)} "
            "Use str, int, float, bool, date, list[…] or choices such as a|b."
        )
    return kind | None if text.endswith("?") or len(values) < len(choices) else kind


def _list_of(kind: Any) -> Any:
    return list[kind]


def _split(text: str, separators: str) -> list[str]:
    """Split outside square brackets."""
    parts, depth, start = [], 0, 0
    for position, character in enumerate(text):
        depth += (character == "[") - (character == "]")
        if depth == 0 and character in separators:
            parts.append(text[start:position])
            start = position + 1
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]
