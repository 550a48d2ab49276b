"""What is kept between kernels: the ledger, replies, images and learned facts."""

import hashlib
import os
import sqlite3
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from llm_magic.core.errors import InputError, LLMError
from llm_magic.core.messages import ARTIFACT_PREFIX
from llm_magic.store.claims import Claims
from llm_magic.store.database import Database
from llm_magic.store.records import Call, Context, Version
from llm_magic.store.replies import Replies


def home() -> Path:
    return Path(os.environ.get("LLM_MAGIC_HOME") or platformdirs.user_data_dir("llm_magic")).expanduser()


class Store:
    def __init__(self, folder: Path) -> None:
        self.database = Database(folder / "store.sqlite")
        self.replies = Replies(self.database)
        self.claims = Claims(folder / "claims")
        # Images of calls made with replay off, which must not reach the disk.
        self._private_images: dict[str, bytes] = {}
        self._compared: set[str] = set()

    def record(self, context: Context, call: Call) -> None:
        if context.id not in self.database.waiting["contexts"]:
            self.database.add("contexts", context.id, context)
        self.database.add("calls", call.number, call)

    def add_version(self, version: Version) -> None:
        self.database.add("versions", (version.run, version.name), version)
        self.database.flush()

    def add_image(self, data: bytes, *, to_disk: bool) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        if not to_disk:
            self._private_images[sha256] = data
        elif not self._has_image(sha256, data):
            self.database.add("artifacts", sha256, (sha256, data))
            self.database.flush()
        return sha256

    def _has_image(self, sha256: str, data: bytes) -> bool:
        """Its bytes are compared once, so that a damaged copy is replaced."""
        if sha256 in self._compared:
            return bool(self.database.find("SELECT 1 FROM artifacts WHERE sha256 = ?", sha256))
        self._compared.add(sha256)
        return self._stored_image(sha256) == data

    def image(self, sha256: str) -> bytes:
        data = self._private_images.get(sha256) or self._stored_image(sha256)
        if data is None or hashlib.sha256(data).hexdigest() != sha256:
            self._compared.discard(sha256)
            state = "not in the store" if data is None else "damaged in the store"
            raise InputError(f"{ARTIFACT_PREFIX}{sha256} is {state}. Pass the image itself again.")
        return data

    def _stored_image(self, sha256: str) -> bytes | None:
        return self._value("artifacts", "SELECT * FROM artifacts WHERE sha256 = ?", sha256)

    def learn(self, name: str, value: Any) -> None:
        self.database.add("facts", name, (name, msgspec.msgpack.encode(value)))
        self.database.flush()

    def fact(self, name: str) -> Any:
        value = self._value("facts", "SELECT * FROM facts WHERE name = ?", name)
        return None if value is None else msgspec.msgpack.decode(value)

    def _value(self, table: str, sql: str, key: str) -> bytes | None:
        row = self.database.waiting[table].get(key) or next(iter(self.database.find(sql, key)), None)
        return row[1] if row else None

    def forget(self) -> int:
        self._private_images.clear()
        self.replies.drop_read_ahead()
        try:
            return self.database.erase_content()
        except sqlite3.Error as error:
            raise LLMError(
                f"Could not erase {self.database.path}: {error}. Stop other kernels, and try again."
            ) from None

    def close(self) -> None:
        self.database.close()
        self.claims.close()
