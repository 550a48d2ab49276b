"""Times `usage(by=)` and `reprice` over a large ledger, beside plain pandas on the same rows.

python benchmarks/ledger_speed.py [--rows 1000000]
"""

import argparse
import os
import sqlite3
import tempfile
import time
from contextlib import closing

import numpy as np
import pandas as pd

import llm_magic as llm
from llm_magic.session import session
from llm_magic.store.records import Call, Context

CONTEXTS = 200
SUMMED = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "cost", "latency"]
TIERED = "openai/gpt-5.4"


def fill(rows):
    """One call in a thousand is long enough for a higher tier."""
    current, chance = session.current(), np.random.default_rng(0)
    inputs = np.where(chance.random(rows) < 0.001, 300_000, chance.integers(100, 5000, rows)).tolist()
    contexts = [
        Context(
            n,
            n,
            current.ledger.kernel,
            None,
            f"cell{n}",
            "run",
            None,
            f"phase{n % 6}",
            "default",
            "lab",
            f"m{n % 4}",
        )
        for n in range(CONTEXTS)
    ]
    for n, tokens in enumerate(inputs):
        context = contexts[n * CONTEXTS // rows]
        usage = (tokens, 64, 0, tokens % 300, 0, None, None)
        current.store.record(
            context, Call(context.id, n, time.time(), *usage, tokens / 1e6, 0.4, "stop", 0, None, None, None)
        )
    current.store.database.flush()
    return current.store.database.path


def read(path):
    with closing(sqlite3.connect(path)) as connection:
        return pd.read_sql(
            f"SELECT phase, model, {', '.join(SUMMED)} FROM calls JOIN contexts ON context = id", connection
        )


def timed(name, work, runs=3):
    times = []
    for _ in range(runs):
        wall, processor = time.perf_counter(), time.process_time()
        result = work()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    wall, processor = map(min, zip(*times, strict=True))
    print(f"{name:<48}{wall:6.2f} s {processor:6.2f} s of CPU")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as os.environ["LLM_MAGIC_HOME"]:
        path = fill(parser.parse_args().rows)
        ours = timed('usage(by="phase,model")', lambda: llm.usage(by="phase,model"))
        timed('usage(by="stop_reason")', lambda: llm.usage(by="stop_reason"))
        timed("reprice, one tier", lambda: llm.reprice({"default": {"model": "openai/any", "price": (1, 2)}}))
        timed("reprice, two tiers", lambda: llm.reprice(TIERED))
        frame = timed("pandas: read the rows from the store", lambda: read(path), runs=1)
        theirs = timed(
            "pandas: group rows that are already in memory", lambda: frame.groupby(["phase", "model"]).sum()
        )
        assert np.allclose(ours["cost"].sort_index(), theirs["cost"])
        session.reset()


if __name__ == "__main__":
    main()
