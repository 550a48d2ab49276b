"""Which key a provider may use."""

from collections.abc import Callable

from msgspec import Struct

from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers.kinds import KINDS
from llm_magic.core.errors import ConfigError


class Credentials(Struct, frozen=True):
    # Given by the user for this very provider.
    key: str | None
    # Reads a variable that holds a key. Addresses never come through it.
    getenv: Callable[[str], str | None]
    # Conventional key variables and the machine's cloud credentials may be used.
    ambient: bool

    def __repr__(self) -> str:
        return f"Credentials(ambient={self.ambient})"


class KeyFinder:
    """Looks afresh each time, so that a key that is set or changed later needs no restart."""

    def __init__(self, name: str, config: ProviderConfig, credentials: Credentials) -> None:
        self._name = name
        self._credentials = credentials
        self._given = (credentials.key or "").strip()
        # A conventional key belongs to the kind's own address, and goes to no other.
        conventional = KINDS[config.kind].key_envs if credentials.ambient and not config.base_url else ()
        self._variables = (config.key_env,) if config.key_env else conventional

    def source(self) -> str | None:
        return self._find()[1]

    def document(self) -> str | None:
        """The key, where it is a JSON document, as a service account's is."""
        key = self._find()[0]
        return key if key and key.startswith("{") else None

    def key(self) -> str | None:
        key, source = self._find()
        if key and not (key.isascii() and key.isprintable()):
            del key  # a verbose traceback shows local variables
            raise ConfigError(
                f"The key of provider `{self._name}` ({source}) holds a line break or another character"
                " that no key has. Copy it again."
            )
        return key

    def missing(self) -> ConfigError:
        if self._variables:
            fix = f"Set {' or '.join(self._variables)} in the environment or in .env, or give it `api_key`."
        else:
            fix = "It has its own address, so it gets only its own key: give it `api_key` or `key_env`."
        return ConfigError(f"Provider `{self._name}` has no key. {fix}")

    def _find(self) -> tuple[str | None, str | None]:
        if self._given:
            return self._given, "given in this kernel"
        for variable in self._variables:
            if key := (self._credentials.getenv(variable) or "").strip():
                return key, variable
        return None, None
