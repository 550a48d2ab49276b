import logging
import math

import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price

import llm_magic as llm
from llm_magic import Usage
from llm_magic.core.money import dollars
from tests.standin import Answer, Fault


@pytest.fixture
def cost(server):
    def of(model, usage, **options):
        kind = model.partition("/")[0]
        llm.provider(kind, base_url=server.url + "/v1" * (kind == "openai"), api_key="test-key")
        server.queue(Answer(usage=usage))
        return llm.ask("x", model=model, fresh=True, **options).cost

    return of


@pytest.mark.parametrize(
    ("model", "usage", "dollars_per_million"),
    [
        (
            "anthropic/claude-sonnet-5-5",
            Usage(5_010, 4_000, 1_000, 100),
            10 * 2 + 4_000 * 0.1 + 1_000 * 2.5 + 1_000,
        ),
        ("anthropic/claude-opus-5-5", Usage(1_000, 0, 1_000, 0, None, 400), 600 * 5 + 400 * 8),
        ("anthropic/claude-opus-4-8", Usage(1_000, output_tokens=100), 5_000 + 2_500),
        ("anthropic/claude-haiku-5-5", Usage(100_000, output_tokens=10), 10_000 + 5),
        ("anthropic/claude-haiku-5-5", Usage(100_001, 1, 0, 10), 100_000 * 0.5 + 0.05 + 25),
        ("openai/gpt-6-luna", Usage(1_000, 500, 100, 200, 150), 40 + 5 + 12.5 + 100),
        ("openai/gpt-6-luna", Usage(272_001, output_tokens=100), 272_001 * 0.2 + 75),
        ("gemini/gemini-3.7-flash", Usage(20, output_tokens=305, reasoning_tokens=300), 30 + 305 * 7.5),
    ],
)
def test_each_token_is_priced_once_at_its_own_rate(cost, model, usage, dollars_per_million):
    assert cost(model, usage) == pytest.approx(dollars_per_million / 1e6)


def test_a_service_tier_has_its_own_rates(cost):
    listed = calc_price(
        ListedUsage(input_tokens=1000, output_tokens=10),
        "gpt-6-luna",
        provider_id="openai",
        price_context={"service_tier": "priority"},
    )
    paid = cost("openai/gpt-6-luna", Usage(1000, output_tokens=10), extra={"service_tier": "priority"})
    assert paid == pytest.approx(float(listed.total_price))


def test_an_unknown_price_is_nan_until_one_is_given(lab, restart):
    reply = llm.ask("x", model="lab/acme-1")
    assert math.isnan(reply.cost) and "%llm price lab/acme-1" in repr(reply)
    assert math.isnan(llm.usage(by="phase").cost.iloc[0])
    restart()
    llm.price("lab/acme-1", (3, 4))
    reply = llm.ask("x", model="lab/acme-1")
    assert (reply.replayed, reply.cost, reply.paid) == (True, pytest.approx(50e-6), 0)


def test_a_user_price_can_have_cache_rates(lab):
    llm.layer("default", price={"input": 10, "output": 0, "cache_read": 1})
    lab.queue(Answer(usage=Usage(100, 80, output_tokens=1)))
    assert llm.ask("x").cost == pytest.approx(280e-6)


def test_counts_that_are_not_reported_stay_none_and_the_cost_is_marked(lab):
    lab.queue(Answer("word " * 80, usage=Usage()))
    reply = llm.ask("x")
    assert reply.usage == Usage() and reply.estimated and 0.0001 < reply.cost < 0.0004
    row = llm.usage().iloc[0]
    assert row.estimated and llm.usage().input_tokens.isna().all() and row.cost == reply.cost


def test_a_rejected_call_is_a_row_that_costs_nothing_and_is_logged_without_content(lab, caplog):
    lab.queue(Fault(400, "cannot read PRIVATE"))
    with caplog.at_level(logging.INFO, "llm_magic.usage"), pytest.raises(llm.ProviderError):
        llm.ask("PRIVATE", phase="explore")
    assert llm.usage()[["phase", "cost", "error"]].values.tolist() == [
        ["explore", 0, "ProviderError (HTTP 400)"]
    ]
    (record,) = caplog.records
    assert record.usage["phase"] == "explore" and "PRIVATE" not in str(vars(record))


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (0, "$0.00"),
        (1.2e-05, "$0.000012"),
        (0.5, "$0.50"),
        (0.12345, "$0.123"),
        (0.99999, "$1.00"),
        (1234.5, "$1,234.50"),
    ],
)
def test_money_is_readable(amount, text):
    assert dollars(amount) == text
