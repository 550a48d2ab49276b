"""Finished calls, by the key of their request and its output limit."""

from time import monotonic

import msgspec

from llm_magic.store.database import Database, Row
from llm_magic.store.records import Outcome

# Rows that are replayed in about the order of their storing are read in batches, which grow to this size.
_MOST_READ_AHEAD = 512
_LEAST_READ_AHEAD = 8
# Another process may replace or forget what was read ahead, so it is good for this long only.
_READ_AHEAD_SECONDS = 0.1

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Outcome).decode


class Replies:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten = database.waiting["replies"]
        self._limits_used: set[int] = set()
        self.drop_read_ahead()

    def drop_read_ahead(self) -> None:
        self._ahead: dict[bytes, Row] = {}
        self._good_until = 0.0
        self._batch = self._read_to = 0

    def keep(self, key: bytes, max_tokens: int, outcome: Outcome) -> None:
        self._limits_used.add(max_tokens)
        self._ahead.pop(key, None)
        self._database.add("replies", (key, max_tokens), (key, max_tokens, _encode(outcome)))

    def find(self, key: bytes, max_tokens: int, is_default: bool) -> Outcome | None:
        """The answer stored under this limit, or else one that ended by itself under a lower limit.

        So raising the limit for a few cut-off rows does not buy all the others again. A limit that nobody
        chose takes any answer that ended by itself, so `ask` and `each` share theirs.
        """
        row = self._ahead.pop(key, None)
        is_at_hand = row and row[1] == max_tokens and monotonic() < self._good_until
        for _, limit, reply, *_ in (row,) if row and is_at_hand else self._look_up(key, max_tokens):
            if limit <= max_tokens or is_default:
                try:
                    outcome = _decode(reply)
                except msgspec.DecodeError:
                    continue  # Damaged on disk. Asking again replaces it.
                if limit == max_tokens or outcome.completion.stop_reason != "length":
                    return outcome
        return None

    def _look_up(self, key: bytes, max_tokens: int) -> list[Row]:
        """The nearest limit first."""
        waiting = [row for limit in self._limits_used if (row := self._unwritten.get((key, limit)))]
        found = self._database.find("SELECT *, rowid FROM replies WHERE key = ?", key)
        if found and not self._unwritten:  # which may replace what the file holds
            self._read_ahead(found[-1][3])
        if not waiting and len(found) < 2:
            return found
        by_limit = {row[1]: row for row in found + waiting}
        return sorted(by_limit.values(), key=lambda row: abs(row[1] - max_tokens))

    def _read_ahead(self, rowid: int) -> None:
        now = monotonic()
        if now > self._good_until:
            self.drop_read_ahead()
            self._good_until = now + _READ_AHEAD_SECONDS
        if not 0 < rowid - self._read_to <= max(self._batch, _LEAST_READ_AHEAD):
            if not self._ahead:
                self._batch, self._read_to = 0, rowid
            return
        self._batch = min(max(2 * self._batch, _LEAST_READ_AHEAD), _MOST_READ_AHEAD)
        rows = self._database.find(
            "SELECT * FROM replies WHERE rowid > ? AND rowid <= ?", self._read_to, rowid + self._batch
        )
        self._read_to = rowid + self._batch
        self._ahead |= {row[0]: row for row in rows}
