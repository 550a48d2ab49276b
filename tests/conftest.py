import json
import os

import pytest

import llm_magic as llm
from llm_magic.adapters.providers import KINDS
from llm_magic.session import session
from tests.standin import StandIn

# Nothing may look for a metadata service or call home.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OLLAMA_NO_CLOUD": "1",
    "MPLBACKEND": "agg",
}
for kind in KINDS.values():
    for variable in (*kind.key_envs, *kind.url_envs):
        os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own session, store and working folder."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("LLM_MAGIC_HOME", str(tmp_path / "home"))
    session.reset()
    yield tmp_path / "home"
    session.reset()


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def restart(server):
    """Call it to start again as a new kernel would, with `lab/small` as the default model."""

    def start():
        session.reset()
        llm.provider("lab", "custom", base_url=server.url + "/v1", wire="openai-chat", api_key="lab-key-123")
        llm.layer("default", "lab/small", price=(1, 2))

    return start


@pytest.fixture
def lab(server, restart):
    """The stand-in as provider `lab`. A default answer costs $0.00002: 10 tokens in and 5 out."""
    restart()
    return server


def instance_of(schema):
    if "anyOf" in schema or "enum" in schema:
        return instance_of(schema["anyOf"][0]) if "anyOf" in schema else schema["enum"][0]
    if schema["type"] == "object":
        return {name: instance_of(field) for name, field in schema["properties"].items()}
    return {"string": "text", "integer": 1, "number": 0.5, "boolean": True, "array": []}[schema["type"]]


def schema_in(body):
    if isinstance(body, dict):
        found = body.get("schema") or body.get("responseJsonSchema")
        return found or next(filter(None, map(schema_in, body.values())), None)
    return None


@pytest.fixture
def hosted(server, monkeypatch):
    """OpenAI and Anthropic lead to a stand-in that fits any schema, other hosts to a proxy that refuses."""
    for provider, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
        monkeypatch.setenv(f"{provider}_API_KEY", "test-key")
        monkeypatch.setenv(f"{provider}_BASE_URL", server.url + path)
    for name, value in (("http_proxy", server.url), ("https_proxy", server.url), ("no_proxy", "127.0.0.1")):
        monkeypatch.setenv(name, value)
    server.handler = lambda seen: json.dumps(instance_of(s)) if (s := schema_in(seen.body)) else "positive"
    return server
