"""The settings, written as the lines that would make them again."""

import re

from llm_magic.core.messages import Json
from llm_magic.notebook.line import quote
from llm_magic.notebook.picker.controls import as_text
from llm_magic.session.options import given
from llm_magic.session.settings import Settings

MASK = "•••"
_SECRETS = re.compile(r"[^/]+(?=@)|(?<=[?&])(?!api-version=)[^&]+")


def public_address(url: str) -> str:
    """The address without the login or the key that it may hold."""
    return _SECRETS.sub(MASK, url)


def equivalent_lines(settings: Settings) -> list[str]:
    lines = []
    for name, provider in settings.providers.items():
        values = given(provider.config)
        if provider.config.base_url:
            values["base_url"] = public_address(provider.config.base_url)
        if provider.key:
            values["ask_key"] = True
        line = _line("provider", [name, values.pop("kind")], values)
        # Running the line would make the provider the user's own, with the user's keys.
        lines.append(line if provider.standing == "own" else f"# From llm_magic.toml: {line}")
    for model, facts in settings.model_facts.items():
        if facts.get("price") and model.partition("/")[0] in settings.provider_names():
            lines.append(_line("price", [model, as_text(facts["price"])], {}))
    for name in settings.layers:
        values = settings.own_values(name)
        if wire := settings.resolve(name)[1].wire:
            values["wire"] = wire
        if values or name != "default":
            lines.append(_line("layer", [name, values.pop("model")] if "model" in values else [name], values))
    needs_import = any(line.startswith("llm.") for line in lines)
    return ["import llm_magic as llm"] * needs_import + lines


def _line(command: str, words: list[str], values: Json) -> str:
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
            parts += [f"--{flag}", quote(as_text(value))]
    return " ".join(parts)


def _fits(value: object) -> bool:
    return value.isprintable() if isinstance(value, str) else not isinstance(value, dict)
