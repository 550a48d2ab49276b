"""What is measured."""

from dataclasses import dataclass

WIRES = ["openai-chat", "openai-responses", "anthropic", "google", "ollama", "converse"]


@dataclass
class Case:
    name: str
    # In Python: each, aeach, blocking, async. In a new process: start. In a kernel: load, cell, cell-each.
    interface: str = "each"
    unit: str = "row"
    wire: str = "openai-chat"
    stream: bool = False
    answer: str = "text"
    delay_ms: int = 0
    deltas: int = 1
    concurrency: int = 32
    count: int = 0  # 0: as many as take 0.7 s, or 6 s where replies are slow
    images: int = 0
    image_side: int = 64
    turns: int = 0
    table: int = 0
    replayed: bool = False
    full_store: bool = False
    # Only llm_magic, once, in a new process, with its peak memory.
    alone: bool = False


def one_call(name, **fields):
    return Case(name, **{"interface": "blocking", "unit": "call", "concurrency": 1} | fields)


LARGE = [
    *((f"{n} images of 0.75 MB", {"images": n, "image_side": 500}) for n in (3, 32)),
    *((f"{n} turns", {"turns": n}) for n in (50, 500)),
    *((f"a frame of {n:,} rows", {"table": n}) for n in (10_000, 100_000)),
]
MILLION = Case("Alone: `each`, 1,000,000 rows", count=1_000_000, alone=True)
CASES = [
    one_call("`%load_ext`", interface="load", unit="start"),
    one_call("Import and first answer", interface="start", unit="start"),
    one_call("Import and first answer, new store", interface="start", unit="start", count=1),
    one_call("A `%%llm` cell in a kernel", interface="cell"),
    Case("`%%llm --each` in a kernel", interface="cell-each", count=10_000),
    one_call("`ask`, one after another"),
    one_call("`aask`, one after another", interface="async"),
    Case("`aask`, 32 at once", interface="async", unit="call"),
    *(Case(f"`each`, {wire}", wire=wire) for wire in WIRES),
    *(Case(f"`each`, {wire}, streamed", wire=wire, stream=True, deltas=20) for wire in WIRES),
    Case("`aeach`", interface="aeach"),
    Case("`each`, 64 rows", count=64),
    Case("`each`, schema", answer="schema"),
    Case("`each`, a tool call a row", answer="tools"),
    Case("`each`, a 12 kB image a row", images=1),
    Case("`each`, a million rows in the store", full_store=True),
    one_call("`ask`, a million rows in the store", full_store=True),
    Case("`each`, 200 ms replies, 256 at once", delay_ms=200, concurrency=256),
    *(
        one_call(
            f"CPU in a stream, {wire}", interface="async", unit="delta", wire=wire, stream=True, deltas=2_000
        )
        for wire in WIRES
    ),
    *(one_call(f"`ask` with {name}", **fields) for name, fields in LARGE),
    *(one_call(f"Alone: `ask` with {name}", **fields, count=3, alone=True) for name, fields in LARGE),
    Case("Alone: `each`, 100,000 rows", count=100_000, alone=True),
    Case("Alone: `each`, 100,000 rows replayed", count=100_000, replayed=True, alone=True),
    MILLION,
]
