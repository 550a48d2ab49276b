"""A Jupyter server on loopback, and a notebook in it as a user works it."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat
from playwright.sync_api import expect

QUIET = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyter-widgets/jupyterlab-manager/plugin": {"saveState": True},
}
KERNEL = "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel"


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


@dataclass
class Server:
    app: str
    url: str
    token: str
    root: Path
    environment: dict

    def trust(self, path):
        command = [sys.executable, "-m", "nbformat.sign", path]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)


@contextmanager
def jupyter(app, site, home, *, extension=True):
    """Run `jupyterlab` or `notebook` on the package installed in `site`, with none of the user's settings."""
    root = home / "notebooks"
    root.mkdir(parents=True)
    for name, settings in SETTINGS.items():
        write_json(home / f"config/lab/user-settings/{name}.jupyterlab-settings", settings)
    write_json(
        home / "config/labconfig/page_config.json", {"disabledExtensions": {"llm-magic": not extension}}
    )
    environment = {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "HOME": str(home),
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "PYTHONPATH": str(site),
        "JUPYTER_PATH": str(site / "share/jupyter"),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "LLM_MAGIC_HOME": str(home / "data"),
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        "--ip=127.0.0.1",
        "--port=0",
        *QUIET,
    ]
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", app, *options], cwd=root, env=environment, stdout=log, stderr=log
        )
    try:
        address = home / f"runtime/jpserver-{process.pid}.json"
        while not (address.exists() and address.read_text().endswith("}")):
            assert process.poll() is None, (home / "server.log").read_text()
            time.sleep(0.1)
        running = json.loads(address.read_text())
        yield Server(app, running["url"], running["token"], root, environment)
    finally:
        process.terminate()
        process.wait()


class Notebook:
    """A new notebook, in a folder and a workspace of its own."""

    def __init__(self, page, server, sources, name="test.ipynb"):
        self.page, self.server = page, server
        self.folder = server.root / uuid.uuid4().hex
        self.path = self.write(name, sources)
        self.cells = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden) .jp-Cell")
        self.status = page.locator(".llm-magic-status")
        self.panel = page.locator(".llm-magic-panel")

    def write(self, name, sources):
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        write_json(self.folder / name, nbformat.v4.new_notebook(cells=cells, metadata=kernel))
        return self.folder / name

    def open(self):
        route = f"lab/workspaces/{self.folder.name}/tree" if self.server.app == "jupyterlab" else "notebooks"
        self.page.goto(
            f"{self.server.url}{route}/{self.folder.name}/{self.path.name}?token={self.server.token}"
        )
        self.wait_until_idle()
        return self

    def open_another(self, path):
        self.command("docmanager:open", path=f"{self.folder.name}/{path.name}")
        self.page.wait_for_function(f"jupyterapp.shell.currentWidget.title.label == '{path.name}'")
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_function(f"window.jupyterapp && {KERNEL}?.status == 'idle'")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def select(self, index):
        self.page.evaluate("i => { jupyterapp.shell.currentWidget.content.activeCellIndex = i }", index)

    def start(self, index):
        self.select(index)
        self.command("notebook:run-cell")

    def run(self, *indexes):
        for index in indexes:
            self.select(index)
            self.page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-cell') }")

    def restart(self):
        self.page.evaluate(
            "async () => { await jupyterapp.shell.currentWidget.sessionContext.restartKernel() }"
        )
        self.wait_until_idle()

    def stop_kernels(self):
        self.page.evaluate("() => jupyterapp.serviceManager.sessions.shutdownAll()")

    def save(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
        return self.path.read_text()

    def output(self, index):
        return self.cells.nth(index).locator(".jp-OutputArea-output")

    def prompt(self, index):
        return self.cells.nth(index).locator(".jp-InputPrompt")

    def sources(self):
        cells = "jupyterapp.shell.currentWidget.model.sharedModel.cells"
        return self.page.evaluate(f"{cells}.map(cell => cell.getSource())")
