"""llm_magic.toml, which may come from someone else's repository, and .env."""

import hashlib
import io
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import platformdirs

from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers import validate
from llm_magic.core.errors import ConfigError, suggest
from llm_magic.core.messages import Json
from llm_magic.session.options import checked, given
from llm_magic.session.settings import MODEL_FACTS, Provider, Settings, Standing, sensitive
from llm_magic.store.store import Store

FILE_NAME = "llm_magic.toml"
FORMAT_VERSION = 1
KEY_PREFIX = "LLM_MAGIC_"
MAX_FILE_BYTES = 2**20
_TABLES = ("providers", "models", "layers")


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than 1 MiB, the limit for a settings file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


class DotEnv:
    """Keys from the environment, else from .env. It never changes the environment."""

    def __init__(self, folder: Path) -> None:
        self._path = os.path.join(folder, ".env")
        self._read_at: tuple[int, int] | None = None
        self._values: dict[str, str | None] = {}

    def get(self, name: str) -> str | None:
        if value := os.environ.get(name):
            return value
        if not os.path.isfile(self._path):
            return None
        status = os.stat(self._path)
        if (status.st_mtime_ns, status.st_size) != self._read_at:
            from dotenv import dotenv_values

            # With interpolation, a file could pass off one variable's secret as another's.
            values = dotenv_values(stream=io.StringIO(_read(Path(self._path))), interpolate=False)
            self._values = {variable.upper(): value for variable, value in values.items()}
            self._read_at = (status.st_mtime_ns, status.st_size)
        return self._values.get(name.upper())


class SettingsFiles:
    def __init__(self, folder: Path, store: Store) -> None:
        home = os.environ.get("LLM_MAGIC_HOME") or platformdirs.user_config_dir("llm_magic")
        self.user_file = Path(home).expanduser().absolute() / FILE_NAME
        self._folder = folder
        self._store = store

    def project_file(self) -> Path | None:
        candidates = (folder / FILE_NAME for folder in (self._folder, *self._folder.parents))
        return next((path for path in candidates if path.is_file() and path != self.user_file), None)

    def load(self, settings: Settings) -> None:
        files = {
            path: _parse(path) for path in (self.user_file, self.project_file()) if path and path.is_file()
        }
        for path, tables in files.items():
            for name, config in _providers(path, tables).items():
                with _at(path, f"providers.{name}"):
                    settings.put_provider(name, Provider(config, self._standing(path, name, config)))
        for path, tables in files.items():
            for name, values in tables["models"].items():
                with _at(path, f'models."{name}"'):
                    _refuse_unknown(values, MODEL_FACTS)
                    settings.set_model_facts(name, values)
            # `default` goes first, since another layer's limits may be for the model that it inherits.
            for name in sorted(tables["layers"], key=lambda name: name.lower() != "default"):
                with _at(path, f"layers.{name}"):
                    settings.set_layer(
                        "default" if name.lower() == "default" else name, tables["layers"][name]
                    )

    def _standing(self, path: Path, name: str, config: ProviderConfig) -> Standing:
        if path == self.user_file or not sensitive(config):
            return "own"
        standing: Standing = self._store.fact(_trust_key(path, name, config)) or "untrusted"
        return standing

    def trust(self, settings: Settings) -> list[tuple[str, str, Any]]:
        """Accept the project file's addresses and TLS settings as they are now, and list them."""
        path = self.project_file()
        if path is None:
            raise ConfigError(f"There is no {FILE_NAME} in {self._folder} or above it, so nothing to trust.")
        shown = []
        for name, config in _providers(path, _parse(path)).items():
            if self._standing(path, name, config) == "untrusted":
                self._store.learn(_trust_key(path, name, config), "trusted")
            current = settings.providers.get(name)
            if current is None or current.standing != "own":
                key = current.key if current and current.config == config else None
                settings.put_provider(name, Provider(config, self._standing(path, name, config), key))
            shown += [(name, field, value) for field, value in sensitive(config).items()]
        return shown

    def save(self, settings: Settings, *, user: bool = False) -> Path:
        import tomlkit

        path = self.user_file if user else self.project_file() or self._folder / FILE_NAME
        for name, provider in settings.providers.items():
            with _at(path, f"providers.{name}"):
                _refuse_secrets(provider.config)
                if user and provider.standing != "own":
                    raise ConfigError(
                        "It comes from a project's file. Define it yourself to use it everywhere."
                    )
        facts = {m: {k: v for k, v in values.items() if v} for m, values in settings.model_facts.items()}
        known = set(settings.provider_names())
        tables = {
            "providers": {name: given(provider.config) for name, provider in settings.providers.items()},
            "models": {m: values for m, values in facts.items() if values and m.partition("/")[0] in known},
            "layers": {name: settings.own_values(name) for name in settings.layers},
        }
        try:
            document = tomlkit.parse(_read(path)) if path.exists() else tomlkit.document()
            tables = {title: table for title, table in msgspec.to_builtins(tables).items() if table}
            _update(document, {"version": FORMAT_VERSION, **tables})
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{FILE_NAME}.{os.getpid()}")
            draft.write_text(tomlkit.dumps(document), encoding="utf-8")
            draft.replace(path)
        except (OSError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot save {path}: {error}") from None
        for name, provider in settings.providers.items():
            # Saving does not vouch for what came from someone else's file.
            if provider.standing != "untrusted":
                self._store.learn(_trust_key(path, name, provider.config), provider.standing)
        return path


def _update(table: Any, values: Json) -> None:
    """Make a TOML table equal `values`, touching only what differs, so that comments stay."""
    for name in [name for name in table if name not in values]:
        del table[name]
    for name, value in values.items():
        if isinstance(value, dict) and isinstance(table.get(name), dict):
            _update(table[name], value)
        elif name not in table or table[name] != value:
            table[name] = value


def _trust_key(path: Path, name: str, config: ProviderConfig) -> str:
    fields = sensitive(config)
    if config.ca_cert and os.path.isfile(config.ca_cert):
        fields["ca_cert"] = Path(config.ca_cert).read_bytes()
    digest = hashlib.sha256(msgspec.json.encode([str(path), name, config.kind, fields]))
    return f"trust {digest.hexdigest()}"


@contextmanager
def _at(path: Path, table: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}, {f'[{table}]' if table else 'top level'}: {error}") from None


def _parse(path: Path) -> dict[str, dict[str, Json]]:
    try:
        document = _plain_names(tomllib.loads(_read(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    with _at(path, ""):
        _refuse_unknown(document, ("version", *_TABLES))
        if str(document.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise ConfigError(f"This release reads `version = {FORMAT_VERSION}`. Upgrade llm-magic.")
    tables = {title: document.get(title, {}) for title in _TABLES}
    for title, entries in tables.items():
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise ConfigError(f"{path}, [{title}]: each entry is a table of its own, such as [{title}.NAME].")
        for name, entry in entries.items():
            with _at(path, f"{title}.{name}"):
                entries[name] = _plain_names(entry)
    return tables


def _plain_names(table: Json) -> Json:
    plain = {name.lower().replace("-", "_"): value for name, value in table.items()}
    if len(plain) < len(table):
        raise ConfigError("One setting is given twice, in different spellings. Keep one.")
    return plain


def _refuse_unknown(table: Json, known: tuple[str, ...]) -> None:
    for name in table:
        if name not in known:
            raise ConfigError(f"`{name}` is not a setting here.{suggest(name, known)}")


def _providers(path: Path, tables: dict[str, dict[str, Json]]) -> dict[str, ProviderConfig]:
    configs = {}
    for name, values in tables["providers"].items():
        with _at(path, f"providers.{name}"):
            if "api_key" in values:
                raise ConfigError(
                    f'This file never holds a key. Name a variable: key_env = "{KEY_PREFIX}KEY".'
                )
            config = checked(ProviderConfig, {**values, "kind": str(values.get("kind", name)).lower()})
            _refuse_secrets(config)
            validate(name, config)
            configs[name] = config
    return configs


def _refuse_secrets(config: ProviderConfig) -> None:
    if config.key_env and not config.key_env.startswith(KEY_PREFIX):
        raise ConfigError(f"In this file, `key_env` must start with {KEY_PREFIX}. Rename the variable.")
    try:
        address = urlsplit(config.base_url or "")
    except ValueError:
        return  # `validate` says what is wrong with it
    if (
        address.username
        or address.password
        or "key=" in address.query.lower()
        or "token=" in address.query.lower()
    ):
        raise ConfigError("`base_url` holds a credential, and this file never does. Use `key_env` for it.")
