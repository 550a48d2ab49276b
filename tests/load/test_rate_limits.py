"""Outcomes under rate limits. benchmarks/rate_limits.py measures how much of a limit is used."""

import asyncio
import itertools
import random
import time

import pytest

import llm_magic as llm
from llm_magic import Usage
from llm_magic.session.cadence import Cadence
from tests.load.limiters import AtOnce, AtRandom, Bucket, FixedWindow, SlidingWindow
from tests.standin import Answer, Fault

NOW = {"retry-after": "0"}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("llm_magic.session.retries.SHORT_PATIENCE", 0.5)


@pytest.mark.parametrize("tells", [(), ("openai", "retry-after"), ("anthropic",)], ids=str)
@pytest.mark.parametrize(
    "limiter",
    [
        lambda **told: Bucket(150, 5, **told),
        lambda **told: Bucket(100, 1, latency=0.02, **told),
        lambda **told: FixedWindow(40, 0.3, **told),
        lambda **told: SlidingWindow(40, 0.3, latency=0.02, **told),
        lambda **told: AtOnce(4, latency=0.02, **told),
        lambda **told: AtRandom(0.3, **told),
    ],
    ids=["bucket", "no-burst", "fixed", "sliding", "at-once", "random"],
)
def test_no_row_fails_and_none_is_paid_twice(lab, limiter, tells):
    lab.handler = limiter(tells=tells)
    answers = llm.each(range(120), "{item}", retries=1)
    assert answers["answer"].tolist() == [str(n) for n in range(120)]
    assert len(lab.handler.accepted) == len(llm.usage()) == 120


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {
            "x-ratelimit-limit-requests": "600",
            "x-ratelimit-remaining-requests": "0",
            "x-ratelimit-reset-requests": "1m0s",
        },
        lambda: {
            "anthropic-ratelimit-output-tokens-limit": "3000",
            "anthropic-ratelimit-output-tokens-remaining": "0",
            "anthropic-ratelimit-output-tokens-reset": time.strftime("%FT%TZ", time.gmtime(time.time() + 63)),
        },
    ],
    ids=["openai", "anthropic"],
)
def test_headers_slow_calls_before_any_is_refused(lab, headers):
    lab.handler = lambda seen: Answer(headers=headers())
    started = time.monotonic()
    llm.each(range(8), "{item}", concurrency=1)
    assert lab.requests[-1].time - started > 0.5  # a tenth of a second each


@pytest.mark.parametrize("value", ["", "soon", "-1", "nan", "1e999", "0", "9999T", "1.2.3s"])
def test_headers_that_make_no_sense_are_ignored(lab, value):
    for name in ("limit", "remaining", "reset"):
        stated = {"limit": "10", "remaining": "0", "reset": "1ms", name: value}
        lab.queue(
            Answer(
                headers={f"x-ratelimit-{what}-requests": text for what, text in stated.items()}, delay=0.02
            )
        )
    assert llm.each(range(4), "{item}", concurrency=1)["llm_error"].isna().all()


def test_stated_requests_a_minute_hold_across_models(lab):
    llm.provider("lab", requests_per_minute=3000)
    started = time.monotonic()
    llm.each(range(20), "{item}", model=["lab/a", "lab/b"])
    assert all(seen.time - started >= n / 50 for n, seen in enumerate(lab.requests))


def test_stated_tokens_a_minute_are_settled_against_real_usage(lab):
    # At first each call may use its whole limit, which takes an hour. It turns out to take 0.05 s.
    llm.provider("lab", tokens_per_minute=60_000)
    lab.handler = lambda seen: Answer(usage=Usage(input_tokens=10, output_tokens=40))
    started = time.monotonic()
    llm.each(range(20), "{item}", max_tokens=3_600_000, max_output_tokens=10**7, max_input_tokens=10**8)
    assert all(seen.time - started >= n * 0.05 for n, seen in enumerate(lab.requests))


def test_cancelled_waiters_give_their_turns_back(lab):
    async def cancel_then_ask():
        calls = [asyncio.create_task(llm.aask(str(n), max_tokens=1)) for n in range(500)]
        await calls[0]
        for call in reversed(calls):
            call.cancel()
        await asyncio.wait(calls)
        return await asyncio.wait_for(llm.aask("next"), 60)  # the 500 turns would have taken 250 s

    llm.provider("lab", requests_per_minute=120)
    assert asyncio.run(cancel_then_ask()).text == "pong"


@pytest.mark.parametrize(("refused", "longest"), [(0.0, 0.0), (0.2, 0.1), (0.5, 0.1)])
def test_a_learned_gap_between_calls_ends_with_the_refusals_and_never_runs_away(refused, longest):
    cadence, chance, now = Cadence(), random.Random(0), 0.0
    for now in (0.0, 0.3, 0.4, 0.9):
        cadence.answered(now)
    cadence.refused()
    assert cadence.gap == pytest.approx(0.1, rel=0.05)
    for _ in range(5000):
        now += cadence.gap
        cadence.refused() if chance.random() < refused else cadence.answered(now)
    assert cadence.gap <= longest


def test_slow_calls_that_went_one_at_a_time_do_not_set_the_gap():
    cadence = Cadence()
    for started in range(0, 200, 20):
        cadence.answered(started)
    cadence.refused()
    assert cadence.gap < 1.1


def test_retry_after_is_obeyed(lab):
    lab.queue(Fault(429, headers={"retry-after-ms": "400"}))
    llm.each(["one"], "{item}")
    assert lab.requests[1].time - lab.requests[0].time >= 0.39


def test_rows_that_rest_do_not_raise_the_concurrency(lab):
    counter, limiter = itertools.count(), AtOnce(3, latency=0.01)
    rest = Fault(429, headers={"retry-after-ms": "30"})
    lab.handler = lambda seen: limiter(seen) if next(counter) % 4 else rest
    assert llm.each(range(100), "{item}", concurrency=3)["llm_error"].isna().all()
    assert limiter.refused == 0


@pytest.mark.parametrize("headers", [{}, NOW])
def test_a_server_that_only_says_429_stops_the_run(lab, impatient, headers):
    lab.handler = lambda seen: Fault(429, headers=headers)
    with pytest.raises(llm.RateLimited, match="No call has got through"):
        llm.each(range(100_000), "{item}")
    assert len(lab.requests) < 200


def test_one_row_that_is_always_refused_sinks_nothing(lab, impatient):
    lab.handler = lambda seen: Fault(429, headers=NOW) if seen.prompt == "7" else Answer()
    errors = llm.each(range(100), "{item}")["llm_error"].dropna()
    assert errors.index.tolist() == [7] and "429" in errors[7]


def test_a_server_that_is_down_stops_the_run(lab):
    lab.handler = lambda seen: Fault(503, headers=NOW) if int(seen.prompt) >= 50 else Answer()
    with pytest.raises(llm.ProviderError, match="503") as stop:
        llm.each(range(100_000), "{item}")
    assert stop.value.partial["answer"].notna().sum() == 50 and len(lab.requests) < 1000


def test_a_single_call_gives_up_after_its_retries(lab):
    lab.handler = lambda seen: Fault(429, headers=NOW)
    with pytest.raises(llm.RateLimited):
        llm.ask("hello")
    assert len(lab.requests) == 4 and llm.usage()["cost"].tolist() == [0]


def test_a_wait_of_over_two_minutes_is_reported_instead(lab):
    lab.queue(Fault(429, headers={"retry-after": "3600"}))
    with pytest.raises(llm.RateLimited, match="3,600 s"):
        llm.ask("hello")
    assert llm.ask("hello").text == "pong"
