"""What every client is given, so that all do the same work."""

import asyncio
import base64
import functools
import random
import struct
import zlib

TOOL = {
    "name": "lookup",
    "description": "Look a word up.",
    "parameters": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
}


class Unsupported(Exception):
    """This client cannot do this work."""


def lookup(word: str) -> str:
    """Look a word up."""
    return word


@functools.cache
def verdict():
    from pydantic import BaseModel

    class Verdict(BaseModel):
        label: str
        score: float

    return Verdict


@functools.cache
def png(side, seed=0):
    """Noise, which does not compress: 3 bytes a pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def images(case):
    return [png(case["image_side"], seed) for seed in range(case["images"])]


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(image).decode()


@functools.cache
def history(turns):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"Turn {n}. " + "Some words. " * 40} for n in range(2 * turns)]


@functools.cache
def table(rows):
    import pandas as pd

    return pd.DataFrame({"id": range(rows), "city": "Oslo", "sales": [n * 0.25 for n in range(rows)]})


def chat_messages(case, prompt):
    if case["table"]:
        prompt += table(case["table"]).to_csv(index=False)
    parts = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images(case)]
    content = [{"type": "text", "text": prompt}, *parts] if parts else prompt
    return [*history(case["turns"]), {"role": "user", "content": content}]


async def in_parallel(ask, prompts, concurrency):
    waiting, answers = iter(prompts), []

    async def worker():
        for prompt in waiting:
            answers.append(await ask(prompt))

    await asyncio.wait_for(asyncio.gather(*(worker() for _ in range(concurrency))), 30)
    return answers
