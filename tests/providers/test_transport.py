"""Limits, redirects, TLS and proxies."""

import asyncio
import base64
import contextlib
import gzip
import json
import select
import socket
import socketserver
import threading

import pytest

import llm_magic as llm
from tests.providers.kinds import define
from tests.servers import free_port
from tests.standin import Answer, Raw, StandIn

MIB = 2**20
STREAM = b'data: {"choices": [{"delta": {"content": "pong"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


def answer(text="pong"):
    return json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).encode()


def moved(location, status=307):
    return Raw(b"", status=status, headers={"Location": location})


def ask(url, prompt="hi", *, options=None, **fields):
    return llm.ask(prompt, model=define("custom", url, api_key="key-1", **fields), **options or {})


@contextlib.contextmanager
def serving(handle):
    """A bare TCP server, which gives each socket to `handle`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: handle(client)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("status", [200, 500])
def test_a_bomb_is_stopped_at_25_mib(server, status):
    bomb = gzip.compress(b'{"a": "') + gzip.compress(b"a" * 8 * MIB) * 500
    server.queue(Raw(bomb, status=status, headers={"Content-Encoding": "gzip"}))
    with pytest.raises(llm.BrokenResponse, match=r"26,214,400 bytes.*max_response_bytes") as caught:
        ask(server.url)
    assert not caught.value.retryable


def test_the_cap_is_exact_and_counts_after_decompression(server):
    body = answer("a" * 5000)
    server.handler = lambda seen: Raw(gzip.compress(body), headers={"Content-Encoding": "gzip"})
    with pytest.raises(llm.BrokenResponse):
        ask(server.url, max_response_bytes=len(body) - 1)
    assert ask(server.url, max_response_bytes=len(body)).text == "a" * 5000


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_ten_redirects_on_one_origin_keep_the_body_and_key(server, status):
    server.queue(*[moved(f"/{n}/chat/completions", status) for n in range(9)])
    server.queue(moved(f"{server.url}/last/chat/completions", status))
    assert ask(server.url).text == "pong"
    last = server.requests[-1]
    assert (last.path, last.prompt) == ("/last/chat/completions", "hi")
    assert last.headers["authorization"] == "Bearer key-1" and "referer" not in last.headers


def test_an_eleventh_redirect_fails(server):
    server.handler = lambda seen: moved(seen.path)
    with pytest.raises(llm.ProviderError, match="more than 10 times"):
        ask(server.url)
    assert len(server.requests) == 11


def test_a_303_is_followed_with_a_get(server):
    server.queue(moved("/result", 303))
    server.routes["/result"] = Raw(answer())
    assert ask(server.url).text == "pong"
    assert server.lookups[0].method == "GET"


@pytest.mark.parametrize(
    "place",
    [
        "{other}",
        "//127.0.0.1:{other_port}",
        "https://127.0.0.1:{port}",
        "http://localhost:{port}",
        "http://[",
    ],
)
def test_no_redirect_leaves_the_origin(server, place):
    with StandIn() as other:
        origin = place.format(other=other.url, other_port=other.port, port=server.port)
        server.queue(moved(f"{origin}/chat/completions"))
        with pytest.raises(llm.Unreachable, match="never follows"):
            ask(server.url)
    assert len(server.requests) == 1 and not other.requests
    assert llm.usage()["paid"].sum() == 0


def test_cookies_are_not_kept(server):
    server.queue(Answer(headers={"Set-Cookie": "a=b"}))
    model = define("custom", server.url)
    llm.ask("one", model=model), llm.ask("two", model=model)
    assert "cookie" not in server.requests[1].headers


def test_an_untrusted_certificate_names_the_setting_and_is_not_retried(secure):
    with pytest.raises(llm.Unreachable, match="`ca_cert`") as caught:
        ask(secure.url)
    assert not caught.value.retryable and not secure.requests


@pytest.mark.parametrize("way", ["text", "file", "system", "unchecked"])
def test_a_private_ca(secure, ca, env, tmp_path, way):
    ca.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    fields = {
        "text": {"ca_cert": path.read_text()},
        "file": {"ca_cert": str(path)},
        "unchecked": {"verify": False},
    }
    if way == "system":
        env(SSL_CERT_FILE=str(path))
    assert ask(secure.url, **fields.get(way, {})).text == "pong"


def test_a_ca_serves_one_provider_and_the_host_is_still_checked(secure, ca):
    pem = ca.cert_pem.bytes().decode()
    ask(secure.url, ca_cert=pem)
    for url, fields in [(secure.url, {}), (secure.url.replace("127.0.0.1", "localhost"), {"ca_cert": pem})]:
        with pytest.raises(llm.Unreachable, match="not trusted"):
            ask(url, "again", **fields)


@pytest.fixture
def proxy(server, secure):
    """Passes tunnels to the secure stand-in and all else to the plain one, and keeps each first request."""
    heads = []

    def relay(client):
        heads.append(head := client.recv(65536))
        tunnel = head.startswith(b"CONNECT")
        with socket.create_connection(("127.0.0.1", (secure if tunnel else server).port)) as target:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n") if tunnel else target.sendall(head)
            with contextlib.suppress(OSError):
                while data := (source := select.select([client, target], [], [])[0][0]).recv(65536):
                    (target if source is client else client).sendall(data)

    with serving(relay) as url:
        yield url.replace("//", "//ann:secret@"), heads


def far(stand_in):
    """The stand-in, under an address that is not known to be this machine's."""
    return stand_in.url.replace("127.0.0.1", "0.0.0.0")


def test_the_systems_proxies(server, secure, ca, env, proxy):
    url, heads = proxy
    env(http_proxy=url, https_proxy=url)
    assert ask(far(server)).text == ask(far(secure), ca_cert=ca.cert_pem.bytes().decode()).text == "pong"
    assert heads[0].startswith(f"POST {far(server)}/chat/completions ".encode())
    assert heads[1].startswith(f"CONNECT 0.0.0.0:{secure.port} ".encode())
    assert all(base64.b64encode(b"ann:secret") in head for head in heads)
    assert b"key-1" not in heads[1] and "proxy-authorization" not in secure.requests[0].headers


def test_no_proxy_and_loopback_go_direct(server, env, proxy):
    url, heads = proxy
    env(http_proxy=url)
    ask(server.url)
    env(no_proxy="0.0.0.0")
    ask(far(server))
    assert len(server.requests) == 2 and not heads


def test_a_dead_proxy_is_named_and_can_be_corrected(server, env):
    env(http_proxy=f"http://ann:CANARY@127.0.0.1:{free_port()}")
    model = define("custom", far(server))
    with pytest.raises(llm.Unreachable, match="proxy") as caught:
        llm.ask("hi", model=model)
    assert "CANARY" not in str(caught.value)
    env(http_proxy="")
    assert llm.ask("hi", model=model).text == "pong"


def test_a_server_that_is_down_costs_nothing():
    with pytest.raises(llm.Unreachable, match=r"connection refused.*server is running"):
        ask(f"http://127.0.0.1:{free_port()}")
    assert llm.usage()["paid"].tolist() == [0]


def test_the_timeout_is_on_silence_not_on_length(server):
    server.queue(Answer(["a"] * 15, delta_delay=0.1), Answer(["a", "b"], delta_delay=30))
    assert ask(server.url, options={"timeout": 1, "stream": True}).text == "a" * 15
    with pytest.raises(llm.Timeout, match="Raise `timeout`"):
        ask(server.url, "again", options={"timeout": 0.2, "stream": True})


LARGE = {"extra": {"padding": "a" * 20 * MIB}}


def test_a_large_request_arrives_whole(server):
    ask(server.url, options=LARGE)
    assert server.requests[0].body["padding"] == LARGE["extra"]["padding"]


@pytest.mark.parametrize(
    ("says", "error"), [(b"", "silent"), (b"HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nBig", "413: Big")]
)
def test_a_server_that_stops_reading(says, error):
    over = threading.Event()
    with serving(lambda client: (client.recv(1), client.sendall(says), over.wait(60))) as url:
        with pytest.raises(llm.ProviderError, match=error):
            ask(url, options=LARGE | {"timeout": 1})
        over.set()


def test_connections_are_reused_and_a_stale_one_is_replaced():
    served = []

    def answer_once(client):
        served.append(client.recv(65536))
        hints = b"HTTP/1.1 103 Early Hints\r\n\r\n"
        client.sendall(hints + b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer()), answer()))
        served.append(client.recv(65536))

    with serving(answer_once) as url:
        model = define("custom", url)
        assert llm.ask("one", model=model).text == llm.ask("two", model=model).text == "pong"
        assert [b'"two"' in request for request in served[:3]] == [False, True, True]
    assert llm.usage()["error"].isna().all()


def test_a_request_that_may_have_been_read_is_not_sent_again_unasked():
    served = []
    with (
        serving(lambda client: served.append(client.recv(65536))) as url,
        pytest.raises(llm.BrokenResponse) as caught,
    ):
        ask(url)
    assert caught.value.retryable and len(served) == 1


def test_what_is_not_http():
    with (
        serving(lambda client: (client.recv(65536), client.sendall(b"SSH-2.0\r\n\r\n"))) as url,
        pytest.raises(llm.BrokenResponse, match="not valid HTTP"),
    ):
        ask(url)


def test_a_whole_answer_survives_a_broken_connection(server):
    server.queue(Raw(STREAM, "text/event-stream", reset=True))
    assert ask(server.url, options={"stream": True, "retries": 2}).text == "pong"
    assert len(server.requests) == 1


def test_cancelling_closes_the_connection():
    arrived, closed = threading.Event(), threading.Event()

    def wait_for_the_end(client):
        with contextlib.suppress(ConnectionError):
            while client.recv(65536):
                arrived.set()
        closed.set()

    async def cancel(model):
        call = asyncio.ensure_future(llm.aask("hi", model=model))
        await asyncio.to_thread(arrived.wait, 30)
        call.cancel()

    with serving(wait_for_the_end) as url:
        asyncio.run(cancel(define("custom", url)))
        assert closed.wait(30)
    assert llm.usage()["error"].tolist() == ["Interrupted"]
