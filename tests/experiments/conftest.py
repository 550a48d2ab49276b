import pandas as pd
import pytest

import llm_magic as llm


@pytest.fixture
def rows():
    return pd.DataFrame({"n": range(40)}, index=range(100, 140))


@pytest.fixture
def two_steps(lab):
    """A call costs $0.00002 on lab/small and $0.0002 on lab/big. Only triage on lab/small gets rows wrong."""
    llm.price("lab/big", (10, 20))
    llm.layer("triage", phase="sort")
    llm.layer("analysis")

    def answer(seen):
        step, _, rest = seen.prompt.partition(" ")
        wrong = step == "triage" and seen.model == "small" and int(rest) % 2
        return f"wrong {rest}" if wrong else rest

    lab.handler = answer

    def pipeline(data):
        sorted_rows = llm.each(data, "triage {n}", model="triage")
        return llm.each(sorted_rows, "analyse {answer}", model="analysis")

    return pipeline


@pytest.fixture
def right():
    return lambda out: ~out["answer"].str.startswith("wrong")
