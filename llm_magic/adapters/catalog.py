"""Which wire a model speaks, and what it accepts. The facts are in catalog.toml."""

import functools
import re
from pathlib import Path
from typing import Any, get_args

import msgspec

from llm_magic.adapters.profile import Profile
from llm_magic.core.errors import ConfigError
from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

# What hosts put around a model's id: a region and a maker before it, a date, version or tag after it.
_WRAPPING = r"^(?:[a-z-]+\.)+(?=[a-z])|(?:-\d{8}|-\d{4}-\d\d-\d\d|-latest)?(?:-v\d)?(?:[:@].*)?$"


class _Catalog:
    def __init__(self, data: Json) -> None:
        self.wires: dict[str, Json] = data["wires"]
        self.hosts: dict[str, Json] = data["hosts"]
        self.families: dict[str, Json] = {}
        for name, family in data["families"].items():
            self.families[name] = self._with_family(family)
        self.models: dict[str, Json] = {id: self._with_family(row) for id, row in data["models"].items()}
        self.short_forms = {id.removeprefix("claude-"): id for id in self.models if id.startswith("claude-")}
        aliases = {alias: id for id, row in self.models.items() for alias in row.get("aliases", ())}
        self.ids = {_key(name): id for name, id in (self.short_forms | aliases).items()}
        self.ids |= {_key(id): id for id in self.models}

    def _with_family(self, row: Json) -> Json:
        inherited = self.families[row["family"]] if "family" in row else {}
        hosts = inherited.get("hosts", {})
        own = {host: hosts.get(host, {}) | fields for host, fields in row.get("hosts", {}).items()}
        return inherited | {"match": None} | row | {"hosts": hosts | own}

    def row(self, model: str) -> Json:
        """By id or alias; then by the longest of those within a deployment's name; then by family."""
        key = _key(model)
        if key in self.ids:
            return self.models[self.ids[key]]
        # A number after an id makes it another version.
        within = [name for name in self.ids if name in key and re.search(rf"\b{name}\b(?!-\d\d?\b)", key)]
        if within:
            return self.models[self.ids[max(within, key=len)]]
        matching = (
            f for f in reversed(self.families.values()) if f["match"] and re.search(f["match"], model.lower())
        )
        return next(matching, {})


@functools.cache
def _catalog() -> _Catalog:
    import tomllib

    return _Catalog(tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")))


def _key(model: str) -> str:
    name = model.lower().rpartition("/")[2]
    return re.sub(_WRAPPING, "", name).replace(".", "-").replace("_", "-")


@functools.lru_cache(maxsize=1024)
def lookup(model: str, host: str, wire: WireName | None, default_wire: WireName | None) -> Profile:
    """The profile of a model on a kind of provider.

    `wire` is the user's choice. `default_wire` is the one that the host speaks, or None on a cloud
    that has several, where the model's family decides.
    """
    catalog = _catalog()
    row = catalog.row(model)
    on_host = row.get("hosts", {}).get(host, {})
    chosen = wire or on_host.get("wire") or default_wire or row.get("wire")
    if chosen is None:
        raise ConfigError(
            f"Cannot tell which wire `{model}` speaks on {host}. "
            f"Set `wire` to one of: {', '.join(get_args(WireName))}."
        )
    fields: dict[str, Any] = catalog.wires.get(chosen, {}) | row | catalog.hosts.get(host, {}) | on_host
    return msgspec.convert(fields | {"wire": chosen}, Profile)


def names(host: str) -> list[str]:
    """The ids of the current models that a kind of provider serves."""
    return [
        row["hosts"].get(host, {}).get("id", "{}").format(id)
        for id, row in _catalog().models.items()
        if host in row.get("listed_on", ()) and not row.get("retiring")
    ]


def canonical(model: str) -> str:
    """The id that a short form such as `sonnet-4-6` stands for. Any other name is left as it is."""
    return _catalog().short_forms.get(model, model)
