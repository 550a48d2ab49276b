"""Runs in a client's own environment. Reads a case a line, and prints the seconds for one unit of it."""

import asyncio
import importlib
import itertools
import json
import logging
import os
import resource
import sys
import time
import warnings

import shared

numbers = itertools.count()
RUN = os.urandom(4).hex()


def prompts(count):
    """Never the same twice, so that nothing is replayed."""
    return [
        f"Classify this review ({RUN} {next(numbers)}): the parcel came late, but whole."
        for _ in range(count)
    ]


def measure(client, case, loop):
    interface = case["interface"]
    clock = time.process_time if case["unit"] == "delta" else time.perf_counter

    def run(batch):
        started = clock()
        if interface == "blocking":
            answers = [client.ask(prompt) for prompt in batch]
        elif interface == "async":
            answers = loop.run_until_complete(shared.in_parallel(client.aask, batch, case["concurrency"]))
        elif interface == "each" and hasattr(client, "rows"):
            answers = client.rows(batch)
        else:
            answers = loop.run_until_complete(client.arows(batch))
        seconds = (clock() - started) / len(batch)
        assert len(answers) == len(batch) and all(answers), answers[:3]
        return seconds

    width = case["concurrency"]
    run(prompts(width))  # imports and connections
    seconds = 6 if case["delay_ms"] else 0.7
    count = case["count"] or max(1, round(seconds / run(prompts(2 * width)) / width)) * width
    batch = prompts(count)
    if case["replayed"]:
        run(batch)
    return run(batch) / (case["deltas"] if case["unit"] == "delta" else 1)


def main():
    # The peers complain of connections that this script leaves open.
    warnings.simplefilter("ignore")
    logging.getLogger("asyncio").disabled = True
    module, loop = importlib.import_module(sys.argv[1]), asyncio.new_event_loop()
    clients = []  # kept, since collecting one closes sockets whose numbers the next has taken over
    for line in sys.stdin:
        case = json.loads(line)
        try:
            clients.append(module.Client(case))
            seconds = measure(clients[-1], case, loop)
        except shared.Unsupported:
            seconds = None
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"seconds": seconds, "peak_mb": peak}), flush=True)


main()
