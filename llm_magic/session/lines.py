"""Writes settings as the `%llm` lines that set them. notebook/line.py reads such lines."""

import json
import re
from typing import Any

import msgspec

from llm_magic.core.messages import Json
from llm_magic.session.options import Price


def layer_line(name: str, values: Json) -> str:
    flags = dict(values)
    return command_line("layer", [name, flags.pop("model")] if "model" in flags else [name], flags)


def command_line(command: str, words: list[str], values: Json) -> str:
    """A magic, or the Python call where a value cannot stand on a magic's line."""
    if not all(map(_fits, [*words, *values.values()])):
        arguments = [*map(repr, words), *(f"{name}={value!r}" for name, value in values.items())]
        return f"llm.{command}({', '.join(arguments)})"
    parts = ["%llm", command, *map(quote, words)]
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            parts.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            parts += [f"--{flag}", quote(typed_as(value))]
    return " ".join(parts)


def _fits(value: object) -> bool:
    return value.isprintable() if isinstance(value, str) else not isinstance(value, dict)


def quote(text: str) -> str:
    """`text` as one word of a line."""
    if re.fullmatch(r"[\w@%+:,./][\w@%+=:,./-]*", text):
        return text
    return f"'{text}'" if '"' in text and "'" not in text else '"' + text.replace('"', '""') + '"'


def typed_as(value: Any) -> str:
    """An option's value as a user would type it."""
    if isinstance(value, Price):
        rates = list(msgspec.structs.astuple(value))
        while rates[-1] is None:
            rates.pop()
        return ",".join(typed_as(value.input if rate is None else rate) for rate in rates)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
