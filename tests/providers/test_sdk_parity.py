"""The official SDKs and llm_magic make the same call to the stand-in, and it sees the same from both."""

import hmac
from datetime import UTC, datetime
from unittest.mock import patch

import anthropic
import botocore.session
import ollama
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from google import genai
from google.oauth2.credentials import Credentials as GoogleToken

import llm_magic as llm
from tests.providers.kinds import url_of

KEY = "key-0123456789"
HI = [{"role": "user", "content": "hi"}]
CLAUDE, GPT, GEMINI = "claude-sonnet-4-6", "gpt-6-luna", "gemini-3.8-flash"
BEDROCK_CLAUDE = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.meta.llama4-scout-17b-instruct-v1:0"
AUTH = ("authorization", "api-key", "x-api-key", "x-goog-api-key", "openai-organization", "openai-project")

both_ways = pytest.mark.parametrize("stream", [False, True])


def drained(result, stream):
    return list(result) if stream else result


def claude(client, stream, model=CLAUDE):
    drained(client.messages.create(model=model, messages=HI, max_tokens=16, stream=stream), stream)


def gpt(client, wire, stream, model=GPT):
    if wire == "openai-chat":
        drained(client.chat.completions.create(model=model, messages=HI, stream=stream), stream)
    else:
        drained(client.responses.create(model=model, input="hi", stream=stream), stream)


def gemini(client, stream):
    call = client.models.generate_content_stream if stream else client.models.generate_content
    drained(call(model=GEMINI, contents="hi"), stream)


def same_as_sdk(server, model, stream, headers=AUTH):
    assert llm.ask("hi", model=model, stream=stream).text == "pong"
    theirs, ours = server.requests
    assert (ours.path, ours.query, ours.model) == (theirs.path, theirs.query, theirs.model)
    assert [ours.headers.get(name) for name in headers] == [theirs.headers.get(name) for name in headers]
    for field in ("model", "anthropic_version"):
        assert (field in ours.body) == (field in theirs.body)
    assert ("anthropic-version" in ours.headers) <= ("anthropic-version" in theirs.headers)
    return ours


@both_ways
@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
def test_openai(server, env, wire, stream):
    env(
        OPENAI_API_KEY=KEY, OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_ORG_ID="org-1", OPENAI_PROJECT_ID="p-1"
    )
    gpt(openai.OpenAI(), wire, stream)
    llm.provider("openai", wire=wire)
    same_as_sdk(server, f"openai/{GPT}", stream)


@both_ways
@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_anthropic(server, env, variable, stream):
    env(**{variable: KEY}, ANTHROPIC_BASE_URL=server.url)
    claude(anthropic.Anthropic(), stream)
    assert same_as_sdk(server, f"anthropic/{CLAUDE}", stream).headers["anthropic-version"] == "2023-06-01"


@both_ways
def test_gemini(server, env, stream):
    env(GOOGLE_API_KEY=KEY, GEMINI_API_KEY="the-other", GOOGLE_GEMINI_BASE_URL=server.url)
    gemini(genai.Client(http_options={"api_version": "v1beta"}), stream)
    same_as_sdk(server, f"gemini/{GEMINI}", stream)


@both_ways
def test_ollama(server, env, stream):
    env(OLLAMA_HOST=f"127.0.0.1:{server.port}", OLLAMA_API_KEY=KEY)
    drained(ollama.Client().chat("llama3", HI, stream=stream), stream)
    same_as_sdk(server, "ollama/llama3", stream)


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_azure(server, env, variable, wire):
    env(**{variable: KEY}, AZURE_OPENAI_ENDPOINT=f"{server.url}/", OPENAI_API_VERSION="2025-04-01-preview")
    gpt(openai.AzureOpenAI(), wire, False, "my-deployment")
    llm.provider("azure", wire=wire)
    same_as_sdk(server, "azure/my-deployment", False)


@both_ways
def test_foundry(server, env, stream):
    env(ANTHROPIC_FOUNDRY_API_KEY=KEY, ANTHROPIC_FOUNDRY_BASE_URL=f"{server.url}/anthropic/")
    claude(anthropic.AnthropicFoundry(), stream)
    same_as_sdk(server, f"foundry/{CLAUDE}", stream)


@both_ways
def test_claude_on_bedrock(server, env, stream):
    env(AWS_BEARER_TOKEN_BEDROCK=KEY, AWS_REGION="us-east-1", ANTHROPIC_BEDROCK_BASE_URL=server.url)
    claude(anthropic.AnthropicBedrock(), stream, BEDROCK_CLAUDE)
    assert "stream" not in same_as_sdk(server, f"bedrock/{BEDROCK_CLAUDE}", stream).body


def test_claude_on_bedrock_mantle():
    client = anthropic.AnthropicBedrockMantle(api_key=KEY, aws_region="us-east-1")
    url = url_of("bedrock", CLAUDE, region="us-east-1", base_url=str(client.base_url))
    assert url == f"{client.base_url}v1/messages"


@both_ways
@pytest.mark.parametrize("model", ["amazon.nova-lite-v1:0", ARN])
def test_converse_has_botocores_url_and_signature(server, env, aws, model, stream):
    env(AWS_ENDPOINT_URL_BEDROCK_RUNTIME=server.url)
    llm.ask("hi", model=f"bedrock/{model}", stream=stream)
    client = botocore.session.Session().create_client("bedrock-runtime", region_name="eu-west-1")
    call = client.converse_stream if stream else client.converse
    call(modelId=model, messages=[{"role": "user", "content": [{"text": "hi"}]}])
    ours, theirs = server.requests
    assert ours.path == theirs.path

    # botocore signs the very bytes that arrived, at the same second.
    request = AWSRequest("POST", server.url + ours.path, {"Content-Type": "application/json"}, ours.raw)
    moment = datetime.strptime(ours.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    with patch("botocore.auth.get_current_datetime", return_value=moment):
        SigV4Auth(Credentials(aws.id, aws.secret, aws.token), "bedrock", "eu-west-1").add_auth(request)
    assert hmac.compare_digest(ours.headers["authorization"], request.headers["Authorization"])
    assert ours.headers["x-amz-security-token"] == aws.token
    assert ours.headers["host"] == theirs.headers["host"]


@both_ways
def test_claude_on_vertex(server, env, google, stream):
    env(ANTHROPIC_VERTEX_PROJECT_ID="my-project", CLOUD_ML_REGION="us-east5")
    env(ANTHROPIC_VERTEX_BASE_URL=f"{server.url}/v1")
    claude(anthropic.AnthropicVertex(access_token="ya29.CANARY-1"), stream, "claude-haiku-4-5@20251001")
    assert same_as_sdk(server, "vertex/claude-haiku-4-5@20251001", stream).body["stream"] == stream


@both_ways
def test_gemini_on_vertex(server, env, google, stream):
    env(GOOGLE_CLOUD_PROJECT="my-project", GOOGLE_CLOUD_LOCATION="global", GOOGLE_VERTEX_BASE_URL=server.url)
    token = GoogleToken("ya29.CANARY-1")
    gemini(genai.Client(vertexai=True, project="my-project", location="global", credentials=token), stream)
    same_as_sdk(server, f"vertex/{GEMINI}", stream)


def test_default_addresses_are_the_sdks():
    assert url_of("openai", GPT) == f"{openai.OpenAI(api_key=KEY).base_url}responses"
    assert url_of("anthropic", CLAUDE) == f"{anthropic.Anthropic(api_key=KEY).base_url}/v1/messages"
    foundry = anthropic.AnthropicFoundry(api_key=KEY, resource="lab")
    assert url_of("foundry", CLAUDE, resource="lab") == f"{foundry.base_url}v1/messages"
    assert url_of("gemini", GEMINI).startswith(genai.Client(api_key=KEY)._api_client._http_options.base_url)


@pytest.mark.parametrize("region", ["us-east-1", "us-gov-west-1", "cn-north-1"])
def test_bedrocks_hosts_are_botocores(aws, region):
    host = botocore.session.Session().create_client("bedrock-runtime", region_name=region).meta.endpoint_url
    assert url_of("bedrock", "openai.gpt-oss-20b-1:0", region=region) == f"{host}/openai/v1/chat/completions"


@pytest.mark.parametrize("location", ["global", "us", "eu", "europe-west4"])
def test_vertexs_hosts_are_the_sdks(location):
    base = anthropic.AnthropicVertex(region=location, project_id="a-1", access_token=KEY).base_url
    path = f"projects/a-1/locations/{location}/publishers/anthropic/models/{CLAUDE}:rawPredict"
    assert url_of("vertex", CLAUDE, project="a-1", location=location) == f"{base}{path}"
