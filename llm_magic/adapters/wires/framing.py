"""Cut a stream's bytes into the JSON events that a decoder reads.

Only CR and LF end a line, and each byte is copied a fixed number of times, however it is chunked.
A failure that the framing reports reaches the decoder as `{"error": ...}`.
"""

import functools
import struct
from zlib import crc32

import msgspec

from llm_magic.adapters.wires.decoder import Decoder, Malformed, Shape, parser


class JsonLines:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines:
            if self._unfinished:
                lines[0] = b"".join([*self._unfinished, lines[0]])
                self._unfinished = []
            self._read(lines)
        if rest:
            self._unfinished.append(rest)

    def close(self) -> None:
        """Read a last event that lacks its line ending."""
        self.feed(b"\n\n\n")

    def _read(self, lines: list[bytes]) -> None:
        for line in lines:
            if line and not line.isspace():
                self._decoder.event(line)


class ServerSentEvents(JsonLines):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder)
        self._data: list[bytes] = []
        self._after_cr = self._is_error = False

    def feed(self, chunk: bytes) -> None:
        if self._after_cr or b"\r" in chunk:
            whole = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        JsonLines.feed(self, chunk)

    def _read(self, lines: list[bytes]) -> None:
        data, event = self._data, self._decoder.event
        for line in lines:
            if line[:5] == b"data:":
                data.append(line[5:])
            elif line:
                if line in (b"event: error", b"event:error"):
                    self._is_error = True
                elif line[0] in b"{} ":  # Google can end a stream with an error as bare, indented JSON.
                    data.append(line)
            elif data:
                payload = b"\n".join(data).strip()
                data.clear()
                if self._is_error:
                    event(b'{"error":%b}' % payload)
                elif payload == b"[DONE]":
                    self._decoder.done_marker()
                elif payload:
                    event(payload)
                self._is_error = False


class _Chunk(Shape):
    data: bytes = msgspec.field(name="bytes")


_chunk = parser(_Chunk).decode
_prelude = struct.Struct(">III").unpack_from
# The size of a header value, by its type. The other types state their own.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class AwsFrames:
    """Each frame is two lengths and their CRC, headers, a payload, and the CRC of all that."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._pieces: list[bytes] = []
        self._missing = 12

    def feed(self, chunk: bytes) -> None:
        self._pieces.append(chunk)
        self._missing -= len(chunk)
        if self._missing > 0:
            return
        data, start, needed = b"".join(self._pieces), 0, 12
        size, event = len(data), self._decoder.event
        while size - start >= 12:
            length, headers_length, check = _prelude(data, start)
            if crc32(data[start : start + 8]) != check or length < headers_length + 16:
                raise Malformed
            end = start + length
            if end > size:
                needed = length
                break
            if crc32(data[start : end - 4]) != int.from_bytes(data[end - 4 : end]):
                raise Malformed
            middle = start + 12 + headers_length
            wrapper, payload = _wrapper(data[start + 12 : middle]), data[middle : end - 4]
            event(wrapper[0] + (payload or b"{}") + wrapper[1] if wrapper else _chunk(payload).data)
            start = end
        self._pieces = [data[start:]] if start < size else []
        self._missing = needed - (size - start)


@functools.lru_cache(maxsize=32)
def _wrapper(headers: bytes) -> tuple[bytes, bytes] | None:
    """The JSON around a frame's payload that says what it is. None for a chunk, which wraps its own."""
    fields = _headers(headers)
    if fields.get(":message-type", "event") == "event":
        name = fields.get(":event-type", "")
        return None if name == "chunk" else (b"{%b:" % msgspec.json.encode(name), b"}")
    kind = fields.get(":exception-type") or fields.get(":error-code")
    error = msgspec.json.encode({"type": kind, "message": fields.get(":error-message")})
    return b'{"error":%b,"error":' % error[:-1], b"}}"


def _headers(data: bytes) -> dict[str, str]:
    fields, at = {}, 0
    while at < len(data):
        kind_at = at + 1 + data[at]
        name, kind, at = data[at + 1 : kind_at], data[kind_at], kind_at + 1
        if kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
        else:
            end = at + 2 + int.from_bytes(data[at : at + 2])
            fields[name.decode()], at = data[at + 2 : end].decode(errors="replace"), end
    return fields
