"""What a provider's settings and variables do, and which key goes where."""

import subprocess
import sys
from pathlib import Path

import pytest

import llm_magic as llm
from llm_magic.adapters.providers import KINDS
from tests.providers.kinds import REMOTE, define, model_of, url_of
from tests.standin import Fault

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("kind", "fields", "says"),
    [
        ("antropic", {}, "Did you mean `anthropic`"),
        ("openai", {"region": "us-east-1"}, "does not take `region`"),
        ("custom", {}, "needs a `base_url`"),
        *[
            ("openai", {"base_url": url}, "not a valid URL")
            for url in ["llm.example", "ftp://a.example", "http://", "http://a:b", "http://a/\r\nX: 1", ""]
        ],
        ("openai", {"key_env": "sk-CANARY-123"}, "name, not the key"),
        ("openai", {"ca_cert": "-----BEGIN CERTIFICATE-----\nCANARY\n-----END CERTIFICATE-----"}, "ca_cert"),
        ("openai", {"ca_cert": "missing.pem"}, "no readable file"),
        ("bedrock", {"region": "x.example/"}, "`region`"),
        ("bedrock", {"region": "us-east-1\n"}, "`region`"),
        ("bedrock", {"wire": "ollama"}, "no wire `ollama`"),
        ("vertex", {"location": "x.example/#"}, "`location`"),
        ("vertex", {"project": "../other"}, "`project`"),
        ("vertex", {"endpoint_id": "1?x="}, "`endpoint_id`"),
        ("foundry", {"resource": "x.example/"}, "`resource`"),
        ("azure", {"chat_deployment": ".."}, "`chat_deployment`"),
        ("azure", {"api_version": "1&x=2"}, "`api_version`"),
        *[
            ("custom", {"base_url": URL, "chat_path": path}, "`chat_path`")
            for path in ["//x.example/", "http://x.example/", "/a/../b", "/%2e%2e/b", "@x.example", "/a b"]
        ],
        ("custom", {"base_url": URL, "auth_header": "a: b\r\nc"}, "`auth_header`"),
        ("custom", {"base_url": URL, "auth_header": "Host"}, "`auth_header`"),
    ],
)
def test_bad_settings_are_refused_when_given(kind, fields, says):
    with pytest.raises(llm.ConfigError, match=says) as caught:
        llm.provider("p", kind, **fields)
    assert "CANARY" not in str(caught.value)


def test_a_variable_is_held_to_the_same_shape(env):
    env(AWS_REGION="x.example/")
    with pytest.raises(llm.ConfigError, match="AWS_REGION is not valid"):
        url_of("bedrock", "amazon.nova-lite-v1:0")


@pytest.mark.parametrize("model", ["..", "a/../../b"])
def test_a_model_id_cannot_leave_its_place_in_the_path(model):
    with pytest.raises(llm.ConfigError, match="not a model id"):
        url_of("gemini", model)
    assert url_of("gemini", "a?b#c d").endswith("/models/a%3Fb%23c%20d:generateContent")


@pytest.mark.parametrize("kind", [kind for kind in REMOTE if KINDS[kind].key_envs])
def test_an_own_address_never_gets_the_conventional_key(server, env, kind):
    env(**dict.fromkeys(KINDS[kind].key_envs, "CANARY-123"), OPENAI_ORG_ID="CANARY-org")
    server.queue(Fault(401))
    with pytest.raises((llm.AuthError, llm.ConfigError)):
        llm.ask("hi", model=define(kind, server.url))
    assert "CANARY" not in str([seen.headers for seen in server.requests + server.lookups])


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
def test_a_missing_key_is_named_and_picked_up_later(server, env, kind):
    variable, model = KINDS[kind].key_envs[0], f"{kind}/{model_of(kind)}"
    env(**{KINDS[kind].url_envs[0]: server.url})
    with pytest.raises(llm.ConfigError, match=f"Set {variable}"):
        llm.ask("hi", model=model)
    assert not server.requests
    for key in ("first-key-1", "second-key-2"):
        env(**{variable: f" {key}\n"})
        llm.ask("hi", model=model, fresh=True)
        assert any(value.endswith(key) for value in server.requests[-1].headers.values())


def test_an_address_is_picked_up_later_and_in_order(server, env):
    with pytest.raises(llm.ConfigError, match="OPENAI_COMPATIBLE_BASE_URL"):
        llm.ask("hi", model="openai_compatible/m")
    env(LLM_BASE_URL=f"{server.url}/second/v1", LLM_API_KEY="key-1")
    llm.ask("hi", model="openai_compatible/m")
    env(OPENAI_COMPATIBLE_BASE_URL=f"{server.url}/first/v1")
    llm.ask("hi", model="openai_compatible/m")
    assert [seen.path.split("/")[1] for seen in server.requests] == ["second", "first"]
    assert server.requests[0].headers["authorization"] == "Bearer key-1"


def test_key_env_has_no_fallback(server, env):
    env(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="other-key-1")
    llm.provider("p", "openai", key_env="LLM_MAGIC_KEY")
    with pytest.raises(llm.ConfigError, match="Set LLM_MAGIC_KEY"):
        llm.ask("hi", model="p/m")


@pytest.mark.parametrize("key", ["CANARY\r\nX-Extra: 1", "CANARY\x00", "CANARY\u200b"])
def test_a_key_with_stray_characters_is_refused_unseen(server, key):
    with pytest.raises(llm.ConfigError, match="Copy it again") as caught:
        llm.ask("hi", model=define("openai", server.url, api_key=key))
    assert "CANARY" not in str(caught.value) and not server.requests


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({}, {"authorization": "Bearer key-1"}),
        ({"auth": "api_key"}, {"x-api-key": "key-1"}),
        ({"auth_header": "X-Token"}, {"x-token": "key-1"}),
        ({"auth": "none"}, {}),
    ],
)
def test_custom_auth(server, fields, sent):
    llm.ask("hi", model=define("custom", server.url, api_key="key-1", **fields))
    headers = server.requests[0].headers
    assert {name.lower(): value for name, value in headers.items() if "key-1" in value} == sent
    assert not server.lookups


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "wire", ["openai-chat", "openai-responses", "anthropic", "google", "ollama", "converse"]
)
def test_custom_speaks_any_wire(server, wire, stream):
    reply = llm.ask("hi", model=define("custom", server.url, wire=wire), stream=stream)
    assert (reply.text, server.requests[0].wire, server.requests[0].stream) == ("pong", wire, stream)


def test_custom_paths_userinfo_and_query(server):
    url = server.url.replace("//", "//ann:p%40ss@") + "/base/?tenant=7"
    paths = {"chat_path": "a/chat/completions?v=2", "responses_path": "/b/responses"}
    for wire in ("openai-chat", "openai-responses"):
        llm.ask("hi", model=define("custom", url, wire=wire, **paths))
    chat, responses = server.requests
    assert (chat.path, chat.query) == ("/base/a/chat/completions", {"tenant": "7", "v": "2"})
    assert responses.path == "/base/b/responses"
    assert chat.headers["authorization"] == "Basic YW5uOnBAc3M="


@pytest.mark.parametrize(
    ("value", "origin"),
    [
        ("box", "http://box:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("box:1/sub", "http://box:1/sub"),
        ("https://box/v1", "https://box"),
    ],
)
def test_ollama_host(env, value, origin):
    env(OLLAMA_HOST=value)
    assert url_of("ollama", "m") == f"{origin}/api/chat"


@pytest.mark.parametrize(
    ("path", "full"), [("", "/v1"), ("/v1/", "/v1"), ("/gw", "/gw/v1"), ("/v2/x", "/v2/x")]
)
def test_litellm_adds_a_version_only_where_there_is_none(path, full):
    assert url_of("litellm", "a/b", base_url=URL + path) == f"{URL}{full}/chat/completions"


def test_geminis_compatible_route_takes_a_bearer_key(server):
    llm.ask("hi", model=define("gemini", server.url, api_key="key-1", wire="openai-chat"))
    seen = server.requests[0]
    assert (seen.path, seen.headers["authorization"]) == ("/v1beta/openai/chat/completions", "Bearer key-1")


def test_listing_providers_loads_no_heavy_library():
    script = (
        "import sys, llm_magic as llm; llm.providers();"
        "print([m for m in ('aiohttp', 'botocore', 'google.auth', 'azure', 'mistralrs') if m in sys.modules])"
    )
    root = Path(llm.__file__).parents[1]
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True).stdout.strip() == b"[]"
    )
