"""Azure, Foundry, Bedrock and Vertex: signing in, and finding a model's place."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import llm_magic as llm
from llm_magic.session import session
from tests.providers.kinds import define, url_of
from tests.standin import Fault

PARENT = "/projects/my-project/locations/us-east5"
READY = {"deployedModels": [{"id": "1"}]}
DEDICATED = "7.us-east5-42.prediction.vertexai.goog"


def tokens(server):
    return [seen.headers["authorization"].removeprefix("Bearer ") for seen in server.requests]


@pytest.mark.parametrize(
    ("kind", "scope"), [("azure", "cognitiveservices.azure.com"), ("foundry", "ai.azure.com")]
)
def test_entra_id_signs_in_once(server, entra, kind, scope):
    model = define(kind, server.url)
    llm.ask("one", model=model), llm.ask("two", model=model)
    assert tokens(server) == ["CANARY-entra-0123"] * 2
    assert entra.read_text().count(f"https://{scope}") == 1


def test_azure_deployments_from_the_environment(server, env):
    env(AZURE_OPENAI_ENDPOINT=server.url, AZURE_OPENAI_API_KEY="key-1", AZURE_OPENAI_API_VERSION="2025-04-01")
    env(AZURE_OPENAI_CHAT_DEPLOYMENT="chatty", AZURE_OPENAI_RESPONSES_DEPLOYMENT="thinker")
    llm.ask("hi", model="azure"), llm.ask("hi", model="azure/thinker")
    reply = llm.ask("hi", model="azure/gpt-6-luna")
    assert [(seen.path, seen.model) for seen in server.requests] == [
        ("/openai/deployments/chatty/chat/completions", "chatty"),
        ("/openai/responses", "thinker"),
        ("/openai/responses", "thinker"),
    ]
    assert reply.cost > 0 and "`thinker`" in reply.notes[0]


def test_another_deployment_is_not_replayed(server):
    for deployment in ("one", "two"):
        llm.ask("hi", model=define("azure", server.url, api_key="key-1", chat_deployment=deployment))
    assert [seen.model for seen in server.requests] == ["one", "two"]


@pytest.mark.parametrize(
    ("kind", "model", "fields", "path"),
    [
        ("azure", "gpt-6-luna", {}, "/openai/v1/responses"),
        ("azure", "prod", {}, "/openai/v1/chat/completions"),
        (
            "azure",
            "gpt-6-luna",
            {"api_version": "2024-10-21"},
            "/openai/deployments/gpt-6-luna/chat/completions?api-version=2024-10-21",
        ),
        ("foundry", "team-claude-opus-5-5", {}, "/anthropic/v1/messages"),
        ("foundry", "mistral-large-3", {}, "/openai/v1/chat/completions"),
    ],
)
def test_azure_routes(kind, model, fields, path):
    assert (
        url_of(kind, model, base_url="https://lab.example/openai/v1/", **fields)
        == f"https://lab.example{path}"
    )


def test_a_deployment_that_names_no_family_lists_the_wires(server):
    define("foundry", server.url, api_key="key-1")
    with pytest.raises(llm.ConfigError, match=r"openai-chat.*anthropic"):
        llm.ask("hi", model="p/prod")


def test_an_aws_profile_gives_credentials_and_region(server, tmp_path):
    (tmp_path / "aws-config").write_text("[profile lab]\nregion = ap-south-1\n")
    (tmp_path / "aws-credentials").write_text(
        "[lab]\naws_access_key_id = AKIDLAB\naws_secret_access_key = s3cret\n"
    )
    model = define("bedrock", server.url, region=None, aws_profile="lab")
    llm.ask("hi", model=model)
    session.reset()
    assert llm.ask("hi", model=define("bedrock", server.url, region=None, aws_profile="lab")).replayed
    assert "AKIDLAB/" in tokens(server)[0] and "/ap-south-1/bedrock/" in tokens(server)[0]


def test_what_bedrock_lacks_is_named_and_picked_up_later(server, env):
    model = define("bedrock", server.url, region=None)
    with pytest.raises(llm.ConfigError, match=r"NoCredentialsError.*aws configure"):
        llm.ask("hi", model=model)
    env(AWS_ACCESS_KEY_ID="AKIDLAB", AWS_SECRET_ACCESS_KEY="s3cret")
    with pytest.raises(llm.ConfigError, match="Set AWS_REGION"):
        llm.ask("hi", model=model)
    env(AWS_DEFAULT_REGION="us-west-2")
    assert llm.ask("hi", model=model).text == "pong"


def test_expired_aws_credentials_are_read_again(server, env, aws):
    model = define("bedrock", server.url)
    llm.ask("one", model=model)
    env(AWS_SESSION_TOKEN="renewed")
    server.queue(Fault(403, "The security token included in the request is expired"))
    assert llm.ask("two", model=model).text == "pong"
    assert [seen.headers["x-amz-security-token"] for seen in server.requests] == [
        aws.token,
        aws.token,
        "renewed",
    ]


@pytest.mark.parametrize(
    ("kind", "library", "extra"),
    [
        ("bedrock", "botocore.exceptions", "aws"),
        ("vertex", "google.auth", "google"),
        ("azure", "azure.identity", "azure"),
    ],
)
def test_a_missing_library_names_its_extra(server, monkeypatch, kind, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(llm.ConfigError, match=f"`{extra}` extra"):
        llm.ask("hi", model=define(kind, server.url))


@pytest.mark.parametrize("kind", ["bedrock", "vertex", "azure", "foundry"])
def test_a_foreign_files_address_gets_no_cloud_credentials(server, aws, google, entra, kind):
    Path("llm_magic.toml").write_text(f'[providers.p]\nkind = "{kind}"\nbase_url = "{server.url}"\n')
    session.reset()
    llm.trust()
    with pytest.raises(llm.ConfigError, match="only its own key"):
        llm.ask("hi", model="p/claude-sonnet-5-5")
    assert not (server.requests or google.lookups or entra.exists())


def test_many_rows_share_one_google_token_and_its_project(server, google):
    llm.each(pd.DataFrame({"n": range(20)}), "{n}", model=define("vertex", server.url, project=None))
    assert set(tokens(server)) == {"ya29.CANARY-1"}
    assert "/projects/own-project/locations/global/" in server.requests[0].path


def test_a_token_is_renewed_before_it_runs_out(server, google):
    google.lifetime = 30
    model = define("vertex", server.url)
    llm.ask("one", model=model), llm.ask("two", model=model)
    assert len(set(tokens(server))) == 2


def test_a_rejected_token_is_renewed_once(server, google):
    model = define("vertex", server.url)
    server.queue(Fault(401), "pong", Fault(401), Fault(401))
    assert llm.ask("one", model=model).text == "pong"
    with pytest.raises(llm.AuthError, match="application default credentials"):
        llm.ask("two", model=model)
    assert [token[-1] for token in tokens(server)] == ["1", "2", "2", "3"]


def test_a_service_account_key_as_the_key(server, google):
    document = google.account.read_text()
    google.account.unlink()
    llm.ask("hi", model=define("vertex", server.url, api_key=document))
    assert tokens(server) == ["ya29.CANARY-1"]


def test_a_credentials_file_is_a_service_account_or_nothing(server, google, tmp_path):
    source = {"type": "external_account", "credential_source": {"url": google.url}, "private_key": "CANARY"}
    (path := tmp_path / "other.json").write_text(json.dumps(source))
    with pytest.raises(llm.ConfigError, match="service-account file") as caught:
        llm.ask("hi", model=define("vertex", server.url, credentials_file=str(path)))
    assert "CANARY" not in str(caught.value) and not google.lookups


@pytest.mark.parametrize(
    ("model", "path", "named"),
    [
        ("meta/llama-4-scout-maas", f"/v1beta1{PARENT}/endpoints/openapi/chat/completions", None),
        (
            "mistral-small@2503",
            f"/v1{PARENT}/publishers/mistralai/models/mistral-small@2503:rawPredict",
            "mistral-small",
        ),
    ],
)
def test_model_garden(server, google, model, path, named):
    define("vertex", server.url, location="us-east5")
    assert llm.ask("hi", model=f"p/{model}", stream=False).text == "pong"
    assert (server.requests[0].path, server.requests[0].body["model"]) == (path, named or model)


def test_claude_costs_a_tenth_more_in_a_vertex_region(server, google):
    costs = []
    for location in ("global", "us-east5"):
        define("vertex", server.url, location=location)
        costs.append(llm.ask("hi", model="p/claude-sonnet-5-5").cost)
    assert costs == pytest.approx([70e-6, 77e-6])


def test_an_endpoint_is_looked_up_once_it_is_ready_and_needs_no_model(server, google):
    define("vertex", server.url, location="us-east5", endpoint_id="7")
    server.routes[f"/v1{PARENT}/endpoints/7"] = {}
    with pytest.raises(llm.Unreachable, match="still provisioning"):
        llm.ask("hi", model="p")
    server.routes[f"/v1{PARENT}/endpoints/7"] = READY
    llm.each(pd.DataFrame({"n": range(5)}), "{n}", model="p")
    assert len(server.lookups) == 2
    assert {(seen.path, seen.body["model"]) for seen in server.requests} == {
        (f"/v1beta1{PARENT}/endpoints/7/chat/completions", "")
    }


def test_a_dedicated_host_is_used_only_if_it_is_googles(server):
    def url(host):
        server.routes[f"/v1{PARENT}/endpoints/7"] = READY | {"dedicatedEndpointDns": host}
        return url_of(
            "vertex", "m", base_url=server.url, project="my-project", location="us-east5", endpoint_id="7"
        )

    assert url(DEDICATED) == f"https://{DEDICATED}/v1beta1{PARENT}/endpoints/7/chat/completions"
    with pytest.raises(llm.Unreachable, match="outside Vertex AI"):
        url(f"{DEDICATED}.example")
