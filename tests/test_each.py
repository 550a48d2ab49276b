import asyncio
import json

import numpy as np
import pandas as pd
import pytest

import llm_magic as llm
from tests.standin import Answer, Fault


@pytest.fixture
def echo(lab):
    lab.handler = lambda seen: seen.prompt
    return lab


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index([9, 9, 1]),
        pd.MultiIndex.from_tuples([("a", 2), ("a", 1), ("b", 1)]),
        pd.date_range("2027-01-01", periods=3, tz="Europe/Oslo"),
        pd.CategoricalIndex(["x", None, "x"]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_order_and_index_are_kept(lab, index):
    lab.handler = lambda seen: Answer(seen.prompt, delay=0.05 * (seen.prompt == "a"))
    data = pd.DataFrame({"text": ["a", "b", "c"]}, index=index)
    out = llm.each(data, "{text}")
    pd.testing.assert_index_equal(out.index, index)
    assert list(out) == ["answer", "llm_model", "llm_cost", "llm_latency", "llm_error"]
    assert out.answer.tolist() == ["a", "b", "c"] and list(data) == ["text"]


@pytest.mark.parametrize(
    ("column", "first"),
    [
        (pd.Categorical(["a", None]), "a"),
        (pd.array([1, None], "Int64"), "1"),
        (pd.array([True, None], "boolean"), "True"),
        (pd.array(["a", None], "string[pyarrow]"), "a"),
        (pd.array([2**60, None], "int64[pyarrow]"), str(2**60)),
        (np.array([0.1, np.nan], "float32"), "0.1"),
        (pd.to_datetime(["2027-01-02", None]).tz_localize("UTC"), "2027-01-02 00:00:00+00:00"),
        ([{"k": [1]}, None], '{"k": [1]}'),
    ],
    ids=range(8),
)
def test_any_dtype_is_sent_as_it_reads_and_a_missing_value_is_a_row_error(echo, column, first):
    out = llm.each(pd.DataFrame({"v": column}), "{v}")
    assert out.answer[0] == first and "missing" in out.llm_error[1] and len(echo.requests) == 1


def test_series_lists_and_odd_column_names(echo):
    assert llm.each(pd.Series(["a"], name="text"), "{text}!").answer[0] == "a!"
    assert llm.each(["b"], "{review}!").answer[0] == "b!"
    assert llm.each([{"x": 1, "y": 2.5}], "{x} {y:.2f}").answer[0] == "1 2.50"
    assert llm.each(pd.DataFrame([["c", "d"]]), "{`1`}").answer[0] == "d"
    assert llm.each(pd.DataFrame({("p", "q"): ["e"]}).rename_axis("id"), "{id} {p.q}").answer[0] == "0 e"
    assert llm.each(pd.DataFrame([[1, 2, 3]], columns=["a", "a", "b"]), "{b}").answer[0] == "3"
    with pytest.raises(llm.InputError, match="2 columns are named `a`"):
        llm.each(pd.DataFrame([[1, 2]], columns=["a", "a"]), "{a}")
    assert llm.each(pd.DataFrame({"a": []}), "{a}", schema="n: int").dtypes["n"] == "Int64"


def test_in_python_only_column_names_are_filled(echo):
    data = pd.DataFrame({"text": ["{text}"]})
    assert llm.each(data, "{text} {print(1)}").answer[0] == "{text} {print(1)}"
    for prompt, says in [
        ("{txet}", "`text`"),
        ("{text.upper()}", "column names only"),
        ("none", "uses no column"),
    ]:
        with pytest.raises(llm.InputError, match=says):
            llm.each(data, prompt)


def test_equal_rows_are_asked_once_and_the_costs_add_up(lab):
    out = llm.each(["a", "b", "a"], "{item}")
    assert len(lab.requests) == 2 and out.llm_cost.sum() == llm.usage().cost.sum()
    out = llm.each(["a", "b", "a"], "{item}", samples=3, limit=2)
    assert out.index.tolist() == [0, 0, 0, 1, 1, 1] and out.llm_sample.tolist() == [1, 2, 3] * 2
    assert len(lab.requests) == 6


def test_a_schema_gives_typed_columns_and_one_bad_row_sinks_nothing(lab):
    good = json.dumps({"label": "x", "n": 1, "p": 0.5, "ok": True})
    answers = {
        "bad": "?",
        "cut": Answer("{", stop="length"),
        "no": Answer("", stop="refusal"),
        "400": Fault(400),
    }
    lab.handler = lambda seen: answers.get(seen.body["messages"][0]["content"], good)
    out = llm.each(["fine", *answers], "{item}", schema="label: x|y, n: int, p: float, ok: bool")
    assert out.dtypes[["n", "p", "ok"]].astype(str).tolist() == ["Int64", "float64", "boolean"]
    assert out.llm_error.notna().tolist() == [False, True, True, True, True] and out.label[0] == "x"
    assert out.llm_cost.tolist() == pytest.approx([2e-5, 4e-5, 2e-5, 2e-5, 0])


def test_raising_the_limit_asks_only_the_rows_that_were_cut_off(lab):
    lab.handler = lambda seen: Answer(
        stop="length" if seen.prompt == "b" and seen.body["max_tokens"] == 5 else "stop"
    )
    assert "--max-tokens" in llm.each(["a", "b"], "{item}", max_tokens=5).llm_error[1]
    assert llm.each(["a", "b"], "{item}", max_tokens=50).llm_error.isna().all()
    assert len(lab.requests) == 3


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault(401), llm.AuthError),
        (Fault(429, code="insufficient_quota"), llm.QuotaExceeded),
        (Fault(404, "no model", code="model_not_found"), llm.ModelNotFound),
        (Fault(400, "bad seed"), llm.ProviderError),
    ],
)
def test_a_fault_that_every_row_would_meet_stops_the_run(lab, fault, error):
    lab.handler = lambda seen: fault
    with pytest.raises(error):
        llm.each(range(500), "{item}", concurrency=4)
    assert len(lab.requests) <= (24 if error is llm.ProviderError else 4)


def test_a_long_shared_prefix_is_marked_and_warmed_by_one_call(lab):
    lab.handler = lambda seen: Answer(delay=0.2)
    rules = "A rule. " * 400
    llm.each(["a", "b", "c"], rules + "Row: {item}", wire="anthropic")
    shared, own = lab.requests[1].body["messages"][0]["content"]
    assert shared["text"] == rules + "Row: " and "cache_control" in shared and "cache_control" not in own
    assert lab.requests[1].time - lab.requests[0].time >= 0.19
    llm.each(["a"], rules + "Row: {item}", wire="anthropic")
    assert len(lab.requests) == 3


def test_expect_scores_each_model_and_a_failed_row_is_wrong(lab):
    lab.handler = lambda seen: Fault(400) if (seen.model, seen.prompt) == ("big", "b") else "Yes."
    data = pd.DataFrame({"text": list("abcde"), "gold": ["yes", "yes", "yes", "no", None]})
    out = asyncio.run(llm.aeach(data, "{text}", model=["default", "lab/big"], expect="answer=gold"))
    scores = llm.summary(out)
    assert scores.accuracy.to_dict() == {"lab/small": 0.75, "lab/big": 0.5}
    assert scores.loc["lab/small", ["low", "high", "cost_per_1000"]].tolist() == pytest.approx(
        [0.3006, 0.9544, 0.02], abs=1e-4
    )


def test_a_dry_run_counts_stored_rows_and_brackets_the_cost(lab):
    llm.each(["a"], "Classify this review: {item}")
    estimate = llm.each(["a", "b", "c", None], "Classify this review: {item}", dry_run=True)
    assert (estimate.calls, estimate.stored, estimate.failing, len(lab.requests)) == (3, 1, 1, 1)
    assert estimate.cost[0] < 4e-5 < estimate.cost[1]


def test_only_our_own_cost_is_shown_as_dollars(lab):
    lab.queue('{"price": 0.12345}')
    shown = repr(llm.each(["a"], "{item}", schema="price: float")[["price", "llm_cost"]])
    assert " 0.12345" in shown and "$0.00002" in shown


def test_a_prompt_tried_with_ask_is_not_paid_for_again_by_each(lab):
    llm.ask("Classify: a")
    llm.each(["a", "b"], "Classify: {item}")
    assert [seen.prompt for seen in lab.requests] == ["Classify: a", "Classify: b"]


def test_a_streamed_row_that_is_cut_is_tried_again_and_both_attempts_are_booked(lab):
    lab.queue(Answer(["Once"], cut=True), "whole")
    assert llm.each(["row"], "{item}", stream=True)["answer"].tolist() == ["whole"]
    assert llm.usage()["estimated"].tolist() == [True, False]
