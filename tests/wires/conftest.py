import functools

import pytest

import llm_magic as llm
from tests.wires.common import WIRES


@pytest.fixture
def wires(server):
    """The stand-in, as one provider for each wire under the wire's name."""
    for wire in WIRES:
        llm.provider(wire, "custom", base_url=server.url, wire=wire, api_key="wire-key-123")
    llm.layer("default", "openai-chat/small", retries=0)
    return server


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def ask(request, wires, wire):
    """`llm.ask`, on each wire, streamed and not."""
    return functools.partial(llm.ask, model=f"{wire}/small", stream=request.param)
