"""Seeded properties of the decoders."""

import contextlib
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llm_magic as llm
from llm_magic.adapters.wires import classify
from tests.standin import Answer
from tests.standin.forms import FORMS, render
from tests.wires.common import WIRES, cut_up, read

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)
forms = pytest.mark.parametrize(
    ("wire", "path"), [*((wire, "") for wire in WIRES), ("anthropic", "/invoke-with-response-stream")]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(-1e30, 1e30) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)
FULL = Answer(["a", "b"], "why", "c2ln", [("f", {"n": 1})], llm.Usage(9, 2, 3, 5, 1))


def response(answer, wire, path, streamed=True):
    content_type, pieces = render(answer, SimpleNamespace(wire=wire, path=path, model="m", stream=streamed))
    return content_type, b"".join(pieces)


def places(value):
    """Each container and key inside some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def assert_sound(completion):
    assert isinstance(completion.text + completion.reasoning + completion.refusal, str)
    assert all(isinstance(call.arguments, dict) and call.id and call.name for call in completion.tool_calls)
    assert isinstance(json.loads(completion.raw), dict)


@forms
@quick
@given(
    st.lists(st.text()), st.text(), st.dictionaries(st.text(), st.text() | st.integers(-9, 9)), st.integers()
)
def test_a_stream_gives_what_a_whole_body_does_however_it_is_cut(
    wire, path, deltas, reasoning, arguments, seed
):
    answer = Answer([".", *deltas], reasoning, tool_calls=[("f", arguments)])
    for streamed in (False, True):
        content_type, data = response(answer, wire, path, streamed)
        got = read(wire, cut_up(data, seed), content_type, streamed=streamed)
        assert (got.text, got.reasoning, got.usage) == (answer.whole_text, reasoning, answer.usage)
        assert [call.arguments for call in got.tool_calls] == [arguments]


@forms
def test_a_stream_that_ends_at_any_byte_is_whole_or_broken(wire, path):
    content_type, data = response(FULL, wire, path)
    for end in range(0, len(data), 3):
        with contextlib.suppress(llm.BrokenResponse):
            got = read(wire, [data[:end]], content_type)
            assert (got.text, [call.arguments for call in got.tool_calls]) == ("ab", [{"n": 1}])


@pytest.mark.parametrize(("wire", "path"), [("converse", ""), ("anthropic", "/invoke-with-response-stream")])
def test_any_damage_to_a_frame_is_noticed(wire, path):
    content_type, data = response(Answer(), wire, path)
    for at in range(len(data)):
        with pytest.raises(llm.BrokenResponse):
            read(wire, [data[:at], bytes([data[at] ^ 4]), data[at + 1 :]], content_type)


@forms
@quick
@given(st.booleans(), st.integers(0, 9999), st.integers(0, 30), st.binary(max_size=8))
def test_damaged_bytes_raise_only_our_errors(wire, path, streamed, at, length, junk):
    content_type, data = response(FULL, wire, path, streamed)
    at %= len(data)
    with contextlib.suppress(llm.ProviderError):
        assert_sound(read(wire, [data[:at], junk, data[at + length :]], content_type, streamed=streamed))


@forms
@quick
@given(st.booleans(), st.integers(0, 9999), values)
def test_a_field_of_any_type_raises_only_our_errors(wire, path, streamed, at, value):
    body, events, ending = json.loads(json.dumps(FORMS[wire](FULL, "m")))
    found = [place for part in ([*events, *ending] if streamed else [body]) for place in places(part)]
    container, key = found[at % len(found)]
    container[key] = value
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FORMS, wire, lambda answer, model: (body, events, ending))
        content_type, data = response(FULL, wire, path, streamed)
    with contextlib.suppress(llm.ProviderError):
        assert_sound(read(wire, [data], content_type, streamed=streamed))


@quick
@given(st.sampled_from(["", " ", "\n"]), st.text("ab</>\n"), st.text("ab<>think/ "), st.integers())
def test_think_tags_do_not_depend_on_the_deltas(lead, thought, answer, seed):
    deltas = cut_up(f"{lead}<think>{thought}</think>{answer}", seed, 5)
    got = read("ollama", [response(Answer(deltas), "ollama", "")[1]])
    assert (got.reasoning, got.text) == (thought, answer.lstrip())


@quick
@given(
    st.integers(300, 599), st.dictionaries(st.sampled_from(["message", "code", "details", "error"]), values)
)
def test_any_error_body_is_classified(status, fields):
    error = classify(status, {}, json.dumps({"error": fields}).encode())
    assert error.status == status
    assert 0 < len(str(error)) < 500
