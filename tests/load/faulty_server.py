"""A stand-in that fails a fifth of its requests, and keeps its own books. It prints its address.

A prompt is a row's number, and the key names the process that asks.
"""

import collections
import random
import sys
from dataclasses import replace

from llm_magic.core.completion import Usage
from tests.standin import Answer, Fault, Raw, StandIn
from tests.standin.forms import render

FAILING = 0.2
UNBILLED = ["429", "5xx", "html", "error in 200"]
# The model has written its answer by the time of these, so it is billed in full.
BILLED = ["reset", "stall", "broken json", "cut"]
STALL_SECONDS = 600


def right_answer(row):
    return f"The answer for row {row}."


def dollars(usage):
    return (usage.input_tokens + 2 * usage.output_tokens) / 1e6


def _response(fault, answer, seen, chance):
    if fault == "429":
        return Fault(429, headers=chance.choice([{}, {"retry-after-ms": "20"}]))
    if fault == "5xx":
        return Fault(chance.choice([500, 502, 503, 529]))
    if fault == "html":
        return Raw(b"<html><h1>Bad gateway</h1></html>", "text/html", chance.choice([200, 502]))
    if fault == "error in 200":
        return {"error": {"message": "Overloaded.", "type": "server_error"}}
    if fault == "stall":
        return replace(answer, delay=STALL_SECONDS)
    if fault == "cut" and seen.stream:
        return replace(answer, cut=True)
    kind, pieces = render(answer, seen)
    start = pieces[0][: len(pieces[0]) // 2]
    if fault == "broken json":
        return Raw(start + b'"}{]\n\n', kind)
    return Raw([start], kind, reset=fault == "reset")


def main(seed):
    attempts = collections.Counter()
    books = collections.defaultdict(list)  # by process: the row, the fault and the bill of each request

    def handle(seen):
        server.requests.clear()
        row = int(seen.prompt)
        attempts[row] += 1
        # Seeded by the attempt, so that the order in which requests arrive does not matter.
        chance = random.Random(f"{seed} {row} {attempts[row]}")
        fault = chance.choice(UNBILLED + BILLED) if chance.random() < FAILING else None
        usage = Usage(input_tokens=20 + row % 7, output_tokens=5 + row % 5)
        bill = 0.0 if fault in UNBILLED else dollars(usage)
        books[seen.headers["authorization"].removeprefix("Bearer key-of-")].append((row, fault, bill))
        answer = Answer([right_answer(row)[:11], right_answer(row)[11:]], usage=usage)
        return _response(fault, answer, seen, chance) if fault else answer

    with StandIn() as server:
        server.handler = handle
        server.routes["/books"] = lambda seen: books
        server.routes["/counts"] = lambda seen: {name: len(book) for name, book in books.items()}
        print(server.url, flush=True)
        sys.stdin.read()  # ends with the process that started it


if __name__ == "__main__":
    main(sys.argv[1])
