"""Real Chromium, on a JupyterLab that has the built wheel installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import Notebook, jupyter
from tests.support import needs

ROOT = Path(__file__).parents[2]
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 60_000


# Playwright keeps an event loop running on this thread, so it must end before any other test starts.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    needs(chromium, "Chromium is not installed.")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    """A folder with the wheel installed in it."""
    dist, site = tmp_path_factory.mktemp("dist"), tmp_path_factory.mktemp("site")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", dist], cwd=ROOT, check=True
    )
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", site, *dist.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return site


@pytest.fixture(scope="package")
def jupyterlab(site, tmp_path_factory):
    with jupyter("jupyterlab", site, tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture(scope="package")
def window(browser):
    """Shared, so that JupyterLab's scripts are fetched and compiled once."""
    permissions = ["clipboard-read", "clipboard-write"]
    window = browser.new_context(viewport={"width": 1280, "height": 1000}, permissions=permissions)
    window.set_default_timeout(PATIENCE_MS)
    return window


@pytest.fixture
def setup(server):
    """A first cell. Each of the stand-in's answers then costs 10 x $1,000 + 5 x $2,000 per million: $0.02."""
    return (
        "%load_ext llm_magic\n"
        f"%llm provider mock custom --base-url {server.url}/v1\n"
        "%llm layer default mock/small --price 1000,2000 --max-tokens 20"
    )


@pytest.fixture
def open_notebook(window, jupyterlab):
    opened = []

    def open_notebook(*sources, host=jupyterlab):
        opened.append(Notebook(window.new_page(), host, sources))
        return opened[-1].open()

    yield open_notebook
    for notebook in opened:
        if notebook.server is jupyterlab:
            notebook.stop_kernels()
        notebook.page.close()
