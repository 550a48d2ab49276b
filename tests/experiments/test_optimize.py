import numpy as np
import pytest
from pytest import approx

import llm_magic as llm
from benchmarks.search_quality import trial
from llm_magic.experiments.evidence import Evidence, Measured
from llm_magic.experiments.search import Aim, Search
from tests.standin import Fault

BOTH = ["lab/small", "lab/big"]
CANDIDATES = {"triage": BOTH, "analysis": BOTH}
RIGHT = {"triage": "lab/big", "analysis": "lab/small"}


def test_it_recommends_the_cheapest_mix_as_good_as_the_best(two_steps, rows, right):
    parts = []

    def pipeline(data):
        parts.append(set(data.index))
        return two_steps(data)

    found = llm.optimize(pipeline, CANDIDATES, data=rows, score=right, budget=5)
    assert found.recommended == RIGHT
    assert found.loc[1, ["score", "cost", "rows"]].tolist() == approx([1, 0.0088, 30])
    assert found.held_out.loc[1, ["score", "rows"]].tolist() == [1, 10]
    assert all(part == parts[-1] or not part & parts[-1] for part in parts)
    assert found.frontier["cost"].tolist()[:2] == approx([0.0016, 0.0088])
    assert found.lines() == "%llm layer triage lab/big\n%llm layer analysis lab/small"
    assert llm.layers().loc["triage", "model"] == "lab/small"
    found.use()
    assert llm.layers().loc["triage", "model"] == "lab/big"


@pytest.mark.parametrize(
    ("aim", "triage"),
    [({"min_score": 0.2}, "lab/small"), ({"min_score": 0.9}, "lab/big"), ({"tolerance": 0.9}, "lab/small")],
)
def test_other_aims(two_steps, rows, right, aim, triage):
    found = llm.optimize(two_steps, CANDIDATES, data=rows, score=right, budget=5, **aim)
    assert found.recommended == {"triage": triage, "analysis": "lab/small"}


def test_a_score_out_of_reach_is_said_to_be(two_steps, rows, right):
    assert "No mix" in llm.optimize(two_steps, CANDIDATES, data=rows, score=right, budget=5, min_score=2).note


@pytest.mark.parametrize("budget", [0.03, 5])
def test_an_interrupted_search_resumes_and_a_finished_one_replays(lab, two_steps, right, budget):
    data = [{"n": n} for n in range(400)]
    for layer in CANDIDATES:
        for model in BOTH:
            llm.layer(layer, model, max_tokens=16)
    scored = []

    def score(out):
        scored.append(out)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return right(out)

    with pytest.raises(KeyboardInterrupt) as stop:
        llm.optimize(two_steps, CANDIDATES, data=data, score=score, budget=budget)
    assert len(stop.value.partial) == 2
    found = llm.optimize(two_steps, CANDIDATES, data=data, score=score, budget=budget)
    asked = [(seen.model, seen.prompt) for seen in lab.requests]
    assert len(set(asked)) == len(asked) and llm.budget().spent <= budget
    assert found.recommended == RIGHT and 1 in found.held_out.index
    assert ("The budget ended" in found.note) == (budget < 1)
    again = llm.optimize(two_steps, CANDIDATES, data=data, score=score, budget=budget)
    assert len(lab.requests) == len(asked) and again.equals(found)


def test_a_budget_too_small_for_a_first_look_is_not_passed(two_steps, rows, right):
    with pytest.raises(llm.BudgetExceeded, match="higher `budget`"):
        llm.optimize(two_steps, CANDIDATES, data=rows, score=right, budget=0.01)
    assert llm.budget().spent <= 0.01 and llm.budget().cap == 10


@pytest.mark.parametrize("count", [40, 4])
def test_one_number_is_scored_on_batches_or_on_repeats(two_steps, rows, right, count):
    found = llm.optimize(
        two_steps, CANDIDATES, data=rows[:count], score=lambda out: right(out).mean(), budget=5
    )
    assert found.recommended == RIGHT and found.loc[1, "cost"] == approx(0.00022 * count)


def test_a_candidate_that_fails_is_dropped_and_one_with_no_price_is_refused(lab, two_steps, rows, right):
    candidates = {"triage": ["lab/gone", *BOTH], "analysis": BOTH}
    with pytest.raises(llm.ConfigError, match="%llm price lab/gone"):
        llm.optimize(two_steps, candidates, data=rows, score=right, budget=5)
    assert not lab.requests
    llm.price("lab/gone", (0, 0))
    answer = lab.handler
    lab.handler = lambda seen: Fault(404) if seen.model == "gone" else answer(seen)
    found = llm.optimize(two_steps, candidates, data=rows, score=right, budget=5)
    assert found.recommended == RIGHT and found["error"].str.startswith("ModelNotFound").any()
    with pytest.raises(ZeroDivisionError):
        llm.optimize(lambda data: 1 / 0, CANDIDATES, data=rows, score=right, budget=5)


def test_free_models_and_settings_can_be_searched_and_a_default_covers_the_called_layers(
    two_steps, rows, right
):
    free = [{"model": model, "price": (0, 0), "system": "Be brief."} for model in BOTH]
    found = llm.optimize(two_steps, {"default": free}, data=rows, score=right, budget=0)
    assert found.lines().startswith("llm.layer('triage', 'lab/big', system='Be brief.'")
    found.use()
    assert llm.layers()["model"].to_dict() == {
        "default": "lab/small",
        "triage": "lab/big",
        "analysis": "lab/big",
    }


def test_more_mixes_than_can_be_listed_are_searched_near_the_leaders():
    costs = []

    def measure(mix, rows):
        by_layer = np.array([*(1.0 + 9 * np.array(mix)), 0]) * len(rows)
        costs.append(by_layer.sum())
        return Measured(np.full(len(rows), float(mix[3])), by_layer, 0.0)

    search = Search(Evidence([2] * 13, 200, 16), Aim(min_score=0.5), measure, lambda: sum(costs))
    search.open()
    search.run(lambda: 1e6, held_out=0)
    assert search.conclude()[0] == tuple(int(layer == 3) for layer in range(13))


def test_a_candidate_is_not_ruled_out_for_the_loss_of_a_pair():
    """On these simulated pipelines the search is soon sure of a wrong mix, until its second look."""
    hits = [trial("graded", 5000, 20, seed)[0]["hits"] for seed in (17, 63, 75)]
    assert sum(hits) >= 2  # another processor's rounding can send one search another way


def test_a_score_with_no_number_in_it_is_refused(two_steps, rows):
    with pytest.raises(llm.InputError, match="no number"):
        llm.optimize(two_steps, CANDIDATES, data=rows, score=lambda out: [None] * len(out), budget=5)
