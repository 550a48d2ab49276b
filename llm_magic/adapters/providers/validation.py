"""Refuses bad provider settings when they are given, before any can shape a request."""

import os
import re

from llm_magic.adapters.address import parse_address
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers.kinds import KINDS, Kind
from llm_magic.core.errors import ConfigError, suggest

_LABEL = r"[a-z0-9][a-z0-9-]{0,62}"
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_PATH = r"(?!//)(?!(.*/)?(\.|%2[eE]){1,2}(/|$))[A-Za-z0-9._~%/:-]+(?<!:)(\?[A-Za-z0-9._~%=&-]+)?"
_FRAMING = "host|content-length|content-type|transfer-encoding|connection|upgrade|expect|proxy-authorization"

# Each of these ends up in a host name, a path or a header: its pattern, and an example.
_SHAPES = {
    "key_env": (r"[A-Za-z_][A-Za-z0-9_]*", "LLM_MAGIC_GW_KEY (a variable's name, not the key)"),
    "auth_header": (rf"(?!(?i:{_FRAMING})$)[A-Za-z0-9_-]+", "x-api-key"),
    "chat_path": (f"(?!.*://){_PATH}", "/chat/completions"),
    "responses_path": (f"(?!.*://){_PATH}", "/responses"),
    "api_version": (_NAME, "2025-04-01-preview"),
    "chat_deployment": (_NAME, "my-deployment"),
    "responses_deployment": (_NAME, "my-deployment"),
    "resource": (f"(?i:{_LABEL})", "my-resource"),
    "region": (r"[a-z]{2,4}(-[a-z]+)+-[0-9]+", "us-east-1"),
    "project": (rf"([a-z0-9][a-z0-9.-]*:)?{_LABEL}", "my-project"),
    "location": (r"[a-z]+(-[a-z]+[0-9]+)?", "global or us-east5"),
    "endpoint_id": (_LABEL, "1234567890123456789"),
}


def checked(field: str, value: str, source: str) -> str:
    """The value, if it has the field's shape. It is never shown: it may be a misplaced key."""
    pattern, example = _SHAPES[field]
    if not re.fullmatch(pattern, value, re.ASCII):
        raise ConfigError(f"{source} is not valid. It should look like {example}.")
    return value


def setting(config: ProviderConfig, field: str, *variables: str) -> str | None:
    """A field's value, or else that of the first of its environment variables that is set."""
    given: str | None = getattr(config, field)
    if given:
        return given
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return checked(field, value, variable)
    return None


def check_wire(name: str, kind: Kind, wire: str | None) -> None:
    if wire and kind.wires and wire not in kind.wires:
        raise ConfigError(f"Provider `{name}` has no wire `{wire}`. It has {', '.join(kind.wires)}.")


def validate(name: str, config: ProviderConfig) -> None:
    kind = KINDS.get(config.kind)
    if kind is None:
        hint = suggest(config.kind, KINDS) or f" The kinds are {', '.join(KINDS)}."
        raise ConfigError(f"Provider `{name}` has the unknown kind `{config.kind}`.{hint}")

    defaults = ProviderConfig(kind=config.kind)
    for field in config.__struct_fields__:
        value = getattr(config, field)
        if value == getattr(defaults, field):
            continue
        if field not in kind.fields:
            raise ConfigError(
                f"Provider `{name}`: the kind `{config.kind}` does not take `{field}`."
                f" It takes {', '.join(kind.fields)}."
            )
        if field in _SHAPES:
            checked(field, value, f"`{field}` of provider `{name}`")

    check_wire(name, kind, config.wire)
    if config.base_url is not None:
        parse_address(config.base_url, f"`base_url` of provider `{name}`")
    elif config.kind == "custom":
        raise ConfigError(f"Provider `{name}` is `custom`, so it needs a `base_url`.")
    if config.auth_header and config.auth in ("bearer", "none"):
        raise ConfigError(f"Provider `{name}`: `auth_header` goes with auth `api_key`, not `{config.auth}`.")
    if config.ca_cert is not None:
        import ssl

        from llm_magic.adapters.tls import add_ca

        add_ca(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), config.ca_cert)
