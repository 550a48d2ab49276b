"""The user's providers and layers, and what a layer comes to once it has inherited."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from llm_magic.adapters.config import NEEDS_TRUST, ProviderConfig
from llm_magic.adapters.providers import KINDS, Connection, Credentials, connect, validate
from llm_magic.core.errors import ConfigError, suggest
from llm_magic.core.messages import Json
from llm_magic.session.options import LayerOptions, Options, checked

# True of a model whichever layer calls it.
MODEL_FACTS = ("price", "wire")
# A layer's own, but only for the model that they were given for.
TOKEN_LIMITS = ("max_tokens", "max_input_tokens", "max_output_tokens")
_NOT_INHERITED = ("phase", "group", "refuse_always_thinking")
# Fields with which a file could receive a credential itself, not just pick one of a cloud's own hosts.
_OWN_ADDRESS = ("base_url", "resource", "endpoint_id")
_NAME = re.compile(r"\w[\w.-]{0,63}")

# "own": written by the user. Otherwise it came from a file that they have, or have not yet, trusted.
Standing = Literal["own", "trusted", "untrusted"]


class Provider(Struct):
    config: ProviderConfig
    standing: Standing = "own"
    key: str | None = None

    def __repr__(self) -> str:
        return f"Provider({self.config.kind!r}, {self.standing})"


def sensitive(config: ProviderConfig) -> Json:
    """The fields that are set and that decide where a request or a key goes."""
    plain = ProviderConfig(kind=config.kind)
    names = sorted(NEEDS_TRUST | {"key_env"})
    return {name: getattr(config, name) for name in names if getattr(config, name) != getattr(plain, name)}


def set_values(options: Struct) -> Json:
    return {name: value for name, value in structs.asdict(options).items() if value is not None}


class Settings:
    def __init__(self, getenv: Callable[[str], str | None], changed: Callable[[], None]) -> None:
        # Only what the user defined. Every kind also exists under its own name.
        self.providers: dict[str, Provider] = {}
        # Each layer's own values, without MODEL_FACTS and TOKEN_LIMITS.
        self.layers: dict[str, Json] = {"default": {}}
        self.model_facts: dict[str, Json] = {}
        self.limits: dict[tuple[str, str], Json] = {}
        self.connections: dict[str, Connection] = {}
        self.retired: list[Connection] = []
        self._getenv = getenv
        self._changed = changed

    def provider_names(self) -> list[str]:
        return list({**self.providers, **KINDS})

    def provider(self, name: str) -> Provider:
        if name in self.providers:
            return self.providers[name]
        if name in KINDS:
            return Provider(ProviderConfig(kind=name))
        raise ConfigError(
            f"There is no provider `{name}`.{suggest(name, self.provider_names())} A model is written "
            "provider/model-id; `%llm provider` lists providers, and `%llm provider NAME KIND` adds one."
        )

    def set_provider(
        self, name: str, kind: str | None, values: Mapping[str, Any], key: str | None = None
    ) -> None:
        """With a kind, define the provider anew. Without, change the given fields; None unsets one."""
        _check_name(name, "provider")
        if key is not None and not isinstance(key, str):
            raise ConfigError("`api_key` must be a string.")
        before = self.providers.get(name)
        standing: Standing = "own"
        if kind is None:
            current = self.provider(name)
            values = {**set_values(current.config), **values}
            standing = current.standing
        config = checked(ProviderConfig, {**values, "kind": kind.lower()} if kind else values)
        validate(name, config)
        # A key was given for one address. It stays only while that does.
        if key is None and before and _destination(before.config) == _destination(config):
            key = before.key
        self.put_provider(name, Provider(config, standing, key))

    def put_provider(self, name: str, provider: Provider) -> None:
        _check_name(name, "provider")
        self.providers[name] = provider
        self._disconnect(name)

    def remove_provider(self, name: str) -> None:
        self.provider(name)
        users = [layer for layer, own in self.layers.items() if own.get("model", "").startswith(f"{name}/")]
        if users and name not in KINDS:
            raise ConfigError(f"Layer `{users[0]}` uses provider `{name}`. Give it another model first.")
        self.providers.pop(name, None)
        self._disconnect(name)

    def _disconnect(self, name: str) -> None:
        if name in self.connections:
            # Calls may still be running on it, so it is closed with the session.
            self.retired.append(self.connections.pop(name))
        self._changed()

    def connection(self, name: str) -> Connection:
        if name not in self.connections:
            provider = self.provider(name)
            if provider.standing == "untrusted":
                raise ConfigError(
                    f"Provider `{name}` comes from a llm_magic.toml that sets where requests go "
                    f"({self.described(name).display_address}). Read it, then run `%llm trust` to use it."
                )
            steered = provider.standing != "own" and any(getattr(provider.config, f) for f in _OWN_ADDRESS)
            credentials = Credentials(provider.key, self._getenv, ambient=not steered)
            # Threads that get here together must all end with the same one.
            self.connections.setdefault(name, connect(name, provider.config, credentials))
        return self.connections[name]

    def described(self, name: str) -> Connection:
        """A connection with no credential, to ask about a provider that may not be trusted yet."""
        return connect(name, self.provider(name).config, Credentials(None, lambda _: None, ambient=False))

    def model(self, name: str) -> str:
        """`provider/model-id` in full. A provider's name alone stands for its default model."""
        provider, _, model = name.strip().partition("/")
        self.provider(provider)
        if not model:
            default = self.described(provider).default_model
            if default is None:
                raise ConfigError(f"Name one of the provider's models too: `{provider}/model-id`.")
            model = default
        return f"{provider}/{model}"

    def with_keys(self) -> list[str]:
        """The built-in providers whose key is in the environment, in .env or given in this kernel."""
        return [
            name
            for name, kind in KINDS.items()
            if any(map(self._getenv, kind.key_envs)) or (name in self.providers and self.providers[name].key)
        ]

    def automatic_model(self) -> tuple[str, str]:
        """The model for a `default` layer that names none, and why."""
        for name in self.with_keys():
            if model := KINDS[name].default_model:
                return f"{name}/{model}", "its key is set"
        return f"local/{KINDS['local'].default_model}", "no provider's key is set"

    def set_layer(self, name: str, values: Mapping[str, Any]) -> None:
        """Change the given options; None unsets one. Nothing changes where one is refused."""
        _check_name(name, "layer")
        new = checked(LayerOptions, values)
        own = {**self.layers.get(name, {}), **{option: getattr(new, option) for option in values}}
        own = {option: value for option, value in own.items() if value is not None}
        if "model" in own:
            own["model"] = self.model(own["model"])
        layers = {**self.layers, name: own}
        for each, settings in layers.items():
            if settings.get("refuse_always_thinking"):
                self.refuse_always_thinking(each, self._model_of(each, layers))
        model = self._model_of(name, layers)
        for option in values.keys() & {*MODEL_FACTS, *TOKEN_LIMITS}:
            kept = (
                self.model_facts.setdefault(model, {})
                if option in MODEL_FACTS
                else self.limits.setdefault((name, model), {})
            )
            kept[option] = own.pop(option, None)
        self.layers = layers
        self._changed()

    def set_model_facts(self, model: str, values: Mapping[str, Any]) -> None:
        facts = checked(Options, values)
        self.model_facts.setdefault(self.model(model), {}).update({n: getattr(facts, n) for n in values})
        self._changed()

    def remove_layer(self, name: str) -> None:
        self.require_layer(name)
        self.layers = {"default": {}} | {each: own for each, own in self.layers.items() if each != name}
        self.limits = {key: limits for key, limits in self.limits.items() if key[0] != name}
        self._changed()

    def require_layer(self, name: str) -> None:
        if name not in self.layers:
            raise ConfigError(
                f"There is no layer `{name}`.{suggest(name, self.layers)} Define it with "
                f"`%llm layer {name} provider/model-id`, or name a model as provider/model-id."
            )

    def refuse_always_thinking(self, layer: str, model: str) -> None:
        name, _, model_id = model.partition("/")
        # Any wire will do, and a cloud model whose wire is unknown is no fault here.
        if self.described(name).profile(model_id, "openai-chat").thinks == "always":
            raise ConfigError(
                f"Layer `{layer}` refuses models that always think, and {model} does. Choose another model, "
                f"or run `%llm layer {layer} --unset refuse-always-thinking`."
            )

    def _model_of(self, name: str, layers: Mapping[str, Json]) -> str:
        model: str | None = layers[name].get("model") or layers["default"].get("model")
        return model or self.automatic_model()[0]

    def automatic_note(self, name: str | None) -> str | None:
        """Says which model a layer was given, where the user chose none."""
        own = self.layers.get(name or "default")
        if own is None or "model" in own or "model" in self.layers["default"]:
            return None
        model, reason = self.automatic_model()
        return (
            f"No model is set, so this uses {model} ({reason}). Choose one with `%llm layer default MODEL`."
        )

    def own_values(self, name: str) -> Json:
        """What the layer itself sets, with its limits for the model that it has now."""
        limits = self.limits.get((name, self._model_of(name, self.layers)), {})
        return self.layers[name] | {option: value for option, value in limits.items() if value is not None}

    def resolve(self, name: str, mix: Mapping[str, LayerOptions] | None = None) -> tuple[str, LayerOptions]:
        """A layer's or a model's name, as the layer that books it and all the settings in force."""
        is_model = name not in self.layers and ("/" in name or name in self.providers or name in KINDS)
        layer = "default" if is_model else name
        self.require_layer(layer)
        values = {k: v for k, v in self.layers["default"].items() if k not in _NOT_INHERITED} | self.layers[
            layer
        ]
        # A mix's default covers the layers that the mix does not name.
        override = mix.get(layer) or mix.get("default") if mix and not is_model else None
        laid_over = set_values(override) if override else {}
        model = name if is_model else laid_over.get("model") or self._model_of(layer, self.layers)
        model = self.model(model)
        for kept in (
            self.model_facts.get(model),
            self.limits.get(("default", model)),
            self.limits.get((layer, model)),
        ):
            if kept:
                values |= {option: value for option, value in kept.items() if value is not None}
        return layer, LayerOptions(**{"phase": layer, **values, **laid_over, "model": model})


def _destination(config: ProviderConfig) -> tuple[Any, ...]:
    return (config.kind, *(getattr(config, field) for field in _OWN_ADDRESS))


def _check_name(name: object, what: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(f"A {what}'s name is a word of letters, digits, `_`, `-` or `.`, not `{name}`.")
