"""Amazon Bedrock, with a bearer key or with SigV4 and the AWS credential chain."""

import asyncio
import os
import time
from contextlib import suppress
from typing import Any

from llm_magic.adapters.address import Address, parse_address
from llm_magic.adapters.providers.cloud import RENEW_SECONDS, Cloud, Identity
from llm_magic.adapters.providers.connection import ModelInfo, Prepared, PriceSource
from llm_magic.adapters.providers.grant import Grant
from llm_magic.adapters.providers.listing import pages, records
from llm_magic.adapters.providers.routes import OPENAI_PATHS, segment
from llm_magic.adapters.providers.validation import checked, setting
from llm_magic.core.errors import ConfigError
from llm_magic.core.request import WireName

_ACTIONS = {
    "anthropic": ("invoke", "invoke-with-response-stream"),
    "converse": ("converse", "converse-stream"),
}


def _is_mantle(address: Address | None) -> bool:
    """Bedrock's second endpoint takes Claude's ordinary requests."""
    return address is not None and address.host.startswith("bedrock-mantle.")


class _Signature(Grant):
    def __init__(self, address: Address, headers: dict[str, str], credentials: Any, region: str) -> None:
        from botocore.auth import SigV4Auth

        super().__init__(address, headers, credentials.secret_key, credentials.token, credentials.access_key)
        self._auth = SigV4Auth(credentials, "bedrock-mantle" if _is_mantle(address) else "bedrock", region)
        self._signed = {"X-Amz-Security-Token": credentials.token} if credentials.token else {}

    def sign(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """The steps of botocore's `add_auth`, which would write the session token to its debug log."""
        from botocore.awsrequest import AWSRequest

        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        signed = self._signed | {"X-Amz-Date": now} | ({"Content-Type": "application/json"} if body else {})
        request = AWSRequest(method, url, signed, body)
        request.context["timestamp"] = now
        auth = self._auth
        signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        names = auth.signed_headers(auth.headers_to_sign(request))
        proof = f"Credential={auth.scope(request)}, SignedHeaders={names}, Signature={signature}"
        return self._headers | signed | {"Authorization": f"AWS4-HMAC-SHA256 {proof}"}


class _AwsIdentity(Identity):
    def __init__(self, credentials: Any, bedrock: "Bedrock") -> None:
        # Only temporary credentials have `refresh_needed`.
        is_stale = getattr(credentials, "refresh_needed", lambda _: False)
        self._frozen = credentials.get_frozen_credentials()
        self._bedrock = bedrock
        super().__init__("", lambda: is_stale(RENEW_SECONDS))

    def grant(self, address: Address, headers: dict[str, str]) -> Grant:
        return _Signature(address, headers, self._frozen, self._bedrock.region)


class Bedrock(Cloud):
    _chain = "AWS credential chain"
    _extra = "aws"
    _login = "Run `aws configure` or `aws sso login`, or set AWS_BEARER_TOKEN_BEDROCK."
    _profile_region: str | None = None

    @property
    def region(self) -> str:
        if region := self._given_region or self._profile_region:
            return region
        raise ConfigError(f"Provider `{self.name}` has no region. Set AWS_REGION, or give it `region`.")

    def address(self, model: str) -> str:
        base = self._given_base()
        profile = self.config.aws_profile or os.environ.get("AWS_PROFILE")
        return f"{base.identity if base else 'bedrock'} {self._given_region or profile}"

    def price_source(self, model: str) -> PriceSource:
        return super().price_source(model.rpartition("/")[2])  # an ARN ends in the model's id

    async def models(self) -> list[ModelInfo]:
        await self._read_profile()
        base = self._given_base() or self._host("bedrock")
        foundation = await self._fetch(base.join("/foundation-models", "byOutputModality=TEXT"))
        ids = [
            entry["modelId"]
            for entry in records(foundation, "modelSummaries", "modelId")
            # The others answer only under an inference profile's id.
            if "ON_DEMAND" in str(entry.get("inferenceTypesSupported", "ON_DEMAND"))
        ]
        ids += [
            entry["inferenceProfileId"]
            async for page in pages(
                self._fetch, base, "/inference-profiles", "maxResults=1000", "nextToken", "nextToken"
            )
            for entry in records(page, "inferenceProfileSummaries", "inferenceProfileId")
        ]
        return [ModelInfo(id_) for id_ in ids]

    async def url(self, prepared: Prepared) -> str:
        await self._read_profile()
        base = self._base()
        if prepared.wire in OPENAI_PATHS:
            return base.join(f"/openai/v1{OPENAI_PATHS[prepared.wire]}")
        if _is_mantle(base):
            return base.join("/anthropic/v1/messages")
        # Anthropic's SDK leaves a colon as it is, and botocore escapes it.
        model = segment(prepared.model, ":" if prepared.wire == "anthropic" else "")
        return base.join(f"/model/{model}/{_ACTIONS[prepared.wire][prepared.stream]}")

    @property
    def _given_region(self) -> str | None:
        return setting(self.config, "region", "AWS_REGION", "AWS_DEFAULT_REGION")

    def _host(self, service: str) -> Address:
        domain = "amazonaws.com.cn" if self.region.startswith("cn-") else "amazonaws.com"
        return parse_address(f"https://{service}.{self.region}.{domain}", "`region`")

    def _base(self) -> Address:
        return (self._given_base() or self._host("bedrock-runtime")).without("/openai/v1", "/anthropic")

    def _version_headers(self, wire: WireName) -> dict[str, str]:
        return super()._version_headers(wire) if _is_mantle(self._given_base()) else {}

    def _adapt(self, prepared: Prepared) -> None:
        if prepared.wire == "anthropic" and not _is_mantle(self._given_base()):
            prepared.body.pop("model", None)
            prepared.body.pop("stream", None)
            prepared.body.setdefault("anthropic_version", "bedrock-2023-05-31")

    def _session(self) -> Any:
        from botocore.session import Session

        return Session(profile=self.config.aws_profile)

    async def _read_profile(self) -> None:
        """Takes the region from ~/.aws/config, where nothing else gives one."""
        if self._profile_region or self._given_region or not self.credentials.ambient:
            return
        region = None
        with suppress(Exception):  # with no botocore or no such profile, `region` says what to set
            region = await self._once(
                "region", lambda: asyncio.to_thread(lambda: self._session().get_config_variable("region"))
            )
        if region:
            self._profile_region = checked("region", region, "The region of the AWS profile")
        else:
            self._lookups.pop("region", None)

    def _sign_in(self) -> Identity:
        from botocore.exceptions import NoCredentialsError

        credentials = self._session().get_credentials()
        if credentials is None:
            raise NoCredentialsError
        return _AwsIdentity(credentials, self)
