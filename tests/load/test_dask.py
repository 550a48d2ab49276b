"""`each` on a real local cluster of processes."""

import asyncio
import collections
import dataclasses
import itertools
import os
import signal

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import llm_magic as llm
from tests.kernel import Kernel
from tests.standin import Answer, Fault

CALL = 0.00002


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with (
        LocalCluster(2, threads_per_worker=1, dashboard_address=None, local_directory=folder) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster, home, lab):
    """The workers share the notebook's store, as they do on one machine."""
    cluster.wait_for_workers(2)
    cluster.run(lambda: os.environ.update(LLM_MAGIC_HOME=str(home)))
    lab.handler = lambda seen: Answer(seen.prompt.upper())
    return cluster


def table(rows, partitions=4):
    frame = pd.DataFrame({"text": [f"row {n}" for n in range(rows)]}, index=range(100, 100 + rows))
    return dd.from_pandas(frame, npartitions=partitions)


def right_answers(rows):
    return [f"ROW {n}" for n in range(rows)]


def test_answers_usage_and_spend_come_back_once_and_then_replay(client, lab):
    answers = llm.each(table(40), "{text}", phase="far")
    assert answers["answer"].tolist() == right_answers(40)
    assert answers.index.tolist() == list(range(100, 140))
    assert llm.usage(scope="all")["phase"].tolist() == ["far"] * 40
    assert llm.budget().spent == pytest.approx(40 * CALL)
    assert llm.budget().reserved == 0

    estimate = llm.each(table(44), "{text}", dry_run=True)
    assert (estimate.calls, estimate.stored) == (44, 40)
    assert llm.each(table(40)["text"], "{text}")["answer"].tolist() == right_answers(40)
    assert len(lab.requests) == 40
    assert [llm.budget().spent, llm.usage()["paid"].sum()] == pytest.approx([40 * CALL] * 2)


def test_a_comparison_runs_each_mix_on_the_workers_and_shows_its_cost(client, lab):
    llm.price("lab/big", (10, 20))
    mixes = {"small": "lab/small", "big": "lab/big"}
    compared = llm.compare(lambda rows: llm.each(table(rows), "{text}"), mixes, data=8, score=len)
    assert collections.Counter(seen.model for seen in lab.requests) == {"small": 8, "big": 8}
    assert compared["cost"].tolist() == pytest.approx([8 * CALL, 80 * CALL])


def test_schemas_tools_and_several_models_travel(client, lab):
    @dataclasses.dataclass
    class Verdict:
        pid: int

    def pid() -> int:
        """The process that runs the tool."""
        return os.getpid()

    lab.handler = lambda seen: (
        Answer(f'{{"pid": {seen.tool_results[0]}}}')
        if seen.tool_results
        else Answer("", tool_calls=[("pid", {})])
    )
    answers = llm.each(table(8), "{text}", model=["lab/small", "lab/big"], schema=Verdict, tools=[pid])
    assert answers["llm_model"].tolist() == ["lab/small", "lab/big"] * 8
    assert set(answers["pid"]) <= set(client.run(os.getpid).values())
    assert (llm.budget().spent, llm.budget().unpriced) == (pytest.approx(16 * CALL), 16)


def test_the_budget_holds_across_partitions_and_the_run_resumes(client, lab):
    llm.budget(0.002)
    with pytest.raises(llm.BudgetExceeded, match="partition's share") as stop:
        llm.each(table(200), "{text}", max_tokens=5)
    assert 0 < len(stop.value.partial) == len(lab.requests) <= 100
    assert llm.budget().spent == pytest.approx(len(lab.requests) * CALL)
    llm.budget(1)
    assert llm.each(table(200), "{text}", max_tokens=5)["answer"].tolist() == right_answers(200)
    assert len(lab.requests) == 200


def test_partitions_share_a_stated_rate(client, lab):
    llm.provider("lab", requests_per_minute=600)
    llm.each(table(24, 6), "{text}")
    times = sorted(seen.time for seen in lab.requests)
    assert times[-1] - times[0] > 2.0  # two workers, with 11 gaps of 0.2 s each


def test_a_bad_key_stops_every_partition(client, lab):
    lab.handler = lambda seen: Fault(401, "No.")
    with pytest.raises(llm.AuthError):
        llm.each(table(400, 20), "{text}", concurrency=2)
    assert len(lab.requests) <= 12


def test_a_key_reaches_the_workers_and_is_left_nowhere(client, lab, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FAR_KEY", "CANARY-123")
    llm.provider("far", "custom", base_url=lab.url + "/v1", wire="openai-chat", key_env="FAR_KEY")
    llm.each(table(8), "{text}", model="far/small")
    assert {seen.headers["authorization"] for seen in lab.requests} == {"Bearer CANARY-123"}

    def kept(dask_scheduler):
        queues = dask_scheduler.extensions["queues"].queues
        return repr([queues, list(dask_scheduler.transition_log), dask_scheduler.get_events()])

    logs = [client.run_on_scheduler(kept), client.get_worker_logs(), client.get_scheduler_logs()]
    assert "CANARY" not in repr([logs, client.run(lambda: dict(os.environ))])
    files = (path for path in tmp_path_factory.getbasetemp().glob("dask*/**/*") if path.is_file())
    stores = llm.session.session.current().store.database.path.parent.iterdir()
    assert not any(b"CANARY" in path.read_bytes() for path in itertools.chain(files, stores))


def test_a_key_goes_to_no_other_address_than_the_notebooks(client, lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "CANARY-123")
    monkeypatch.setenv("OPENAI_BASE_URL", lab.url + "/ours")
    url = lab.url + "/theirs"
    client.run(lambda: os.environ.update(OPENAI_BASE_URL=url))
    with pytest.raises(llm.ConfigError, match="another address"):
        llm.each(table(4), "{text}", model="openai/gpt-4o")
    assert not lab.requests and not lab.lookups


def test_what_cannot_travel_is_refused(client, lab):
    def peek() -> str:
        """Holds a running server."""
        return lab.url

    with pytest.raises(llm.InputError, match="cannot be sent to Dask"):
        llm.each(table(8), "{text}", tools=[peek])


def test_a_failing_task_is_a_clear_error(client):
    broken = table(8).map_partitions(lambda part: 1 / 0, meta=table(8)._meta)
    with pytest.raises(llm.LLMError, match="ZeroDivisionError"):
        llm.each(broken, "{text}")
    assert llm.budget().reserved == 0


def test_the_magic_runs_on_the_cluster_and_an_interrupt_keeps_its_rows(client, lab, home):
    kernel = Kernel()
    try:
        kernel.run(f"""
%load_ext llm_magic
import dask.dataframe as dd, distributed, llm_magic as llm, pandas as pd, threading
client = distributed.Client("{client.scheduler.address}")
llm.provider("lab", "custom", base_url="{lab.url}/v1", wire="openai-chat", api_key="lab-key-123")
%llm layer default lab/small --price 1,2
rows = dd.from_pandas(pd.DataFrame(dict(n=range(60))), npartitions=3)
word, unpicklable = "row", threading.Lock()
""")
        cell = "%%llm --each rows --out answers --concurrency 1\n{word} {n + 1}"
        lab.handler = lambda seen: Answer(seen.prompt.upper(), delay=600 * (int(seen.prompt[4:]) % 20 == 6))
        kernel.interrupt_when(kernel.send(cell), lambda: len(lab.requests) == 12)
        assert kernel.value("len(answers)") == 10
        lab.handler = lambda seen: Answer(seen.prompt.upper())
        shown = kernel.run(cell).text
        assert "60 rows" in shown and "10 replayed" in shown and "ROW 10" in shown
        assert kernel.value("answers.answer.tolist()") == right_answers(61)[1:]
        assert len(lab.requests) == 62
    finally:
        kernel.close()


def test_a_killed_worker_costs_only_its_calls_in_flight(client, lab):
    victim = next(iter(client.run(os.getpid).values()))
    asked, killed = collections.Counter(), asyncio.Event()

    async def answer(seen):
        asked[seen.prompt] += 1
        number = asked.total()
        if number == 157:  # both workers now have their four calls waiting below
            await asyncio.sleep(1.5)
            os.kill(victim, signal.SIGKILL)
            killed.set()
        elif number > 150:
            await killed.wait()
        return Answer(seen.prompt.upper(), delay=0.02)

    lab.handler = answer
    llm.budget(0.05)
    answers = llm.each(table(400), "{text}", concurrency=4, max_tokens=5)
    assert victim not in client.run(os.getpid).values()
    assert answers["answer"].tolist() == right_answers(400)
    assert 400 < asked.total() <= 404
    usage = llm.usage(scope="all")
    assert (~usage["replayed"]).sum() == 400
    assert llm.budget().spent == pytest.approx(usage["paid"].sum()) == pytest.approx(400 * CALL)


def test_with_a_limit_the_first_rows_are_asked_from_the_notebook(lab):
    assert len(llm.each(table(40), "{text}", limit=15)) == len(lab.requests) == 15
