"""`%llm help` and the reference of options, both written from the options' one definition."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from llm_magic.core.errors import InputError, suggest
from llm_magic.notebook.cell import CellOptions
from llm_magic.notebook.line import long_name
from llm_magic.notebook.markdown import render
from llm_magic.notebook.output import Output
from llm_magic.session.options import AskOptions, EachOptions, Option, describe


def flag_usage(option: Option) -> str:
    name = long_name(option)
    if option.base is bool:
        return f"--no-{name[2:]}" if option.flag.get("off") or option.default is True else name
    plain = "EXPR" if option.flag.get("expression") else "N" if option.base in (int, float) else "TEXT"
    value = "/".join(option.choices) or option.flag.get("value", plain)
    return f"{'/'.join(filter(None, [option.flag.get('short'), name]))} {value}"


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, [":--"] * len(headings), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _flags_table(*classes: type[Struct]) -> str:
    options = {name: option for each in classes for name, option in describe(each).items()}
    return _table(
        ["Flag", "Meaning"], [[f"`{flag_usage(option)}`", option.help] for option in options.values()]
    )


def overview(commands: Mapping[str, Any]) -> str:
    rows = [[f"`{f'%llm {name} {each.arguments}'.strip()}`", each.help] for name, each in commands.items()]
    return "\n\n".join(
        [
            "## `%%llm [LAYER or MODEL ...] [flags]`",
            "Sends the cell, with each `{field}` filled from the notebook. Several names are compared.",
            _flags_table(CellOptions, AskOptions, EachOptions),
            "## `%llm` commands",
            _table(["Command", "Meaning"], rows),
        ]
    )


def about(name: str, command: Any) -> str:
    heading = f"## `{f'%llm {name} {command.arguments}'.strip()}`"
    return "\n\n".join(
        [heading, command.help, *([_flags_table(*command.options)] if command.options else [])]
    )


def show_help(commands: Mapping[str, Any], topic: str | None) -> None:
    if topic is not None and topic not in commands:
        raise InputError(f"`%llm` has no command `{topic}`.{suggest(topic, commands)}")
    text = overview(commands) if topic is None else about(topic, commands[topic])
    Output().show((render(text), text))
