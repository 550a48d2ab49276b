"""Keeps secrets out of what a server sends back."""

import re
from functools import cached_property
from typing import Any

import msgspec

from llm_magic.core.completion import Completion, Draft
from llm_magic.core.messages import ToolCall

MASK = "[redacted]"
# Fewer of a key's first characters tell nothing, and may be the end of an ordinary word.
_TELLING_LENGTH = 8
# What stands before a credential where a server quotes a request.
_LABEL = r"""((?i:bearer |(?:key|token|authorization)\\*["']?\s?[:=]\s?\\*["']?))"""


def _spellings(secret: str) -> str:
    """A pattern for the secret as it is, or escaped for JSON (also twice), a URL or HTML."""

    def spell(char: str) -> str:
        if char.isascii() and char.isalnum():
            return char
        code = ord(char)
        percent = "".join(f"%{byte:02x}" for byte in char.encode())
        escapes = rf"\\{{1,2}}u{code:04x}|{percent}|&(?:#{code}|#x{code:x}|amp|lt|gt|quot);"
        return rf"(?:(?i:{escapes})|\\{{0,3}}{re.escape(char)})"

    return "".join(map(spell, secret))


def _could_be_prose(secret: str) -> bool:
    """Whether an honest answer might hold it, as it might the dummy keys `x`, `1234` and `anything`."""
    mixed = any(map(str.isdigit, secret)) and any(map(str.isalpha, secret))
    return len(secret) < (6 if mixed else 14)


class Redactor:
    """Hides `keys` everywhere, and `private` (the parts of a URL) in errors too."""

    def __init__(self, keys: tuple[str, ...], private: tuple[str, ...] = ()) -> None:
        self._keys = sorted(keys, key=len, reverse=True)
        self._all = sorted(keys + private, key=len, reverse=True)
        # A run of letters and digits survives any escaping, so it tells cheaply that a reply is clean.
        self._probes = [max(re.findall("[A-Za-z0-9]*", key), key=len) for key in keys]

    @cached_property
    def _in_answers(self) -> re.Pattern[str]:
        distinct = [_spellings(key) for key in self._keys if not _could_be_prose(key)]
        prose = "|".join(_spellings(key) for key in self._keys if _could_be_prose(key))
        labelled = [rf"{_LABEL}(?:{prose})(?![\w-])"] if prose else []
        return re.compile("|".join(distinct + labelled) or "(?!)")

    @cached_property
    def _in_bodies(self) -> re.Pattern[str]:
        return re.compile("|".join(_spellings(s) for s in self._all if not _could_be_prose(s)) or "(?!)")

    @cached_property
    def _in_messages(self) -> re.Pattern[str]:
        # A secret of a few letters is matched as a word, or no message would stay readable.
        patterns = (
            _spellings(s) if len(s) > 4 else f"(?<![A-Za-z0-9]){_spellings(s)}(?![A-Za-z0-9])"
            for s in self._all
        )
        return re.compile("|".join(patterns) or "(?!)")

    def body(self, body: bytes) -> bytes:
        """An error's body, still fit to be parsed. Short secrets stay until `message` sees them."""
        return self._in_bodies.sub(MASK, body.decode(errors="replace")).encode()

    def message(self, text: str) -> str:
        return self._in_messages.sub(MASK, text)

    def answer(self, text: str) -> str:
        for probe in self._probes:
            if probe in text:
                return self._in_answers.sub(lambda m: (m[1] if m.lastindex else "") + MASK, text)
        return text

    def arriving(self, text: str) -> str:
        """An answer so far, without an end that may turn out to be the start of a key."""
        text = self.answer(text)
        return text[: len(text) - self._key_begun(text)]

    def _key_begun(self, text: str) -> int:
        """How many of a key's first characters the text ends with."""
        keys = (key for key in self._keys if not _could_be_prose(key))
        return max((n for key in keys for n in range(1, len(key)) if text.endswith(key[:n])), default=0)

    def draft(self, draft: Draft) -> None:
        """For a call that has ended, perhaps in the middle of a key."""
        for pieces in (draft.text, draft.reasoning):
            whole = "".join(pieces)
            clean = self.answer(whole)
            if clean and (begun := self._key_begun(clean)) >= _TELLING_LENGTH:
                clean = clean[:-begun] + MASK
            if clean != whole:
                pieces[:] = [clean]

    def completion(self, completion: Completion) -> bool:
        """Cleans it in place, and says whether it held a key. All that it holds is also in `raw`."""
        if not self._probes:
            return False
        raw = completion.raw.decode(errors="replace")
        if (clean := self.answer(raw)) == raw:
            return False
        completion.raw = clean.encode()
        completion.text = self.answer(completion.text)
        completion.reasoning = self.answer(completion.reasoning)
        completion.refusal = self.answer(completion.refusal)
        completion.tool_calls = self._value(completion.tool_calls, tuple[ToolCall, ...])
        completion.native = self._value(completion.native, Any)
        return True

    def _value(self, value: Any, shape: Any) -> Any:
        return msgspec.json.decode(self.answer(msgspec.json.encode(value).decode()), type=shape)
