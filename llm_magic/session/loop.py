"""The private event loop that every call runs on, and the ways to wait for it."""

import asyncio
import functools
import inspect
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Tick = Callable[[], None] | None

TICK_SECONDS = 0.1
_starting = threading.Lock()


@functools.cache
def _started() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        loop = asyncio.ProactorEventLoop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llm_magic", daemon=True).start()
    return loop


def has_started() -> bool:
    return _started.cache_info().currsize > 0


def private_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_started.cache_clear)


class Job(Generic[T]):
    """Work on the private loop, for one caller.

    The user's code (tools, rendering) runs back on the caller's thread, where its connections,
    its output and its interrupts belong.
    """

    def __init__(self, work: Callable[["Job[T]"], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._loop = private_loop()
        self._task: asyncio.Task[T] | None = None
        self._ended = threading.Lock()
        self._ended.acquire()
        self._tools: set[asyncio.Future[Any]] = set()

    def wait(self, tick: Tick = None, *, async_tools: bool = False) -> T:
        """Block until the work is done, calling `tick` ten times a second."""
        mailbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        try:
            if async_tools:
                return complete(self.wait_async(tick))
            self._start(mailbox.put, lambda: mailbox.put(None), concurrent=False)
            while True:
                try:
                    errand = mailbox.get(timeout=TICK_SECONDS)
                except queue.Empty:
                    pass
                else:
                    if errand is None:
                        return self._result()
                    errand()
                if tick:
                    tick()
        finally:
            self._stop()

    async def wait_async(self, tick: Tick = None) -> T:
        loop = asyncio.get_running_loop()
        done = loop.create_future()

        def post(errand: Callable[[], None]) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(errand)

        try:
            self._start(post, lambda: post(lambda: _resolve(done, None, None)), concurrent=True)
            while tick and not (await asyncio.wait([done], timeout=TICK_SECONDS))[0]:
                tick()
            await done
            return self._result()
        finally:
            self._stop()

    def _start(self, post: Callable[[Any], None], on_end: Callable[[], None], *, concurrent: bool) -> None:
        self._post, self._concurrent = post, concurrent

        def ended(_: object) -> None:
            self._ended.release()
            on_end()

        def begin() -> None:
            self._task = self._loop.create_task(self._work(self))
            self._task.add_done_callback(ended)

        self._loop.call_soon_threadsafe(begin)

    def _result(self) -> T:
        assert self._task
        return self._task.result()

    def _stop(self) -> None:
        """After an interrupt, cancel the work and let it book what it has spent."""
        for tool in self._tools:
            tool.cancel()
        if self._task is None or not self._task.done():
            self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
            if self._ended.acquire(timeout=10):
                self._ended.release()

    async def on_caller(self, function: Callable[[], Any]) -> Any:
        """From the private loop: run `function` on the caller's thread, awaiting it there if need be."""
        outcome = self._loop.create_future()

        def report(value: Any, error: BaseException | None) -> None:
            self._loop.call_soon_threadsafe(_resolve, outcome, value, error)

        async def finish(pending: Awaitable[Any]) -> None:
            try:
                report(await pending, None)
            except Exception as error:
                report(None, error)

        def errand() -> None:
            if outcome.done():
                return None
            try:
                value = function()
            except Exception as error:
                return report(None, error)
            if not inspect.isawaitable(value):
                return report(value, None)
            if not self._concurrent:
                return complete(finish(value))
            tool = asyncio.ensure_future(finish(value))
            self._tools.add(tool)
            return tool.add_done_callback(self._tools.discard)

        self._post(errand)
        return await outcome


def _resolve(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the caller's own loop, which an async tool's connections may be bound to."""
    loop = asyncio._get_running_loop()
    if loop is None:
        return asyncio.run(coroutine)
    import nest_asyncio2

    nest_asyncio2.apply(loop)
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


def block_on(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    return Job(lambda _: work()).wait()
