"""What every provider offers the session."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from msgspec import Struct, structs

from llm_magic.adapters import catalog
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers.credentials import Credentials
from llm_magic.adapters.providers.kinds import KINDS
from llm_magic.adapters.providers.validation import check_wire
from llm_magic.adapters.wires import Encoded, encode, output_limit
from llm_magic.core.completion import Completion, Draft
from llm_magic.core.errors import LLMError
from llm_magic.core.messages import Artifact, Json
from llm_magic.core.request import Request, WireName

T = TypeVar("T")
Price = tuple[float, float]  # USD per million tokens in, out


class ModelInfo(Struct, frozen=True):
    id: str
    window: int | None = None
    max_output: int | None = None
    price: Price | None = None


class PriceSource(Struct, frozen=True):
    """How to find a model in genai-prices. With no `provider_id`, its price is unknown."""

    provider_id: str | None
    model: str
    # A premium that the price data does not hold.
    factor: float = 1.0
    free: bool = False


class Prepared(Struct):
    model: str
    wire: WireName
    stream: bool
    encoded: Encoded
    body: Json
    notes: tuple[str, ...]
    output_limit: int | None


class Connection(ABC):
    def __init__(self, name: str, config: ProviderConfig, credentials: Credentials) -> None:
        self.name = name
        self.config = config
        self.kind = KINDS[config.kind]
        self.credentials = credentials
        self._lookups: dict[Hashable, asyncio.Task[Any]] = {}

    def __repr__(self) -> str:
        return f"<{self.config.kind} provider {self.name!r}>"

    @property
    def default_model(self) -> str | None:
        """The model that the provider's name alone stands for."""
        return self.kind.default_model

    @property
    @abstractmethod
    def display_address(self) -> str:
        """Where it is, without userinfo, path or query. Empty where no address is set."""

    @abstractmethod
    def key_source(self) -> str | None:
        """Where its credential comes from, in words."""

    @abstractmethod
    def address(self, model: str) -> str:
        """All that identifies where the model is served, and no secret."""

    @abstractmethod
    async def send(self, prepared: Prepared, draft: Draft, timeout: float) -> Completion:
        """One attempt. `timeout` is the longest silence allowed."""

    @abstractmethod
    async def models(self) -> list[ModelInfo]: ...

    @abstractmethod
    async def check(self) -> str:
        """Says what works, or raises what is wrong. It costs nothing."""

    def profile(self, model: str, wire: WireName | None) -> Profile:
        wire = wire or self.config.wire
        check_wire(self.name, self.kind, wire)
        return catalog.lookup(model, self.config.kind, wire, self.kind.wire)

    async def inspect(self, model: str, wire: WireName | None) -> Profile:
        """The catalog's profile, with the server's own report laid over it."""
        profile = self.profile(model, wire)
        try:
            report = await self._report(model)
        except LLMError:
            return profile  # the request itself will say what is wrong
        if not report:
            return profile
        # The catalog's limit on input belongs to the catalog's window.
        return structs.replace(profile, **({"max_input": None} if "window" in report else {}), **report)

    def price_source(self, model: str) -> PriceSource:
        return PriceSource(self.kind.prices, model)

    async def reported_price(self, model: str) -> Price | None:
        return None

    def prepare(
        self, request: Request, profile: Profile, load_image: Callable[[Artifact], bytes]
    ) -> Prepared:
        encoded = encode(request, profile, load_image)
        limit = output_limit(profile.wire, encoded.body)
        prepared = Prepared(
            request.model, profile.wire, request.stream, encoded, encoded.body, encoded.notes, limit
        )
        self._adapt(prepared)
        return prepared

    async def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.cancel()
        self._lookups.clear()

    async def _report(self, model: str) -> Json | None:
        """Profile fields, as the server states them."""
        return None

    def _adapt(self, prepared: Prepared) -> None:  # noqa: B027
        """Changes the plain wire's body to what this host takes."""

    async def _once(self, key: Hashable, look_up: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Shares one look-up among all callers, and keeps its result. A failure is not kept."""
        task = self._lookups.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._lookups[key] = asyncio.create_task(look_up())
            # Marks a failure as seen, in case every caller has been cancelled by then.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        result: T = task.result() if task.done() else await asyncio.shield(task)
        return result

    def _known(self, key: Hashable) -> Any:
        """The result of a look-up that has succeeded, or None."""
        task = self._lookups.get(key)
        return task.result() if task and task.done() and not (task.cancelled() or task.exception()) else None
