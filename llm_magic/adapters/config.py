"""A provider's settings, as the user gives them. None of them is a key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from llm_magic.core.request import WireName


def _help(text: str) -> Meta:
    return Meta(description=text)


Positive = Annotated[int, Meta(gt=0)]


class ProviderConfig(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    kind: Annotated[str, _help("What sort of service this is.")]
    base_url: Annotated[str | None, _help("The address, in place of the kind's own.")] = None
    key_env: Annotated[str | None, _help("The environment variable that holds the key.")] = None
    wire: Annotated[WireName | None, _help("The wire for all its models, in place of the catalog's.")] = None
    ca_cert: Annotated[str | None, _help("A further CA to trust: PEM text, or a file's path.")] = None
    verify: Annotated[bool, _help("Check the server's certificate.")] = True
    requests_per_minute: Annotated[Positive | None, _help("Send no more requests a minute.")] = None
    tokens_per_minute: Annotated[Positive | None, _help("Use no more tokens a minute.")] = None
    max_response_bytes: Annotated[Positive, _help("The largest response, decompressed.")] = 25 * 2**20
    auth: Annotated[Literal["bearer", "api_key", "none"] | None, _help("How the key is sent.")] = None
