"""Providers that can sign in with the machine's cloud credentials, where they are given no key."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable

from llm_magic.adapters.address import Address
from llm_magic.adapters.providers.grant import Grant, bearer
from llm_magic.adapters.providers.remote import Remote
from llm_magic.core.errors import AuthError, ConfigError
from llm_magic.core.request import WireName

# A token is replaced this long before it runs out.
RENEW_SECONDS = 120
_IDENTITY = "identity"


class Identity:
    """A cloud's short-lived credential."""

    def __init__(self, token: str, is_stale: Callable[[], bool]) -> None:
        self._token = token
        self.is_stale = is_stale
        self.grants: dict[tuple[Address, WireName], Grant] = {}

    def grant(self, address: Address, headers: dict[str, str]) -> Grant:
        return Grant(address, headers | bearer(self._token), self._token)


class Cloud(Remote):
    _always_lists = False
    _chain: str  # the credentials' name
    _extra: str  # the extra that installs their library
    _login: str  # how a user gets them

    def key_source(self) -> str | None:
        return super().key_source() or (self._chain if self._may_sign_in else None)

    @abstractmethod
    def _sign_in(self) -> Identity:
        """Blocks, and may raise whatever the cloud's library does."""

    @property
    def _may_sign_in(self) -> bool:
        return self.credentials.ambient and not self.config.key_env

    def _uses_key(self) -> bool:
        return self._keys.source() is not None or self.config.auth in ("none", "api_key")

    async def _grant(self, wire: WireName) -> Grant:
        if self._uses_key():
            return await super()._grant(wire)
        identity = await self._identity()
        slot = (self._base(), wire)
        if slot not in identity.grants:
            identity.grants[slot] = identity.grant(slot[0], self._version_headers(wire))
        return identity.grants[slot]

    async def _identity(self) -> Identity:
        if not (self._may_sign_in or self._keys.source()):
            raise self._keys.missing()
        identity = await self._once(_IDENTITY, self._sign_in_aside)
        if identity.is_stale():
            self._forget(identity)
            identity = await self._once(_IDENTITY, self._sign_in_aside)
        return identity

    async def _sign_in_aside(self) -> Identity:
        try:
            return await asyncio.to_thread(self._sign_in)
        except ImportError:
            cause = (
                f"needs a library that is not installed. Install llm-magic with its `{self._extra}` extra."
            )
        except Exception as error:
            # The libraries' messages can quote a token or a key file, so only the class is told.
            cause = f"could not sign in with {self.key_source()} ({type(error).__name__}). {self._login}"
        raise ConfigError(f"Provider `{self.name}` {cause}")

    def _renew(self, rejected: Grant, error: AuthError) -> bool:
        if self._uses_key():
            return False
        if (identity := self._known(_IDENTITY)) and rejected in identity.grants.values():
            self._forget(identity)
        return error.status == 401 or "expired" in str(error).lower()

    def _forget(self, identity: Identity) -> None:
        if self._known(_IDENTITY) is identity:  # another request may have replaced it already
            del self._lookups[_IDENTITY]
