import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import llm_magic as llm
from llm_magic.adapters import providers
from llm_magic.session import session
from tests.standin import Answer, Fault


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_restart_replays_with_the_original_cost_and_latency(lab, restart):
    first = llm.ask("x", stream=True)
    restart()
    again = llm.ask("x")
    assert (again.replayed, again.paid, again.cost, again.latency) == (True, 0, first.cost, first.latency)
    assert (again.text, again.raw, again.messages) == (first.text, first.raw, first.messages)
    assert len(lab.requests) == len(llm.usage()) == 1 and len(llm.usage(scope="all")) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"model": "lab/big"},
        {"system": "s"},
        {"temperature": 0},
        {"reasoning": "low"},
        {"max_tokens": 9},
        {"extra": {"seed": 1}},
        {"wire": "anthropic"},
        {"attach": [Image.new("RGB", (2, 2))]},
        {"fresh": True},
    ],
)
def test_whatever_decides_the_answer_is_in_the_key(lab, restart, change):
    llm.ask("x")
    restart()
    assert not llm.ask("x", **change).replayed


def test_another_address_is_another_answer_but_another_key_or_phase_is_not(lab, restart):
    llm.ask("x")
    restart()
    llm.provider("lab", api_key="a-new-key")
    assert llm.ask("x", phase="p", timeout=5, retries=0).replayed
    restart()
    llm.provider("lab", base_url=lab.url + "/v2")
    assert not llm.ask("x").replayed


def test_fresh_replaces_the_stored_answer(lab, restart):
    lab.queue("old", "new")
    for fresh in (False, True):
        llm.ask("x", fresh=fresh)
        restart()
    assert llm.ask("x").text == "new"


def test_a_failed_call_is_not_replayed_and_is_not_a_sample(lab, restart):
    lab.queue(Answer(["Once"], cut=True), "whole")
    with pytest.raises(llm.BrokenResponse) as broken:
        llm.ask("x", stream=True)
    assert broken.value.partial.text == "Once" and len(lab.requests) == 1
    assert llm.ask("x").text == "whole"
    restart()
    assert llm.ask("x").replayed


def test_billed_refusals_and_invalid_answers_replay(lab, restart):
    lab.queue(Answer("", stop="refusal"), "no", "no again")
    for _ in range(2):
        with pytest.raises(llm.Refusal, match="lab/small refused to answer in layer `default`"):
            llm.ask("x")
        with pytest.raises(llm.InvalidAnswer):
            llm.ask("y", json=True)
        restart()
    assert len(lab.requests) == 3


def test_retries_honour_retry_after_and_an_exhausted_quota_is_not_retried(lab):
    lab.queue(Fault(429, headers={"Retry-After": "0.3"}), "ok", Fault(429, code="insufficient_quota"))
    assert llm.ask("x").text == "ok"
    assert lab.requests[1].time - lab.requests[0].time >= 0.29
    with pytest.raises(llm.QuotaExceeded):
        llm.ask("y")
    assert len(lab.requests) == 3


def test_concurrent_repeats_are_samples_and_concurrent_runs_pay_once(lab):
    lab.handler = lambda seen: Answer(delay=0.05)

    async def main():
        await asyncio.gather(*(llm.aask("same") for _ in range(3)))
        await asyncio.gather(*(llm.aeach(["a", "b"], "{item}") for _ in range(3)))

    asyncio.run(main())
    assert len(lab.requests) == 3 + 2


def test_cancelling_aask_stops_the_request_and_books_it(lab):
    lab.queue(Answer(delay=60))

    async def main():
        call = asyncio.create_task(llm.aask("x"))
        while not lab.requests:
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.wait([call])

    asyncio.run(main())
    assert llm.usage().error.tolist() == ["Interrupted"]


def test_with_replay_off_no_content_reaches_the_disk(lab, home):
    llm.layer("default", replay=False)
    lab.handler = lambda seen: "ANSWER-TEXT"
    llm.ask("PROMPT-TEXT", Image.new("RGB", (2, 2)))
    llm.each(["PROMPT-TEXT"], "{item}")
    assert len(llm.usage()) == 2
    assert not any(mark in everything_in(home) for mark in (b"ANSWER-TEXT", b"PROMPT-TEXT", b"PNG"))


def test_forget_leaves_no_trace_of_content_and_keeps_the_ledger(lab, restart, home):
    lab.handler = lambda seen: "ANSWER-TEXT"
    llm.ask("x", Image.new("RGB", (2, 2)))
    assert b"ANSWER-TEXT" in everything_in(home)
    assert llm.forget() == 1
    assert b"ANSWER-TEXT" not in everything_in(home) and b"PNG" not in everything_in(home)
    assert len(llm.usage()) == 1
    restart()
    assert not llm.ask("x", Image.new("RGB", (2, 2))).replayed


def test_a_reply_can_be_pickled_and_holds_no_key(lab):
    pickled = pickle.dumps(llm.ask("x", stream=True))
    assert pickle.loads(pickled).text == "pong" and b"lab-key-123" not in pickled


def test_threads_that_start_together_each_get_a_sample_and_share_one_connection(lab, monkeypatch):
    together = threading.Barrier(8)

    def connect(*args):
        together.wait(10)
        return providers.connect(*args)

    monkeypatch.setattr("llm_magic.session.settings.connect", connect)
    with ThreadPoolExecutor(8) as pool:
        used = set(pool.map(session.current().settings.connection, ["lab"] * 8))
        monkeypatch.setattr("llm_magic.session.settings.connect", providers.connect)
        replies = list(pool.map(llm.ask, ["x"] * 64))
    assert len(used) == 1
    assert len(lab.requests) == 64 and not any(reply.replayed for reply in replies)
