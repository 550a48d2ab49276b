"""A mix as the user writes it: for each layer, a model or a dict of layer options."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec import structs

from llm_magic.core.errors import ConfigError
from llm_magic.session.options import LayerOptions, checked, given
from llm_magic.session.session import current
from llm_magic.session.settings import MODEL_FACTS

Mix = dict[str, LayerOptions]


def read_mix(written: Any, also_known: Collection[str] = ()) -> Mix:
    """A model alone stands for every layer. `also_known` are layers that need not be defined any more."""
    if isinstance(written, str):
        written = {"default": written}
    if not isinstance(written, Mapping):
        raise ConfigError(
            f'A mix is a dict such as {{"triage": "provider/model-id"}}, not a {type(written).__name__}.'
        )
    for layer in written:
        if layer not in also_known:
            current().settings.require_layer(str(layer))
    return with_default_model({layer: read_choice(layer, choice) for layer, choice in written.items()})


def with_default_model(mix: Mix) -> Mix:
    """A layer that is named only for its settings still takes its model from the mix."""
    if "default" in mix:
        model = {name: getattr(mix["default"], name) for name in ("model", *MODEL_FACTS)}
        for layer, own in mix.items():
            if own.model is None:
                mix[layer] = structs.replace(own, **{k: v for k, v in model.items() if not getattr(own, k)})
    return mix


def read_choice(layer: str, choice: Any) -> LayerOptions:
    if not isinstance(choice, str | Mapping):
        raise ConfigError(
            f"Layer `{layer}` takes provider/model-id or a dict of options, not a {type(choice).__name__}."
        )
    values = {"model": choice} if isinstance(choice, str) else choice
    options = checked(LayerOptions, values, f"Layer `{layer}`: ")
    if options.model is None:
        return options
    return structs.replace(options, model=current().settings.model(options.model))


def check_runnable(mix: Mix) -> None:
    settings = current().settings
    for layer, own in settings.layers.items():
        if own.get("refuse_always_thinking"):
            settings.refuse_always_thinking(layer, str(settings.resolve(layer, mix)[1].model))


def uncalled(mix: Collection[str], called: Collection[str]) -> list[str]:
    """The layers of a mix that made no difference, since nothing called them."""
    default_was_used = any(layer == "default" or layer not in mix for layer in called)
    return [layer for layer in mix if not (default_was_used if layer == "default" else layer in called)]


def as_written(options: LayerOptions) -> Any:
    values = given(options)
    return options.model if list(values) == ["model"] else values


def describe(options: LayerOptions) -> str:
    settings = [f"{name}={value}" for name, value in given(options).items() if name != "model"]
    return " ".join(filter(None, [options.model, *settings]))
