"""Where each wire lives under a base URL, on a host with no layout of its own."""

from urllib.parse import quote

from llm_magic.adapters.address import Address
from llm_magic.core.errors import ConfigError
from llm_magic.core.request import WireName

OPENAI_PATHS = {"openai-chat": "/chat/completions", "openai-responses": "/responses"}
# The newer version rejects `temperature` even for the models that take it.
ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}


def segment(model: str, safe: str = "") -> str:
    """A model id as part of a path, out of which it cannot climb."""
    if {"", ".", ".."} & set(model.split("/")):
        raise ConfigError(f"`{model}` is not a model id. Name one, as in `provider/model-id`.")
    return quote(model, safe)


def version(address: Address, wire: WireName) -> str:
    """What a base URL with no version needs. Google adds models and features to v1beta first."""
    return "" if address.has_version else {"anthropic": "/v1", "google": "/v1beta"}.get(wire, "")


def google_url(address: Address, model_path: str, stream: bool) -> str:
    if stream:
        return address.join(f"{model_path}:streamGenerateContent", "alt=sse")
    return address.join(f"{model_path}:generateContent")


def wire_url(address: Address, wire: WireName, model: str, stream: bool) -> str:
    if wire in OPENAI_PATHS:
        return address.join(OPENAI_PATHS[wire])
    if wire == "anthropic":
        return address.join(f"{version(address, wire)}/messages")
    if wire == "google":
        name = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        return google_url(address, f"{version(address, wire)}/{segment(name, '/')}", stream)
    if wire == "converse":
        return address.join(f"/model/{segment(model)}/{'converse-stream' if stream else 'converse'}")
    return address.join("/api/chat")
