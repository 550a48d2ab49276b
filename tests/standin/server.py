"""The server itself, on a thread of its own."""

import asyncio
import collections
import contextlib
import inspect
import threading

from aiohttp import web

from tests.standin.forms import dumps, render, render_fault
from tests.standin.responses import Answer, Fault, Raw
from tests.standin.seen import see


class StandIn:
    """Answers each call in the form of the wire that its path names.

    Queued responses go first, then `handler(seen)` answers. `requests` lists the calls.
    Any other path is listed in `lookups`, and answered from `routes` or with 404.
    """

    def __init__(self, ssl=None):
        self.handler = lambda seen: Answer()
        self.routes = {}
        self.requests = []
        self.lookups = []
        self._ssl = ssl
        self._queue = collections.deque()

    def queue(self, *responses):
        self._queue.extend(responses)

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(30), "The stand-in did not start."
        return self

    def __exit__(self, *error):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    async def _serve(self, ready):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=self._ssl, backlog=1024).start()
        self.port = runner.addresses[0][1]
        self.url = f"{'https' if self._ssl else 'http'}://127.0.0.1:{self.port}"
        ready.set()
        await self._stopping.wait()
        await runner.cleanup()

    async def _handle(self, request):
        seen = see(request, await request.read())
        if seen.wire:
            self.requests.append(seen)
            response = self._queue.popleft() if self._queue else self.handler
        else:
            self.lookups.append(seen)
            response = self.routes.get(seen.path, self.routes.get(request.path, Fault(404, "No such path.")))
        if callable(response):
            response = response(seen)
        if inspect.isawaitable(response):
            response = await response
        return await _send(request, *await _as_raw(response, seen))


async def _as_raw(response, seen):
    """The bytes to send, and the pause between their pieces."""
    if isinstance(response, str):
        response = Answer(response)
    if isinstance(response, Answer):
        await asyncio.sleep(response.delay)
        content_type, pieces = render(response, seen)
        body = pieces if seen.stream else pieces[0]
        return Raw(body, content_type, headers=response.headers), response.delta_delay or None
    if isinstance(response, Fault):
        headers, body = render_fault(response, seen.wire, seen.path)
        return Raw(dumps(body), status=response.status, headers=headers | response.headers), None
    return (response if isinstance(response, Raw) else Raw(dumps(response))), 0


async def _send(request, raw, pause):
    headers = ({"Content-Type": raw.content_type} if raw.content_type else {}) | raw.headers
    if isinstance(raw.body, bytes) and not raw.reset:
        return web.Response(body=raw.body, status=raw.status, headers=headers)
    response = web.StreamResponse(status=raw.status, headers=headers)
    with contextlib.suppress(ConnectionError):  # the client may hang up
        await response.prepare(request)
        for piece in [raw.body] if isinstance(raw.body, bytes) else raw.body:
            await response.write(piece)
            if pause is not None:
                await asyncio.sleep(pause)
        if raw.reset:
            await asyncio.sleep(0.05)  # lets the client read what came before
            request.transport.abort()
    return response
