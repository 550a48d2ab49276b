"""One process of a run under faults. Its argument and its output are JSON."""

import collections
import gc
import json
import signal
import sys
import threading
import time

import psutil

import llm_magic as llm
from tests.load.faulty_server import right_answer


def attempt(rows, options):
    """How a run ended, and what became of its rows."""
    try:
        answers, ended = llm.each(rows, "{item}", **options), "finished"
    except (KeyboardInterrupt, llm.BudgetExceeded) as stop:
        answers, ended = stop.partial, type(stop).__name__
    failed = answers["llm_error"].notna()
    right = answers["answer"] == [right_answer(rows[position]) for position in answers.index]
    return {
        "ended": ended,
        "right": int((right & ~failed).sum()),
        "wrong": int((answers["answer"].notna() & ~right | answers["answer"].isna() & ~failed).sum()),
        "errors": collections.Counter(answers["llm_error"].dropna()),
        "spent": llm.budget().spent,
    }


def resources():
    gc.collect()
    process = psutil.Process()
    return {
        "threads": threading.active_count(),
        "sockets": len(process.net_connections("tcp")),
        "files": len(process.open_files()),
        "objects": len(gc.get_objects()),
        "megabytes": round(process.memory_info().rss / 2**20),
    }


def idle_resources():
    """Idle connections are kept for some seconds."""
    deadline = time.monotonic() + 30
    while resources()["sockets"] and time.monotonic() < deadline:
        time.sleep(0.5)
    return resources()


def main(url, name, rows, budget=10, rounds=0, **options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    llm.provider("lab", "custom", base_url=url + "/v1", wire="openai-chat", api_key=f"key-of-{name}")
    llm.layer("default", "lab/small", price=(1, 2), max_tokens=20, phase=name)
    llm.budget(budget)
    rows = range(*rows)
    if not rounds:
        return attempt(rows, options)
    after = []
    for number in range(rounds):
        attempt(rows[number::rounds], options)
        after.append(idle_resources() if number in (0, rounds - 1) else resources())
    return {"resources": after, "spent": llm.budget().spent}


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
