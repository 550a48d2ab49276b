"""The ways in which servers limit their rate, as handlers for the stand-in."""

import asyncio
import collections
import datetime
import math
import random
import time

from tests.standin import Answer, Fault


class Limiter:
    """`tells` holds any of "openai", "anthropic" (whose headers to send) and "retry-after"."""

    def __init__(self, limit, *, latency=0.0, tells=()):
        self.limit, self.latency, self.tells = limit, latency, tells
        self.accepted, self.refused, self.running = [], 0, 0
        self.random = random.Random(0)

    def state(self, now):
        """What is left of the allowance, the seconds until a call fits, and until it is whole again."""
        raise NotImplementedError

    def take(self, now):
        self.accepted.append(now)

    def headers(self, left, reset):
        left, limit = str(int(left)), str(self.limit)
        if "openai" in self.tells:
            stated = {"limit": limit, "remaining": left, "reset": f"{reset * 1000:.0f}ms"}
            return {f"x-ratelimit-{name}-requests": value for name, value in stated.items()}
        if "anthropic" in self.tells:
            moment = datetime.datetime.fromtimestamp(math.ceil(time.time() + reset), datetime.UTC)
            stated = {"limit": limit, "remaining": left, "reset": f"{moment:%Y-%m-%dT%H:%M:%SZ}"}
            return {f"anthropic-ratelimit-requests-{name}": value for name, value in stated.items()}
        return {}

    async def __call__(self, seen):
        left, wait, reset = self.state(seen.time)
        if left < 1:
            self.refused += 1
            told = {"retry-after": str(math.ceil(wait))} if "retry-after" in self.tells else {}
            return Fault(429, "Slow down.", headers=self.headers(left, reset) | told)
        self.take(seen.time)
        left, _, reset = self.state(seen.time)
        headers = self.headers(left, reset)
        self.running += 1
        try:
            await asyncio.sleep(self.latency * self.random.uniform(0.5, 1.5))
        finally:
            self.running -= 1
        return Answer(seen.prompt, headers=headers)


class Bucket(Limiter):
    def __init__(self, rate, burst, **options):
        super().__init__(burst, **options)
        self.rate, self._full_at = rate, 0.0

    def state(self, now):
        reset = max(self._full_at - now, 0)
        left = self.limit - reset * self.rate
        return left, (1 - left) / self.rate, reset

    def take(self, now):
        super().take(now)
        self._full_at = max(self._full_at, now) + 1 / self.rate


class FixedWindow(Limiter):
    def __init__(self, limit, seconds, **options):
        super().__init__(limit, **options)
        self.rate, self.seconds = limit / seconds, seconds
        self._counts = collections.Counter()

    def state(self, now):
        window, gone = divmod(now - self.accepted[0] if self.accepted else 0, self.seconds)
        return self.limit - self._counts[window], self.seconds - gone, self.seconds - gone

    def take(self, now):
        super().take(now)
        self._counts[(now - self.accepted[0]) // self.seconds] += 1


class SlidingWindow(Limiter):
    def __init__(self, limit, seconds, **options):
        super().__init__(limit, **options)
        self.rate, self.seconds = limit / seconds, seconds

    def state(self, now):
        ends = [at + self.seconds - now for at in self.accepted[-self.limit :] if at + self.seconds > now]
        return self.limit - len(ends), min(ends, default=0), max(ends, default=0)


class AtOnce(Limiter):
    """A cap on concurrent requests."""

    @property
    def rate(self):
        return self.limit / self.latency

    def state(self, now):
        return self.limit - self.running, self.latency, self.latency


class AtRandom(Limiter):
    """Refuses a share of the requests, whatever their pace."""

    def __init__(self, share, **options):
        super().__init__(1, **options)
        self.share = share

    def state(self, now):
        return int(self.random.random() >= self.share), 0, 0
