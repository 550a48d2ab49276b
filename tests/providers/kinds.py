"""One way to reach the stand-in through each remote kind."""

import llm_magic as llm
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers import KINDS, Credentials, connect
from llm_magic.core.messages import Message
from llm_magic.core.request import Request
from llm_magic.session.loop import block_on

REMOTE = [kind for kind in KINDS if kind != "local"]
_FIELDS = {"bedrock": {"region": "us-east-1"}, "vertex": {"project": "my-project"}}


def model_of(kind):
    return KINDS[kind].default_model or "gpt-6-luna"


def define(kind, url, **fields):
    """Defines the provider `p`, and gives the name of one of its models."""
    llm.provider("p", kind, base_url=url, **_FIELDS.get(kind, {}) | fields)
    return f"p/{model_of(kind)}"


def url_of(kind, model, *, wire=None, stream=False, **fields):
    """Where a call would go. Nothing is sent there."""
    connection = connect("p", ProviderConfig(kind=kind, **fields), Credentials("key", {}.get, ambient=True))
    request = Request(model=model, messages=(Message("user", "hi"),), max_tokens=16, stream=stream)
    prepared = connection.prepare(request, connection.profile(model, wire), None)

    async def find():
        try:
            return await connection.url(prepared)
        finally:
            await connection.close()

    return block_on(find)
