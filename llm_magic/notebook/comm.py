"""Sends this kernel's spend to the JupyterLab extension. labextension/src/messages.ts is the other half.

Neither side ever opens the comm, since a side that does not know a comm reports an error when the other
opens it, but drops its messages in silence. The kernel broadcasts, and the extension listens. So it does not
matter which starts first, or whether there is an extension, and no request has to wait for a running cell.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from llm_magic.core.money import counted, dollars, partly_known
from llm_magic.notebook.refresher import Refresher
from llm_magic.session.budget import Budget

if TYPE_CHECKING:
    from llm_magic.session.session import Session
    from llm_magic.session.totals import Totals
    from llm_magic.store import records

TARGET = "llm_magic.spend"
MAX_RECENT = 20
MAX_GROUPS = 30
# A page that is reloaded during a long cell cannot ask, so it is told this often.
REPEAT_SECONDS = 5.0


class Group(TypedDict):
    name: str
    calls: str
    cost: str
    share: float


class Call(TypedDict):
    time: float
    layer: str
    model: str
    tokens: str
    cost: str
    outcome: Literal["answered", "replayed", "failed"]
    cell: str | None


class Spend(TypedDict):
    target: str
    paid: str
    cap: str | None
    used: float | None
    unpriced: str | None
    phases: list[Group]
    models: list[Group]
    recent: list[Call]


@functools.cache
def serve(shell: Any) -> None:
    """Start broadcasting, once, if the shell belongs to a kernel."""
    if hasattr(shell, "kernel"):
        _Broadcast(shell)


class _Broadcast:
    def __init__(self, shell: Any) -> None:
        import comm

        self._comm = comm.create_comm(target_name=TARGET, primary=False)
        comm.get_comm_manager().register_comm(self._comm)
        self._refresher = Refresher(self._refresh)
        self._session: Session | None = None
        self._totals: Totals | None = None
        self._sent_at = 0.0
        self._cell_is_running = True
        self._comm.on_msg(lambda _: self._changed())
        shell.events.register("pre_run_cell", lambda _: self._note_cell(True))
        shell.events.register("post_run_cell", lambda _: self._note_cell(False))
        self._changed()

    def _changed(self) -> None:
        self._is_stale = True
        self._refresher.request()

    def _note_cell(self, is_running: bool) -> None:
        self._cell_is_running = is_running
        self._refresher.request()

    def _refresh(self) -> None:
        if self._cell_is_running:
            self._refresher.request()
        self._follow_session()
        has_calls = self._totals is not None and bool(self._totals.contexts)
        if self._is_stale or (has_calls and time.monotonic() > self._sent_at + REPEAT_SECONDS):
            self._is_stale, self._sent_at = False, time.monotonic()
            self._comm.send(dict(_spend(self._session.budget if self._session else Budget(), self._totals)))

    def _follow_session(self) -> None:
        """Wait for a cell to start the session.

        Starting it here would fix its folders too soon, and its imports could collide with the user's.
        """
        started = getattr(sys.modules.get("llm_magic.session.session"), "started", None)
        session = started and started()
        if session and session is not self._session:
            from llm_magic.session.totals import Totals

            self._session, self._totals = session, Totals(session.store.database, session.ledger.kernel)
            session.subscribe("spend", self._changed)
            session.subscribe("settings", self._changed)
            self._is_stale = True


def _spend(budget: Budget, totals: "Totals | None") -> Spend:
    if totals:
        totals.update()
    cap, paid, unpriced = budget.cap, budget.spent, budget.unpriced
    return Spend(
        target=TARGET,
        paid=partly_known(paid, unpriced),
        cap=None if cap is None else dollars(cap),
        used=None if cap is None else min(paid / cap, 1.0) if cap else 1.0,
        unpriced=f"No price is known for {counted(unpriced, 'call')}. Set one with %llm price."
        if unpriced
        else None,
        phases=_groups(totals, lambda context: context.phase) if totals else [],
        models=_groups(totals, _model) if totals else [],
        recent=[_call(totals.contexts[c.context], c) for c in totals.recent(MAX_RECENT)] if totals else [],
    )


def _groups(totals: "Totals", label: "Callable[[records.Context], str]") -> list[Group]:
    """The dearest first. Those past the limit are summed up in the last line."""
    groups = [(name, total) for name, total in totals.by(label).items() if total.calls]
    groups.sort(key=lambda group: -group[1].cost)
    if len(groups) > MAX_GROUPS:
        (_, rest), *others = groups[MAX_GROUPS - 1 :]
        for _, total in others:
            rest.add(total)
        groups[MAX_GROUPS - 1 :] = [(f"{len(others) + 1:,} more", rest)]
    whole = sum(total.cost for _, total in groups)
    return [
        Group(
            name=name,
            calls=counted(total.calls, "call"),
            cost=partly_known(total.cost, total.unpriced),
            share=total.cost / whole if whole else 0.0,
        )
        for name, total in groups
    ]


def _call(context: "records.Context", call: "records.Call") -> Call:
    counts = (call.input_tokens, call.output_tokens)
    is_estimate = call.guessed_input is not None and call.cost is not None
    return Call(
        time=call.time,
        layer=context.layer,
        model=_model(context),
        tokens="{} in, {} out".format(*("?" if count is None else f"{count:,}" for count in counts)),
        cost="~" * is_estimate + dollars(call.cost),
        outcome="failed" if call.error else "replayed" if call.replayed else "answered",
        cell=context.cell,
    )


def _model(context: "records.Context") -> str:
    return f"{context.provider}/{context.model}"
