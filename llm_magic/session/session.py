"""All that one kernel or script holds: settings, store, ledger, budget and conversations."""

import atexit
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llm_magic.adapters.providers import Connection
from llm_magic.session.budget import Budget
from llm_magic.session.chats import Chat
from llm_magic.session.flights import Flights
from llm_magic.session.gate import Gate
from llm_magic.session.ledger import Ledger
from llm_magic.session.loop import block_on, has_started
from llm_magic.session.prices import PriceList, RateCard
from llm_magic.session.scope import Cells, Scope
from llm_magic.session.settings import Settings
from llm_magic.session.settings_file import DotEnv, SettingsFiles
from llm_magic.store.store import Store, home

Listener = Callable[[], None]


class Session:
    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._listeners: dict[str, list[Listener]] = {"settings": [], "spend": []}
        self.store = Store(home())
        self.files = SettingsFiles(self._folder, self.store)
        self.ledger = Ledger(self.store, lambda: self.announce("spend"))
        self.budget = Budget()
        self.prices = PriceList(self.store)
        self.chats: dict[str, Chat] = {}
        self.flights = Flights(self.store.claims)
        self._gates: dict[tuple[Connection, str], Gate] = {}
        self._learned: dict[str, Any] = {}
        self._told: set[str] = set()
        self._cells = Cells()
        self._experiment: Scope | None = None

    @functools.cached_property
    def settings(self) -> Settings:
        """Read on first use, and again on each use until the files have no fault."""
        loaded = False
        settings = Settings(DotEnv(self._folder).get, lambda: self.announce("settings") if loaded else None)
        self.files.load(settings)
        loaded = True
        return settings

    @property
    def scope(self) -> Scope:
        return self._experiment or self._cells.scope()

    @contextmanager
    def scoped(self, scope: Scope) -> Iterator[None]:
        """Not a context variable: a pipeline's own threads must run under its mix too."""
        before, self._experiment = self._experiment, scope
        try:
            yield
        finally:
            self._experiment = before

    def gate(self, connection: Connection, model: str) -> Gate:
        # Limits that the user states are for the whole provider. Hosts set theirs per model.
        config = connection.config
        key = (connection, "" if config.requests_per_minute or config.tokens_per_minute else model)
        return self._gates.get(key) or self._gates.setdefault(key, Gate(config))

    def rate_card(self, model: str) -> RateCard | None:
        """The rates of provider/model-id: the user's own, else the listed ones."""
        if own := self.settings.model_facts.get(model, {}).get("price"):
            return RateCard.of(own)
        provider, _, model_id = model.partition("/")
        return self.prices.card(self.settings.described(provider).price_source(model_id))

    def learned(self, name: str) -> Any:
        """A stored fact that every call asks for, so it is read once."""
        if name not in self._learned:
            self._learned[name] = self.store.fact(name)
        return self._learned[name]

    def learn(self, name: str, value: Any) -> None:
        self._learned[name] = value
        self.store.learn(name, value)

    def notices_for(self, names: Iterable[str | None]) -> list[str]:
        """What the user should hear before any answer. A run adds what it meets on its way."""
        return [] if self.scope.mix else list(filter(None, map(self.settings.automatic_note, names)))[:1]

    def tell(self, notices: Iterable[str]) -> None:
        """Where no cell's output shows them, notices go to the log, each one once."""
        for notice in notices:
            if notice not in self._told:
                self._told.add(notice)
                logging.getLogger("llm_magic").warning(notice)

    def subscribe(self, topic: str, listener: Listener) -> Callable[[], None]:
        """Hear of changes to "settings" or "spend", until the returned function is called.

        "spend" is announced on the private loop, up to 20 times a second: a listener only takes note.
        """
        self._listeners[topic].append(listener)
        return lambda: self._listeners[topic].remove(listener)

    def announce(self, topic: str) -> None:
        for listener in tuple(self._listeners[topic]):
            listener()

    def close(self) -> None:
        async def disconnect() -> None:
            self.ledger.flush()
            for connection in (*self.settings.connections.values(), *self.settings.retired):
                await connection.close()

        # With no loop nothing was opened, and at exit it is too late to start one.
        if has_started() and "settings" in vars(self):
            block_on(disconnect)
        self.store.close()


_current: list[Session] = []
_starting = threading.Lock()


def current() -> Session:
    if not _current:
        with _starting:
            if not _current:
                _current.append(Session())
    return _current[0]


def started() -> Session | None:
    """The session, without starting one."""
    return next(iter(_current), None)


@atexit.register
def reset() -> None:
    """Close the session. The next call starts another, as a new kernel would."""
    if _current:
        _current.pop().close()


def _before_fork() -> None:
    _starting.acquire()
    if _current:
        _current[0].store.database.suspend()


def _resume_in_parent() -> None:
    _starting.release()
    if _current:
        _current[0].store.database.resume()


def _restart_in_child() -> None:
    """A forked child keeps the settings and what is left of the budget, but not its parent's sockets."""
    _starting.release()
    if not _current:
        return
    parent = _current[0]
    child = _current[0] = Session()
    child.budget.cap = None if parent.budget.cap is None else max(parent.budget.free, 0.0)
    child.budget.set_by_user = parent.budget.set_by_user
    if "settings" in vars(parent):
        _inherited.append((parent, dict(parent.settings.connections), list(parent.settings.retired)))
        parent.settings.connections.clear()
        parent.settings.retired.clear()
        child.settings = parent.settings


# Kept alive, since finalisers would close what the parent still uses.
_inherited: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_resume_in_parent, after_in_child=_restart_in_child
    )
