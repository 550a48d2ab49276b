"""HTTP for every provider: TLS, proxies, redirects, time limits and the cap on a response's size."""

import asyncio
import ipaddress
import os
import socket
import ssl
from collections.abc import Callable
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from llm_magic.adapters.address import parse_address
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.tls import trusting
from llm_magic.core.completion import Draft
from llm_magic.core.errors import BrokenResponse, ProviderError, Timeout, Unreachable

CONNECT_SECONDS = 10.0
MAX_REDIRECTS = 10
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_PIECE = 2**16

# Gives the headers for a method, URL and body. Each redirect asks again, as a signature covers the URL.
Signer = Callable[[str, str, bytes], dict[str, str]]
# Takes the status and content type, and gives the function that is fed the body.
Receiver = Callable[[int, str], Callable[[bytes], object]]


class _Upload(aiohttp.Payload):
    """A body that marks the draft when it starts to leave, and gives up on a server that stops reading."""

    _autoclose = True

    def __init__(self, body: bytes, draft: Draft, timeout: float) -> None:
        super().__init__(body, content_type="application/json")
        self._size = len(body)
        self._draft = draft
        self._timeout = timeout

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._draft.sent = True
        if len(self._value) <= _PIECE:
            await writer.write(self._value)
            return
        body = memoryview(self._value)
        for start in range(0, len(body), _PIECE):
            async with asyncio.timeout(self._timeout):
                await writer.write(body[start : start + _PIECE])


@lru_cache(maxsize=1024)
def _parsed(url: str) -> URL:
    return URL(url, encoded=True)


@lru_cache(maxsize=64)
def _limits(silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_read=silence, connect=CONNECT_SECONDS)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _system_proxy(url: URL) -> str | None:
    """A proxy cannot reach this machine's own servers, so they are never sent through it."""
    host = url.raw_host or ""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_loopback(host) or proxy_bypass(f"{host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    parse_address(proxy, f"The proxy for {url.scheme} (only HTTP proxies are supported)")
    return proxy


class Transport:
    def __init__(self, config: ProviderConfig) -> None:
        self._config = config
        self._session: aiohttp.ClientSession | None = None
        self._routes: dict[tuple[str, str], tuple[str | None, ssl.SSLContext | bool]] = {}

    async def request(
        self, url: str, body: bytes, sign: Signer, receive: Receiver, draft: Draft, timeout: float
    ) -> None:
        """POST the body, or GET where it is empty, and feed the response to `receive`."""
        method = "POST" if body else "GET"
        target = _parsed(url)
        proxy, tls = self._route(target)
        session = self._session or self._open()
        try:
            for _ in range(MAX_REDIRECTS + 1):
                response = await session.request(
                    method,
                    target,
                    data=_Upload(body, draft, timeout) if body else None,
                    headers=sign(method, url, body),
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=tls,
                    timeout=_limits(timeout),
                )
                try:
                    draft.status, draft.headers = response.status, response.headers
                    if response.status not in _REDIRECTS:
                        await self._read(response, receive)
                        return
                finally:
                    response.release()  # closes the connection unless the body was read to its end
                target = _redirected(target, response)
                url = str(target)
                if response.status == 303:
                    method, body = "GET", b""
                draft.sent, draft.status = False, None
            raise ProviderError(f"It redirected more than {MAX_REDIRECTS} times.", status=response.status)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            self._routes.clear()  # the user may now correct the proxy settings or the trust store
            raise _translate(error, timeout, proxied=proxy is not None) from None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            # Servers drop idle connections after as little as 5 s, and a request that meets one may be lost.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._session

    def _route(self, url: URL) -> tuple[str | None, ssl.SSLContext | bool]:
        origin = (url.scheme, url.raw_authority)
        if origin not in self._routes:
            verify = self._config.verify
            tls = trusting(self._config.ca_cert) if verify and url.scheme == "https" else verify
            self._routes[origin] = (_system_proxy(url), tls)
        return self._routes[origin]

    async def _read(self, response: aiohttp.ClientResponse, receive: Receiver) -> None:
        feed = receive(response.status, response.headers.get("content-type", ""))
        room = limit = self._config.max_response_bytes
        content = response.content  # aiohttp inflates a bounded piece at a time
        while chunk := await content.readany():
            room -= len(chunk)
            if room < 0:
                raise BrokenResponse(
                    f"The response is larger than {limit:,} bytes. Raise the provider's `max_response_bytes`."
                )
            feed(chunk)


def _redirected(url: URL, response: aiohttp.ClientResponse) -> URL:
    try:
        target = url.join(URL(response.headers["location"]))
        if (target.scheme, target.raw_host, target.port) == (url.scheme, url.raw_host, url.port):
            return target.with_user(None).with_fragment(None)
        place = f"to {target.origin()}"
    except (KeyError, ValueError):
        place = "to no valid address"
    raise Unreachable(
        f"It redirected {place}, and a request never follows to another scheme, host or port."
        " If you trust that address, make it the `base_url`.",
        status=response.status,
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
        case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
            return BrokenResponse("Its response is not valid HTTP. Check the address's scheme and port.")
    return BrokenResponse("The connection broke before the response was whole.", retryable=True)
