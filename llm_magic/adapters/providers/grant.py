"""The headers that let a request in, and what has to be hidden because of them."""

from llm_magic.adapters.address import Address
from llm_magic.adapters.redaction import Redactor

_COMMON = {"User-Agent": "llm-magic"}


class Grant:
    """An object, so that a traceback with local variables shows no key."""

    def __init__(self, address: Address, headers: dict[str, str], *keys: str | None) -> None:
        login = {"Authorization": address.basic_auth} if address.basic_auth else {}
        self._headers = _COMMON | login | headers
        self.redactor = Redactor((*filter(None, keys), *address.passwords), address.private)

    def sign(self, method: str, url: str, body: bytes) -> dict[str, str]:
        return self._headers


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}
