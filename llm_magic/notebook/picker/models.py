"""What the picker knows about models: each provider's list, and one model's price and limits."""

from contextlib import suppress

from msgspec import Struct

from llm_magic.adapters.providers import Connection, ModelInfo
from llm_magic.core.errors import LLMError
from llm_magic.core.money import dollars
from llm_magic.session.loop import block_on
from llm_magic.session.session import Session

# Parts an id from its price and window in a suggestion. No id holds an em space.
SEPARATOR = "\u2003"


class Facts(Struct, frozen=True):
    price: tuple[float, float] | None
    window: int | None
    max_output: int | None

    def __str__(self) -> str:
        price = "price unknown"
        if self.price:
            price = (
                f"{dollars(self.price[0])} in, {dollars(self.price[1])} out per million"
                if any(self.price)
                else "free"
            )
        return price + (f" · {self.window:,} tokens" if self.window else "")


class Models:
    """`load` and `detect` may take seconds, and belong on a thread."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._suggestions: dict[Connection, tuple[str, ...]] = {}
        self._listed: dict[tuple[Connection, str], ModelInfo] = {}

    def suggestions(self, provider: str) -> tuple[str, ...] | None:
        """None until the provider's list is loaded, and again once its settings change."""
        connection = self._session.settings.connections.get(provider)
        return self._suggestions.get(connection) if connection else None

    def load(self, provider: str) -> int:
        connection = self._session.settings.connection(provider)
        models = sorted(block_on(connection.models), key=lambda model: model.id)
        self._listed |= {(connection, model.id): model for model in models}
        self._suggestions[connection] = tuple(
            f"{model.id}{SEPARATOR}{self._known(connection, model.id)}" for model in models
        )
        return len(models)

    def detect(self, model: str) -> Facts:
        """The limits that a call would go by, and the price that it would be booked at."""
        provider, _, model_id = model.partition("/")
        connection = self._session.settings.connection(provider)
        known = self._known(connection, model_id)
        wire = self._session.settings.model_facts.get(model, {}).get("wire")
        profile = block_on(lambda: connection.inspect(model_id, wire))
        return Facts(known.price, profile.window or known.window, profile.max_output or known.max_output)

    def _known(self, connection: Connection, model_id: str) -> Facts:
        listed = self._listed.get((connection, model_id), ModelInfo(model_id))
        window, max_output = listed.window, listed.max_output
        with suppress(LLMError):  # a cloud's model whose wire is not known is still worth listing
            profile = connection.profile(model_id, None)
            window, max_output = window or profile.window, max_output or profile.max_output
        card = self._session.rate_card(f"{connection.name}/{model_id}")
        return Facts(
            (card.tiers[0].input, card.tiers[0].output) if card else listed.price, window, max_output
        )
