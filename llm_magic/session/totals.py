"""This kernel's running totals, for live views. They need no pandas, and read each call once."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from llm_magic.store.database import Database
from llm_magic.store.records import Call, Context

_NEW_CALLS = "FROM calls WHERE context IN (SELECT id FROM contexts WHERE kernel = ?) AND number > ?"
_SUMS = (
    "context, min(number), max(number), count(*), total(cost), total(cost IS NULL), "
    "total(cost * (NOT replayed)), total(cost IS NULL AND NOT replayed)"
)


def latest(contexts: Iterable[Context]) -> set[int]:
    """The ids of those whose cell has not been run again since. Only they count towards `cost`."""
    # An experiment's runs are named after the run of the cell that started it, and are part of that one.
    runs = [(each, each.run.partition("/")[0]) for each in sorted(contexts, key=lambda each: each.started)]
    last = {(each.notebook, each.cell): run for each, run in runs}
    return {each.id for each, run in runs if each.cell is None or run == last[each.notebook, each.cell]}


class Total(Struct):
    """As in `usage(by=...)`. An amount is its known part, beside the number of calls with no price."""

    calls: int = 0
    cost: float = 0.0
    unpriced: int = 0
    paid: float = 0.0
    unpriced_paid: int = 0

    def add(self, other: "Total", *, is_latest: bool = True) -> None:
        self.paid += other.paid
        self.unpriced_paid += other.unpriced_paid
        if is_latest:
            self.calls += other.calls
            self.cost += other.cost
            self.unpriced += other.unpriced


class Totals:
    """For one thread."""

    def __init__(self, database: Database, kernel: str) -> None:
        self._database, self._kernel = database, kernel
        self.contexts: dict[int, Context] = {}
        self._totals: dict[int, Total] = {}
        self._read_to = -1

    def update(self) -> None:
        read_to: dict[int, int] = {}
        sql = f"SELECT {_SUMS} {_NEW_CALLS} GROUP BY context"
        for context, first, last, *sums in self._database.query(sql, [self._kernel, self._read_to]):
            # Rows that were written while the query ran come twice.
            if first > read_to.get(context, -1):
                calls, cost, unpriced, paid, unpriced_paid = sums
                total = Total(calls, cost, int(unpriced), paid, int(unpriced_paid))
                self._totals.setdefault(context, Total()).add(total)
                read_to[context] = last
        self._read_to = max([self._read_to, *read_to.values()])
        if self._totals.keys() - self.contexts.keys():
            rows = self._database.query("SELECT * FROM contexts WHERE kernel = ?", [self._kernel])
            self.contexts = {row[0]: Context(*row) for row in rows}

    def by(self, label: Callable[[Context], str]) -> dict[str, Total]:
        counted = latest(self.contexts.values())
        groups: dict[str, Total] = {}
        for context, total in self._totals.items():
            groups.setdefault(label(self.contexts[context]), Total()).add(total, is_latest=context in counted)
        return groups

    def recent(self, count: int) -> list[Call]:
        """The last calls that the totals include, newest first."""
        limits = [self._kernel, self._read_to - count, self._read_to]
        rows = self._database.query(f"SELECT * {_NEW_CALLS} AND number <= ?", limits)
        return sorted({Call(*row) for row in rows}, key=lambda call: -call.number)
