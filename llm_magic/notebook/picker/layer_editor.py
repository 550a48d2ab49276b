"""The controls of one layer, or of a whole group."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets

from llm_magic.core.errors import ConfigError, ModelNotFound
from llm_magic.notebook.picker.controls import (
    Note,
    OptionBox,
    box,
    button,
    failure,
    fold,
    on_edit,
    put,
    set_visible,
    styled,
)
from llm_magic.notebook.picker.models import SEPARATOR, Facts, Models
from llm_magic.session.lines import typed_as
from llm_magic.session.options import LayerOptions, describe
from llm_magic.session.settings import MODEL_FACTS, Settings

_FIRST = ("prompt_cache", "max_tokens", "max_input_tokens", "max_output_tokens", "price", "phase", "group")
_ON_UNLESS_SET = ("prompt_cache", "replay")


class LayerEditor:
    """Each edit goes straight to the settings, and `draw` shows what they then hold."""

    def __init__(self, settings: Settings, models: Models, redraw: Callable[[], None]) -> None:
        self._settings, self._models, self._redraw = settings, models, redraw
        self.layers: list[str] = []
        # Chosen in the list, but not saved until it has a model too.
        self._chosen_provider: str | None = None
        # What the look-ups were last started for, and what they found.
        self._source: object = None
        self._looked_up: object = None
        self._is_listing = self._typed_while_listing = False
        self._problem = ""
        self._detected = Facts(None, None, None)

        self._provider = widgets.Dropdown(description="Provider")
        self._model = styled(widgets.Combobox(description="Model", continuous_update=False), "model")
        options = describe(LayerOptions)
        names = dict.fromkeys(name for name in (*_FIRST, *options) if name not in ("model", "system"))
        self._options = {name: OptionBox(options[name]) for name in (*names, "system")}
        self._note, self._facts = Note(), Note()
        self._remove = button("Remove layer", self._remove_layer, "danger")

        on_edit(self._provider, partial(self._edit, self._choose_provider))
        on_edit(self._model, partial(self._edit, self._choose_model))
        for name, control in self._options.items():
            on_edit(control.widget, partial(self._edit, partial(self._choose_option, name)))

        main = box([self._provider, self._model, self._options["reasoning"].widget], "fields", "main")
        more = box([each.widget for name, each in self._options.items() if name != "reasoning"], "fields")
        actions = box([fold("More settings", more), self._facts.widget, self._remove], "actions")
        self.widget = box([main, self._note.widget, actions, more], "editor")

    def reset(self) -> None:
        """Drop what was half entered, before it is shown for other layers."""
        self._chosen_provider = self._source = None
        self._note.say("")

    def draw(self) -> None:
        settings = self._settings
        if self._chosen_provider not in settings.provider_names():
            self._chosen_provider = None
        own = [settings.own_values(layer) for layer in self.layers]
        in_force = [settings.resolve(layer)[1] for layer in self.layers]
        models = {str(options.model) for options in in_force}
        model = next(iter(models)) if len(models) == 1 and not self._chosen_provider else None
        self._draw_model(model, is_own=any("model" in values for values in own))
        facts = settings.model_facts.get(model or "", {})
        for name, control in self._options.items():
            values = [facts.get(name) if name in MODEL_FACTS else each.get(name) for each in own]
            held = [getattr(options, name) for options in in_force]
            if any(value != values[0] for value in values):
                control.show(None, "mixed")
            else:
                control.show(values[0], self._in_place_of(name, held, values[0] is not None))
        set_visible(self._remove, len(self.layers) == 1 and self.layers != ["default"])

    def _draw_model(self, model: str | None, *, is_own: bool) -> None:
        settings = self._settings
        provider, _, model_id = (model or self._chosen_provider or "").partition("/")
        self._look_up(provider, model)
        inherited = "automatic" if self.layers == ["default"] else "as default"
        names = [(name, name) for name in settings.provider_names()]
        mixed = [] if provider else [("mixed", "/")]
        shown = provider if is_own or self._chosen_provider else ""
        put(self._provider, options=[*mixed, (inherited, ""), *names], value="/" if mixed else shown)
        put(
            self._model,
            value=model_id if is_own else "",
            placeholder=model if model and not is_own else "Search, or type any id",
            options=self._models.suggestions(provider) or (),
            # Any update wipes text that the box has not sent, so while one is due it sends each key.
            continuous_update=self._is_listing or self._typed_while_listing,
        )
        # An endpoint serves the one model that is deployed on it.
        set_visible(self._model, not (provider and settings.provider(provider).config.endpoint_id))

    def _in_place_of(self, name: str, held: list[Any], is_set: bool) -> str:
        """What an empty control stands for."""
        if any(value != held[0] for value in held):
            return "mixed"
        if not is_set and held[0] is not None:
            return typed_as(held[0]) + ("" if name == "phase" else " (inherited)")
        price = self._detected.price
        detected = {
            "max_input_tokens": self._detected.window and f"{self._detected.window:,}",
            "max_output_tokens": self._detected.max_output and f"{self._detected.max_output:,}",
            "price": price and ",".join(typed_as(round(rate, 6)) for rate in price),
        }.get(name)
        if detected:
            return f"{detected} (detected)"
        return "not set (on)" if name in _ON_UNLESS_SET and not is_set else "not set"

    def _look_up(self, provider: str, model: str | None) -> None:
        """The provider's list, then the model's limits. Each ends in a redraw, which comes back here."""
        source = (provider, self._settings.providers.get(provider))
        if source != self._source:
            self._source, self._looked_up, self._problem = source, None, ""
            self._detected = Facts(None, None, None)
            self._typed_while_listing = False
            self._is_listing = bool(provider) and self._models.suggestions(provider) is None
            if self._is_listing:
                self._facts.later("Looking up models…", partial(self._list, provider, source), "quiet")
        subject = (model, dict(self._settings.model_facts.get(model or "", {})))
        if not self._is_listing and subject != self._looked_up:
            self._looked_up, self._detected = subject, Facts(None, None, None)
            if model:
                self._facts.later("", partial(self._detect, model, subject), "quiet")
            else:
                self._facts.say(self._problem)

    def _list(self, provider: str, source: object) -> str:
        problem = ""
        try:
            self._models.load(provider)
        except ModelNotFound:
            pass  # many a server has no list
        except Exception as error:
            problem = failure(error)
        if source is self._source:
            self._is_listing, self._problem = False, problem
            self._redraw()
        return problem

    def _detect(self, model: str, subject: object) -> str:
        facts = self._models.detect(model)
        if subject is self._looked_up:
            self._detected = facts
            self._redraw()
        return " · ".join(filter(None, (str(facts), self._problem)))

    def _edit(self, change: Callable[[], None]) -> None:
        with self._note.errors():
            change()
        self._redraw()

    def _choose_provider(self) -> None:
        provider = self._provider.value
        self._chosen_provider = None
        if not provider:
            return self._save("model", None)
        # Stays chosen if it has no default model, or if a layer's rule refuses that one.
        self._chosen_provider = provider
        try:
            model = self._settings.model(provider)
        except ConfigError:
            return self._note.say(f"Now choose a model. Nothing changes until `{provider}` has one.")
        return self._save("model", model)

    def _choose_model(self) -> None:
        model_id = self._model.value.partition(SEPARATOR)[0].strip()
        provider = self._provider.value
        if provider == "/":
            raise ConfigError("Choose the group's provider first.")
        provider = provider or str(self._settings.resolve(self.layers[0])[1].model).partition("/")[0]
        self._typed_while_listing |= self._is_listing
        if self._typed_while_listing and not model_id:
            self._chosen_provider = provider  # emptied in order to type
        else:
            self._save("model", f"{provider}/{model_id}" if model_id else None)

    def _choose_option(self, name: str) -> None:
        self._save(name, self._options[name].value)

    def _save(self, name: str, value: Any) -> None:
        settings = self._settings
        if name == "model":
            # A group changes as a whole or not at all.
            for layer in self.layers:
                if settings.layers[layer].get("refuse_always_thinking"):
                    settings.refuse_always_thinking(layer, value or str(settings.resolve("default")[1].model))
        for layer in self.layers:
            settings.set_layer(layer, {name: value})
        if name == "model":
            self._chosen_provider = None

    def _remove_layer(self) -> None:
        with self._note.errors():
            self._settings.remove_layer(self.layers[0])
