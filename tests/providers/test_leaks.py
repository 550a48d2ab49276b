"""A marked key and URL go through every way to fail, and turn up nowhere."""

import json
import logging
import traceback
from urllib.parse import quote

import pytest

import llm_magic as llm
from llm_magic.session import session
from tests.providers.kinds import REMOTE, define
from tests.servers import free_port
from tests.standin import Answer, Fault, Raw

KEY = 'sk-CANARY/0123"45\\6789+='


def marked(url):
    return url.replace("//", "//CANARYuser:CANARYpass@") + "/CANARYpath/v1?token=CANARYquery"


def headers(seen):
    return " ".join(seen.headers.values())


def echo(seen):
    return f"You sent {seen.path}?token={seen.query.get('token')} with {headers(seen)} ."


FAILURES = {
    **{status: (lambda seen, s=status: Fault(s, echo(seen))) for status in (400, 401, 403, 404, 429, 500)},
    "overflow": lambda seen: Fault(400, f"prompt is too long: 9 tokens > 8 maximum {echo(seen)}"),
    "text": lambda seen: Raw(echo(seen).encode(), "text/plain", 502),
    "escaped": lambda seen: Raw(json.dumps({"error": echo(seen)}).replace("/", "\\/").encode(), status=400),
    "nested": lambda seen: Fault(400, json.dumps({"upstream": echo(seen)})),
    "quoted": lambda seen: Fault(400, quote(echo(seen), safe=" ")),
    "error in 200": lambda seen: Raw(
        json.dumps({"type": "error", "error": {"message": echo(seen)}}).encode()
    ),
    "not json": lambda seen: Raw(b"{" + echo(seen).encode()),
    "reset": lambda seen: Raw(b"{" + echo(seen).encode(), reset=True),
    "bad gzip": lambda seen: Raw(echo(seen).encode(), headers={"Content-Encoding": "gzip"}),
    "cut": lambda seen: Answer(["It is ", headers(seen), "x"], cut=True),
    "refusal": lambda seen: Answer(headers(seen), stop="refusal"),
    "redirect": lambda seen: Raw(b"", status=307, headers={"Location": marked("https://127.0.0.1:1")}),
    "loop": lambda seen: Raw(b"", status=307, headers={"Location": seen.path}),
}


def all_that_shows(error):
    """Its traceback with our frames' variables, all that is chained to it, and its partial reply."""
    shown = []
    while error:
        frames = traceback.TracebackException.from_exception(error, capture_locals=True).stack
        shown += [str(frame.locals) for frame in frames if "/tests/" not in frame.filename]
        shown += [repr(error), repr(vars(error)), getattr(getattr(error, "partial", None), "text", "")]
        error = error.__cause__ or error.__context__
    return "\n".join(shown)


@pytest.fixture
def unmarked(home, caplog):
    """Checks, after the test, the logs and all that was stored."""
    caplog.set_level(logging.DEBUG)
    yield
    session.reset()
    ours = [r.getMessage() for r in caplog.get_records("call") if not r.name.startswith("aiohttp.server")]
    assert "CANARY" not in "".join(ours)
    assert not [file for file in home.rglob("*") if file.is_file() and b"CANARY" in file.read_bytes()]


def fail_in_every_way(server, model):
    for name, failure in FAILURES.items():
        server.handler = failure
        with pytest.raises(llm.ProviderError) as caught:
            llm.ask("hi", model=model, stream=name == "cut", fresh=True)
        assert "CANARY" not in all_that_shows(caught.value), name
        assert caught.value.provider == "p", name
        assert not isinstance(name, int) or caught.value.status == name
    assert "CANARY" not in llm.providers().to_csv() + llm.test("p").to_csv() + llm.usage().to_csv()


@pytest.mark.parametrize("kind", REMOTE)
def test_a_key_and_a_url_stay_hidden(server, unmarked, kind):
    fail_in_every_way(server, define(kind, marked(server.url), api_key=KEY))


@pytest.mark.parametrize(("kind", "chain"), [("bedrock", "aws"), ("vertex", "google"), ("azure", "entra")])
def test_cloud_credentials_stay_hidden(server, unmarked, request, kind, chain):
    request.getfixturevalue(chain)
    fail_in_every_way(server, define(kind, server.url))


@pytest.mark.parametrize("way", ["down", "untrusted", "not tls", "silent"])
def test_a_failed_connection_hides_them_too(server, secure, unmarked, way):
    urls = {"down": f"http://127.0.0.1:{free_port()}", "untrusted": secure.url, "silent": server.url}
    url = urls.get(way, server.url.replace("http", "https"))
    server.handler = lambda seen: Answer(delay=30)
    with pytest.raises(llm.ProviderError, match=url) as caught:
        llm.ask("hi", model=define("custom", marked(url), api_key=KEY), timeout=0.1)
    assert "CANARY" not in all_that_shows(caught.value)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini", "ollama", "groq"])
def test_a_key_echoed_in_an_answer_is_hidden(server, unmarked, kind, stream):
    text = ["Your key is ", KEY[:5], KEY[5:], "."]
    server.queue(Answer(text, reasoning=KEY, signature="c2ln", tool_calls=[("f", {"key": KEY})]))
    tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
    model = define(kind, server.url, api_key=KEY)
    reply = llm.ask("hi", model=model, stream=stream, tools=[tool], run_tools=False)
    assert reply.text == "Your key is [redacted]."
    assert "CANARY" not in str([reply.raw, reply.messages, reply.reasoning, reply.tool_calls])


@pytest.mark.parametrize("key", ["e", "1", "none", "anything", "not-needed"])
def test_a_dummy_key_mangles_nothing_yet_is_hidden_where_quoted(server, key):
    model = define("custom", server.url, api_key=key)
    server.queue(f"I need {key} here, 1 time.", f"Header: Bearer {key}", Fault(401, f"Rejected key '{key}'"))
    reply = llm.ask("one", model=model)
    assert (reply.text, reply.usage.input_tokens) == (f"I need {key} here, 1 time.", 10)
    assert llm.ask("two", model=model).text == "Header: Bearer [redacted]"
    with pytest.raises(llm.AuthError, match=r"Rejected key '\[redacted\]'"):
        llm.ask("three", model=model)
