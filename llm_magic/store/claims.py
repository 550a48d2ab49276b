"""Which requests are on their way in any process that shares the store, so that only one pays for each.

A claim is a lock on one byte of an empty file. The system drops it when its process ends, however it ends.
"""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path
from zlib import crc32

if sys.platform != "win32":
    import fcntl


class Claims:
    def __init__(self, path: Path) -> None:
        self._file: int | None = None
        # An answer's claim lasts until the answer is written, where others can find it.
        self._answered: set[int] = set()
        if sys.platform != "win32":
            with suppress(OSError):  # then the store cannot be written either, and says so
                self._file = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def take(self, key: bytes) -> bool:
        """False where another process has the claim."""
        if self._file is not None:
            place = crc32(key)
            self._answered.discard(place)
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            except OSError as error:
                return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def drop(self, key: bytes, *, once_written: bool = False) -> None:
        if once_written:
            self._answered.add(crc32(key))
        else:
            self._unlock(crc32(key))

    def drop_answered(self) -> None:
        while self._answered:
            self._unlock(self._answered.pop())

    def _unlock(self, place: int) -> None:
        if self._file is not None:
            try:  # noqa: SIM105 (this is once a row)
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, place)
            except OSError:
                pass  # a file system without locks

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
