"""The budget is a hard cap. Here a token costs $1 a million in and $2 out."""

import asyncio
import json

import pytest

import llm_magic as llm
from llm_magic import Usage
from tests.standin import Answer, Fault, Raw

CALL = 0.00002


class Biller:
    """Bills each call for all that it allows, which is the worst case for a cap."""

    def __init__(self, **answer):
        self.billed, self.running, self.most_running = 0.0, 0, 0
        self._answer = answer

    async def __call__(self, seen):
        limit = seen.body.get("max_tokens") or seen.body["max_completion_tokens"]
        usage = Usage(input_tokens=len(seen.prompt), output_tokens=limit * seen.body.get("n", 1))
        self.billed += (usage.input_tokens + 2 * usage.output_tokens) / 1e6
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(0.01)
        self.running -= 1
        return Answer(usage=usage, **self._answer)


@pytest.fixture
def biller(lab):
    lab.handler = Biller()
    return lab.handler


@pytest.mark.parametrize("concurrency", [1, 7, 500])
def test_the_cap_holds_at_any_concurrency_and_the_run_resumes(lab, biller, concurrency):
    llm.budget(0.1)
    with pytest.raises(llm.BudgetExceeded, match="%llm budget N") as stop:
        llm.each(range(100), "{item}", concurrency=concurrency, max_tokens=1000)
    assert 0.097 < biller.billed <= 0.1
    assert llm.budget().spent == pytest.approx(biller.billed)
    assert len(stop.value.partial) == len(lab.requests)

    assert llm.budget(1).spent == pytest.approx(biller.billed)
    answers = llm.each(range(100), "{item}", concurrency=concurrency, max_tokens=1000)
    assert answers["answer"].notna().all() and len(lab.requests) == 100
    assert {seen.body["max_tokens"] for seen in lab.requests} == {1000}  # never shortened to fit


def test_the_cap_holds_over_separate_calls_made_at_once(biller):
    async def many():
        calls = (llm.aask(str(n), max_tokens=1000) for n in range(40))
        return await asyncio.gather(*calls, return_exceptions=True)

    llm.budget(0.021)
    results = asyncio.run(many())
    assert sum(isinstance(result, llm.BudgetExceeded) for result in results) == 30
    assert biller.billed <= 0.021


def test_retries_of_billed_attempts_count(lab):
    lab.queue(Answer(usage=Usage(input_tokens=10, output_tokens=1000)))
    lab.handler = lambda seen: Raw(b'{"choices": [', headers={"retry-after": "0"})
    llm.budget(0.007)
    with pytest.raises(llm.BudgetExceeded):
        llm.each(range(2), "{item}", concurrency=1, max_tokens=1000, retries=50)
    assert len(lab.requests) == 3
    assert llm.usage()["estimated"].tolist() == [False, True, True]
    assert llm.budget().spent == pytest.approx(3 * 0.00201)


def test_the_cap_holds_where_cut_calls_are_billed_for_more_than_had_arrived(lab):
    whole, cut = Biller(), Biller(cut=True)
    lab.handler = lambda seen: (cut if int(seen.prompt) % 2 else whole)(seen)
    llm.budget(0.05)
    with pytest.raises(llm.BudgetExceeded, match="held for calls that were cut off"):
        llm.each(range(100), "{item}", concurrency=1, max_tokens=1000, stream=True)
    assert 0.045 < whole.billed + cut.billed <= 0.05


def test_rejected_attempts_cost_nothing(lab):
    lab.queue(*(Fault(status, headers={"retry-after": "0"}) for status in (429, 500, 503)))
    assert llm.ask("hello").paid == llm.budget().spent == pytest.approx(CALL)


def test_tool_turns_count(lab):
    def again() -> str:
        """Goes round once more."""
        return "more"

    lab.handler = biller = Biller(text="", tool_calls=[("again", {})])
    llm.budget(0.012)
    with pytest.raises(llm.BudgetExceeded):
        llm.ask("go", tools=[again], max_tokens=1000, max_turns=100)
    assert len(lab.requests) > 1 and biller.billed <= 0.012


@pytest.mark.parametrize(
    "options",
    [
        {"extra": {"max_tokens": 50_000}},
        {"extra": {"max_completion_tokens": 50_000}},
        {"extra": {"max_tokens": None}},
        {"extra": {"n": 50}},
        {"extra": {"messages": [{"role": "user", "content": "word " * 20_000}]}},
        {"extra": {"tools": [{"type": "web_search", "max_uses": 5}]}},
        {"extra": {"web_search_options": {}}},
        {
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 5}],
            "wire": "anthropic",
        },
    ],
    ids=lambda options: json.dumps(options)[:40],
)
def test_the_reservation_is_of_the_final_request(lab, options):
    llm.budget(0.009)
    llm.ask("fits", max_tokens=1000)
    with pytest.raises(llm.BudgetExceeded):
        llm.ask("does not", max_tokens=1000, **options)
    assert len(lab.requests) == 1


def test_the_fees_of_provider_run_tools_are_settled(lab):
    usage = {"input_tokens": 10, "output_tokens": 5, "server_tool_use": {"web_search_requests": 2}}
    lab.queue({"content": [{"type": "text", "text": "Found."}], "stop_reason": "end_turn", "usage": usage})
    llm.ask("search", tools=[{"type": "web_search_20250305", "name": "web_search"}], wire="anthropic")
    assert llm.budget().spent == pytest.approx(0.02 + CALL)


def test_a_call_waits_for_others_to_settle_before_it_is_refused(lab):
    llm.budget(0.005)  # two reservations, but 250 answers
    assert llm.each(range(100), "{item}", max_tokens=1000)["llm_error"].isna().all()


def test_with_plenty_left_all_calls_run_at_once(lab):
    everyone = asyncio.Barrier(256)

    async def answer(seen):
        await everyone.wait()
        return Answer()

    lab.handler = answer
    llm.budget(2.5)
    assert llm.each(range(256), "{item}", concurrency=256, timeout=30, retries=0)["llm_error"].isna().all()


def test_a_cancelled_call_gives_its_reservation_back(lab):
    async def cancel_some():
        calls = [asyncio.create_task(llm.aask(str(n), max_tokens=1000)) for n in range(6)]
        while len(lab.requests) < 2:
            await asyncio.sleep(0.01)
        for call in reversed(calls):
            call.cancel()
        await asyncio.wait(calls)

    lab.handler = lambda seen: Answer(delay=600)
    llm.budget(0.005)
    asyncio.run(cancel_some())
    assert llm.budget().reserved == 0
    assert llm.usage()["estimated"].tolist() == [True, True]


def test_replays_are_free_even_with_nothing_left(lab, restart):
    llm.ask("hello")
    restart()
    llm.budget(0)
    assert llm.ask("hello").replayed
    with pytest.raises(llm.BudgetExceeded):
        llm.ask("new")


def test_with_none_set_priced_calls_stop_at_ten_dollars(biller):
    llm.layer("default", price=(1, 1000))
    with pytest.raises(llm.BudgetExceeded, match=r"\$10\.00.*%llm budget N.*%llm budget off"):
        llm.each(range(20), "{item}", max_tokens=1000)
    assert 9 <= llm.budget().spent <= 10
    llm.budget(None)
    llm.each(range(20), "{item}", max_tokens=1000)
    assert llm.budget().spent == pytest.approx(20, abs=0.01)


def test_an_unpriced_model_is_refused_only_under_the_users_own_budget(lab):
    llm.ask("hello", model="lab/unpriced")
    assert "1 unpriced call" in repr(llm.budget())
    llm.budget(5)
    with pytest.raises(llm.BudgetExceeded, match="%llm price lab/unpriced"):
        llm.ask("again", model="lab/unpriced")
    assert len(lab.requests) == 1


def test_a_cut_stream_keeps_an_estimate_of_what_had_arrived(lab):
    lab.queue(Answer(["word " * 80] * 5, cut=True))
    with pytest.raises(llm.BrokenResponse) as cut:
        llm.ask("hello", stream=True)
    (row,) = llm.usage().itertuples()
    assert row.estimated and cut.value.partial.estimated
    assert row.paid == llm.budget().spent == pytest.approx(len(cut.value.partial.text) / 4 * 2e-6, rel=0.05)


def test_a_call_that_times_out_unseen_is_taken_to_have_been_writing(lab):
    lab.queue(Answer(delay=600))
    with pytest.raises(llm.Timeout):
        llm.ask("hello", timeout=0.3, retries=0, max_tokens=10, price=(0, 1000))
    assert llm.usage()["estimated"].tolist() == [True]
    assert llm.budget().spent == pytest.approx(0.01)


@pytest.mark.parametrize("amount", [-1, "lots", float("nan"), float("inf")])
def test_a_budget_is_an_amount(amount):
    with pytest.raises(llm.ConfigError, match="amount in USD"):
        llm.budget(amount)
