"""Servers that copy OpenAI's API and report their own limits or prices."""

from contextlib import suppress

from msgspec import Struct

from llm_magic.adapters.providers.connection import ModelInfo, Prepared, Price
from llm_magic.adapters.providers.listing import count, inner, list_models, per_million, records
from llm_magic.adapters.providers.remote import Remote
from llm_magic.adapters.providers.routes import OPENAI_PATHS
from llm_magic.core.completion import Completion, Draft
from llm_magic.core.errors import ProviderError
from llm_magic.core.messages import Json


class _Listed(Remote):
    async def _listed(self, model: str) -> ModelInfo | None:
        listed = await self._ask_once("models", self._by_id)
        return listed.get(model) if listed else None

    async def _by_id(self) -> dict[str, ModelInfo]:
        return {info.id: info for info in await self.models()}

    async def reported_price(self, model: str) -> Price | None:
        info = await self._listed(model)
        return info.price if info else None


class OpenRouter(_Listed):
    async def check(self) -> str:
        await self._fetch(self._base().join("/key"))  # the list of models is open to anyone
        return await super().check()


class _Server(Struct):
    models: list[ModelInfo]
    # llama.cpp serves its one model under any name.
    window: int | None


class Compatible(Remote):
    async def models(self) -> list[ModelInfo]:
        return (await self._describe()).models

    async def _report(self, model: str) -> Json | None:
        server = await self._ask_once("models", self._describe)
        if server is None:
            return None
        window = next((info.window for info in server.models if info.id == model), server.window)
        return {"window": window} if window else None

    async def _describe(self) -> _Server:
        base = self._base()
        owners: set[str] = set()

        async def fetch(url: str) -> Json:
            page = await self._fetch(url)
            owners.update(str(entry.get("owned_by")) for entry in records(page, "data", "id"))
            return page

        models = await list_models(fetch, base, self._wire)
        window = None
        if "llamacpp" in owners and len(models) == 1:
            with suppress(ProviderError):
                properties = await self._fetch(base.without("/v1").join("/props"))
                window = count(inner(properties, "default_generation_settings").get("n_ctx"))
                models = [ModelInfo(models[0].id, window)]
        return _Server(models, window)

    def _fix(self, error: ProviderError) -> str:
        if error.status == 404 and not self._base().has_version:
            return "Check the address: most such servers need /v1 at its end."
        return super()._fix(error)


class LiteLLM(_Listed):
    async def send(self, prepared: Prepared, draft: Draft, timeout: float) -> Completion:
        completion = await super().send(prepared, draft, timeout)
        # A stream's headers leave before its cost is known, and the proxy says 0 where it has no price.
        if draft.headers and not prepared.stream:
            with suppress(KeyError, ValueError):
                if 0 < (cost := float(draft.headers["x-litellm-response-cost"])) < float("inf"):
                    completion.reported_cost = cost
        return completion

    async def models(self) -> list[ModelInfo]:
        described = {}
        with suppress(ProviderError):  # a key may be barred from this route
            described = await self._by_id()
        listed = await list_models(self._fetch, self._base(), "openai-chat", self._version)
        return [described.get(info.id, info) for info in listed]

    @property
    def _version(self) -> str:
        return "" if self._base().has_version else "/v1"

    async def url(self, prepared: Prepared) -> str:
        if prepared.wire in OPENAI_PATHS:
            return self._base().join(self._version + OPENAI_PATHS[prepared.wire])
        return await super().url(prepared)

    async def _report(self, model: str) -> Json | None:
        info = await self._listed(model)
        limits = {"window": info.window, "max_output": info.max_output} if info else {}
        return {field: limit for field, limit in limits.items() if limit}

    async def _by_id(self) -> dict[str, ModelInfo]:
        page = await self._fetch(self._base().without("/v1").join("/model/info"))
        deployments: dict[str, list[Json]] = {}
        for entry in records(page, "data", "model_name"):
            deployments.setdefault(entry["model_name"], []).append(inner(entry, "model_info"))
        return {name: _common_ground(name, group) for name, group in deployments.items()}


def _common_ground(name: str, deployments: list[Json]) -> ModelInfo:
    """Any deployment of a name may serve a request, so the lowest limit holds, and only an agreed price."""

    def lowest(field: str) -> int | None:
        return min(filter(None, (count(info.get(field)) for info in deployments)), default=None)

    prices = {per_million(d.get("input_cost_per_token"), d.get("output_cost_per_token")) for d in deployments}
    price = prices.pop() if len(prices) == 1 else None
    # The proxy lists 0 for a model that it has no price for.
    price = price if price and any(price) else None
    return ModelInfo(name, lowest("max_input_tokens"), lowest("max_output_tokens"), price)
