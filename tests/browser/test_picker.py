"""The picker, worked with a mouse and a keyboard."""

import asyncio
import json
import threading
import time

import trustme
from playwright.sync_api import expect

KEY = "CANARY-123"
BUSY_CELL = "import os, time\nwhile not os.path.exists('end'): time.sleep(0.05)"


def control(scope, label):
    return scope.get_by_label(label, exact=True).locator("visible=true")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def enter(box, text):
    box.fill(text)
    box.press("Enter")


def test_a_newcomer_connects_a_provider_and_no_key_is_ever_saved(open_notebook, server, tmp_path):
    server.routes["/v1/models"] = {"data": [{"id": "tiny", "context_length": 8192}]}
    notebook = open_notebook("%load_ext llm_magic\n%llm picker", "%%llm\nPing", BUSY_CELL)
    picker = notebook.page.locator(".llm-magic-picker")
    notebook.run(0)

    picker.get_by_role("tab", name="Providers").click()
    press(picker, "Add provider")
    control(picker, "Kind").select_option(label="Custom endpoint")
    expect(control(picker, "Chat path")).to_be_visible()
    control(picker, "Name").fill("lab")
    control(picker, "Address").fill(f"{server.url}/v1")
    control(picker, "API key").fill(KEY)
    while_typing = notebook.save()
    press(picker, "Certificates and limits")
    expect(control(picker, "API key")).to_have_attribute("placeholder", "•••••• entered")
    before_applying = notebook.save()

    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    with notebook.page.expect_file_chooser() as chooser:
        picker.get_by_role("button", name="Upload a CA").click()
    chooser.value.set_files(tmp_path / "ca.pem")
    expect(control(picker, "CA certificate")).to_have_value((tmp_path / "ca.pem").read_text().strip())
    press(picker, "Test connection")
    expect(picker).to_contain_text("lab: connected")
    expect(picker).to_contain_text("key: given in this kernel")

    picker.get_by_role("tab", name="Layers").click()
    control(picker, "Provider").select_option(label="lab")
    expect(picker.locator("datalist option").first).to_have_attribute(
        "value", "tiny\u2003price unknown · 8,192 tokens"
    )
    enter(control(picker, "Model"), "tiny")
    expect(picker.locator(".llm-picker-lines")).to_contain_text("%llm layer default lab/tiny")
    notebook.run(1)
    assert (server.requests[0].model, server.requests[0].headers["authorization"]) == (
        "tiny",
        f"Bearer {KEY}",
    )
    expect(picker.locator(".llm-picker-heading")).to_contain_text("unknown")
    expect(notebook.status).to_have_text("unknown of $10.00")
    press(picker, "Save to llm_magic.toml")
    expect(picker).to_contain_text("Saved")

    # A kernel that cannot answer cannot empty the box.
    picker.get_by_role("tab", name="Providers").click()
    notebook.page.evaluate(
        "() => jupyterapp.shell.currentWidget.sessionContext.session.kernel.commsOverSubshells = 'disabled'"
    )
    notebook.start(2)
    enter(control(picker, "API key"), KEY + "-second")
    while_busy = notebook.save()
    (notebook.folder / "end").touch()
    expect(control(picker, "API key")).to_have_attribute("placeholder", "•••••• entered")

    for saved in (while_typing, before_applying, while_busy, notebook.save()):
        assert "PasswordModel" in json.dumps(json.loads(saved)["metadata"]["widgets"])
        assert KEY not in saved
    assert KEY not in (notebook.folder / "llm_magic.toml").read_text()


def test_a_slow_list_keeps_what_is_typed_and_a_reopened_picker_shows_its_lines(open_notebook, server, setup):
    typed = threading.Event()
    server.routes["/v1/models"] = lambda _: asyncio.to_thread(
        lambda: typed.wait(60) and {"data": [{"id": "big"}]}
    )
    notebook = open_notebook(setup, "%llm picker")
    notebook.run(0, 1)
    picker = notebook.page.locator(".llm-magic-picker")
    control(picker, "Model").clear()
    control(picker, "Model").press_sequentially("bi")
    expect(picker.locator(".llm-picker-lines")).to_contain_text("mock/bi")
    typed.set()
    expect(picker.locator("datalist option")).to_have_count(1)
    notebook.page.keyboard.type("g")
    notebook.page.keyboard.press("Tab")
    expect(picker.locator(".llm-picker-lines")).to_contain_text("%llm layer default mock/big")

    saved = json.loads(notebook.save())
    del saved["metadata"]["widgets"]
    copy = notebook.folder / "copy.ipynb"
    copy.write_text(json.dumps(saved))
    notebook.server.trust(copy)
    notebook.open_another(copy)
    expect(notebook.page.locator(".llm-magic-picker-text")).to_contain_text("%llm layer default mock/small")


def test_17_layers_and_2000_models(open_notebook, server, setup):
    """Run with -s to see the times."""
    pricing = {"prompt": "0.000001", "completion": "0.000004"}
    listed = [
        {"id": f"maker/model-{n:04}", "context_length": 128_000, "pricing": pricing} for n in range(2000)
    ]
    server.routes["/v1/models"] = {"data": listed}
    layers = "import llm_magic as llm\nfor n in range(16): llm.layer(f'step{n}', group=f'stage{n // 4}')"
    notebook = open_notebook(setup, layers, "%llm picker", "%llm layer step3 mock/from-a-cell")
    picker = notebook.page.locator(".llm-magic-picker")
    editor = picker.locator(".llm-picker-list > .llm-picker-editor")
    notebook.run(0, 1)

    def timed(what, act, check):
        start = time.perf_counter()
        act()
        notebook.page.wait_for_function(check)
        print(f"{what}: {time.perf_counter() - start:.2f} s")

    def count(selector):
        return f"document.querySelectorAll('.llm-magic-picker {selector}').length"

    def mentions(text):
        rows = "[...document.querySelectorAll('.llm-picker-layer')]"
        return f"{rows}.filter(row => row.innerText.includes('{text}')).length"

    timed(
        "open",
        lambda: notebook.start(2),
        f"{count('.llm-picker-layer')} == 16 && {count('datalist option')} == 2000",
    )
    timed("open a group", lambda: press(picker, "stage1"), f"{count('datalist option')} == 4000")
    choice = editor.locator("datalist option").nth(1999).get_attribute("value")
    assert choice == "maker/model-1999\u2003$1.00 in, $4.00 out per million · 128,000 tokens"
    timed(
        "set it", lambda: enter(control(editor, "Model"), choice), f"{mentions('mock/maker/model-1999')} == 4"
    )
    expect(control(editor, "Model")).to_have_value("maker/model-1999")
    timed("follow a cell", lambda: notebook.start(3), f"{mentions('mock/from-a-cell')} == 1")
