"""The example notebooks run, with no key, on the embedded models."""

from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import needs

FOLDER = Path(__file__).parent.parent / "notebooks"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_with_no_key(path, tmp_path):
    needs(find_spec("mistralrs"), "The `local` extra is not installed.")
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Commit notebooks without outputs."
    notebook.cells.append(
        nbformat.v4.new_code_cell("u = llm.usage(); print(len(u) > 1, u.error.isna().all())")
    )
    NotebookClient(notebook, timeout=1500, resources={"metadata": {"path": FOLDER}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    assert notebook.cells[-1].outputs[0].text == "True True\n"
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
