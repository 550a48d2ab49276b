"""The settings, written as the lines that would make them again."""

import re

from llm_magic.session.lines import command_line, layer_line, typed_as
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
        line = command_line("provider", [name, values.pop("kind")], values)
        # Running the line would make the provider the user's own, with the user's keys.
        lines.append(line if provider.standing == "own" else f"# From llm_magic.toml: {line}")
    for model, facts in settings.model_facts.items():
        if facts.get("price") and model.partition("/")[0] in settings.provider_names():
            lines.append(command_line("price", [model, typed_as(facts["price"])], {}))
    for name in settings.layers:
        values = settings.own_values(name)
        if wire := settings.resolve(name)[1].wire:
            values["wire"] = wire
        if values or name != "default":
            lines.append(layer_line(name, values))
    needs_import = any(line.startswith("llm.") for line in lines)
    return ["import llm_magic as llm"] * needs_import + lines
