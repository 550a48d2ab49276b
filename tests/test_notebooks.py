"""The example notebooks run with no key, and on hosted models after the one edit that they describe."""

import re
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import needs

FOLDER = Path(__file__).parent.parent / "notebooks"


@pytest.fixture(params=sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


def providers_that_answer(notebook, tmp_path):
    check = "calls = llm.usage(); assert calls.error.isna().all(); print(*set(calls.provider))"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=1500, resources={"metadata": {"path": FOLDER}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    return outputs[-1].text.split()


@pytest.mark.timeout(1800)
def test_it_runs_with_no_key(notebook, tmp_path):
    needs(find_spec("mistralrs"), "The `local` extra is not installed.")
    assert not any(cell.get("outputs") for cell in notebook.cells), "Commit notebooks without outputs."
    assert providers_that_answer(notebook, tmp_path) == ["local"]


def test_it_runs_on_hosted_models_and_saves_no_key(notebook, tmp_path, hosted):
    setup = notebook.cells[1]
    setup.source = re.sub(r"(?m)^# (?=.*anthropic/)", "", setup.source)
    assert providers_that_answer(notebook, tmp_path) == ["anthropic"]
    assert "test-key" not in (tmp_path / "executed.ipynb").read_text()
