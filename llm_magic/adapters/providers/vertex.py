"""Google Vertex AI: Gemini, Claude, Model Garden and self-deployed endpoints."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from llm_magic.adapters import catalog
from llm_magic.adapters.address import Address, parse_address
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers.cloud import RENEW_SECONDS, Cloud, Identity
from llm_magic.adapters.providers.connection import ModelInfo, Prepared, PriceSource
from llm_magic.adapters.providers.grant import Grant, bearer
from llm_magic.adapters.providers.listing import pages, records
from llm_magic.adapters.providers.routes import google_url, segment
from llm_magic.adapters.providers.validation import checked, setting
from llm_magic.core.errors import ConfigError, Unreachable
from llm_magic.core.request import WireName

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_GOOGLE = {"token_uri": "https://oauth2.googleapis.com/token", "universe_domain": "googleapis.com"}
_DEDICATED = re.compile(r"([a-z0-9-]+\.)+prediction\.vertexai\.goog")
_MISTRAL = re.compile(r"(mistralai/)?(mistral|codestral)-")
# Claude from 4.5 on costs a tenth more away from the global location.
_NO_REGIONAL_PREMIUM = re.compile(r"claude-(3|(opus|sonnet)-4(-[01])?($|@|-20))")
_ENDPOINT_MODEL = "endpoint"


class _GoogleIdentity(Identity):
    def __init__(self, credentials: Any, project: str | None) -> None:
        renew_at = (credentials.expiry or datetime.max).replace(tzinfo=UTC) - timedelta(seconds=RENEW_SECONDS)
        super().__init__(credentials.token, lambda: datetime.now(UTC) > renew_at)
        self.project = project or credentials.quota_project_id
        self._quota_project = credentials.quota_project_id

    def grant(self, address: Address, headers: dict[str, str]) -> Grant:
        quota = {"x-goog-user-project": self._quota_project} if self._quota_project else {}
        return super().grant(address, headers | quota)


class Vertex(Cloud):
    _extra = "google"
    _login = "Run `gcloud auth application-default login`, or give it a service account's `credentials_file`."

    @property
    def _chain(self) -> str:  # type: ignore[override]
        return "a service-account file" if self.config.credentials_file else "application default credentials"

    @property
    def default_model(self) -> str | None:
        return _ENDPOINT_MODEL if self.config.endpoint_id else super().default_model

    def address(self, model: str) -> str:
        return f"{super().address(model)} {self._given_project} {self._location} {self.config.endpoint_id}"

    def profile(self, model: str, wire: WireName | None) -> Profile:
        if self.config.endpoint_id:  # what is deployed there is an OpenAI-compatible server
            return catalog.lookup(model, "openai_compatible", wire or self.config.wire, "openai-chat")
        return super().profile(model, wire)

    def price_source(self, model: str) -> PriceSource:
        if self.config.endpoint_id:
            return PriceSource(None, model)  # billed by the hour
        regional = self._location != "global" and "claude" in model and not _NO_REGIONAL_PREMIUM.search(model)
        return PriceSource(self.kind.prices, model.removeprefix("google/"), 1.1 if regional else 1.0)

    async def models(self) -> list[ModelInfo]:
        if self.config.endpoint_id:
            await self._endpoint_host(await self._parent())
            return [ModelInfo(_ENDPOINT_MODEL)]
        return [
            ModelInfo(prefix + entry["name"].rpartition("/")[2])
            for publisher, prefix in {"google": "", "anthropic": "", "mistralai": "", "meta": "meta/"}.items()
            async for page in pages(
                self._fetch,
                self._base(),
                f"/v1beta1/publishers/{publisher}/models",
                "",
                "pageToken",
                "nextPageToken",
            )
            for entry in records(page, "publisherModels", "name")
        ]

    async def url(self, prepared: Prepared) -> str:
        base, wire = self._base(), prepared.wire
        # An API key may stand for its project.
        keyed = wire == "google" and not self._given_project and self._uses_key()
        parent = "" if keyed else await self._parent()
        if endpoint := self.config.endpoint_id:
            host = await self._endpoint_host(parent)
            if wire == "google":
                return google_url(host, f"/v1beta1{parent}/endpoints/{endpoint}", prepared.stream)
            return host.join(f"/v1beta1{parent}/endpoints/{endpoint}/chat/completions")
        if wire == "google":
            return google_url(base, f"/v1beta1{parent}{_published('google', prepared)}", prepared.stream)
        if wire == "openai-responses":
            return base.join(f"/v1{parent}/publishers/openai/v1/responses")
        if wire == "openai-chat" and not _MISTRAL.match(prepared.model):
            return base.join(f"/v1beta1{parent}/endpoints/openapi/chat/completions")
        path = _published("anthropic" if wire == "anthropic" else "mistralai", prepared)
        return base.join(f"/v1{parent}{path}:{'streamRawPredict' if prepared.stream else 'rawPredict'}")

    @property
    def _location(self) -> str:
        return setting(self.config, "location", "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"

    @property
    def _given_project(self) -> str | None:
        return setting(self.config, "project", "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")

    def _base(self) -> Address:
        if base := self._given_base():
            return base.without("/v1", "/v1beta1")
        location = self._location
        host = "aiplatform" if location == "global" else f"{location}-aiplatform"
        host = f"aiplatform.{location}.rep" if location in ("us", "eu") else host
        return parse_address(f"https://{host}.googleapis.com", "`location`")

    async def _parent(self) -> str:
        project = self._given_project
        if not project and not self._uses_key():
            identity = await self._identity()
            assert isinstance(identity, _GoogleIdentity)
            project = identity.project and checked("project", identity.project, "The credentials' project")
        if not project:
            raise ConfigError(
                f"Provider `{self.name}` has no project. Set GOOGLE_CLOUD_PROJECT, or give it `project`."
            )
        return f"/projects/{project}/locations/{self._location}"

    async def _endpoint_host(self, parent: str) -> Address:
        """A dedicated endpoint answers only on a host of its own, which its record names."""
        if self._location == "global":
            raise ConfigError(f"Provider `{self.name}` needs its endpoint's `location`, such as us-central1.")
        base = self._base()
        if _DEDICATED.fullmatch(base.host):
            return base

        async def look_up() -> Address:
            record = await self._fetch(base.join(f"/v1{parent}/endpoints/{self.config.endpoint_id}"))
            host = str(record.get("dedicatedEndpointDns") or "").removeprefix("https://")
            if not record.get("deployedModels") or (record.get("dedicatedEndpointEnabled") and not host):
                fault = "is still provisioning, or has no model deployed. Try again when it is ready"
            elif host and not _DEDICATED.fullmatch(host):
                fault = "names a host outside Vertex AI, so nothing is sent to it"
            else:
                return parse_address(f"https://{host}", "The endpoint's host") if host else base
            raise Unreachable(f"Provider `{self.name}`: its endpoint {fault}.", provider=self.name)

        return await self._once((base, parent), look_up)

    def _adapt(self, prepared: Prepared) -> None:
        body = prepared.body
        if prepared.wire == "anthropic":
            body.pop("model", None)
            body.setdefault("anthropic_version", "vertex-2023-10-16")
        elif self.config.endpoint_id:
            if body.get("model") == _ENDPOINT_MODEL:
                body["model"] = ""  # the endpoint's server then uses the one model that it has
        elif _MISTRAL.match(prepared.model):
            body["model"] = prepared.model.removeprefix("mistralai/").partition("@")[0]

    def _uses_key(self) -> bool:
        return super()._uses_key() and not self._keys.document()

    def _key_headers(self, key: str | None, wire: WireName) -> dict[str, str]:
        is_api_key = key and wire == "google" and not key.startswith("ya29.")  # else an access token
        return {"x-goog-api-key": key} if key and is_api_key else bearer(key)

    def _version_headers(self, wire: WireName) -> dict[str, str]:
        return {}  # Claude's version is in the body

    def _sign_in(self) -> Identity:
        import google.auth
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials as ServiceAccount

        account = None
        if document := self._keys.document():
            account = json.loads(document)
        elif self.config.credentials_file:
            # A settings file can name this one, so it does not get to say where tokens come from.
            account = json.loads(Path(self.config.credentials_file).expanduser().read_bytes()) | _GOOGLE
        if account is not None:
            credentials = ServiceAccount.from_service_account_info(account, scopes=_SCOPES)
            project = credentials.project_id
        else:
            credentials, project = google.auth.default(scopes=_SCOPES)
        credentials.refresh(Request())
        return _GoogleIdentity(credentials, project)


def _published(publisher: str, prepared: Prepared) -> str:
    model = prepared.model.removeprefix(f"{publisher}/").removeprefix("models/")
    if model.startswith("publishers/"):
        return f"/{segment(model, '/@')}"
    return f"/publishers/{publisher}/models/{segment(model, '@')}"
