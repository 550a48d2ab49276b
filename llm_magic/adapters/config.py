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
    auth_header: Annotated[str | None, _help("The header that carries the key, in place of x-api-key.")] = (
        None
    )
    chat_path: Annotated[str | None, _help("The path after the address, on any wire but Responses.")] = None
    responses_path: Annotated[str | None, _help("The path after the address, on the Responses wire.")] = None
    api_version: Annotated[str | None, _help("A dated Azure API version, in place of the v1 API.")] = None
    chat_deployment: Annotated[str | None, _help("The deployment for the chat wire.")] = None
    responses_deployment: Annotated[str | None, _help("The deployment for the Responses wire.")] = None
    resource: Annotated[str | None, _help("The name of the Foundry resource.")] = None
    region: Annotated[str | None, _help("The AWS region, such as us-east-1.")] = None
    aws_profile: Annotated[str | None, _help("The AWS profile whose credentials sign requests.")] = None
    project: Annotated[str | None, _help("The Google Cloud project.")] = None
    location: Annotated[str | None, _help("The Google Cloud location, such as global or us-east5.")] = None
    endpoint_id: Annotated[str | None, _help("The id of a self-deployed Vertex endpoint.")] = None
    credentials_file: Annotated[str | None, _help("The path of a service-account key.")] = None
    num_ctx: Annotated[Positive | None, _help("The context window that Ollama loads a model with.")] = None

    def __repr__(self) -> str:
        return f"ProviderConfig(kind={self.kind!r}, ...)"  # an address can hold a password


# The fields that decide where a request or a credential goes, or what TLS accepts.
NEEDS_TRUST = frozenset(
    {
        "base_url",
        "ca_cert",
        "verify",
        "auth_header",
        "chat_path",
        "responses_path",
        "resource",
        "region",
        "aws_profile",
        "project",
        "location",
        "endpoint_id",
        "credentials_file",
    }
)
