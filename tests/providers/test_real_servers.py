"""Real llama.cpp, Ollama and LiteLLM servers answer through their kinds."""

import pytest

import llm_magic as llm
from tests import servers
from tests.servers import LLAMA_WINDOW, MODEL

llama_cpp, ollama, litellm = servers.llama_cpp, servers.ollama, servers.litellm
both_ways = pytest.mark.parametrize("stream", [False, True])
# It takes a token a character, so only a server's own count shows that it is too long.
DENSE = "7" * 1500


@pytest.fixture(autouse=True)
def one_thread(request, env):
    """Ollama's threads spin while they wait for each other, which takes minutes on a busy machine."""
    if "ollama" in request.node.name:
        llm.layer("default", extra={"options": {"num_thread": 1}})


def ask_capital(model, **options):
    reply = llm.ask("What is the capital of France?", model=model, temperature=0, max_tokens=16, **options)
    assert "Paris" in reply.text
    assert 5 < reply.usage.input_tokens < 60 and 0 < reply.usage.output_tokens <= 16
    assert not reply.estimated
    return reply


@both_ways
@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses", "anthropic"])
def test_llama_cpp_on_each_of_its_wires(llama_cpp, wire, stream):
    llm.provider("p", "custom", base_url=f"{llama_cpp.url}/v1", wire=wire)
    assert ask_capital(f"p/{MODEL}", stream=stream).wire == wire


def test_llama_cpp_closes_connections_between_streams(llama_cpp):
    llm.provider("p", "custom", base_url=f"{llama_cpp.url}/v1")
    for _ in range(12):
        assert llm.ask("Count.", model=f"p/{MODEL}", stream=True, max_tokens=2, fresh=True).text


@pytest.mark.parametrize("kind", ["openai", "anthropic", "openai_compatible"])
def test_llama_cpp_through_other_kinds(llama_cpp, kind):
    llm.provider("p", kind, base_url=f"{llama_cpp.url}/v1")
    ask_capital(f"p/{MODEL}")
    assert llm.test("p")["ok"].all()


def test_llama_cpp_reports_its_window_and_its_overflow(llama_cpp):
    llm.provider("p", "openai_compatible", base_url=f"{llama_cpp.url}/v1")
    assert llm.models("p")["window"].tolist() == [LLAMA_WINDOW]
    with pytest.raises(llm.ContextOverflow) as caught:
        llm.ask(DENSE, model="p/any-name")
    assert caught.value.window == LLAMA_WINDOW and caught.value.input_tokens > len(DENSE)


@pytest.mark.parametrize("kind", ["openai_compatible", "ollama"])
def test_a_structured_answer(request, kind):
    url = request.getfixturevalue("ollama" if kind == "ollama" else "llama_cpp").url
    llm.provider("p", kind, base_url=f"{url}/v1")
    reply = llm.ask("Review: I love it.", model=f"p/{MODEL}", schema="label: good|bad", temperature=0)
    assert reply.data["label"] in ("good", "bad")


@both_ways
def test_ollama(ollama, env, stream):
    env(OLLAMA_HOST=ollama.url)
    reply = ask_capital(f"ollama/{MODEL}", stream=stream, reasoning="high")
    assert (reply.wire, reply.cost) == ("ollama", 0) and "left out" in reply.notes[0]


def test_ollama_lists_its_models_and_says_how_to_get_others(ollama):
    llm.provider("ollama", base_url=ollama.url)
    assert llm.models("ollama")["window"].to_dict() == {f"ollama/{MODEL}:latest": 8192}
    with pytest.raises(llm.ModelNotFound, match="ollama pull"):
        llm.ask("hi", model="ollama/absent")


@both_ways
def test_ollama_never_trims(ollama, stream):
    llm.provider("ollama", base_url=ollama.url, num_ctx=512)
    with pytest.raises(llm.ContextOverflow, match="num_ctx"):
        llm.ask(DENSE, model=f"ollama/{MODEL}", stream=stream)


@both_ways
def test_litellm_behind_a_private_ca(litellm, stream):
    llm.provider("gw", "litellm", base_url=litellm.url, api_key=litellm.key, ca_cert=litellm.ca_cert)
    reply = ask_capital("gw/team/small", stream=stream)
    assert reply.cost == pytest.approx(reply.usage.input_tokens * 2e-6 + reply.usage.output_tokens * 6e-6)


def test_litellms_limits_and_prices(litellm):
    llm.provider("gw", "litellm", base_url=litellm.url, api_key=litellm.key, ca_cert=litellm.ca_cert)
    assert llm.models("gw").loc["gw/team/small"].tolist() == [LLAMA_WINDOW, 24, 2, 6]
    assert llm.ask("Tell a long story.", model="gw/team/small", temperature=0).usage.output_tokens == 24
    with pytest.raises(llm.ModelNotFound):
        llm.ask("hi", model="gw/absent")
    with pytest.raises(llm.ContextOverflow):
        llm.ask(DENSE, model="gw/team/small")


def test_litellm_without_its_ca_or_its_key(litellm):
    llm.provider("gw", "litellm", base_url=litellm.url)
    assert "ca_cert" in llm.test("gw").loc["gw", "detail"]
    llm.provider("gw", ca_cert=litellm.ca_cert)
    with pytest.raises(llm.AuthError, match="api_key"):
        llm.ask("hi", model="gw/team/small")
