"""The lists of models that hosts give, page by page."""

from collections.abc import AsyncIterator, Awaitable, Callable
from math import isfinite
from typing import Any
from urllib.parse import quote

from llm_magic.adapters.address import Address
from llm_magic.adapters.providers.connection import ModelInfo, Price
from llm_magic.adapters.providers.routes import version
from llm_magic.core.errors import BrokenResponse
from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

MAX_PAGES = 100
Fetch = Callable[[str], Awaitable[Json]]


def count(*values: Any) -> int | None:
    """The first value that can be a number of tokens. Servers put all sorts in these fields."""
    return next((int(v) for v in values if type(v) in (int, float) and 1 <= v < 2**40), None)


def inner(record: Json, key: str) -> Json:
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def records(page: Json, key: str, id_key: str) -> list[Json]:
    """The entries of a list that have an id."""
    entries = page.get(key)
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get(id_key), str)]


def per_million(per_input_token: Any, per_output_token: Any) -> Price | None:
    try:
        price = round(float(per_input_token) * 1e6, 9), round(float(per_output_token) * 1e6, 9)
    except (TypeError, ValueError):
        return None
    return price if min(price) >= 0 and isfinite(sum(price)) else None  # OpenRouter has -1 for "it varies"


async def pages(
    fetch: Fetch, address: Address, path: str, query: str, parameter: str, cursor_key: str
) -> AsyncIterator[Json]:
    after = ""
    for _ in range(MAX_PAGES):
        page = await fetch(address.join(path, "&".join(filter(None, (query, after)))))
        yield page
        if not page.get(cursor_key) or page.get("has_more") is False:
            return
        after = f"{parameter}={quote(str(page[cursor_key]), '')}"
    raise BrokenResponse(f"The list of models does not end within {MAX_PAGES} pages.")


def _openai_model(entry: Json) -> ModelInfo:
    """OpenAI's entry, with what vLLM, OpenRouter, Groq, Mistral and Anthropic add to it."""
    windows = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")
    pricing = inner(entry, "pricing")
    return ModelInfo(
        entry["id"],
        count(*map(entry.get, windows)),
        count(
            inner(entry, "top_provider").get("max_completion_tokens"),
            entry.get("max_completion_tokens"),
            entry.get("max_tokens"),
        ),
        per_million(pricing.get("prompt"), pricing.get("completion")),
    )


async def list_models(
    fetch: Fetch, address: Address, wire: WireName, prefix: str = "", query: str = ""
) -> list[ModelInfo]:
    path = f"{prefix}{version(address, wire)}/models"
    if wire == "ollama":
        tags = await fetch(address.join("/api/tags"))
        return [ModelInfo(entry["name"]) for entry in records(tags, "models", "name")]
    if wire == "google":
        return [
            ModelInfo(
                entry["name"].removeprefix("models/"),
                count(entry.get("inputTokenLimit")),
                count(entry.get("outputTokenLimit")),
            )
            async for page in pages(fetch, address, path, "pageSize=1000", "pageToken", "nextPageToken")
            for entry in records(page, "models", "name")
            if "generateContent" in str(entry.get("supportedGenerationMethods", "generateContent"))
        ]
    query, parameter = ("limit=1000", "after_id") if wire == "anthropic" else (query, "after")
    return [
        _openai_model(entry)
        async for page in pages(fetch, address, path, query, parameter, "last_id")
        for entry in records(page, "data", "id")
    ]
