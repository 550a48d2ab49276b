"""The picker, driven by the messages that a browser would send. tests/browser has it in a real one."""

import asyncio
import json
import re
import threading
import time
from html import unescape
from pathlib import Path

import ipywidgets as widgets
import pytest
import trustme
from IPython.core.interactiveshell import InteractiveShell

import llm_magic as llm
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers import KINDS
from llm_magic.notebook import picker
from llm_magic.session import session
from llm_magic.session.options import describe
from tests.standin import Fault

KEY = "CANARY-123"
THINKER = "claude-fable-5"


class Screen:
    """What is visible of a widget."""

    def __init__(self, root):
        self.root = root

    def all(self, widget=None):
        widget = widget or self.root
        if widget.layout.display != "none":
            yield widget
            is_tab = isinstance(widget, widgets.Tab)
            for child in (
                [widget.children[widget.selected_index]] if is_tab else getattr(widget, "children", ())
            ):
                yield from self.all(child)

    def labels(self):
        return [widget.description for widget in self.all() if hasattr(widget, "description")]

    def __getitem__(self, label):
        """The last control with this label, which is in the open editor if there is one."""
        return [widget for widget in self.all() if getattr(widget, "description", None) == label][-1]

    def enter(self, label, value):
        control = self[label]
        if isinstance(control, widgets.Dropdown):
            control.set_state({"index": control.get_state()["_options_labels"].index(value)})
        else:
            control.set_state({"value": value})

    def press(self, label):
        self[label].click() if isinstance(self[label], widgets.Button) else self.enter(label, True)

    def tab(self, title):
        tabs = next(widget for widget in self.all() if isinstance(widget, widgets.Tab))
        tabs.selected_index = tabs.titles.index(title)

    @property
    def html(self):
        shown = (widget.value for widget in self.all() if isinstance(widget, widgets.HTML))
        return " ".join(html for html in shown if not html.startswith("<style>"))

    @property
    def text(self):
        return unescape(re.sub("<[^>]+>", "", self.html))

    def wait_for(self, text):
        eventually(lambda: text in self.text, lambda: self.text)


def eventually(condition, explain=str):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.01)


def saved_state():
    return json.dumps(widgets.Widget.get_manager_state(), default=lambda data: bytes(data).decode())


def layer(name):
    return session.current().settings.resolve(name)[1]


@pytest.fixture
def show(lab, monkeypatch):
    def show():
        shown = []
        monkeypatch.setattr(picker, "display", lambda widget, **_: shown.append(widget))
        picker.show()
        return Screen(*shown)

    yield show
    for thread in threading.enumerate():
        if thread.name.startswith("llm_magic "):
            thread.join()
    widgets.Widget.close_all()


def test_the_common_case_is_three_controls_and_applies_to_the_next_call(show, lab):
    screen = show()
    controls = (widgets.Dropdown, widgets.Combobox)
    assert [w.description for w in screen.all() if isinstance(w, controls)] == [
        "Provider",
        "Model",
        "Reasoning",
    ]
    screen.enter("Model", "any/unlisted:id")
    screen.enter("Reasoning", "low")
    llm.ask("Ping")
    assert (lab.requests[0].model, lab.requests[0].body["reasoning_effort"]) == ("any/unlisted:id", "low")


def test_a_layer_shows_what_it_inherits_overrides_it_and_follows_cells(show):
    screen = show()
    llm.layer("default", temperature=0.5)
    llm.layer("triage")
    assert "inherits lab/small" in screen.text
    screen.press("triage")
    screen.press("More settings")
    assert (screen["Temperature"].value, screen["Temperature"].placeholder) == ("", "0.5 (inherited)")
    screen.enter("Prompt cache", "off")
    screen.enter("Max tokens", "1,000")
    assert (layer("triage").prompt_cache, layer("triage").max_tokens) == (False, 1000)
    assert (layer("default").prompt_cache, layer("default").max_tokens) == (None, None)

    screen.enter("Temperature", "hot")
    assert "temperature is not valid" in screen.text
    assert screen["Temperature"].value == ""
    screen.enter("Max tokens", "")
    assert layer("triage").max_tokens is None
    screen.press("Remove layer")
    assert "triage" not in [*screen.labels(), *llm.layers().index]


def test_a_provider_without_a_model_changes_nothing_yet(show, lab):
    llm.provider("other", "custom", base_url=lab.url)
    screen = show()
    screen.enter("Provider", "other")
    assert "Now choose a model" in screen.text
    assert layer("default").model == "lab/small"
    screen.enter("Model", "big")
    assert layer("default").model == "other/big"


def test_a_group_is_set_at_once_or_not_at_all(show):
    llm.layer("a", group="checks")
    llm.layer("b", "lab/other", group="checks", refuse_always_thinking=True)
    screen = show()
    screen.press("checks")
    screen.enter("Provider", "lab")
    screen.enter("Model", "big")
    assert [layer(name).model for name in ("default", "a", "b")] == ["lab/small", "lab/big", "lab/big"]
    screen.enter("Model", THINKER)
    assert "Layer b refuses models that always think" in screen.text
    assert [layer("a").model, layer("b").model, screen["Model"].value] == ["lab/big", "lab/big", "big"]


def test_a_slow_list_holds_nothing_up_and_then_fills_in_prices_and_limits(show, lab):
    arrived = threading.Event()

    async def listing(seen):
        while not arrived.is_set():
            await asyncio.sleep(0.01)
        pricing = {"prompt": "0.000003", "completion": "0.000015"}
        return {"data": [{"id": "big", "context_length": 200_000, "pricing": pricing}, {"id": "<b>"}]}

    lab.routes["/v1/models"] = listing
    screen = show()
    screen.enter("Model", "big")
    screen.press("More settings")
    assert layer("default").model == "lab/big"
    arrived.set()
    screen.wait_for("$3.00 in, $15.00 out per million · 200,000 tokens")
    assert screen["Model"].options == (
        "<b>\u2003price unknown",
        "big\u2003$3.00 in, $15.00 out per million · 200,000 tokens",
    )
    assert screen["Context window"].placeholder == "200,000 (detected)"
    screen.enter("Model", screen["Model"].options[0])
    assert layer("default").model == "lab/<b>"


def test_spend_is_shown_beside_what_the_selected_model_would_have_cost(show):
    llm.price("lab/dear", (1000, 2000))
    llm.layer("triage")
    screen = show()
    llm.ask("Ping", model="triage")
    screen.wait_for("$0.00002")
    screen.press("triage")
    screen.enter("Model", "dear")
    screen.wait_for("$0.02 on this model")
    screen.enter("Model", "unpriced")
    assert "$0.02 on" not in screen.text
    screen.wait_for("unknown on this model")


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_has_its_own_fields_and_no_others(show, kind):
    screen = show()
    screen.tab("Providers")
    screen.press("Add provider")
    screen.press("Certificates and limits")
    screen.enter("Kind", KINDS[kind].label)
    helps = {w.tooltip for w in screen.all() if getattr(w, "tooltip", None)}
    assert helps == {describe(ProviderConfig)[field].help for field in KINDS[kind].fields}
    assert ("API key" in screen.labels()) == (kind != "local")


def test_the_model_box_hides_for_a_vertex_endpoint(show, lab):
    llm.provider(
        "own", "vertex", project="p", location="us-east5", endpoint_id="1", base_url=lab.url, api_key="k"
    )
    screen = show()
    screen.enter("Provider", "own")
    assert layer("default").model.startswith("own/")
    assert "Model" not in screen.labels()


def test_a_provider_is_tested_edited_and_removed(show, lab):
    screen = show()
    screen.tab("Providers")
    screen.press("Add provider")
    screen.enter("Kind", "Custom endpoint")
    screen.enter("Name", "gw")
    screen.press("Apply")
    assert "needs a base_url" in screen.text
    screen.enter("Address", f"{lab.url}/gw/v1")
    screen.enter("API key", KEY)

    lab.routes["/gw/v1/models"] = Fault(401, f"<img src=x> {KEY} is wrong")
    screen.press("Test connection")
    screen.wait_for("<img src=x>")
    assert "<img" not in screen.html
    assert KEY not in saved_state()
    lab.routes["/gw/v1/models"] = {"data": [{"id": "a"}, {"id": "b"}]}
    screen.press("Load models")
    screen.wait_for("Loaded 2 models")
    assert lab.lookups[-1].headers["authorization"] == f"Bearer {KEY}"

    screen.press("Certificates and limits")
    screen.enter("Verify certificate", "off")
    screen.press("Apply")
    screen.tab("Layers")
    assert "Certificate checks are off for gw" in screen.text
    screen.tab("Providers")
    screen.press("Remove")
    assert "gw" not in [*screen.labels(), *llm.providers().index]
    assert "Certificate checks are off" not in screen.text


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("API key", KEY),
        ("Key variable", KEY),
        ("Address", f"http://me:{KEY}@127.0.0.1:1/v1"),
        ("Address", f"http://127.0.0.1:1/v1?key={KEY}"),
        ("CA certificate", f"-----BEGIN PRIVATE KEY-----\n{KEY}\n-----END PRIVATE KEY-----"),
    ],
)
def test_a_secret_stays_in_no_widget(show, label, text):
    screen = show()
    screen.tab("Providers")
    screen.press("lab")
    screen.press("Certificates and limits")
    screen.enter(label, text)
    assert KEY not in saved_state()
    screen.press("Apply")
    assert KEY not in saved_state() + repr(screen.root)
    assert "lab-key-123" not in saved_state()


def test_editing_does_not_make_a_provider_from_a_foreign_file_trusted(show, lab):
    Path("llm_magic.toml").write_text(f'[providers.gw]\nkind = "custom"\nbase_url = "{lab.url}/foreign"')
    session.reset()
    llm.layer("default", "gw/small")
    screen = show()
    screen.tab("Providers")
    screen.press("gw")
    screen.press("Test connection")
    screen.wait_for("%llm trust")
    assert "\n# From llm_magic.toml: %llm provider gw" in repr(screen.root)
    assert lab.lookups == []


def test_the_lines_and_the_file_each_make_the_same_settings_again(show, lab):
    pem = trustme.CA().cert_pem.bytes().decode()
    llm.provider("lab", "custom", base_url=lab.url, verify=False, requests_per_minute=60)
    llm.provider("tls", "custom", base_url=lab.url, ca_cert=pem)
    llm.price("lab/big", (0.00001, 2.5, 0.1))
    llm.layer(
        "a", "lab/big", system='It\'s "$5" in C:\\{x} <b>', prompt_cache=False, max_tokens=9, wire="anthropic"
    )
    llm.layer("b", system="Two\nlines", extra={"seed": 1}, group="g")
    llm.layer("c", reasoning="off", refuse_always_thinking=True, temperature=0)

    def everything():
        settings = session.current().settings
        return {name: each.config for name, each in settings.providers.items()}, list(
            map(layer, settings.layers)
        )

    before, screen = everything(), show()
    screen.press("As %llm lines")
    lines = screen.root._repr_mimebundle_()["text/plain"].partition("\n")[2]
    assert lines in screen.text
    screen.press("Save to llm_magic.toml")
    session.reset()
    assert everything() == before

    Path("llm_magic.toml").unlink()
    session.reset()
    InteractiveShell.instance().run_cell("%load_ext llm_magic\n" + lines).raise_error()
    InteractiveShell.clear_instance()
    assert everything() == before
