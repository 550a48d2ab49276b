"""The small parts that the picker is made of."""

import json
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any, get_origin

import ipywidgets as widgets

from llm_magic.core.errors import ConfigError, LLMError
from llm_magic.session.lines import typed_as
from llm_magic.session.options import Option

Widget = Any  # ipywidgets has no types

_LABELS = {
    "api_version": "API version",
    "auth": "Authentication",
    "aws_profile": "AWS profile",
    "base_url": "Address",
    "ca_cert": "CA certificate",
    "extra": "Extra fields (JSON)",
    "key_env": "Key variable",
    "max_input_tokens": "Context window",
    "max_output_tokens": "Output limit",
    "num_ctx": "Context window",
    "price": "Price per million: in,out",
    "system": "System prompt",
    "verify": "Verify certificate",
}
_MULTILINE = ("system", "ca_cert")
_drawing = threading.local()


def put(widget: Widget, **traits: Any) -> None:
    """Change a control from code. Unlike a user's edit, it calls no `on_edit` handler."""
    _drawing.now = True
    try:
        for name, value in traits.items():
            setattr(widget, name, value)
    finally:
        _drawing.now = False


def on_edit(widget: Widget, handler: Callable[[], None]) -> None:
    widget.observe(lambda _: None if getattr(_drawing, "now", False) else handler(), "value")


def styled(widget: Widget, *classes: str) -> Widget:
    for name in classes:
        widget.add_class(f"llm-picker-{name}")
    return widget


def box(children: list[Widget], *classes: str) -> Widget:
    return styled(widgets.Box(children), *classes)


def button(label: str, action: Callable[[], None], *classes: str) -> Widget:
    widget = styled(widgets.Button(description=label), *classes)
    widget.on_click(lambda _: action())
    return widget


def set_visible(widget: Widget, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def fold(label: str, content: Widget) -> Widget:
    """A button that shows and hides `content`."""
    toggle = styled(widgets.ToggleButton(description=label), "fold")
    on_edit(toggle, lambda: set_visible(content, toggle.value))
    set_visible(content, False)
    return toggle


def span(text: str, kind: str = "quiet") -> str:
    return f'<span class="llm-picker-{kind}">{escape(text)}</span>'


def failure(error: BaseException) -> str:
    """Why a look-up failed. Only our own errors are known to quote no key."""
    return str(error) if isinstance(error, LLMError) else f"The look-up failed: {type(error).__name__}."


class Note:
    """A line of feedback, which takes no room while it is empty."""

    def __init__(self) -> None:
        self.widget = styled(widgets.HTML(), "note")
        self.say("")

    def say(self, text: str, kind: str = "quiet") -> None:
        self._awaited: object = None
        # Messages mark names and commands with backticks.
        parts = escape(text).split("`")
        html = "".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts))
        self.widget.value = f'<div class="llm-picker-{kind}" role="status">{html}</div>' if text else ""
        set_visible(self.widget, text)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """An exception in a widget's handler would reach only the log, where nobody looks."""
        self.say("")
        try:
            yield
        except LLMError as error:
            self.say(str(error), "warning")

    def later(self, waiting: str, work: Callable[[], str], kind: str = "success") -> None:
        """Do a slow look-up on a thread. Its outcome is shown unless something newer has been said."""
        self.say(waiting)
        self._awaited = work

        def run() -> None:
            try:
                outcome = work(), kind
            except (Exception, CancelledError) as error:
                outcome = failure(error), "warning"
            if self._awaited is work:
                self.say(*outcome)

        threading.Thread(target=run, name="llm_magic picker", daemon=True).start()


class OptionBox:
    """The control for one option. Left empty, it shows what holds in its place."""

    def __init__(self, option: Option) -> None:
        self._option = option
        self._choices: list[tuple[str, object]] = [(choice, choice) for choice in option.choices]
        if option.base is bool:
            self._choices = [("on", True), ("off", False)]
        label = _LABELS.get(option.name, option.name.replace("_", " ").capitalize())
        common = {"description": label, "tooltip": option.help}
        if self._choices:
            self.widget = widgets.Dropdown(**common)
        elif option.name in _MULTILINE:
            self.widget = styled(widgets.Textarea(rows=3, continuous_update=False, **common), "wide")
        else:
            self.widget = widgets.Text(continuous_update=False, **common)

    def show(self, value: Any, otherwise: str) -> None:
        if self._choices:
            # ipywidgets takes None for "nothing selected", so unset is "".
            put(self.widget, options=[(otherwise, ""), *self._choices], value="" if value is None else value)
        else:
            # An empty placeholder would not replace the one that is showing.
            put(self.widget, value=typed_as(value), placeholder=otherwise or " ")

    @property
    def value(self) -> Any:
        """What was entered, for `checked` to convert. None is unset."""
        value = self.widget.value
        if isinstance(value, bool):
            return value
        if not value.strip():
            return None
        if get_origin(self._option.base) is dict:
            try:
                return json.loads(value)
            except ValueError as error:
                raise ConfigError(f"`{self._option.name}` is not valid JSON: {error}.") from None
        if self._option.base is int:
            return value.strip().replace(",", "")
        return value if self._option.name in _MULTILINE else value.strip()


def columns(about: str, figures: str) -> str:
    """The HTML of a line's two halves, which wrap in a narrow window."""
    return f'<div class="llm-picker-about">{about}</div><div class="llm-picker-spend">{figures}</div>'


class Row:
    """One line of a list: a name that opens its editor, and facts beside it."""

    def __init__(self, label: str, on_click: Callable[[], None], *classes: str) -> None:
        self.button = button(label, on_click, "name")
        self.facts = styled(widgets.HTML(), "facts")
        self.widget = box([self.button, self.facts], "line", *classes)

    def show(self, html: str, *, is_open: bool) -> None:
        self.facts.value = html
        (self.widget.add_class if is_open else self.widget.remove_class)("llm-picker-open")
