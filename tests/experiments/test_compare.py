import asyncio
import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import llm_magic as llm
from llm_magic.session.scope import Scope
from llm_magic.session.session import current
from tests.standin import Answer, Fault

MIXES = {
    "premium": {"default": "lab/big"},
    "mixed": {"default": "lab/big", "analysis": "lab/small"},
    "cheap": "lab/small",
}


def scored(*runs, data=None, repeats=1):
    """Compare mixes whose scores are given, in the order in which they run."""
    given = iter(runs)
    mixes = {name: {} for name in "abc"[: len(runs) // repeats]}
    return llm.compare(lambda data: None, mixes, data=data, score=lambda _: next(given), repeats=repeats)


def test_each_mix_shows_its_full_cost_and_shared_steps_are_paid_once(lab, two_steps, rows, right):
    layers = llm.layers()
    table = llm.compare(two_steps, MIXES, data=rows, score=right)
    assert table["score"].tolist() == [1, 1, 0.5]
    assert table["cost"].tolist() == approx([0.016, 0.0088, 0.0016])
    assert table["paid"].tolist() == approx([0.016, 0.0008, 0.0012])
    assert table["cost_change"].tolist() == approx([0, -0.0072, -0.0144])
    assert table["verdict"].tolist() == ["baseline", "within noise", "worse"]
    assert table.loc["cheap", ["low", "high"]].tolist() == approx([0.352, 0.648], abs=1e-3)
    assert table.by("phase").loc["mixed", "cost"].to_dict() == approx({"sort": 0.008, "analysis": 0.0008})
    assert table[table["score"] < 1].by("layer").index.tolist() == [
        ("cheap", "triage"),
        ("cheap", "analysis"),
    ]
    assert llm.usage(by="mix")["paid"].sum() == approx(table["paid"].sum())
    pd.testing.assert_frame_equal(llm.layers(), layers)

    sent = len(lab.requests)
    again = llm.compare(two_steps, MIXES, data=rows, score=right)
    assert (len(lab.requests), again["paid"].sum()) == (sent, 0)
    assert again["cost"].tolist() == approx(table["cost"].tolist())
    assert "$0.0088" in repr(again[["cost"]])


def test_repeats_are_stored_samples_and_cost_is_per_run(lab):
    def pipeline():
        return [llm.ask("same"), llm.ask("same")]

    table = llm.compare(pipeline, {"a": {}, "b": {}}, repeats=3)
    assert len(lab.requests) == 6
    assert table["cost"].tolist() == approx([0.00004, 0.00004])
    assert table["paid"].tolist() == approx([0.00012, 0])


def test_a_judge_runs_under_the_users_layers_and_is_counted_apart(lab, two_steps):
    def judge(reply):
        return llm.ask(f"judge {reply.model}").model == "small"

    table = llm.compare(lambda: llm.ask("say 1"), {"premium": "lab/big"}, score=judge)
    assert table.loc["premium", ["score", "cost", "judge_cost"]].tolist() == approx([1, 0.0002, 0.00002])
    assert llm.reprice()["cost"].sum() == approx(0.0002)


def test_a_failed_mix_loses_no_other_and_shows_no_cost(lab):
    lab.handler = lambda seen: Fault(404) if seen.model == "gone" else "fine"
    table = llm.compare(lambda: llm.ask("hi"), {"bad": "lab/gone", "good": {}}, score=lambda _: 1)
    assert table.loc["bad", "error"].startswith("ModelNotFound") and math.isnan(table.loc["bad", "cost"])
    assert table.loc["good", "score"] == 1
    assert llm.ask("hi").model == "small"
    with pytest.raises(ZeroDivisionError):
        llm.compare(lambda: 1 / 0, {"a": {}, "b": {}})


def test_an_interrupt_keeps_the_finished_mixes(two_steps):
    def pipeline():
        if llm.ask("say 1").model == "small":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        llm.compare(pipeline, {"a": "lab/big", "b": "lab/small", "c": "lab/big"})
    assert stop.value.partial["paid"].to_dict() == approx({"a": 0.0002, "b": 0.00002})


def test_layers_are_checked_first_and_an_uncalled_one_is_pointed_out(lab, two_steps):
    with pytest.raises(llm.ConfigError, match="Did you mean `triage`"):
        llm.compare(lambda: llm.ask("say 1"), {"a": {}, "b": {"triag": "lab/big"}})
    assert not lab.requests
    assert (
        "`triage`, which was never called"
        in llm.compare(lambda: llm.ask("a 1"), {"a": {"triage": "lab/big"}}).note
    )


def test_a_mix_can_vary_settings_and_an_unknown_price_is_not_zero(lab, two_steps):
    mix = {"default": "lab/other", "triage": {"system": "Be brief."}}
    table = llm.compare(lambda: [llm.ask("a 1", model="triage"), llm.ask("a 2", model="lab/big")], {"a": mix})
    assert (lab.requests[0].model, lab.requests[0].turns[0]["content"]) == ("other", "Be brief.")
    assert math.isnan(table.loc["a", "cost"]) and "$0.0002 + 1 unpriced call" in table.note


def test_mixes_share_neither_changes_to_the_data_nor_chats(lab, rows):
    def pipeline(data):
        data["n"] += 1
        llm.ask("hi", chat="talk")
        return data["n"].iloc[0]

    assert llm.compare(pipeline, {"a": {}, "b": "lab/x"}, data=rows, score=float)["score"].tolist() == [1, 1]
    assert rows["n"].iloc[0] == 0 and [len(seen.turns) for seen in lab.requests] == [1, 1]


def test_replays_take_their_original_time_and_overlap_where_the_calls_did(lab):
    async def pipeline():
        await asyncio.gather(*(llm.aask(f"row {n}") for n in range(8)))
        return await llm.aask("last")

    async def score(reply):
        return reply.replayed

    lab.handler = lambda seen: Answer(delay=0.3)
    table = llm.compare(pipeline, {"live": {}, "replayed": {}}, score=score)
    latency = llm.usage().query("replayed")["latency"]
    assert table["score"].tolist() == [0, 1]
    assert latency[:8].max() + latency.iloc[8] - 0.001 <= table.loc["replayed", "seconds"] < latency.sum()


def test_a_fresh_run_asks_anew_once_and_without_replay_every_mix_pays(lab):
    llm.ask("hi")
    with current().scoped(Scope(fresh=True)):
        assert llm.compare(lambda: llm.ask("hi"), {"a": {}, "b": {}})["paid"].tolist() == approx([0.00002, 0])
    llm.layer("default", replay=False)
    assert llm.compare(lambda: llm.ask("hi"), {"a": {}, "b": {}})["paid"].tolist() == approx([0.00002] * 2)


def test_scores_are_paired_by_index_and_a_missing_one_counts_as_the_worst(rows):
    grades = pd.Series(np.arange(1.0, 41), rows.index)
    table = scored(grades, grades[::-1] + 0.25, grades.drop(139), data=rows)
    assert table.loc["b", ["change_low", "change_high", "verdict"]].tolist() == [0.25, 0.25, "better"]
    assert table.loc["c", "score_change"] == approx(-39 / 40)
    assert scored([1, 0, None], [1, None, None])["score"].tolist() == [0.5, 0.5]


def test_samples_of_a_row_do_not_narrow_the_interval(rows):
    grades = pd.Series(np.arange(40.0), rows.index)
    assert scored(grades, pd.concat([grades] * 3), data=rows)["low"].nunique() == 1


@pytest.mark.parametrize(("lost", "verdict"), [(0, "within noise"), (5, "within noise"), (6, "worse")])
def test_few_differing_rows_agree_with_the_exact_sign_test(lost, verdict):
    assert scored([True] * 100, [False] * lost + [True] * (100 - lost)).loc["b", "verdict"] == verdict


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (5, 2.776), (6, 2.571), (31, 2.042)])
def test_one_number_has_a_t_interval_over_its_repeats(count, t):
    values = np.arange(count) + 5.0
    row = scored(*values, repeats=count).loc["a"]
    assert row["high"] - row["score"] == approx(t * values.std(ddof=1) / count**0.5, rel=1e-3)


def test_one_number_from_one_run_has_no_verdict():
    table = scored(0.9, 0.1)
    assert table.loc["b", "verdict"] == "unknown" and table["low"].isna().all() and "repeats" in table.note


def test_a_score_that_is_no_number_is_refused():
    with pytest.raises(llm.InputError, match="must return a number"):
        scored(["good", "bad"])


def test_a_replay_is_weighed_at_the_price_that_its_model_has_now(lab):
    llm.ask("hi")
    llm.price("lab/small", (10, 20))
    table = llm.compare(lambda: llm.ask("hi"), {"a": {}})
    assert table.loc["a", ["cost", "paid"]].tolist() == approx([0.0002, 0])


def test_the_budget_stops_a_comparison_and_keeps_its_table(two_steps):
    llm.budget(0.1)
    with pytest.raises(llm.BudgetExceeded) as stop:
        llm.compare(lambda: llm.ask("say 1"), {"a": "lab/big", "b": "lab/small"})
    assert stop.value.partial["paid"].to_dict() == approx({"a": 0, "b": 0.00002})
