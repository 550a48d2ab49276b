"""Where calls come from: the notebook, the cell, this run of it, and the mix being tried."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct, field

from llm_magic.session.options import LayerOptions

# Starts the id of a cell that is known only by its text.
TEXT_CELL = "text-"


def new_id() -> str:
    return os.urandom(8).hex()


class Scope(Struct, kw_only=True):
    notebook: str | None = None
    cell: str | None = None
    run: str = field(default_factory=new_id)
    fresh: bool = False
    # An experiment's mix: its name, and what it lays over the user's layers.
    mix: str | None = None
    layers: dict[str, LayerOptions] = {}
    # Which repeat of an experiment this is. Each has its own stored answers.
    repeat: int = 0
    # The seconds that replayed calls would have taken, so that an experiment can show a fair time.
    time_saved: float = 0.0
    _timing: list[float] = []
    _reached: float = 0.0
    # What each distinct request of an experiment cost, whether it was sent now or by an earlier run.
    purchases: dict[tuple[bytes, int], float] | None = None
    # How often each request was asked in this run, and the numbers that failed calls gave back.
    _asked: dict[bytes, Iterator[int]] = {}
    _given_back: dict[bytes, list[int]] = {}

    @contextmanager
    def timed(self, saved: Callable[[], float]) -> Iterator[None]:
        """Keep a clock on which replays take their original time, and calls that overlap still overlap."""
        began = time.perf_counter()
        start = max(began + self.time_saved, self._reached)
        self._timing.append(began)
        try:
            yield
        finally:
            now = time.perf_counter()
            self._reached = max(self._reached, start + now - began + saved())
            self._timing.pop()
            if not self._timing:
                self.time_saved = max(self.time_saved, self._reached - now)

    def take_sample(self, key: bytes) -> int:
        """A repeated `ask` is sampling: its nth repeat is a call of its own, and replays as the nth."""
        # Each step is atomic, since a pipeline's threads share the scope. Dask could not pickle a `count`.
        if free := self._given_back.get(key):
            with suppress(IndexError):
                return free.pop()
        return next(self._asked.setdefault(key, iter(range(sys.maxsize))))

    def give_back(self, key: bytes, number: int) -> None:
        """The call left no answer, so trying it again is not a new sample."""
        self._given_back.setdefault(key, []).append(number)


def shell() -> Any:
    """The running IPython shell, if any. A plain script never imports IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if hasattr(ipython, "get_ipython") and ipython else None


class Cells:
    """Follows the running cell by asking the shell, so `llm.ask` needs no `%load_ext`."""

    def __init__(self) -> None:
        self._execution: object = None
        self._scope = Scope()

    def scope(self) -> Scope:
        ipython = shell()
        if ipython is None:
            return self._scope
        message = getattr(ipython, "parent_header", None)
        if message and message["header"]["msg_type"] == "execute_request":
            if (request := message["header"]["msg_id"]) != self._execution:
                self._begin(ipython, request, message["content"]["code"], message.get("metadata") or {})
        elif (result := ipython.displayhook.exec_result) is not None and result is not self._execution:
            self._begin(ipython, result, result.info.raw_cell, {"cellId": result.info.cell_id})
        return self._scope

    def _begin(self, ipython: Any, execution: object, source: str, metadata: dict[str, Any]) -> None:
        self._execution = execution
        # Where the front end gives no ids, a cell is known by its text.
        cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
        self._scope = Scope(
            notebook=notebook_path(ipython),
            cell=cell or TEXT_CELL + hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16],
            fresh=bool(metadata.get("llm_magic_fresh")),
        )


def notebook_path(ipython: Any) -> str | None:
    if ipython is None:
        return None
    return ipython.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
