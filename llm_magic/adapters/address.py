"""A provider's base URL, split into what may be shown and what may not."""

import re
from base64 import b64encode
from copy import copy
from functools import lru_cache
from hashlib import sha256
from urllib.parse import quote, unquote, urlsplit

from llm_magic.core.errors import ConfigError

_VERSION = re.compile(r"/v\d+(?:(?:alpha|beta)\d*)?(?=/|$)")
_HOST = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|[0-9a-f:.]+")
_URL_PUNCTUATION = "%/:@!$&'()*+,;=?"


class Url(str):
    """A traceback that shows variables does not show this."""

    def __repr__(self) -> str:
        return "<URL>"


class Address:
    def __init__(self, url: str) -> None:
        """Raises ValueError for anything but an http(s) URL with a host."""
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        stray = parts.fragment or not url.isprintable() or " " in url or "\\" in url
        if stray or parts.scheme not in ("http", "https") or not _HOST.fullmatch(host):
            raise ValueError
        self.host = host
        port = "" if parts.port is None else f":{parts.port}"
        # The only part that messages may show.
        self.origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
        self.path = quote(parts.path, _URL_PUNCTUATION).rstrip("/")
        self.query = quote(parts.query, _URL_PUNCTUATION)

        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        login = b64encode(f"{user}:{password}".encode()).decode() if user or password else ""
        self.basic_auth = f"Basic {login}" if login else None
        values = (unquote(pair.partition("=")[2]) for pair in self.query.split("&"))
        # A server may quote any part of the path, and a kind may send only its start.
        steps = [
            f"/{unquote(step)}" for step in self.path.split("/") if step and not _VERSION.match(f"/{step}")
        ]
        self.passwords = tuple(filter(None, (login, password or user)))
        self.private = tuple(filter(None, (user, *steps, unquote(self.query), *values)))
        # Tells two addresses apart without holding a secret.
        self.identity = self.origin + self.path
        if self.query:
            self.identity += "?" + sha256(self.query.encode()).hexdigest()

    @property
    def has_version(self) -> bool:
        return _VERSION.search(self.path) is not None

    def join(self, path: str, query: str = "") -> str:
        """The URL of a path under this address, without userinfo. Both arguments are already encoded."""
        if self.query:
            query = f"{self.query}&{query}" if query else self.query
        return Url(f"{self.origin}{self.path}{path}{'?' if query else ''}{query}")

    def without(self, *endings: str) -> "Address":
        """The address less the first of these paths that it ends in: users paste more than the root."""
        ending = next((ending for ending in endings if self.path.endswith(ending)), None)
        return _shortened(self, ending) if ending else self

    def __repr__(self) -> str:
        return f"Address({self.origin!r})"


@lru_cache(maxsize=256)
def _shortened(address: Address, ending: str) -> Address:
    root = copy(address)
    root.path = address.path.removesuffix(ending)
    return root


@lru_cache(maxsize=256)
def parse_address(url: str, source: str) -> Address:
    """`source` names the setting or variable that the URL came from."""
    try:
        return Address(url.strip())
    except ValueError:
        pass  # its text can quote the URL, so it must not be chained
    raise ConfigError(f"{source} is not a valid URL. It should look like https://llm.example.com/v1.")
