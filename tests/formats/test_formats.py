"""What a released version stored opens whole. Each folder here is one format, and is never edited.

No server runs, so an answer can only come from the store.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import llm_magic as llm

IMAGE = "artifact://sha256/be21aef17f0baf04b1bf148f8a23bda4e879b346a64637fdd711bea012e646a8"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def answers():
    picture = [{"role": "user", "content": [{"type": "image_artifact", "artifact": IMAGE}]}]
    return [
        llm.ask("Plain").text,
        llm.ask("Plain").text,
        llm.ask("Tools", tools=[add], model="thinker").text,
        llm.ask("Typed", schema="n: int").data,
        llm.ask(messages=picture).text,
        llm.each(["a"], "Row {item}", samples=2).answer.tolist(),
    ]


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def test_a_released_format_opens_whole(folder, home):
    home.mkdir()
    shutil.copy(folder / "llm_magic.toml", home)
    with closing(sqlite3.connect(home / "store.sqlite")) as database:
        database.executescript((folder / "store.sql").read_text())
    assert llm.layers().loc["thinker", ["model", "reasoning", "max_tokens"]].tolist() == [
        "lab/big",
        "low",
        5000,
    ]
    assert llm.usage("layer", scope="all").paid.to_dict() == pytest.approx(
        {"default": 12e-5, "thinker": 12e-5}
    )
    assert answers() == ["first", "second", "three", {"n": 1}, "red", ["x", "y"]]
    assert llm.usage().replayed.all()
