"""Rows against a stand-in that fails a fifth of its requests, with interrupts, a kill and a second process.

python -m benchmarks.faults [--rows 100000]
"""

import argparse
import collections
import os
import tempfile
import time

import pandas as pd

from tests.load.ordeal import Ordeal


def _row(run):
    return {
        "ended": run.said.get("ended", "finished"),
        "requests": len(run.requests),
        "right": run.said.get("right"),
        "errors": sum(run.said["errors"].values()) if "errors" in run.said else None,
        "wrong": run.said.get("wrong"),
        "stored before": len(run.stored_before),
        "asked again": run.asked_again,
        "billed calls": len(run.bills),
        "booked calls": len(run.booked()),
        "answers billed $": sum(run.answers_billed),
        "answers booked $": run.booked([False]).sum(),
        "billed $": sum(run.bills),
        "booked $": run.booked().sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--concurrency", type=int, default=256)
    arguments = parser.parse_args()
    ordeal, started = Ordeal(arguments.rows, arguments.concurrency, timeout=3), time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        os.environ["LLM_MAGIC_HOME"] = home
        runs = ordeal.run(rounds=5)
    print(
        pd.DataFrame({name: _row(run) for name, run in runs.items()}).to_string(float_format="%.6f".__mod__)
    )

    requests = [request for run in runs.values() for request in run.requests]
    print("\nFaults:", dict(collections.Counter(fault for _, fault, _ in requests)))
    answered = collections.Counter(row for row, fault, _ in requests if not fault)
    print("Rows answered more than once:", sum(count > 1 for count in answered.values()))
    unwritten = runs["killed"].killed_at - runs["killed"].ledger["time"].max().timestamp()
    print(f"The killed process's last stored call ended {unwritten * 1000:.0f} ms before the kill")
    print(f"Under a cap of ${ordeal.cap:.2f}, the stand-in billed ${sum(runs['capped'].bills):.6f}")
    errors = sum(
        (collections.Counter(run.said.get("errors")) for run in runs.values()), collections.Counter()
    )
    print("Errors:", *(f"{count:>6} {error}" for error, count in errors.most_common()), sep="\n")
    print("\nAfter each round of new rows in one process (the first and last once it is idle):")
    print(pd.DataFrame(runs["rounds"].said["resources"]).to_string())
    print(f"\n{time.monotonic() - started:.0f} s in all")


if __name__ == "__main__":
    main()
