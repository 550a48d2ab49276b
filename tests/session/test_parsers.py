"""Properties of the parsers that read what users type."""

import contextlib
import os

from hypothesis import given, settings
from hypothesis import strategies as st

from llm_magic import LLMError
from llm_magic.notebook.cell import FLAGS
from llm_magic.notebook.line import parse, split
from llm_magic.session import template
from llm_magic.session.lines import quote
from llm_magic.session.shapes import shape_of

quick = settings(derandomize=True, deadline=None, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)))


def built_from(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=25).map("".join)


@quick
@given(built_from(*"{}()[]\"'`\\:!.,^_$ \nx1", "{x}", "```", "\\frac", ".2f", "{x[", "lambda"))
def test_a_template_loses_nothing(text):
    whole = "".join(item if isinstance(item, str) else item.source for item in template.parse(text))
    assert whole == text or (
        "{{" in text and whole.replace("{", "").replace("}", "") == text.replace("{", "").replace("}", "")
    )


@quick
@given(st.lists(st.text()))
def test_any_text_can_be_quoted(texts):
    assert [word.text for word in split(" ".join(map(quote, texts)))] == texts


@quick
@given(
    built_from(*"\"'()[]{}=# \\x", "--system ", "--json ", "-s", "--temperature=", "--limit ", "--no-stream ")
)
def test_a_line_parses_or_raises_our_error(line):
    with contextlib.suppress(LLMError):
        words = split(line)
        names, values = parse(
            words, {n: f for n, f in FLAGS.items() if not f.option.flag.get("expression")}, {}
        )
        assert len(names) + len(values) <= len(words)


@quick
@given(built_from(*":,|[]? ", "a", "b: ", "int", "list[", "None", "date", "1", "-", "a: str"), st.text())
def test_a_shorthand_gives_a_schema_or_raises_our_error(text, answer):
    try:
        shape = shape_of(text)
    except LLMError:
        return
    assert shape.schema.json_schema["type"] == "object"
    with contextlib.suppress(ValueError):
        shape.parse(answer)
