"""Providers, layers and models, as frames."""

import asyncio
import time
from typing import Any

import pandas as pd

from llm_magic.adapters.providers import Connection, ModelInfo
from llm_magic.core.errors import LLMError
from llm_magic.experiments.frames import Frame
from llm_magic.session.loop import block_on
from llm_magic.session.options import Price
from llm_magic.session.prices import RateCard
from llm_magic.session.session import current


def _prices(card: RateCard | None) -> dict[str, float]:
    rates = card.tiers[0] if card else None
    return {name + "_price": getattr(rates, name, float("nan")) for name in ("input", "output")}


def providers() -> pd.DataFrame:
    """Every provider, with its address and where its key comes from."""
    settings = current().settings
    rows = {}
    for name in settings.provider_names():
        provider = settings.provider(name)
        untrusted = provider.standing == "untrusted"
        connection = settings.described(name) if untrusted else settings.connection(name)
        warnings = ["not trusted yet: run %llm trust"] * untrusted
        warnings += ["certificate checks are OFF"] * (not provider.config.verify)
        rows[name] = {
            "kind": provider.config.kind,
            "address": connection.display_address,
            "key": connection.key_source() or "",
            "warning": "; ".join(warnings),
        }
    return Frame.from_dict(rows, orient="index").rename_axis("provider")


def layers() -> pd.DataFrame:
    """Each layer's settings in force, inherited ones included. Prices are USD per million tokens."""
    settings = current().settings
    rows = {}
    for name in settings.layers:
        resolved = settings.resolve(name)[1]
        model = str(resolved.model)
        shown = {
            option: getattr(resolved, option) for option in resolved.__struct_fields__ if option != "price"
        }
        rows[name] = {"model": model, "phase": resolved.phase, **_prices(current().rate_card(model))} | shown
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("layer")
    unset = [name for name in frame.columns[4:] if frame[name].isna().all()]
    result = Frame(frame.drop(columns=unset))
    return result.noted(settings.automatic_note("default") or "", *_unverified())


def _unverified() -> list[str]:
    providers = current().settings.providers.items()
    return [f"Certificate checks are OFF for `{name}`." for name, each in providers if not each.config.verify]


def _in_use() -> list[str]:
    """The providers that the user defined, gave to a layer, or has a key for."""
    settings = current().settings
    names = [
        *settings.providers,
        *(str(settings.resolve(n)[1].model).partition("/")[0] for n in settings.layers),
    ]
    return list(dict.fromkeys(names + settings.with_keys()))


def models(provider: str | None = None) -> pd.DataFrame:
    """The models that a provider lists now, or those of all the providers in use."""
    settings = current().settings
    rows: dict[str, dict[str, Any]] = {}
    faults = []
    for name in [provider] if provider else _in_use():
        try:
            connection = settings.connection(name)
            listed = block_on(connection.models)
        except LLMError as error:
            if provider:
                raise
            faults.append(str(error))
            continue
        rows |= {f"{name}/{model.id}": _model_row(connection, model) for model in listed}
    columns = ["window", "max_output", "input_price", "output_price"]
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="model"), columns=columns)
    frame = Frame(
        table.astype({"window": "Int64", "max_output": "Int64", "input_price": float, "output_price": float})
    )
    return frame.noted("Prices are USD per million tokens.", *faults, *_unverified())


def _model_row(connection: Connection, model: ModelInfo) -> dict[str, Any]:
    profile = connection.profile(model.id, "openai-chat")  # limits are the same on any wire
    card = current().rate_card(f"{connection.name}/{model.id}") or (
        RateCard.of(Price(*model.price)) if model.price else None
    )
    return {
        "window": model.window or profile.window,
        "max_output": model.max_output or profile.max_output,
        **_prices(card),
    }


def test(provider: str | None = None) -> pd.DataFrame:
    """Check each connection in use, at no cost, and say what is wrong with it."""
    settings = current().settings
    names = [provider] if provider else _in_use()
    configs = [settings.provider(name).config for name in names]

    async def check(name: str) -> tuple[bool, str, float]:
        started = time.perf_counter()
        try:
            ok, detail = True, await settings.connection(name).check()
        except LLMError as error:
            ok, detail = False, str(error)
        return ok, detail, round(time.perf_counter() - started, 2)

    async def check_all() -> list[tuple[bool, str, float]]:
        return await asyncio.gather(*map(check, names))

    frame = Frame(
        block_on(check_all), index=pd.Index(names, name="provider"), columns=["ok", "detail", "seconds"]
    )
    frame["warning"] = ["" if config.verify else "certificate checks are OFF" for config in configs]
    # A table shortens long cells, and what is wrong has to be read whole.
    frame.note = " ".join(frame.loc[~frame["ok"], "detail"])
    return frame


def trust() -> pd.DataFrame:
    """Accept the addresses and TLS settings in llm_magic.toml as they are now, and list them."""
    session = current()
    rows = session.files.trust(session.settings)
    frame = Frame(rows, columns=["provider", "setting", "value"])
    listed = "; ".join(f"{name}: {field} = {value}" for name, field, value in rows if field != "ca_cert")
    frame.note = f"Trusted {session.files.project_file()} until one of these changes. {listed}"
    return frame
