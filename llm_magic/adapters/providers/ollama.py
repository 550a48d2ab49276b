"""Ollama, on its native wire: the only one on which it can be told not to trim a prompt."""

import re

from msgspec import structs

from llm_magic.adapters.address import Address
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers.connection import ModelInfo, Prepared, PriceSource
from llm_magic.adapters.providers.listing import count, inner, list_models
from llm_magic.adapters.providers.remote import Remote
from llm_magic.adapters.providers.routes import OPENAI_PATHS
from llm_magic.core.completion import Completion, Draft
from llm_magic.core.errors import ContextOverflow, ModelNotFound, ProviderError
from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

# No ordinary text packs more characters into a token.
_DENSEST_TEXT = 7


class Ollama(Remote):
    def address(self, model: str) -> str:
        return f"{super().address(model)} {self.config.num_ctx}"

    def profile(self, model: str, wire: WireName | None) -> Profile:
        profile = super().profile(model, wire)
        return structs.replace(profile, window=self.config.num_ctx) if self.config.num_ctx else profile

    def price_source(self, model: str) -> PriceSource:
        hosted = self._base().host.endswith("ollama.com") or model.endswith((":cloud", "-cloud"))
        return PriceSource(None, model, free=not hosted)

    async def send(self, prepared: Prepared, draft: Draft, timeout: float) -> Completion:
        try:
            completion = await super().send(prepared, draft, timeout)
        except ProviderError as error:
            if not (error.status == 400 and "think" in prepared.body and "think" in str(error).lower()):
                raise
            body = {field: value for field, value in prepared.body.items() if field != "think"}
            completion = await super().send(structs.replace(prepared, body=body), draft, timeout)
            completion.notes += ("`reasoning` was left out: the server rejects it for this model.",)
        self._refuse_if_trimmed(prepared, completion, draft)
        return completion

    async def models(self) -> list[ModelInfo]:
        listed = await list_models(self._fetch, self._base(), "ollama")
        return [ModelInfo(info.id, (await self.inspect(info.id, None)).window) for info in listed]

    async def url(self, prepared: Prepared) -> str:
        if prepared.wire in OPENAI_PATHS:
            return self._base().join(f"/v1{OPENAI_PATHS[prepared.wire]}")
        return await super().url(prepared)

    def _base(self) -> Address:
        return super()._base().without("/v1", "/api")

    def _from_variable(self, value: str) -> str:
        """OLLAMA_HOST also tells the server where to listen, so it may lack a scheme, host or port."""
        if "://" not in value:
            host, slash, path = value.partition("/")
            port = "" if re.search(r":\d+$", host) else ":11434"
            value = f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{port}{slash}{path}"
        return value.replace("//0.0.0.0", "//127.0.0.1", 1)

    def _adapt(self, prepared: Prepared) -> None:
        if self.config.num_ctx and prepared.wire == "ollama":
            prepared.body["options"] = {"num_ctx": self.config.num_ctx} | inner(prepared.body, "options")

    async def _report(self, model: str) -> Json | None:
        return await self._ask_once(model, lambda: self._show(model))

    async def _show(self, model: str) -> Json:
        shown = await self._fetch(self._base().join("/api/show"), {"model": model})
        facts = inner(shown, "model_info")
        pinned = re.search(r"^num_ctx\s+(\d+)", str(shown.get("parameters")), re.MULTILINE)
        trained = facts.get(f"{facts.get('general.architecture')}.context_length")
        report: Json = {}
        if window := count(self.config.num_ctx, pinned and int(pinned[1]), trained):
            report["window"] = window
        if "thinking" not in str(shown.get("capabilities")):
            report["thinks"] = "never"
        elif self.profile(model, None).thinks != "always":
            report["thinks"] = "default"
        return report

    def _fix(self, error: ProviderError) -> str:
        if isinstance(error, ModelNotFound):
            return f"Fetch it with `ollama pull`, or pick one from `%llm models {self.name}`."
        if isinstance(error, ContextOverflow):
            return "Send less, or raise the provider's `num_ctx`."
        return super()._fix(error)

    def _refuse_if_trimmed(self, prepared: Prepared, completion: Completion, draft: Draft) -> None:
        """An older server ignores `truncate`. It shows by counting a full window for far more text."""
        tokens = completion.usage.input_tokens
        if not tokens or not (tokens % 1024 in (0, 1023) or self.config.num_ctx in (tokens, tokens + 1)):
            return
        sent = sum(len(str(message.get("content"))) for message in prepared.body.get("messages", ()))
        if sent > tokens * _DENSEST_TEXT:
            draft.usage = completion.usage
            raise ContextOverflow(
                f"Provider `{self.name}` read only {tokens:,} tokens of a prompt of {sent:,} characters."
                " Send less, or raise the provider's `num_ctx`.",
                provider=self.name,
                status=completion.status,
            )
