"""The status bar, the side panel, the highlighting and the commands."""

import json
import re

from playwright.sync_api import expect

LONG_CELL = """
import os, time, llm_magic as llm
llm.ask("First", phase="<b>triage</b>")
while not os.path.exists("go"): time.sleep(0.05)
llm.ask("Second", phase="analysis")
while not os.path.exists("end"): time.sleep(0.05)
"""


def test_spend_follows_a_running_cell_a_reload_a_restart_and_the_active_notebook(open_notebook, setup):
    notebook = open_notebook(setup + "\n%llm budget 2", LONG_CELL, "llm.ask('Third', model='mock/unlisted')")
    page, status, panel = notebook.page, notebook.status, notebook.panel
    phases = panel.get_by_role("region", name="Cost by phase")
    notebook.run(0)
    expect(status).to_have_text("$0.00 of $2.00")
    status.click()

    notebook.start(1)
    expect(status).to_have_text("$0.02 of $2.00")
    expect(phases).to_contain_text("<b>triage</b>$0.02")
    (notebook.folder / "go").touch()
    expect(panel.get_by_role("region", name="Cost by model")).to_contain_text("mock/small$0.04")
    expect(notebook.prompt(1)).to_have_text("[*]:")

    notebook.select(0)
    panel.get_by_role("region", name="Recent calls").get_by_role("button").first.click()
    expect(notebook.cells.nth(1)).to_have_class(re.compile("jp-mod-active"))

    notebook.save()
    page.reload()
    expect(status).to_have_text("$0.04 of $2.00")
    (notebook.folder / "end").touch()
    notebook.wait_until_idle()
    page.reload()
    expect(status).to_have_text("$0.04 of $2.00")
    notebook.wait_until_idle()

    notebook.open_another(notebook.write("other.ipynb", ["1"]))
    expect(status).to_be_hidden()
    notebook.command("llm-magic:show-spend")
    expect(panel).to_contain_text("Run %load_ext llm_magic")
    notebook.open_another(notebook.path)
    expect(status).to_have_text("$0.04 of $2.00")

    notebook.restart()
    expect(status).to_be_hidden()
    notebook.run(0)
    expect(status).to_have_text("$0.00 of $2.00")


def test_prompts_are_highlighted_and_the_toolbar_inserts_runs_fresh_and_opens_the_picker(
    open_notebook, server, setup
):
    prompt = (
        '%%llm triage --out x -s "not --a-flag"\n'
        "It's for {name} and {sales.tail(3)}, if {`unit price`} is in {{braces}}.\n"
        'Keep {"k": 1}, h1 { color: red }, \\frac{x}{y} and x^{n}.\n'
        "```\nf'{inside}'\n{alone}\n```"
    )
    notebook = open_notebook(prompt, "for x in {y}: pass", "%%llm --raw\n{name}")
    page, cell = notebook.page, notebook.cells.first
    expect(cell.locator(".llm-magic-flag")).to_have_text(["--out", "-s"])
    fields = ["{name}", "{sales.tail(3)}", "{`unit price`}", "{alone}"]
    expect(page.locator(".llm-magic-field")).to_have_text(fields)
    expect(cell.locator(".cm-line").nth(1).locator("span:not(.llm-magic-field)")).to_have_count(0)
    expect(notebook.cells.nth(1).locator(".cm-line span").first).to_have_text("for")

    notebook.select(2)
    page.locator("[data-command='llm-magic:open-picker']").click()
    expect(page.locator(".llm-magic-picker")).to_be_visible()
    assert notebook.sources()[::4] == ["%load_ext llm_magic", "%llm picker"]

    page.evaluate(
        "code => jupyterapp.shell.currentWidget.content.widgets[0].model.sharedModel.setSource(code)", setup
    )
    notebook.run(0)
    page.locator("[data-command='llm-magic:insert-cell']").click()
    expect(notebook.cells.nth(1).locator(".cm-content")).to_be_focused()
    page.keyboard.type("Ping")
    server.queue("first", "second")
    notebook.run(1, 1)
    expect(notebook.output(1)).to_contain_text("first")
    page.locator("[data-command='llm-magic:run-fresh']").click()
    expect(notebook.output(1)).to_contain_text("second")
    saved = json.loads(notebook.save())["cells"][1]
    assert ("".join(saved["source"]), saved["metadata"]) == ("%%llm\nPing", {})
    assert len(server.requests) == 2
