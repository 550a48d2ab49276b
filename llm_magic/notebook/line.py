"""Reads a magic's line: words, quotes and flags, the same way on every system."""

import functools
import json
import re
from typing import Any

from msgspec import Struct

from llm_magic.core.errors import InputError, LLMError, suggest
from llm_magic.core.messages import Json
from llm_magic.session.options import Option, describe


class Word(Struct, frozen=True):
    text: str
    quoted: bool = False

    @property
    def is_flag(self) -> bool:
        return not self.quoted and _FLAG.match(self.text) is not None


class Flag(Struct, frozen=True):
    option: Option
    switch: bool | None = None  # the value that it sets, where it takes none


_FLAG = re.compile(r"--?[A-Za-z]")
# A quote is written twice inside its own kind. A backslash is just a backslash.
_QUOTED = re.compile(r""""(?:[^"]|"")*+"|'(?:[^']|'')*+'""")
_FLAG_WITH_VALUE = re.compile(r"--[\w-]+=")
_IN_WORD = re.compile(r"""[\s()\[\]{}"']""")
_PYTHON_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_SPACE = re.compile(r"\s*")


def split(line: str) -> list[Word]:
    words, position = [], 0
    while (position := _skip(line, position)) < len(line) and line[position] != "#":
        if flag := _FLAG_WITH_VALUE.match(line, position):
            words.append(Word(flag[0][:-1]))
            position = flag.end()
        if line.startswith(("'", '"'), position):
            quoted = _QUOTED.match(line, position)
            if quoted is None:
                raise InputError(f"The quote at {line[position : position + 30]} is not closed.")
            mark, position = quoted[0][0], quoted.end()
            if line[position : position + 1].strip():
                raise InputError(
                    f"A space must follow {quoted[0][-30:]}. For a {mark} inside it, write {mark * 2}."
                )
            words.append(Word(quoted[0][1:-1].replace(mark * 2, mark), quoted=True))
        else:
            end = _word_end(line, position)
            words.append(Word(line[position:end], quoted=flag is not None))
            position = end
    return words


def _skip(line: str, position: int) -> int:
    spaces = _SPACE.match(line, position)
    return spaces.end() if spaces else position


def _word_end(line: str, start: int) -> int:
    """Brackets keep a word together, so `df[df.x > 3]` needs no quotes."""
    depth, position = 0, start
    while found := _IN_WORD.search(line, position):
        position = found.end()
        if found[0] in "([{":
            depth += 1
        elif found[0] in ")]}":
            depth = max(0, depth - 1)
        elif found[0].isspace() and not depth:
            return found.start()
        elif depth and (string := _PYTHON_STRING.match(line, found.start())):
            position = string.end()
    if depth:
        raise InputError(f"A bracket in {line[start : start + 30]} is not closed.")
    return len(line)


def long_name(option: Option) -> str:
    return str(option.flag.get("long") or "--" + option.name.replace("_", "-"))


@functools.cache
def flags_of(*classes: type[Struct]) -> dict[str, Flag]:
    flags = {}
    for option in (option for each in classes for option in describe(each).values()):
        name = long_name(option)
        flags[name] = Flag(option, True if option.base is bool else None)
        if option.base is bool:
            flags[f"--no-{name[2:]}"] = Flag(option, False)
        if short := option.flag.get("short"):
            flags[short] = flags[name]
    return flags


def parse(words: list[Word], flags: dict[str, Flag], variables: Json) -> tuple[list[str], Json]:
    """The words that belong to no flag, and each option's value."""
    names: list[str] = []
    values: Json = {}
    rest = iter(words)
    for word in rest:
        if not word.is_flag:
            names.append(word.text)
            continue
        flag = flags.get(word.text.replace("_", "-"))
        if flag is None:
            raise InputError(
                f"There is no flag {word.text} here.{suggest(word.text, flags)} See `%llm help`."
            )
        value: Any = flag.switch
        if value is None:
            given = next(rest, None)
            if given is None or given.is_flag:
                raise InputError(f"{word.text} needs a value. {flag.option.help}")
            is_expression = flag.option.flag.get("expression")
            value = _evaluated(word.text, flag.option, given, variables) if is_expression else given.text
        if flag.option.flag.get("many"):
            values.setdefault(flag.option.name, []).append(value)
        else:
            values[flag.option.name] = value
    return names, values


def _evaluated(flag: str, option: Option, word: Word, variables: Json) -> Any:
    text = word.text.strip()
    if text.startswith(("{", "[")):
        try:
            return json.loads(text)  # which has `true` and `null`
        except (ValueError, RecursionError):
            pass
    if option.name == "schema" and re.match(r"(?:list)?\[?\s*\w[\w -]*[:,]", text):
        return text  # a shorthand
    try:
        return eval(text, variables)
    except LLMError:
        raise
    except Exception as error:
        hint = suggest(error.name or "", variables) if isinstance(error, NameError) else ""
        if option.name == "attach":
            hint += ' A file is attached as Path("photo.png").'
        raise InputError(f"{flag} takes a Python expression, and `{text}` raised {error!r}.{hint}") from None
