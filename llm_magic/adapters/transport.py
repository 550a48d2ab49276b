"""HTTP for every provider: TLS, proxies, redirects, time limits and the cap on a response's size.

It is built on aiohttp's connection pool, request writer and response parser. `ClientSession` is left out: its
cookies, redirects and authentication are not wanted here, and it would double the time that a request takes.
"""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from llm_magic.adapters.address import Address, parse_address
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.tls import trusting
from llm_magic.core.completion import Draft
from llm_magic.core.errors import BrokenResponse, ProviderError, Timeout, Unreachable

CONNECT_SECONDS = 10.0
MAX_REDIRECTS = 10
_CONNECTING = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# Servers drop idle connections after as little as 5 s, and a request that meets that moment is lost.
_IDLE_SECONDS = 4
# llama.cpp and others close a connection unannounced after an answer. Where a reused one breaks this soon and
# without a word, the close crossed our request, which was never read and so goes again on a new connection.
_CROSSING_SECONDS = 1.0
# This much is written without waiting for the server to read it.
_PIECE = 2**15
_UPLOAD_PIECE = 2**18

# Gives the headers for a method, URL and body. Each redirect asks again, as a signature covers the URL.
Signer = Callable[[str, str, bytes], dict[str, str]]
# Takes the status and content type, and gives the function that is fed the body.
Receiver = Callable[[int, str], Callable[[bytes], object]]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _system_proxy(url: URL) -> Address | None:
    """A proxy cannot reach this machine's own servers, so they are never sent through it."""
    host = url.raw_host or ""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_loopback(host) or proxy_bypass(f"{host}:{url.port}"):
        return None
    source = f"The system's proxy for {url.scheme}, which must be an HTTP proxy,"
    return parse_address(proxy if "://" in proxy else f"http://{proxy}", source)


@lru_cache(maxsize=1024)
def _split(url: str) -> tuple[str, str]:
    """Its origin, and its path with the query."""
    parsed = URL(url, encoded=True)
    return str(parsed.origin()), parsed.raw_path_qs


class _Route:
    """The way to one origin."""

    def __init__(self, origin: str, config: ProviderConfig) -> None:
        url = URL(origin)
        secure = url.scheme == "https"
        self.proxy = proxy = _system_proxy(url)
        login = {"Proxy-Authorization": proxy.basic_auth} if proxy and proxy.basic_auth else {}
        # Tells the pool where to connect. It is never sent.
        self.destination = aiohttp.ClientRequest(
            "GET",
            url,
            loop=asyncio.get_running_loop(),
            proxy=URL(proxy.origin) if proxy else None,
            proxy_headers=login,
            ssl=trusting(config.ca_cert) if secure and config.verify else config.verify,
        )
        self.headers = CIMultiDict(
            {"Host": url.host_port_subcomponent or "", "Accept": "*/*", "Accept-Encoding": "gzip, deflate"}
        )
        # Without TLS there is no tunnel: the proxy reads each request, so each names its origin.
        self.prefix = origin if proxy and not secure else ""
        if self.prefix:
            self.headers.update(login)


class Transport:
    def __init__(self, config: ProviderConfig) -> None:
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS)
        self._routes: dict[str, _Route] = {}

    async def request(
        self, url: str, body: bytes, sign: Signer, receive: Receiver, draft: Draft, timeout: float
    ) -> None:
        """POST the body, or GET where it is empty, and feed the response to `receive`."""
        origin, path = _split(url)
        if (route := self._routes.get(origin)) is None:
            route = self._routes[origin] = _Route(origin, self._config)
        try:
            for _ in range(MAX_REDIRECTS + 1):
                method = "POST" if body else "GET"
                headers = route.headers.copy()
                headers.update(sign(method, url, body))
                line = f"{method} {route.prefix}{path} HTTP/1.1"
                response = await self._exchange(route, line, headers, body, receive, draft, timeout)
                if response.code not in _REDIRECTS:
                    return
                draft.sent = False
                path = _redirected(url, response)
                url, body, draft.status = origin + path, b"" if response.code == 303 else body, None
            raise ProviderError(f"It redirected more than {MAX_REDIRECTS} times.", status=response.code)
        except (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, OSError) as error:
            fault = _translate(error, timeout, proxied=route.proxy is not None)
            if isinstance(fault, Unreachable):
                self._routes.clear()  # the user may now correct the proxy settings or the trust store
            raise fault from None

    async def close(self) -> None:
        await self._pool.close()

    async def _exchange(
        self,
        route: _Route,
        line: str,
        headers: CIMultiDict[str],
        body: bytes,
        receive: Receiver,
        draft: Draft,
        timeout: float,
        may_reuse: bool = True,
    ) -> RawResponseMessage:
        if body:
            headers["Content-Type"], headers["Content-Length"] = "application/json", str(len(body))
        connection = await self._pool.connect(route.destination, [], _CONNECTING)
        while not may_reuse and _is_reused(connection):
            connection.close()
            connection = await self._pool.connect(route.destination, [], _CONNECTING)
        stale_until = self._loop.time() + _CROSSING_SECONDS if _is_reused(connection) else 0
        upload, reusable = None, False
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True, read_timeout=timeout)
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(line, headers)
            draft.sent, draft.status = True, None
            protocol.start_timeout()
            if len(body) <= _PIECE:
                await writer.write_eof(body)
            else:  # a server may refuse a large request before it has read it all
                upload = asyncio.create_task(_upload(protocol, writer, body))

            response, content = await protocol.read()
            while response.code < 200:
                protocol.start_timeout()
                response, content = await protocol.read()
            draft.status, draft.headers = response.code, response.headers
            if response.code not in _REDIRECTS:
                await self._read(content, receive(response.code, response.headers.get("content-type", "")))
                reusable = upload is None or upload.done()
            return response
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError):
            if draft.status or self._loop.time() > stale_until:
                raise
        finally:
            if upload:
                upload.cancel()
            if reusable:
                connection.release()
            else:
                if connection.transport:
                    connection.transport.abort()  # closing would first send what is still queued
                connection.close()
        draft.sent = False
        return await self._exchange(route, line, headers, body, receive, draft, timeout, may_reuse=False)

    async def _read(self, content: aiohttp.StreamReader, feed: Callable[[bytes], object]) -> None:
        room = limit = self._config.max_response_bytes
        while chunk := await content.readany():  # a compressed body is inflated a bounded piece at a time
            room -= len(chunk)
            if room < 0:
                raise BrokenResponse(
                    f"The response is larger than {limit:,} bytes. Raise the provider's `max_response_bytes`."
                )
            feed(chunk)
            if content.at_eof():
                return


def _is_reused(connection: Connection) -> bool:
    return connection.protocol is not None and connection.protocol.read_timeout is not None


async def _upload(protocol: ResponseHandler, writer: StreamWriter, body: bytes) -> None:
    """The silence that ends a request is counted from the last piece that the server took."""
    view = memoryview(body)
    with suppress(OSError):  # the reader meets the same fault, or the server's reason for it
        for start in range(0, len(view), _UPLOAD_PIECE):
            protocol.start_timeout()
            await writer.write(view[start : start + _UPLOAD_PIECE])


def _redirected(url: str, response: RawResponseMessage) -> str:
    """The path to ask for next."""
    source = URL(url, encoded=True)
    try:
        target = source.join(URL(response.headers["location"]))
        if (target.scheme, target.raw_host, target.port) == (source.scheme, source.raw_host, source.port):
            return target.raw_path_qs
        place = f"to {target.origin()}"
    except (KeyError, ValueError):
        place = "to no valid address"
    raise Unreachable(
        f"It redirected {place}, and a request never follows to another scheme, host or port."
        " If you trust that address, make it the `base_url`.",
        status=response.code,
    )


def _translate(error: Exception, timeout: float, *, proxied: bool) -> ProviderError:
    """aiohttp's messages quote the URL, so none of their text is used."""
    fix = "Check the proxy settings." if proxied else "Check the address, and that the server is running."
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", None) or "it cannot be verified"
            return Unreachable(
                f"Its certificate is not trusted ({reason}). If a private CA signed it, set `ca_cert`."
            )
        case aiohttp.ClientSSLError():
            return Unreachable("The TLS handshake failed. If the server speaks plain HTTP, use http://.")
        case aiohttp.ClientHttpProxyError():
            return Unreachable(f"The proxy answered {error.status}. {fix}", retryable=error.status >= 500)
        case aiohttp.ConnectionTimeoutError():
            return Unreachable(f"No connection within {CONNECT_SECONDS:g} s. {fix}", retryable=True)
        case aiohttp.ClientConnectorError():
            unknown = isinstance(error.os_error, socket.gaierror)
            reason = "unknown host" if unknown else os.strerror(error.errno) if error.errno else "no route"
            return Unreachable(f"Could not connect ({reason.lower()}). {fix}", retryable=True)
        case TimeoutError():
            return Timeout(
                f"It was silent for {timeout:g} s. Raise `timeout` to wait longer.", retryable=True
            )
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return BrokenResponse("Its response is not valid HTTP. Check the address's scheme and port.")
    return BrokenResponse("The connection broke before the response was whole.", retryable=True)
