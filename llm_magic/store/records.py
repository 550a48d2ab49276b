"""The stored format. A change here needs a new FORMAT_VERSION and a migration."""

from typing import NamedTuple

from msgspec import Struct

from llm_magic.core.completion import Completion

FORMAT_VERSION = 1

TABLES = """
CREATE TABLE IF NOT EXISTS contexts (
    id INTEGER PRIMARY KEY, started REAL, kernel TEXT, notebook TEXT, cell TEXT, run TEXT, mix TEXT,
    phase TEXT, layer TEXT, provider TEXT, model TEXT
);
CREATE INDEX IF NOT EXISTS contexts_by_kernel ON contexts (kernel);
CREATE INDEX IF NOT EXISTS contexts_by_notebook ON contexts (notebook);
CREATE TABLE IF NOT EXISTS calls (
    context INTEGER, number INTEGER, time REAL,
    input_tokens INTEGER, cache_read_tokens INTEGER, cache_write_tokens INTEGER, output_tokens INTEGER,
    reasoning_tokens INTEGER, cache_write_1h_tokens INTEGER, web_searches INTEGER,
    cost REAL, latency REAL, stop_reason TEXT, replayed INTEGER, error TEXT,
    guessed_input INTEGER, guessed_output INTEGER,
    PRIMARY KEY (context, number)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS replies (key BLOB, max_tokens INTEGER, reply BLOB, UNIQUE (key, max_tokens));
CREATE TABLE IF NOT EXISTS artifacts (sha256 TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS versions (
    run TEXT, name TEXT, time REAL, notebook TEXT, cell TEXT, model TEXT, prompt TEXT, answer TEXT,
    score REAL, cost REAL, PRIMARY KEY (run, name)
);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB);
"""

# The tables that hold prompts, answers or images.
CONTENT_TABLES = ("replies", "artifacts", "versions")


class Context(NamedTuple):
    """What many calls have in common. Calls are stored in its order, so that totals need no sort."""

    id: int
    started: float
    kernel: str
    notebook: str | None
    cell: str | None
    run: str
    mix: str | None
    phase: str
    layer: str
    provider: str
    model: str


class Call(NamedTuple):
    """A row of the ledger. A count or a cost that is not known is None."""

    context: int
    number: int
    time: float
    input_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cache_write_1h_tokens: int | None
    web_searches: int | None
    cost: float | None
    latency: float
    stop_reason: str | None
    replayed: int
    error: str | None
    # Set where the provider's counts are missing or unfinished, and `cost` rests on these instead.
    guessed_input: int | None
    guessed_output: int | None


class Version(NamedTuple):
    """One run of an `%%llm` cell, for one of the layers or models that it names."""

    run: str
    name: str
    time: float
    notebook: str | None
    cell: str | None
    model: str
    prompt: str
    answer: str
    score: float | None
    cost: float | None


class Outcome(Struct, array_like=True):
    """A finished call, as it is replayed."""

    completion: Completion
    wire: str
    cost: float
    latency: float
    guessed: tuple[int, int] | None = None
