"""A small, seeded version of benchmarks/faults.py."""

import pytest

from llm_magic.session import session
from tests.load.faulty_server import BILLED, UNBILLED
from tests.load.ordeal import Ordeal

ROWS, CONCURRENCY = 2_000, 64


@pytest.fixture(scope="module")
def ordeal(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLM_MAGIC_HOME", str(tmp_path_factory.mktemp("ordeal")))
        session.reset()
        ordeal = Ordeal(ROWS, CONCURRENCY, timeout=1)
        ordeal.run(rounds=2)
        session.reset()
    return ordeal


def test_every_row_ends_with_its_own_answer_or_an_error(ordeal):
    runs = ordeal.runs
    assert {fault for run in runs.values() for _, fault, _ in run.requests} == {None, *BILLED, *UNBILLED}
    assert runs["interrupted"].said["ended"] == "KeyboardInterrupt"
    assert not any(run.said.get("wrong") for run in runs.values())
    for name in ("second", "resumed", "last"):
        said = runs[name].said
        assert said["right"] + sum(said["errors"].values()) == ROWS
        assert all(error.startswith("Provider `lab`") for error in said["errors"])
    assert runs["last"].said["right"] > 0.99 * ROWS


def test_no_stored_answer_is_asked_for_again(ordeal):
    assert len(ordeal.runs["last"].stored_before) > 0.9 * ROWS
    assert not any(run.asked_again for run in ordeal.runs.values())


def test_no_row_is_answered_twice_but_those_in_flight_at_a_stop(ordeal):
    whole = [run for name, run in ordeal.runs.items() if name not in ("interrupted", "killed")]
    answered = [row for run in whole for row, fault, _ in run.requests if not fault]
    assert len(answered) == len(set(answered))


def test_the_ledger_agrees_with_the_bills(ordeal):
    for run in ordeal.runs.values():
        if run.killed_at:
            assert len(run.booked()) <= len(run.bills)
            continue
        # A call that is interrupted or timed out before its rejection arrives is booked as an estimate.
        assert len(run.bills) <= len(run.booked()) <= len(run.bills) + CONCURRENCY
        assert run.booked([False]).sum() <= sum(run.answers_billed) + 1e-12
        assert run.booked().sum() == pytest.approx(sum(run.bills), rel=0.2, abs=1e-4)
        assert run.booked().sum() == pytest.approx(run.said["spent"])


def test_the_budget_held(ordeal):
    run = ordeal.runs["capped"]
    assert run.said["ended"] == "BudgetExceeded"
    assert 0.7 * ordeal.cap < sum(run.bills) <= ordeal.cap


def test_no_thread_socket_or_file_is_left_behind(ordeal):
    first, last = ordeal.runs["rounds"].said["resources"]
    assert last["sockets"] == 0
    assert (last["threads"], last["files"]) == (first["threads"], first["files"])
