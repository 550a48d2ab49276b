"""`usage`, `reprice` and the charts."""

import math

import pytest
from pytest import approx

import llm_magic as llm
from llm_magic.session.scope import Scope
from llm_magic.session.session import current
from tests.standin import Answer, Fault


def cell(name):
    return current().scoped(Scope(cell=name))


def test_usage_has_a_row_per_call(lab):
    with cell("a"):
        llm.ask("hi", phase="explore")
    with cell("b"):
        llm.ask("hi")
    lab.queue(Fault(400))
    with pytest.raises(llm.ProviderError):
        llm.ask("bad")
    calls = llm.usage()
    assert " ".join(calls.columns) == (
        "time phase layer provider model input_tokens cache_read_tokens cache_write_tokens output_tokens "
        "reasoning_tokens cost paid latency stop_reason replayed estimated error notebook cell run mix"
    )
    assert calls["cost"].tolist() == approx([0.00002, 0.00002, 0])
    assert calls["paid"].tolist() == approx([0.00002, 0, 0])
    assert calls["error"].notna().tolist() == [False, False, True]
    assert "$0.00002" in calls._repr_html_() and "e-05" not in calls._repr_html_()
    assert llm.usage(by="phase,model")["calls"].to_dict() == {
        ("explore", "small"): 1,
        ("default", "small"): 2,
    }
    with pytest.raises(llm.InputError, match="Did you mean `phase`"):
        llm.usage(by="phse")


def test_cost_counts_a_cells_latest_run_and_paid_counts_all(lab):
    for name, prompt in [("a", "one"), ("b", "two"), ("a", "three")]:
        with cell(name):
            llm.ask(prompt)
    assert llm.usage(by="layer").loc["default", ["calls", "cost", "paid"]].tolist() == approx([2, 4e-5, 6e-5])
    assert llm.reprice()["cost"].sum() == approx(4e-5)


def test_an_experiment_counts_as_one_run_of_its_cell(two_steps):
    for _ in range(2):
        with cell("a"):
            llm.compare(lambda: llm.ask("say 1"), {"big": "lab/big", "small": {}})
    assert llm.usage(by="mix")["cost"].to_dict() == approx({"big": 2e-4, "small": 2e-5})


def test_a_total_with_an_unknown_price_is_unknown_beside_its_known_part(lab):
    llm.ask("hi")
    llm.ask("hi", model="lab/acme-1")
    totals = llm.usage(by="layer")
    assert totals[["cost", "known_cost", "unpriced"]].loc["default"].tolist() == approx(
        [math.nan, 2e-5, 1], nan_ok=True
    )
    assert "$0.00002 + 1 unpriced call" in totals.note
    assert llm.reprice()["estimated_cost"].isna().all() and "$0.00002 + 1 unpriced call" in llm.reprice().note
    llm.price("lab/acme-1", (2, 4))
    assert llm.reprice()["estimated_cost"].sum() == approx(6e-5)


def test_reprice_changes_the_named_layers_with_no_call(lab, two_steps, rows):
    two_steps(rows)
    lab.queue(Fault(400))
    with pytest.raises(llm.ProviderError):
        llm.ask("bad", model="triage")
    sent = len(lab.requests)
    table = llm.reprice({"triage": "lab/big"}, scale=100)
    assert table["estimated_cost"].to_dict() == approx({"triage": 0.8, "analysis": 0.08})
    assert table["cost"].tolist() == approx([0.0008, 0.0008])
    assert llm.reprice("lab/unlisted")["unpriced"].tolist() == [40, 40]
    assert "An estimate" in repr(table) and len(lab.requests) == sent
    with pytest.raises(llm.ConfigError, match="no layer `triag`"):
        llm.reprice({"triag": "lab/big"})


def test_cached_tokens_cost_the_input_rate_without_a_cache_or_a_cache_rate(lab):
    llm.price("lab/small", (1, 2, 0.1))
    llm.price("lab/big", (10, 20))
    lab.queue(Answer(usage=llm.Usage(input_tokens=1000, cache_read_tokens=900, output_tokens=0)))
    llm.ask("hi")
    tables = [llm.reprice(), llm.reprice(prompt_cache=False), llm.reprice("lab/big")]
    assert [table["estimated_cost"].sum() for table in tables] == approx([0.00019, 0.001, 0.01])


def test_each_call_is_priced_at_its_own_tier(lab):
    card = current().rate_card("openai/gpt-5.4")
    edge = card.tiers[1].above
    used = [llm.Usage(input_tokens=n, cache_read_tokens=50, output_tokens=99) for n in (100, edge, edge + 1)]
    for usage in used:
        lab.queue(Answer(usage=usage))
        llm.ask("hi")
    assert llm.reprice("openai/gpt-5.4")["estimated_cost"].sum() == approx(sum(map(card.cost, used)))


def test_after_a_compare_one_run_of_one_mix_is_repriced(two_steps, rows):
    llm.compare(two_steps, {"premium": "lab/big", "cheap": "lab/small"}, data=rows, repeats=2)
    assert llm.reprice({"triage": "lab/small"})["estimated_cost"].sum() == approx(0.0088)
    assert llm.reprice(mix="cheap")["cost"].sum() == approx(0.0016)
    two_steps(rows[:10])
    assert llm.reprice()["calls"].tolist() == [10, 10]


def test_charts_draw_the_tables_figures(two_steps, rows, right):
    table = llm.compare(two_steps, {"$a$": "lab/big", r"$\b$": "lab/small"}, data=rows, score=right)
    found = llm.optimize(two_steps, {"triage": ["lab/big", "lab/small"]}, data=rows, score=right, budget=1)
    llm.ask("say 1", model="lab/unpriced")
    bars = llm.usage(by="phase").chart().axes[0]
    assert sum(bar.get_width() for bar in bars.patches) == approx(llm.usage()["cost"].sum())
    assert bars.texts[-1].get_text() == "unpriced"
    assert llm.usage().chart().axes[0].lines[0].get_ydata()[-1] == approx(llm.budget().spent)
    assert table.chart().axes[0].lines[0].get_xydata().ravel().tolist() == approx([0.0016, 0.5, 0.016, 1])
    for frame in (table, table.by("layer"), found, llm.reprice(mix="$a$"), llm.usage(by="mix"), llm.usage()):
        assert frame.chart()._repr_png_().startswith(b"\x89PNG")


def test_an_empty_ledger_has_empty_tables_and_no_chart():
    for frame in (llm.usage(), llm.usage(by="phase"), llm.reprice()):
        assert frame.empty
        with pytest.raises(llm.InputError, match="nothing to chart"):
            frame.chart()
