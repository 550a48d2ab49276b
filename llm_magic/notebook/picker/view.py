"""The picker as a whole: its two tabs, its warning, its `%llm` lines and its Save button."""

import threading
from html import escape
from importlib.resources import files
from typing import Any

import ipywidgets as widgets

from llm_magic.notebook.picker.controls import Note, box, button, fold, styled
from llm_magic.notebook.picker.layers import LayersTab
from llm_magic.notebook.picker.lines import equivalent_lines
from llm_magic.notebook.picker.models import Models
from llm_magic.notebook.picker.provider_form import UNVERIFIED, unverified
from llm_magic.notebook.picker.providers import ProvidersTab
from llm_magic.notebook.picker.spending import Spending
from llm_magic.notebook.refresher import Refresher
from llm_magic.session.session import Session


class Picker(widgets.Box):  # type: ignore[misc]
    """It holds no settings of its own. Every change, from here or from a cell, is drawn from the session."""

    def __init__(self, session: Session) -> None:
        self._session, self._settings = session, session.settings
        # Cells, widget events and look-ups each draw from a thread of their own.
        self._drawing = threading.RLock()
        models = Models(session)
        self._spending = Spending(session)
        self._layers = LayersTab(self._settings, models, self._spending, self._draw)
        self._providers = ProvidersTab(self._settings, models, self._draw)
        self._measuring = Refresher(self._measure)
        self._warning, self._note = Note(), Note()
        self._lines = styled(widgets.HTML(), "lines")

        css = files(__package__).joinpath("picker.css").read_text(encoding="utf-8")
        tabs = widgets.Tab([self._layers.widget, self._providers.widget], titles=["Layers", "Providers"])
        save = button("Save to llm_magic.toml", self._save)
        footer = box([fold("As %llm lines", self._lines), self._note.widget, save], "actions", "footer")
        style = styled(widgets.HTML(f"<style>{css}</style>"), "style")
        super().__init__([style, self._warning.widget, tabs, footer, self._lines])
        for name in ("llm-magic-picker", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)

        session.subscribe("settings", self.refresh)
        session.subscribe("spend", self._measuring.request)

    def __repr__(self) -> str:
        """What is shown where widgets are not: in a terminal, on a web page, or with the kernel gone."""
        heading = (
            "Run `%llm picker` in a live notebook to change these settings, as they were when it last ran:"
        )
        return "\n".join([heading, *(equivalent_lines(self._settings) or ["(none)"])])

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        # ipywidgets would cut the text short.
        return {**super()._repr_mimebundle_(**options), "text/plain": repr(self)}

    def refresh(self) -> None:
        self._note.say("")
        self._draw()
        self._measuring.request()

    def _draw(self) -> None:
        with self._drawing:
            names = ", ".join(f"`{name}`" for name in unverified(self._settings))
            self._warning.say(names and UNVERIFIED.format(names), "warning")
            self._layers.draw()
            self._providers.draw()
            lines = "\n".join(equivalent_lines(self._settings)) or "# Nothing is set yet."
            self._lines.value = f"<pre>{escape(lines)}</pre>"

    def _measure(self) -> None:
        self._spending.measure()
        with self._drawing:
            self._layers.draw()

    def _save(self) -> None:
        with self._note.errors():
            path = self._session.files.save(self._settings)
            self._note.say(f"Saved `{path.parent.name}/{path.name}`, without keys.", "success")
