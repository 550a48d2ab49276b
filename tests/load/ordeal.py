"""Takes a table through faults, interrupts and kills, with a second process on the same store."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import llm_magic as llm


@dataclass
class Run:
    """One process: what it said, and what the stand-in and the ledger say of it."""

    name: str
    process: subprocess.Popen
    stored_before: set
    killed_at: float | None = None
    said: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    ledger: object = None

    @property
    def asked_again(self):
        return len(self.stored_before & {row for row, _, _ in self.requests})

    @property
    def bills(self):
        return [bill for _, _, bill in self.requests if bill]

    @property
    def answers_billed(self):
        return [bill for _, fault, bill in self.requests if not fault]

    def booked(self, estimated=(False, True)):
        return self.ledger.loc[(self.ledger["paid"] > 0) & self.ledger["estimated"].isin(estimated), "paid"]


class Ordeal:
    """It uses the store that LLM_MAGIC_HOME names."""

    def __init__(self, rows, concurrency, timeout, seed=0):
        self.rows, self.concurrency, self.timeout, self.seed = rows, concurrency, timeout, seed
        # Enough for about a tenth of the rows.
        self.cap = rows * 4e-6
        self.runs = {}

    def run(self, rounds):
        with contextlib.ExitStack() as self._processes:
            self._url = self._python("faulty_server", str(self.seed)).stdout.readline().strip()
            self._finish(self._start("capped", budget=self.cap))
            # It streams, and works from the other end until it meets the first.
            second = self._start("second", rows=[self.rows - 1, -1, -1], stream=True)
            for name, stop in {"interrupted": signal.SIGINT, "killed": signal.SIGKILL}.items():
                self._stop_midway(self._start(name), stop)
            self._finish(self._start("resumed"))
            self._finish(second)
            self._finish(self._start("last"))
            self._finish(self._start("rounds", rows=[self.rows, self.rows * 3 // 2], rounds=rounds))
            books = self._get("books")
        usage = llm.usage(scope="all")
        for name, run in self.runs.items():
            run.requests, run.ledger = books.get(name, []), usage[usage["phase"] == name]
        return self.runs

    def _python(self, module, argument):
        process = subprocess.Popen(
            [sys.executable, "-m", f"tests.load.{module}", argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        )
        self._processes.enter_context(process)
        self._processes.callback(process.kill)
        return process

    def _get(self, path):
        with build_opener(ProxyHandler({})).open(f"{self._url}/{path}") as response:
            return json.load(response)

    def _start(self, name, **changes):
        stored = stored_rows()
        settings = {"url": self._url, "name": name, "rows": [self.rows]}
        settings |= {"concurrency": self.concurrency, "timeout": self.timeout} | changes
        self.runs[name] = Run(name, self._python("faulty_client", json.dumps(settings)), stored)
        return self.runs[name]

    def _stop_midway(self, run, stop):
        while self._get("counts").get(run.name, 0) < self.rows // 10 and run.process.poll() is None:
            time.sleep(0.02)
        run.process.send_signal(stop)
        run.killed_at = time.time() if stop == signal.SIGKILL else None
        self._finish(run)

    def _finish(self, run):
        output = run.process.communicate()[0]
        run.said = {"ended": "killed"} if run.killed_at else json.loads(output)


def stored_rows():
    path = Path(os.environ["LLM_MAGIC_HOME"], "store.sqlite")
    if not path.exists():
        return set()
    with contextlib.closing(sqlite3.connect(path)) as store:
        replies = store.execute("SELECT reply FROM replies")
        return {int(re.search(rb"for row (\d+)\.", reply)[1]) for (reply,) in replies}
