"""A DataFrame that shows money readably, and whose text is never typeset as maths."""

import html
import math
from typing import Any, Self

import pandas as pd

from llm_magic.core.money import dollars

_MONEY_WORDS = {"cost", "paid", "price"}


class Frame(pd.DataFrame):
    """The values are plain numbers. `note` is shown under this table, and under none made from it."""

    note = ""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _is_money(self, column: object) -> bool:
        return isinstance(column, str) and not _MONEY_WORDS.isdisjoint(column.split("_"))

    def noted(self, *sentences: str) -> Self:
        self.note = " ".join(filter(None, sentences))
        return self

    def _shown(self) -> pd.DataFrame:
        """Money as text, for the rows at either end: those are all that a display shows."""
        shown = pd.DataFrame(self, copy=False).copy(deep=False)
        reach = pd.get_option("display.max_rows") or len(self)
        for position, (name, dtype) in enumerate(zip(self.columns, self.dtypes, strict=True)):
            if self._is_money(name) and dtype == "float64":
                values = self.iloc[:, position].to_numpy()
                texts = values.astype(object)
                for ends in (slice(None, reach), slice(-reach, None)):
                    texts[ends] = ["NaN" if math.isnan(value) else dollars(value) for value in values[ends]]
                shown.isetitem(position, texts)
        return shown

    def __repr__(self) -> str:
        return "\n".join(filter(None, [repr(self._shown()), self.note]))

    def _repr_html_(self) -> str | None:
        shown: Any = self._shown()
        if (table := shown._repr_html_()) is None:
            return None
        note = f'<p style="opacity:.75">{html.escape(self.note)}</p>' if self.note else ""
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{note}</div>'


class Result(Frame):
    """A frame with methods of its own, such as `chart`, which its filtered and sorted copies keep."""

    # Whatever those methods need beyond the table.
    _details: Any = None
    _metadata = ["_details"]  # noqa: RUF012


class Answers(Frame):
    """Its columns are named by the user, whose `price` need not be in dollars."""

    def _is_money(self, column: object) -> bool:
        return column == "llm_cost"
