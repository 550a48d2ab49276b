"""Fills a prompt from each row of a table, and finds the rows that ask the same thing."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from llm_magic.core.errors import InputError
from llm_magic.core.messages import Part
from llm_magic.session.fields import Namespace, evaluate, formatted, is_variable, resolved, unknown_name
from llm_magic.session.template import Field, Template, names_in, parse
from llm_magic.session.values import Piece, content, summary

# What a list or a Series with no name is called in a prompt.
ITEM = "item"


class RowFault(Struct, frozen=True):
    message: str


Filling = str | tuple[Piece, ...] | RowFault


def as_table(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return data.to_frame(ITEM if data.name is None else data.name)
    if hasattr(data, "to_pandas"):
        return as_table(data.to_pandas())
    if isinstance(data, str | bytes | Mapping | set) or not hasattr(data, "__iter__"):
        raise InputError(f"`each` takes a DataFrame, a Series or a list, not a {type(data).__name__}.")
    items = list(data)
    if items and all(isinstance(item, Mapping) for item in items):
        return pd.DataFrame(items, dtype=object)
    return pd.Series(items, dtype=object).to_frame(ITEM)


def column_label(name: Any) -> str:
    return ".".join(str(level) for level in name if level != "") if isinstance(name, tuple) else str(name)


class Columns:
    """A table's columns and named index levels, by the names that a prompt uses."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(table.columns):
            self._positions.setdefault(column_label(name), []).append(position)
        self._levels = {str(name): level for level, name in enumerate(table.index.names) if name is not None}

    def names(self) -> list[str]:
        return list(self._positions | self._levels)

    def alias(self, name: str) -> None:
        self._positions.setdefault(name, [0])

    def __getitem__(self, name: str) -> "pd.Series[Any]":
        if name not in self._positions:
            return self._table.index.get_level_values(self._levels[name]).to_series(index=self._table.index)
        if len(self._positions[name]) > 1:
            raise InputError(
                f"{len(self._positions[name])} columns are named `{name}`. Rename or drop all but one."
            )
        return self._table.iloc[:, self._positions[name][0]]


class RowPrompts:
    """`variables` is None for a prompt from Python, which may hold data and so is never evaluated."""

    def __init__(
        self,
        data: Any,
        text: str,
        variables: Namespace | None,
        pieces: Callable[[Any], list[Piece]],
        ending: list[Piece],
        limit: int | None,
    ) -> None:
        whole = as_table(data)
        self.table = whole if limit is None else whole.iloc[:limit]
        self.columns = Columns(self.table)
        self._pieces = pieces
        self._variables = dict(variables or {})
        template = parse(text)
        if not isinstance(data, pd.DataFrame) and self.table.shape[1] == 1:
            self._name_the_item(template)
        names = self.columns.names()
        template = (
            _columns_only(template, names) if variables is None else resolved(template, variables, names)
        )

        self.used: list[str] = []  # columns
        self.filled: dict[str, str] = {}  # the other fields, each with its type and size
        self._layout: list[Piece | int] = []  # fixed pieces, and for each row field its number
        fillings: list[list[Filling]] = []
        for item in template:
            if isinstance(item, str):
                self._layout.append(item)
            elif used := _columns_in(item, names):
                self._layout.append(len(fillings))
                fillings.append(self._fill(item, used))
                self.used += [name for name in used if name not in self.used]
            else:
                value = evaluate(item, self._variables)
                self.filled[item.expression] = summary(value)
                self._layout += pieces(formatted(item, value, self._variables))
        if not fillings:
            raise InputError(
                "The prompt uses no column, so every row would ask the same. Add a field such as "
                + ", ".join(f"{{{n}}}" if n.isidentifier() else f"{{`{n}`}}" for n in names[:5] or [ITEM])
                + "."
            )
        self._layout += ending
        is_text = all(isinstance(item, str | int) for item in self._layout) and all(
            isinstance(filling, str | RowFault) for column in fillings for filling in column
        )
        # For prompts of text alone, which most are.
        formats = (item.replace("%", "%%") if isinstance(item, str) else "%s" for item in self._layout)
        self._format = "".join(formats) if is_text else None
        numbers: dict[tuple[Filling, ...], int] = {}
        # For each row, the number of its prompt among the distinct ones.
        self.of_row = np.fromiter(
            (numbers.setdefault(row, len(numbers)) for row in zip(*fillings, strict=True)),
            np.int64,
            len(self.table),
        )
        self._distinct: list[tuple[Any, ...]] = list(numbers)

    def __len__(self) -> int:
        return len(self._distinct)

    def _name_the_item(self, template: Template) -> None:
        """A lone column goes by `item`, or by the one name in the prompt that means nothing else."""
        self.columns.alias(ITEM)
        bare = {item.expression for item in template if isinstance(item, Field) and item.is_name}
        unknown = [name for name in bare if not is_variable(name, self._variables)]
        if len(unknown) == 1 and list(self.table.columns) == [ITEM] and ITEM not in bare:
            self.columns.alias(unknown[0])

    def _fill(self, field: Field, used: list[str]) -> list[Filling]:
        series = [self.columns[name] for name in used]
        # float32's 0.1 is 0.10000000149 as a Python float.
        columns = [list(each.to_numpy()) if each.dtype == "float32" else each.tolist() for each in series]
        missing = {
            int(row): RowFault(f"`{name}` is missing in this row.")
            for name, each in zip(used, series, strict=True)
            for row in np.flatnonzero(each.isna())
        }
        is_column = used == [field.expression]
        if is_column and not field.spec and not field.conversion:
            return [
                value if type(value) is str else missing.get(row) or self._filling(value)
                for row, value in enumerate(columns[0])
            ]
        code = None if is_column or field.tree is None else compile(field.tree, "<field>", "eval")
        scope, fillings, faults = dict(self._variables), [], []
        for row, values in enumerate(zip(*columns, strict=True)):
            scope.update(zip(used, values, strict=True))
            try:
                fillings.append(
                    missing.get(row)
                    or self._filling(
                        formatted(field, values[0] if is_column else evaluate(field, scope, code), scope)
                    )
                )
            except InputError as error:
                fillings.append(RowFault(str(error)))
                faults.append(error)
        if faults and len(faults) + len(missing) == len(fillings):
            raise faults[0]  # the field is at fault, not the rows
        return fillings

    def _filling(self, value: Any) -> Filling:
        if value is None or (isinstance(value, float) and value != value):
            return RowFault("A field has no value in this row.")
        try:
            found = self._pieces(value)
        except InputError as error:
            return RowFault(str(error))
        return found[0] if len(found) == 1 and isinstance(found[0], str) else tuple(found)

    def content(self, number: int) -> str | tuple[Part, ...]:
        row = self._distinct[number]
        for filling in row:
            if type(filling) is RowFault:
                raise InputError(filling.message)
        prompt: str | tuple[Part, ...]
        if self._format is not None:
            prompt = self._format % row
        else:
            items = [row[item] if isinstance(item, int) else item for item in self._layout]
            prompt = content(
                piece for item in items for piece in (item if isinstance(item, tuple) else (item,))
            )
        if isinstance(prompt, str) and not prompt.strip():
            raise InputError("The prompt is empty for this row.")
        return prompt

    def shared_characters(self) -> int:
        """How much text every prompt begins with."""
        count = 0
        for item in self._layout:
            if isinstance(item, str):
                count += len(item)
            elif isinstance(item, int):
                values = {row[item] for row in self._distinct if not isinstance(row[item], RowFault)}
                if not values or not all(isinstance(value, str) for value in values):
                    break
                first, last = min(values), max(values)
                count += next(
                    (n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first)
                )
                if len(values) > 1:
                    break
        return count


def _columns_in(field: Field, names: list[str]) -> list[str]:
    return [field.expression] if field.expression in names else [n for n in names_in(field) if n in names]


def _columns_only(template: Template, names: list[str]) -> Template:
    kept: Template = []
    for item in template:
        if isinstance(item, Field) and item.expression not in names:
            if item.is_name and not item.may_be_css:
                raise unknown_name(item.expression, item, {}, names)
            if _columns_in(item, names):
                raise InputError(
                    f"In Python, `each` fills column names only, and {item.source} is an expression. "
                    "Put its values in a column first."
                )
            item = item.source
        kept.append(item)
    return kept
