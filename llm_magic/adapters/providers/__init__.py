"""Providers: each knows an address and a credential."""

from importlib import import_module

from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers.connection import Connection, ModelInfo, Prepared, PriceSource
from llm_magic.adapters.providers.credentials import Credentials
from llm_magic.adapters.providers.kinds import KINDS, Kind
from llm_magic.adapters.providers.validation import validate

__all__ = [
    "KINDS",
    "Connection",
    "Credentials",
    "Kind",
    "ModelInfo",
    "Prepared",
    "PriceSource",
    "connect",
    "validate",
]


def connect(name: str, config: ProviderConfig, credentials: Credentials) -> Connection:
    """A connection for settings that `validate` has accepted. It does no I/O until it is used."""
    module, _, connection_class = KINDS[config.kind].connection.partition(":")
    factory: type[Connection] = getattr(import_module(f"{__name__}.{module}"), connection_class)
    return factory(name, config, credentials)
