"""The Layers tab: `default` with its controls, then a line for each other layer and each group."""

from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from llm_magic.core.errors import ConfigError
from llm_magic.notebook.picker.controls import Note, Row, box, button, columns, put, span, styled
from llm_magic.notebook.picker.layer_editor import LayerEditor
from llm_magic.notebook.picker.models import Models
from llm_magic.notebook.picker.spending import Spending
from llm_magic.session.settings import Settings

Key = tuple[str, str]  # "layer" or "group", and its name


class LayersTab:
    """The other layers share one editor, so that a long list of models is sent and drawn twice at most."""

    def __init__(
        self, settings: Settings, models: Models, spending: Spending, redraw: Callable[[], None]
    ) -> None:
        self._settings, self._redraw = settings, redraw
        self._spending = spending
        self._default = LayerEditor(settings, models, redraw)
        self._default.layers = ["default"]
        self._editor = LayerEditor(settings, models, redraw)
        self._open: Key | None = None
        self._rows: dict[Key, Row] = {}
        self._heading = styled(widgets.HTML(), "heading")
        self._list = box([], "list")
        self._name = widgets.Text(placeholder="New layer's name", tooltip="New layer's name")
        self._name.on_msg(lambda _, content, __: self._add() if content.get("event") == "submit" else None)
        self._note = Note()
        adding = box([self._name, button("Add layer", self._add), self._note.widget], "actions")
        self.widget = box([self._heading, self._default.widget, self._list, adding], "tab")

    def draw(self) -> None:
        about = span("for cells that name no layer, and for what other layers leave unset")
        self._heading.value = span("default", "title") + self._facts(about, ["default"])
        self._default.draw()
        entries = self._entries()
        for gone in self._rows.keys() - entries.keys():
            self._rows.pop(gone).widget.close()
        if self._open not in entries:
            self._open = None
        children = []
        for key, layers in entries.items():
            if key not in self._rows:
                self._rows[key] = Row(key[1], partial(self._toggle, key), key[0])
            row = self._rows[key]
            about = self._summary(key[1]) if key[0] == "layer" else span(f"group of {len(layers)}")
            row.show(self._facts(about, layers), is_open=key == self._open)
            in_group = key[0] == "layer" and self._settings.layers[key[1]].get("group")
            (row.widget.add_class if in_group else row.widget.remove_class)("llm-picker-member")
            children.append(row.widget)
            if key == self._open:
                self._editor.layers = layers
                self._editor.draw()
                children.append(self._editor.widget)
        self._list.children = children

    def _entries(self) -> dict[Key, list[str]]:
        """Each line and the layers that it sets: the ungrouped, then each group above its members."""
        groups: dict[str, list[str]] = {"": []}
        for name, values in self._settings.layers.items():
            groups.setdefault(values.get("group") or "", []).append(name)
        entries = {}
        for group, layers in groups.items():
            if group:
                entries["group", group] = layers
            entries |= {("layer", name): [name] for name in layers if name != "default"}
        return entries

    def _facts(self, about: str, layers: list[str]) -> str:
        spent, repriced = self._spending.of(layers)
        which = "this model" if len(layers) == 1 else "these models"
        would_be = span(f"would be {repriced} on {which}") if repriced else ""
        return columns(about, would_be + span(spent and f"cost {spent}", "amount"))

    def _summary(self, layer: str) -> str:
        own, in_force = self._settings.own_values(layer), self._settings.resolve(layer)[1]
        parts = [span(own["model"], "own") if "model" in own else span(f"inherits {in_force.model}")]
        if in_force.reasoning:
            parts.append(span(f"reasoning {in_force.reasoning}", "own" if "reasoning" in own else "quiet"))
        if others := sorted(own.keys() - {"model", "reasoning", "group"}):
            parts.append(span("sets " + ", ".join(name.replace("_", " ") for name in others)))
        return " · ".join(parts)

    def _toggle(self, key: Key) -> None:
        self._open = None if key == self._open else key
        self._editor.reset()
        self._redraw()

    def _add(self) -> None:
        name = self._name.value.strip()
        with self._note.errors():
            if not name:
                raise ConfigError("Give the layer a name first, such as `triage`.")
            self._settings.set_layer(name, {})
            put(self._name, value="")
            self._open = None
            self._toggle(("layer", name))
