"""The Providers tab: a line for each provider in use, and one form for whichever is open."""

from collections.abc import Callable
from functools import partial

from llm_magic.adapters.providers import KINDS
from llm_magic.core.errors import LLMError
from llm_magic.notebook.picker.controls import Row, box, button, columns, span
from llm_magic.notebook.picker.models import Models
from llm_magic.notebook.picker.provider_form import ProviderForm, key_source
from llm_magic.session.settings import Settings


class ProvidersTab:
    def __init__(self, settings: Settings, models: Models, redraw: Callable[[], None]) -> None:
        self._settings, self._redraw = settings, redraw
        self._form = ProviderForm(settings, models, redraw)
        self._is_open = False
        self._rows: dict[str, Row] = {}
        self._list = box([], "list")
        self.widget = box([self._list, box([button("Add provider", self._add)], "actions")], "tab")

    def draw(self) -> None:
        names, editing = self._in_use(), self._form.name
        for gone in self._rows.keys() - set(names):
            self._rows.pop(gone).widget.close()
        self._is_open &= editing is None or editing in names
        self._form.follow_settings()
        children = []
        for name in names:
            if name not in self._rows:
                self._rows[name] = Row(name, partial(self._toggle, name))
            is_open = self._is_open and name == editing
            self._rows[name].show(self._facts(name), is_open=is_open)
            children += [self._rows[name].widget, self._form.widget][: 1 + is_open]
        if self._is_open and editing is None:
            children.append(self._form.widget)
        self._list.children = children

    def _in_use(self) -> list[str]:
        """Those that the user defined, that a layer uses, or whose key is at hand."""
        settings = self._settings
        used = {str(settings.resolve(layer)[1].model).partition("/")[0] for layer in settings.layers}
        shown = {*settings.providers, *used, *settings.with_keys(), "local"}
        return [name for name in settings.provider_names() if name in shown]

    def _facts(self, name: str) -> str:
        config = self._settings.provider(name).config
        try:
            address = self._settings.connection(name).display_address
            key = span(key_source(self._settings, name))
        except LLMError as error:
            address, key = "", span(str(error).replace("`", ""), "flagged")
        about = [span(KINDS[config.kind].label, "own"), *[span(address)] * bool(address)]
        if not config.verify:
            about.append(span("not verified", "flagged"))
        return columns(" · ".join(about), key)

    def _toggle(self, name: str) -> None:
        self._is_open = not (self._is_open and self._form.name == name)
        self._form.open(name)
        self._redraw()

    def _add(self) -> None:
        self._is_open = True
        self._form.open(None)
        self._redraw()
