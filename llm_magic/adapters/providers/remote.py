"""A provider that is reached over HTTP. Subclasses say what differs: its URLs, headers and reports."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import msgspec

from llm_magic.adapters.address import Address, parse_address
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers.connection import Connection, ModelInfo, Prepared, T
from llm_magic.adapters.providers.credentials import Credentials, KeyFinder
from llm_magic.adapters.providers.grant import Grant, bearer
from llm_magic.adapters.providers.listing import list_models
from llm_magic.adapters.providers.routes import ANTHROPIC_VERSION, wire_url
from llm_magic.adapters.wires import Reader, classify
from llm_magic.core.completion import Completion, Draft
from llm_magic.core.errors import (
    AuthError,
    BrokenResponse,
    ConfigError,
    InputError,
    ModelNotFound,
    ProviderError,
    QuotaExceeded,
    Timeout,
)
from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

if TYPE_CHECKING:
    from llm_magic.adapters.transport import Transport

LISTING_SECONDS = 20.0
REPORT_SECONDS = 5.0
_encode = msgspec.json.Encoder().encode


class _Response:
    """Gives a successful response to the wire's reader, and keeps the body of any other."""

    def __init__(self, prepared: Prepared | None, draft: Draft) -> None:
        self._prepared = prepared
        self._draft = draft
        self.is_for_model = prepared is not None
        self.reader: Reader | None = None
        self.body = bytearray()

    def receive(self, status: int, content_type: str) -> Callable[[bytes], object]:
        if status >= 300 or self._prepared is None:
            return self.body.extend
        self.reader = Reader(self._prepared.encoded, self._draft, content_type)
        return self.reader.feed

    def salvage(self) -> Completion | None:
        """The answer, if it was whole before the connection failed: nobody should pay for it again."""
        try:
            return self.reader.finish() if self.reader else None
        except BrokenResponse:
            return None


class Remote(Connection):
    # Where it does, a missing list of models means a wrong address.
    _always_lists = True

    def __init__(self, name: str, config: ProviderConfig, credentials: Credentials) -> None:
        super().__init__(name, config, credentials)
        self._keys = KeyFinder(name, config, credentials)
        self._grants: dict[tuple[Address, WireName, str | None], Grant] = {}
        self._transport: Transport | None = None

    @property
    def display_address(self) -> str:
        try:
            return self._base().origin
        except ConfigError:
            return ""

    def key_source(self) -> str | None:
        return self._keys.source()

    def address(self, model: str) -> str:
        return self._base().identity

    async def send(self, prepared: Prepared, draft: Draft, timeout: float) -> Completion:
        try:
            body = _encode(prepared.body)
        except (TypeError, ValueError) as error:
            raise InputError(f"The request cannot be written as JSON: {error}") from None
        url = await self.url(prepared)
        response = _Response(prepared, draft)
        completion: Completion = await self._exchange(url, body, prepared.wire, response, draft, timeout)
        completion.notes = prepared.notes
        return completion

    async def models(self) -> list[ModelInfo]:
        return await list_models(self._fetch, self._base(), self._wire)

    async def check(self) -> str:
        try:
            return f"connected; models listed: {len(await self.models())}"
        except ProviderError as error:
            if self._always_lists or error.status not in (404, 405, 501):
                raise
        return "connected; it lists no models, so the credential is unchecked"

    async def close(self) -> None:
        await super().close()
        transport, self._transport = self._transport, None
        if transport:
            await transport.close()

    # What a kind may change

    @property
    def _wire(self) -> WireName:
        """The wire whose conventions hold for requests that name no model."""
        return self.config.wire or self.kind.wire or "openai-chat"

    def _base(self) -> Address:
        if address := self._given_base():
            return address
        if self.kind.url:
            return parse_address(self.kind.url, "")
        fix = f"Set {self.kind.url_envs[0]}, or give" if self.kind.url_envs else "Give"
        raise ConfigError(f"Provider `{self.name}` has no address. {fix} it `base_url`.")

    def _from_variable(self, value: str) -> str:
        """The URL that the value of an address variable stands for."""
        return value

    async def url(self, prepared: Prepared) -> str:
        return wire_url(self._base(), prepared.wire, prepared.model, prepared.stream)

    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        return bearer(key)

    def _version_headers(self, wire: WireName) -> dict[str, str]:
        return ANTHROPIC_VERSION if wire == "anthropic" else {}

    async def _grant(self, wire: WireName) -> Grant:
        key = self._keys.key()
        # A server of the user's own may need no key, whatever wire it copies.
        if not key and (self.config.key_env or (self.kind.needs_key and not self.config.base_url)):
            raise self._keys.missing()
        slot = (self._base(), wire, key)
        if (grant := self._grants.get(slot)) is None:
            headers = self._version_headers(wire) | self._key_headers(key, wire)
            grant = self._grants[slot] = Grant(slot[0], headers, key)
        return grant

    def _renew(self, rejected: Grant, error: AuthError) -> bool:
        """Drops a cloud token that has run out, and says whether a new one is worth a try."""
        return False

    def _fix(self, error: ProviderError) -> str:
        """What the user can do about an error that the server sent."""
        if isinstance(error, AuthError):
            source = self.key_source()
            return f"Check its credential ({source})." if source else str(self._keys.missing())
        if isinstance(error, QuotaExceeded):
            return "Check the account's billing and limits."
        if isinstance(error, ModelNotFound):
            return f"Check the model's name (`%llm models {self.name}` lists them) and the address."
        return ""

    # What kinds build on

    def _given_base(self) -> Address | None:
        if self.config.base_url:
            return parse_address(self.config.base_url, "`base_url`")
        for variable in self.kind.url_envs:
            if value := os.environ.get(variable, "").strip():
                return parse_address(self._from_variable(value), variable)
        return None

    async def _fetch(self, url: str, body: Json | None = None) -> Json:
        """The JSON object at a URL that generates nothing."""
        draft = Draft()
        data = _encode(body) if body else b""
        page: Json = await self._exchange(
            url, data, self._wire, _Response(None, draft), draft, LISTING_SECONDS
        )
        return page

    async def _ask_once(self, question: str, ask: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """What the server says about itself, or None where it does not say."""

        async def patiently() -> T | None:
            try:
                async with asyncio.timeout(REPORT_SECONDS):
                    return await ask()
            except (ProviderError, TimeoutError):
                return None

        return await self._once((self._base(), question), patiently)

    async def _exchange(
        self, url: str, body: bytes, wire: WireName, response: _Response, draft: Draft, timeout: float
    ) -> Any:
        for may_renew in (True, False):
            grant = await self._grant(wire)
            draft.clean = grant.redactor.arriving
            try:
                return await self._request(url, body, grant, response, draft, timeout)
            except ProviderError as caught:
                error = caught
            except asyncio.CancelledError:
                grant.redactor.draft(draft)
                raise
            if not (may_renew and isinstance(error, AuthError) and self._renew(grant, error)):
                break
            response.body.clear()

        if error.fatal and response.is_for_model:
            # Once the user has put it right, the server may have more to report.
            self._lookups = {key: task for key, task in self._lookups.items() if not task.done()}
        grant.redactor.draft(draft)
        raise self._explained(error, grant, url, draft.status)

    async def _request(
        self, url: str, body: bytes, grant: Grant, response: _Response, draft: Draft, timeout: float
    ) -> Completion | Json:
        if self._transport is None:
            from llm_magic.adapters.transport import Transport

            self._transport = Transport(self.config)
        completion = None
        try:
            await self._transport.request(url, body, grant.sign, response.receive, draft, timeout)
        except (BrokenResponse, Timeout):
            if not (completion := response.salvage()):
                raise
        assert draft.status and draft.headers is not None
        if response.reader:
            completion = completion or response.reader.finish()
            completion.status = draft.status
            if grant.redactor.completion(completion):
                grant.redactor.draft(draft)
            return completion
        if draft.status >= 300:
            raise classify(draft.status, draft.headers, grant.redactor.body(bytes(response.body)))
        try:
            text = grant.redactor.answer(response.body.decode(errors="replace"))
            return msgspec.json.decode(text, type=Json)
        except (msgspec.DecodeError, RecursionError):
            raise BrokenResponse("Its response is not a JSON object. Check the address.") from None

    def _explained(self, error: ProviderError, grant: Grant, url: str, status: int | None) -> ProviderError:
        """The error as the user sees it: who failed, the fix, and no secret in it or behind it."""
        cause = grant.redactor.message(str(error)).rstrip()
        if fix := self._fix(error):
            cause += f"{'' if cause.endswith(('.', '?', '!')) else '.'} {fix}"
        error.status = error.status or status
        said = f" answered {error.status}" if error.status and error.status >= 300 else ""
        origin = "/".join(url.split("/", 3)[:3])
        error.args = (f"Provider `{self.name}` ({origin}){said}: {cause}",)
        error.provider = self.name
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
