"""How much of a rate limit `each` uses from a cold start, with default settings.

python -m benchmarks.rate_limits [--seconds 20] [--only WORD]
"""

import argparse
import asyncio
import os
import tempfile
import time

import llm_magic as llm
from tests.load.limiters import AtOnce, AtRandom, Bucket, FixedWindow, SlidingWindow
from tests.standin import StandIn

TELLS = {
    "nothing": (),
    "Retry-After": ("retry-after",),
    "OpenAI's headers": ("openai", "retry-after"),
    "Anthropic's headers": ("anthropic", "retry-after"),
}
LIMITERS = {
    "Bucket, 50/s, burst 5, instant replies": lambda **o: Bucket(50, 5, **o),
    "Bucket, 50/s, burst 5": lambda **o: Bucket(50, 5, latency=0.2, **o),
    "Bucket, 50/s, burst 500": lambda **o: Bucket(50, 500, latency=0.2, **o),
    "Bucket, 50/s, burst 1": lambda **o: Bucket(50, 1, latency=0.2, **o),
    "Fixed window, 50 in 1 s": lambda **o: FixedWindow(50, 1, latency=0.2, **o),
    "Fixed window, 250 in 5 s": lambda **o: FixedWindow(250, 5, latency=0.2, **o),
    "Sliding window, 50 in 1 s": lambda **o: SlidingWindow(50, 1, latency=0.2, **o),
    "Sliding window, 250 in 5 s": lambda **o: SlidingWindow(250, 5, latency=0.2, **o),
    "8 requests at once": lambda **o: AtOnce(8, latency=0.2, **o),
}
CONCURRENCY = 32


async def run(server, limiter, rows):
    """Each limiter is a model of its own, so its gate starts cold."""
    model = f"m{id(limiter)}-{time.monotonic_ns()}"
    server.limiters[model] = limiter
    return await llm.aeach(range(rows), "{item}", model=f"lab/{model}", price=(0, 0))


async def share_used(server, limiter, allowed, seconds):
    answers = await run(server, limiter, int(allowed * 1.1) + 3 * CONCURRENCY)
    used = sum(at < limiter.accepted[0] + seconds for at in limiter.accepted) / allowed
    failed = answers["llm_error"].notna().sum()
    return f"{used:.0%} ({limiter.refused / len(answers):.2f})" + f", {failed} FAILED" * bool(failed)


async def measure(server, seconds, only):
    print(f"Share of the limit used in the first {seconds} s, and in brackets 429s per answer\n")
    print("| Limit |", " | ".join(TELLS), "|\n|---" + "|---" * len(TELLS) + "|")
    for name, make in LIMITERS.items():
        if only in name:
            limiters = [make(tells=tells) for tells in TELLS.values()]
            first = limiters[0]
            allowed = first.rate * seconds + (first.limit if isinstance(first, Bucket) else 0)
            if isinstance(first, AtOnce):  # no header states such a cap
                limiters = limiters[:2]
            cells = await asyncio.gather(*(share_used(server, each, allowed, seconds) for each in limiters))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if only in "random":
        for share in (0.0, 0.05, 0.2, 0.4):
            cell = await share_used(
                server, AtRandom(share, latency=0.2), CONCURRENCY / 0.2 * seconds, seconds
            )
            print(f"{share:.0%} refused at random: {cell} of what {CONCURRENCY} at once can do", flush=True)
    if only in "always":
        limiter, started = AtRandom(1), time.monotonic()
        try:
            await run(server, limiter, 100_000)
        except llm.RateLimited as error:
            print(f"Always 429: {limiter.refused} requests, {time.monotonic() - started:.0f} s. {error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, StandIn() as server:
        os.environ["LLM_MAGIC_HOME"] = home
        server.limiters = {}
        server.handler = lambda seen: server.limiters[seen.model](seen)
        llm.provider("lab", "custom", base_url=server.url + "/v1", wire="openai-chat", api_key="lab-key")
        asyncio.run(measure(server, arguments.seconds, arguments.only))


if __name__ == "__main__":
    main()
