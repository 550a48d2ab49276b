"""The manual's examples run, and its reference is current. Run this module to rewrite the reference."""

import re
from pathlib import Path

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.figure import Figure

import llm_magic as llm
from llm_magic.notebook.commands import COMMANDS
from llm_magic.notebook.help import about, overview

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs/reference.md"
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def reference():
    head = (
        "# Reference\n\nGenerated from the options' definitions. In Python and in llm_magic.toml,\n"
        "`--max-tokens 5` is `max_tokens=5`, `--no-replay` is `replay=False`, and `--tool` is `tools`."
    )
    commands = [about(name, command) for name, command in COMMANDS.items() if command.options]
    return "\n\n".join([head, overview(COMMANDS), *commands]) + "\n"


def test_the_reference_is_current():
    assert REFERENCE.read_text() == reference(), "Run `python -m tests.test_docs`."


@pytest.fixture
def shell(hosted):
    figure = Figure()
    figure.subplots().plot([3, 1, 4])
    reviews = pd.read_csv(ROOT / "notebooks/reviews.csv")
    variables = {
        "llm": llm,
        "pd": pd,
        "fig": figure,
        "sales": pd.DataFrame({"amount": range(60)}),
        "reviews": reviews,
    }
    shell = InteractiveShell.instance(user_ns=variables | {"key": "test-key"})
    shell.run_line_magic("load_ext", "llm_magic")
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if PYTHON_BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(shell, page):
    for example in PYTHON_BLOCK.findall(page.read_text()):
        result = shell.run_cell(example)
        assert result.success, f"{example}\n{result.error_before_exec or result.error_in_exec!r}"


def test_the_example_settings_file_loads():
    (example,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/layers.md").read_text(), re.DOTALL)
    Path("llm_magic.toml").write_text(example)
    assert llm.layers().loc["triage", ["model", "output_price"]].tolist() == ["gw/small-model", 0.5]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_public_names():
    errors = [name for name in llm.__all__ if name[0].isupper() and issubclass(getattr(llm, name), Exception)]
    assert all(issubclass(getattr(llm, name), llm.LLMError) for name in errors)
    assert {"Refusal", "BudgetExceeded", "ContextOverflow"} <= set(errors)
    assert " ".join(name for name in llm.__all__ if name not in errors) == (
        "Estimate Reply ToolCall Usage aask aeach artifact ask budget compare each forget history layer "
        "layers load_ipython_extension models optimize price provider providers reprice run_tools save "
        "summary test trust usage"
    )


if __name__ == "__main__":
    REFERENCE.write_text(reference())
