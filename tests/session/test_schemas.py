import dataclasses
import datetime
from typing import TypedDict

import pydantic
import pytest

import llm_magic as llm
from tests.standin import Answer


class Model(pydantic.BaseModel):
    label: str
    tags: list[int]


@dataclasses.dataclass
class Data:
    label: str
    tags: list[int]


class Typed(TypedDict):
    label: str
    tags: list[int]


JSON_SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string"}, "tags": {"type": "array", "items": {"type": "integer"}}},
    "required": ["label", "tags"],
}
RECORD = {"label": "a", "tags": [1]}
SCHEMAS = [
    (Model, Model(**RECORD)),
    (Data, Data(**RECORD)),
    (Typed, RECORD),
    (JSON_SCHEMA, RECORD),
    ("label: a|b, tags: list[int]", RECORD),
]


@pytest.mark.parametrize(("schema", "value"), SCHEMAS)
def test_each_form_gives_its_typed_value_alone_and_in_a_list(lab, schema, value):
    lab.queue('{"label": "a", "tags": "[1]"}', '{"items": "[{\\"label\\": \\"a\\", \\"tags\\": [1]}]"}')
    assert llm.ask("x", schema=schema).data == value
    assert llm.ask("x", schema=[schema]).data == [value]
    assert len(lab.requests) == 2


@pytest.mark.parametrize("schema", [schema for schema, _ in SCHEMAS])
def test_an_invalid_answer_is_asked_for_once_more_at_a_recorded_cost(lab, schema):
    lab.queue('{"label": "a"}', '{"label": "a", "tags": [1]}', "{}", "{}")
    assert llm.ask("x", schema=schema).cost == 4e-5 and "tags" in lab.requests[1].prompt
    with pytest.raises(llm.InvalidAnswer, match="twice"):
        llm.ask("y", schema=schema)
    assert llm.usage().paid.sum() == pytest.approx(8e-5)


def test_list_of_a_class_and_the_rest_of_the_shorthand(lab):
    lab.queue('[{"label": "a", "tags": [1]}]', '{"stars": 5, "on": "2027-01-02", "note": null, "why": "so"}')
    assert llm.ask("x", schema=list[Model]).data == [Model(**RECORD)]
    data = llm.ask("x", schema="stars: 1|2|5, on: date, note: str?, why").data
    assert data == {"stars": 5, "on": datetime.date(2027, 1, 2), "note": None, "why": "so"}


def test_json_in_a_fence_is_parsed(lab):
    lab.queue('Here:\n```json\n{"a": 1}\n```')
    assert llm.ask("x", json=True).data == {"a": 1}


def test_a_long_fence_that_never_closes_is_an_invalid_answer(lab):
    lab.handler = lambda seen: "```" + "a" * 300_000
    with pytest.raises(llm.InvalidAnswer):
        llm.ask("x", json=True)


def test_a_cut_off_answer_is_not_bought_again(lab):
    lab.queue(Answer('{"a', stop="length"))
    with pytest.raises(llm.InvalidAnswer, match="--max-tokens"):
        llm.ask("x", json=True)
    assert len(lab.requests) == 1


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        ("a: flaot", "`float`"),
        ("a, a", "two fields"),
        ({"a": "int"}, "not a JSON Schema"),
        ({"type": "objekt"}, "not valid"),
        ({"$ref": "other.json"}, "another document"),
        (3, "not a schema"),
        ("a: " + "list[" * 20 + "int" + "]" * 20, "nested"),
        ("thinking: str, label: str", "`thinking`"),
    ],
)
def test_a_bad_schema_is_refused_before_sending(lab, schema, says):
    with pytest.raises(llm.InputError, match=says):
        llm.ask("x", schema=schema, model="lab/claude-opus-5-5")
    assert not lab.requests
