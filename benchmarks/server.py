"""A stand-in that is never the bottleneck: it renders each kind of answer once, and then only copies bytes.

The first segment of the path says what to answer, such as /text-0-1/ for text, no delay and one delta.
"""

import asyncio
import functools
import re
import sys
from types import SimpleNamespace

import uvloop

from llm_magic import Usage
from tests.standin import Answer
from tests.standin.forms import render
from tests.standin.seen import ENDINGS

USAGE = Usage(30, 0, 0, 5, 0)
LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
STREAM = re.compile(rb'"stream": ?true')


@functools.cache
def response(path, asks_stream, has_result):
    path = path.decode().partition("?")[0].replace("%3A", ":")
    known = [kind for ending, kind in ENDINGS.items() if path.endswith(ending)]
    if not known:
        return 0, b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\n{}"
    wire, stream = known[0][0], asks_stream if known[0][1] is None else known[0][1]
    kind, delay, deltas = path.split("/")[1].split("-")
    text = (
        ['{"label": "positive", "score": 0.5}']
        if kind == "schema"
        else [f"w{n % 97} " for n in range(int(deltas))]
    )
    answer = Answer(text, usage=USAGE)
    if kind == "tools" and not has_result:
        answer = Answer("", tool_calls=[("lookup", {"word": "RESULT"})], usage=USAGE)
    seen = SimpleNamespace(wire=wire, stream=stream, model="small", path=path, body={}, query={"alt": "sse"})
    content_type, pieces = render(answer, seen)
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n".encode()
    if stream:  # a chunk for each event, as providers send them
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
        return int(delay) / 1000, head + b"Transfer-Encoding: chunked\r\n\r\n" + chunks
    return int(delay) / 1000, head + b"Content-Length: %d\r\n\r\n%s" % (len(pieces[0]), pieces[0])


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.size = transport, bytearray(), 0

    def data_received(self, data):
        self.buffer += data
        if not self.size and (end := self.buffer.find(b"\r\n\r\n")) >= 0:
            length = LENGTH.search(self.buffer, 0, end)
            self.size = end + 4 + (int(length[1]) if length else 0)
        if self.size and len(self.buffer) >= self.size:
            request, self.buffer, self.size = self.buffer, bytearray(), 0
            path = bytes(request[:300].split(b" ", 2)[1])
            delay, reply = response(path, bool(STREAM.search(request)), b"RESULT" in request)
            if delay:
                asyncio.get_running_loop().call_later(delay, self.transport.write, reply)
            else:
                self.transport.write(reply)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark that started it ends


if __name__ == "__main__":
    uvloop.run(main())
