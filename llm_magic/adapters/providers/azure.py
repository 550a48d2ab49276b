"""Azure OpenAI and Microsoft Foundry, with a key or with Entra ID."""

import time

from llm_magic.adapters.address import Address, parse_address
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers.cloud import RENEW_SECONDS, Cloud, Identity
from llm_magic.adapters.providers.connection import ModelInfo, Prepared
from llm_magic.adapters.providers.grant import bearer
from llm_magic.adapters.providers.listing import list_models
from llm_magic.adapters.providers.routes import OPENAI_PATHS, segment
from llm_magic.adapters.providers.validation import setting
from llm_magic.core.errors import ModelNotFound, ProviderError
from llm_magic.core.request import WireName

_FIRST_VERSION_WITH_RESPONSES = "2025-03-01"
_DEPLOYMENTS = {
    "openai-chat": ("chat_deployment", "AZURE_OPENAI_CHAT_DEPLOYMENT"),
    "openai-responses": ("responses_deployment", "AZURE_OPENAI_RESPONSES_DEPLOYMENT"),
}


class _Azure(Cloud):
    _chain = "Entra ID"
    _extra = "azure"
    _scope: str

    async def models(self) -> list[ModelInfo]:
        return await list_models(self._fetch, self._base(), "openai-chat", "/openai/v1")

    async def url(self, prepared: Prepared) -> str:
        if prepared.wire == "anthropic":
            return self._base().join("/anthropic/v1/messages")
        return self._base().join(f"/openai/v1{OPENAI_PATHS[prepared.wire]}")

    def _base(self) -> Address:
        return super()._base().without("/openai/v1", "/openai", "/anthropic/v1", "/anthropic")

    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        if self.config.auth == "none":
            return {}
        if not key:
            raise self._keys.missing()
        if self.config.auth == "bearer" or self._keys.source() == "AZURE_OPENAI_AD_TOKEN":
            return bearer(key)
        return {"api-key": key, "x-api-key": key} if wire == "anthropic" else {"api-key": key}

    def _sign_in(self) -> Identity:
        from azure.identity import DefaultAzureCredential

        with DefaultAzureCredential() as credential:
            token = credential.get_token(self._scope)
        return Identity(token.token, lambda: time.time() > token.expires_on - RENEW_SECONDS)

    def _fix(self, error: ProviderError) -> str:
        if isinstance(error, ModelNotFound):
            return "Use the deployment's name, as the Azure portal shows it, and check the address."
        return super()._fix(error)


class Foundry(_Azure):
    _scope = "https://ai.azure.com/.default"
    _login = "Run `az login`, or set ANTHROPIC_FOUNDRY_API_KEY."

    def _given_base(self) -> Address | None:
        if self.config.base_url or (not self.config.resource and super()._given_base()):
            return super()._given_base()
        resource = setting(self.config, "resource", "ANTHROPIC_FOUNDRY_RESOURCE")
        return parse_address(f"https://{resource}.services.ai.azure.com", "`resource`") if resource else None


class AzureOpenAI(_Azure):
    _scope = "https://cognitiveservices.azure.com/.default"
    _login = "Run `az login`, or set AZURE_OPENAI_API_KEY."

    @property
    def default_model(self) -> str | None:
        return self._deployment("openai-chat") or self._deployment("openai-responses")

    def address(self, model: str) -> str:
        deployments = [self._deployment(wire) for wire in _DEPLOYMENTS]
        return f"{super().address(model)} {self._api_version} {deployments}"

    def profile(self, model: str, wire: WireName | None) -> Profile:
        if not (wire or self.config.wire):
            chat, responses = map(self._deployment, _DEPLOYMENTS)
            too_old = (self._api_version or _FIRST_VERSION_WITH_RESPONSES) < _FIRST_VERSION_WITH_RESPONSES
            if too_old or (chat and (not responses or model == chat != responses)):
                wire = "openai-chat"
            elif responses and (not chat or model == responses != chat):
                wire = "openai-responses"
        return super().profile(model, wire)

    async def models(self) -> list[ModelInfo]:
        if version := self._api_version:
            return await list_models(
                self._fetch, self._base(), "openai-chat", "/openai", f"api-version={version}"
            )
        return await super().models()

    async def url(self, prepared: Prepared) -> str:
        version = self._api_version
        if not version or prepared.wire == "anthropic":
            return await super().url(prepared)
        deployment = (
            f"/deployments/{segment(prepared.body['model'])}" if prepared.wire == "openai-chat" else ""
        )
        return self._base().join(
            f"/openai{deployment}{OPENAI_PATHS[prepared.wire]}", f"api-version={version}"
        )

    @property
    def _api_version(self) -> str | None:
        """None stands for the v1 API, which has no dates."""
        version = setting(self.config, "api_version", "OPENAI_API_VERSION", "AZURE_OPENAI_API_VERSION")
        return None if version in ("v1", "preview") else version

    def _deployment(self, wire: str) -> str | None:
        field, *variables = _DEPLOYMENTS[wire]
        # The variables name deployments of AZURE_OPENAI_ENDPOINT, not of another address.
        return setting(self.config, field, *(() if self.config.base_url else variables))

    def _adapt(self, prepared: Prepared) -> None:
        deployment = prepared.wire in _DEPLOYMENTS and self._deployment(prepared.wire)
        if deployment and deployment != prepared.model:
            prepared.body["model"] = deployment
            prepared.notes += (f"Sent to the deployment `{deployment}`, and priced as `{prepared.model}`.",)
