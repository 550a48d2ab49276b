"""The shape of a structured answer: what the model is told, and how its answer is checked."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from llm_magic.core.errors import InputError
from llm_magic.core.messages import Json
from llm_magic.core.request import Schema
from llm_magic.session.shorthand import parse_shorthand

# Takes decoded JSON, and gives the typed value or raises ValueError.
Validate = Callable[[Any], Any]

_FENCED = re.compile(r"```[\w-]*+\s*+(.*?)```", re.DOTALL)
# Providers want an object at the root, so anything else is asked for under this key.
_WRAPPER = "items"


class Shape:
    def __init__(self, json_schema: Json, validate: Validate, name: str = "Answer") -> None:
        self._root = json_schema
        self._validate = validate
        self._top = self._follow(json_schema)
        self.is_record = self._top.get("type") == "object" or "properties" in self._top
        definitions = {key: json_schema[key] for key in ("$defs", "definitions") if json_schema.get(key)}
        body = {key: value for key, value in self._top.items() if key not in definitions}
        if not self.is_record:
            body = {"type": "object", "properties": {_WRAPPER: body}, "required": [_WRAPPER]}
        # A definition that only the root referred to has just been written out in its place.
        uses_definitions = b'"$ref"' in msgspec.json.encode(body)
        self.schema = Schema(
            re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64], body | definitions if uses_definitions else body
        )

    def columns(self) -> dict[str, str | None]:
        """Each field of a record, with its JSON type where it has just one."""
        return {name: self._only_type(node) for name, node in self._top.get("properties", {}).items()}

    def has_field(self, name: str) -> bool:
        return any(name in node["properties"] for node in _objects(self._root))

    def parse(self, text: str) -> Any:
        """The typed value. Raises ValueError with words that the model can act on."""
        value = _decode(text)
        if not self.is_record and isinstance(value, dict) and _WRAPPER in value:
            value = value[_WRAPPER]
        try:
            try:
                return self._validate(value)
            except ValueError:
                return self._validate(self._unstring(value, self._root))
        except RecursionError:
            raise ValueError("The JSON is nested too deeply.") from None

    def _follow(self, node: Any) -> Json:
        for _ in range(32):
            if not isinstance(node, dict) or not str(node.get("$ref")).startswith("#"):
                break
            steps, node = node["$ref"].split("/")[1:], self._root
            for step in steps:
                node = node.get(step, {}) if isinstance(node, dict) else {}
        return node if isinstance(node, dict) else {}

    def _alternatives(self, node: Any) -> list[Json]:
        node = self._follow(node)
        return [self._follow(each) for each in node.get("anyOf") or node.get("oneOf") or [node]]

    def _types(self, node: Any) -> set[str]:
        found: set[str] = set()
        for each in self._alternatives(node):
            named = each.get("type") or [
                _JSON_TYPES.get(type(value), "object") for value in each.get("enum", ())
            ]
            found |= {named} if isinstance(named, str) else set(named)
        return found - {"null"}

    def _only_type(self, node: Any) -> str | None:
        types = self._types(node)
        formatted = any("format" in each for each in self._alternatives(node))
        return types.pop() if len(types) == 1 and not formatted else None

    def _unstring(self, value: Any, node: Any) -> Any:
        """Some models send an array or an object as a string of JSON."""
        types = self._types(node)
        if isinstance(value, str) and types & {"array", "object"} and "string" not in types:
            value = _decode(value)
        for each in self._alternatives(node):
            if isinstance(value, dict) and "properties" in each:
                return {key: self._unstring(item, each["properties"].get(key)) for key, item in value.items()}
            if isinstance(value, list) and "items" in each:
                return [self._unstring(item, each["items"]) for item in value]
        return value


_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def _objects(node: Any) -> Iterator[Json]:
    if isinstance(node, dict) and isinstance(node.get("properties"), dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _objects(child)


def _decode(text: str) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            if fenced := _FENCED.search(text):
                return msgspec.json.decode(fenced[1])
            raise
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"The answer is not JSON ({error}).") from None


def _any_object(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("The answer must be a JSON object.")
    return value


ANY_OBJECT = Shape({"type": "object"}, _any_object)


def shape_of(given: Any) -> Shape:
    """From a pydantic model, dataclass, TypedDict, JSON Schema or shorthand, or a list of one of those."""
    if isinstance(given, list):
        if len(given) != 1:
            raise InputError(
                "For a list of answers, put one schema in the list: `[Verdict]` or `list[Verdict]`."
            )
        item = shape_of(given[0])
        definitions: Json = {key: item._root[key] for key in ("$defs", "definitions") if key in item._root}
        items = {key: value for key, value in item._root.items() if key not in definitions}
        return Shape(
            {"type": "array", "items": items, **definitions}, functools.partial(_each, item._validate)
        )
    if isinstance(given, dict):
        return _json_schema_shape(given)
    try:
        return _typed_shape(given)
    except TypeError as error:
        raise InputError(
            f"A {type(given).__name__} is not a schema ({error}). Give a pydantic model, a dataclass, "
            "a TypedDict, a JSON Schema or a shorthand."
        ) from None


def _each(validate: Validate, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("The answer must be a JSON array.")
    return [validate(item) for item in value]


@functools.lru_cache(maxsize=64)
def _typed_shape(kind: Any) -> Shape:
    if isinstance(kind, str):
        return _msgspec_shape(parse_shorthand(kind))
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(kind)
        json_schema = adapter.json_schema()
    except pydantic.PydanticUserError:
        # Before Python 3.12, pydantic does not take the standard library's TypedDict.
        return _msgspec_shape(kind)

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            raise ValueError(validation_message(error)) from None

    return Shape(json_schema, validate, getattr(kind, "__name__", "Answer"))


def validation_message(error: Any) -> str:
    """A pydantic error in one line."""
    faults = error.errors(include_url=False, include_input=False)[:5]
    return "; ".join(f"{'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}" for fault in faults)


def _msgspec_shape(kind: Any) -> Shape:
    def validate(value: Any) -> Any:
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

    return Shape(msgspec.json.schema(kind), validate, getattr(kind, "__name__", "Answer"))


def _json_schema_shape(json_schema: Json) -> Shape:
    if not json_schema.keys() & {"type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum"}:
        raise InputError(
            'This dict is not a JSON Schema: it has no "type". A shorthand string may be what you want.'
        )
    try:
        return _checked_json_schema(msgspec.json.encode(json_schema))
    except (TypeError, RecursionError) as error:
        raise InputError(f"The schema is not plain JSON: {error}.") from None


@functools.lru_cache(maxsize=64)
def _checked_json_schema(encoded: bytes) -> Shape:
    import jsonschema

    if re.search(rb'"\$ref":"[^#]', encoded):
        raise InputError("The schema has a `$ref` to another document. Put that part under `$defs`.")
    json_schema = msgspec.json.decode(encoded)
    kind = jsonschema.validators.validator_for(json_schema)
    try:
        kind.check_schema(json_schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"The schema is not valid at {error.json_path}: {error.message}.") from None
    validator = kind(json_schema)

    def validate(value: Any) -> Any:
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(f"{fault.json_path}: {fault.message[:300]}")
        return value

    return Shape(json_schema, validate, str(json_schema.get("title") or "Answer"))
