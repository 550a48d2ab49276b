"""Tab completion of commands, flags, layers, models and variables."""

import re
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult

from llm_magic.adapters import catalog
from llm_magic.adapters.providers import KINDS
from llm_magic.core.classes import is_a
from llm_magic.core.errors import LLMError
from llm_magic.notebook.cell import FLAGS
from llm_magic.notebook.commands import COMMANDS
from llm_magic.session.session import current

_MAGIC_LINE = re.compile(r"\s*(?:\w+\s*=\s*)?(%%?)llm\s(.*)")


def completions(shell: Any, context: CompletionContext) -> SimpleMatcherResult:
    line = context.text_until_cursor
    first_line = context.full_text.lstrip().partition("\n")[0]
    fragment, found = "", None
    try:
        if magic := _MAGIC_LINE.fullmatch(line):
            *before, fragment = re.split(r"\s+", magic[2].lstrip())
            found = _on_the_line(shell, magic[1] == "%%", before, fragment)
        elif re.match(r"%%llm\b", first_line) and (field := re.search(r"\{(\w*)\Z", line)):
            fragment, found = field[1], _columns(shell, first_line) + _variables(shell)
    except LLMError:
        pass  # a fault in the settings file is reported when a cell runs
    if found is None:
        return {"completions": []}
    matches = [
        SimpleCompletion(each, type="param") for each in dict.fromkeys(found) if each.startswith(fragment)
    ]
    return {"completions": matches, "matched_fragment": fragment, "suppress": True, "ordered": True}


def _on_the_line(shell: Any, is_cell: bool, before: list[str], fragment: str) -> list[str] | None:
    """None leaves it to IPython."""
    command = "" if is_cell or not before else before[0]
    if not is_cell and not before:
        return list(COMMANDS)
    flags = COMMANDS[command].flags if command in COMMANDS else FLAGS
    if fragment.startswith("-"):
        # `--no-` forms of what is off anyway would only crowd the list.
        return [
            name
            for name, flag in flags.items()
            if flag.switch is not False or flag.option.flag.get("off") or flag.option.default
        ]
    if before and (flag := flags.get(before[-1])) and flag.switch is None:
        if flag.option.flag.get("expression"):
            return _variables(shell) if fragment.isidentifier() or not fragment else None
        return _models() if flag.option.name == "model" else list(flag.option.choices)
    settings = current().settings
    match command, len(before):
        case "layer", 1:
            return list(settings.layers)
        case ("layer", 2) | ("price", 1):
            return _models()
        case "provider" | "models" | "test", 1:
            return settings.provider_names()
        case "provider", 2:
            return list(KINDS)
        case "help", 1:
            return list(COMMANDS)
    return [] if command in COMMANDS else [*settings.layers, *_models()]


def _models() -> list[str]:
    settings = current().settings
    used = [own["model"] for own in settings.layers.values() if "model" in own]
    for name in settings.provider_names():
        kind = settings.provider(name).config.kind
        listed = [*filter(None, [KINDS[kind].default_model]), *catalog.names(kind)]
        used += [f"{name}/{model}" for model in listed or [""]]
    return used


def _variables(shell: Any) -> list[str]:
    return [name for name in shell.user_ns if not name.startswith("_") and name not in shell.user_ns_hidden]


def _columns(shell: Any, first_line: str) -> list[str]:
    """Of a frame that `--each` names outright. Completion evaluates nothing."""
    named = re.search(r"--each[= ]\s*(\w+)", first_line)
    table = shell.user_ns.get(named[1]) if named else None
    return (
        [str(name) for name in table.columns]
        if table is not None and is_a(table, "pandas", "DataFrame")
        else []
    )
