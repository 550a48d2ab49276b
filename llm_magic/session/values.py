"""Writes a notebook value into a prompt so that it keeps its meaning, and is never shortened."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from llm_magic.core.classes import is_a
from llm_magic.core.errors import InputError
from llm_magic.core.messages import Detail, Image, Part, Text
from llm_magic.session.images import Images, is_image

Piece = str | Image
# How Python writes an object that says nothing of itself, such as a generator or a group-by.
_ADDRESS = re.compile(r"\A<.* at 0x[0-9a-fA-F]+>\Z")


class HasText:
    """A value that goes into a prompt as its text."""

    __slots__ = ()
    text: str


def pieces(value: Any, images: Images, detail: Detail | None) -> list[Piece]:
    if isinstance(value, str):
        return [value]
    if is_image(value):
        return [Image(images.add(value), detail)]
    if isinstance(value, list | tuple) and any(is_image(item) for item in value):
        return [piece for item in value for piece in pieces(item, images, detail)]
    return [as_text(value)]


def content(items: Iterable[Piece]) -> str | tuple[Part, ...]:
    """Neighbouring texts are joined, and a prompt of text alone is a plain string."""
    parts: list[Part] = []
    run: list[str] = []
    for item in items:
        if isinstance(item, str):
            run.append(item)
            continue
        if (text := "".join(run)).strip():
            parts.append(Text(text))
        run = []
        parts.append(item)
    text = "".join(run)
    if not parts:
        return text
    return (*parts, Text(text)) if text.strip() else tuple(parts)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, HasText):
        return value.text
    value = _as_pandas(value)
    if is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series"):
        labelled = not _has_plain_index(value)
        table = value.rename("value") if value.ndim == 1 and value.name is None else value
        return str(_whole_cells(table).to_csv(index=labelled, lineterminator="\n")).removesuffix("\n")
    if (
        isinstance(value, Mapping | list | tuple | set | frozenset | msgspec.Struct)
        or dataclasses.is_dataclass(value)
        or hasattr(value, "model_dump")
        or hasattr(value, "to_plotly_json")
        or getattr(value, "ndim", 0) > 0
    ):
        try:
            return msgspec.json.format(msgspec.json.encode(plain(value)), indent=0).decode()
        except RecursionError:
            raise InputError("A value is nested too deeply to send, or contains itself.") from None
    return _own_text(value)


def _own_text(value: Any) -> str:
    text = str(value)
    if inspect.isroutine(value) or _ADDRESS.search(text):
        raise InputError(
            f"A {type(value).__name__} has no text to send. Call it, or make a list or a frame of it first."
        )
    return text


def _has_plain_index(table: Any) -> bool:
    index = table.index
    return index.name is None and is_a(index, "pandas", "RangeIndex") and (index.start, index.step) == (0, 1)


def _whole_cells(table: Any) -> Any:
    """CSV writes an array inside a cell as its shortened repr."""
    frame = table.to_frame() if table.ndim == 1 else table.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype == "object" and any(getattr(cell, "ndim", 0) for cell in frame.iloc[:, position]):
            cells = [as_text(cell) if getattr(cell, "ndim", 0) else cell for cell in frame.iloc[:, position]]
            frame.isetitem(position, cells)
        elif dtype == "float64":  # Python writes the same digits as numpy, several times as fast
            frame.isetitem(position, frame.iloc[:, position].astype(object))
    return frame


def _as_pandas(value: Any) -> Any:
    if is_a(value, "pandas.io.formats.style", "Styler"):
        return value.data
    if hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None:
        raise InputError("A Dask collection has no values yet. Send `.compute()` or `.head()` of it.")
    if type(value).__module__.partition(".")[0] in ("polars", "pyarrow") and hasattr(value, "to_pandas"):
        return value.to_pandas()
    return value


def plain(value: Any) -> Any:
    """JSON-ready data, whatever numpy, pandas or pydantic objects it holds."""
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if isinstance(value, HasText):
        return value.text
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        # A set's order changes between kernels, and the prompt must not.
        return sorted((plain(item) for item in value), key=str)
    value = _as_pandas(value)
    if is_a(value, "pandas", "DataFrame"):
        flat = value if _has_plain_index(value) else value.reset_index(allow_duplicates=True)
        if not flat.columns.is_unique:
            return as_text(value)
        return plain(flat.to_dict("records"))
    if is_a(value, "pandas", "Series") and not _has_plain_index(value):
        return plain(value.to_dict()) if value.index.is_unique else as_text(value)
    if is_a(value, "numpy", "datetime64") or getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        return value.astype(str).tolist()  # `tolist` alone gives nanoseconds
    for method in ("tolist", "model_dump", "to_plotly_json", "to_numpy", "toarray"):
        if hasattr(value, method) and not isinstance(value, type):
            return plain(getattr(value, method)())
    if dataclasses.is_dataclass(value) or isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value, enc_hook=plain, str_keys=True)
    if is_a(value, "PIL.Image", "Image") or is_a(value, "matplotlib.artist", "Artist"):
        raise InputError("An image cannot go inside JSON. Give it a field of its own, or attach it.")
    return None if is_a(value, "pandas.api.typing", "NAType") else _own_text(value)


def summary(value: Any) -> str:
    """A value's type and size. Notebooks get shared, so never the value."""
    kind = type(value).__name__
    if isinstance(value, str | HasText):
        return f"{kind}, {len(as_text(value)):,} characters"
    if is_image(value):
        return f"{kind}, image"
    if shape := getattr(value, "shape", None):
        return f"{kind}, {' × '.join(f'{size:,}' for size in shape)}"  # noqa: RUF001
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        return f"{kind}, {len(value):,} items"
    return kind
