"""Model makers' own APIs, and an endpoint that the user describes."""

import os

from llm_magic.adapters.providers.connection import Prepared, PriceSource
from llm_magic.adapters.providers.grant import bearer
from llm_magic.adapters.providers.remote import Remote
from llm_magic.adapters.providers.routes import OPENAI_PATHS
from llm_magic.core.request import WireName

_OPENAI_SCOPES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class OpenAI(Remote):
    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        if self.config.base_url or not self.credentials.ambient:
            return bearer(key)
        scopes = {header: os.environ.get(variable, "").strip() for header, variable in _OPENAI_SCOPES.items()}
        return bearer(key) | {header: id_ for header, id_ in scopes.items() if id_ and id_.isprintable()}


class Gemini(Remote):
    def price_source(self, model: str) -> PriceSource:
        return super().price_source(model.removeprefix("models/"))

    @property
    def _wire(self) -> WireName:
        return super()._wire if self._base().has_version else "google"

    async def url(self, prepared: Prepared) -> str:
        base = self._base()
        if prepared.wire == "openai-chat" and not base.has_version:
            return base.join(f"/v1beta/openai{OPENAI_PATHS[prepared.wire]}")
        return await super().url(prepared)

    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        return {"x-goog-api-key": key} if key and wire == "google" else bearer(key)


class Custom(Remote):
    _always_lists = False

    def address(self, model: str) -> str:
        return f"{super().address(model)} {self.config.chat_path} {self.config.responses_path}"

    async def url(self, prepared: Prepared) -> str:
        own = self.config.responses_path if prepared.wire == "openai-responses" else self.config.chat_path
        if not own:
            return await super().url(prepared)
        path, _, query = own.partition("?")
        return self._base().join(f"/{path.removeprefix('/')}", query)

    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        auth = self.config.auth or ("api_key" if self.config.auth_header else None)
        if auth == "none":
            return {}
        if auth and not key:
            raise self._keys.missing()
        return {self.config.auth_header or "x-api-key": key} if key and auth == "api_key" else bearer(key)
