"""Fit a JSON schema to a host's rules for structured output.

An answer is always validated against the original, so a rule that a host cannot enforce moves into
the description, where the model can still read it.
"""

import functools
import graphlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

_SHAPE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_SHAPE |= {"$ref", "$defs", "definitions", "title", "description"}
_OPENAI_RULES = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OPENAI_RULES |= {"minItems", "maxItems", "minLength", "maxLength"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BEYOND_STRICT = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}
_ANNOTATIONS = {"$schema", "$id", "$comment", "discriminator"}
# Claude compiles a schema to a grammar, and refuses one with more of these.
_CLAUDE_MOST_OPTIONAL, _CLAUDE_MOST_UNIONS = 24, 16


class _Unfit(Exception):
    """Under the host's rules the schema would shut out answers that it allows now."""


def fit(schema: Json, wire: WireName) -> Json | None:
    """The schema as the wire's strict mode takes it, or None where it cannot be. Do not change the result."""
    return schema if wire == "ollama" else _fit(msgspec.json.encode(schema), wire)


def with_object_root(schema: Json) -> Json:
    """Spell out a root that only refers to a definition, as a recursive model's does."""
    name = str(schema.get("$ref")).removeprefix("#/$defs/")
    if name not in schema.get("$defs", ()):
        return schema
    return {key: value for key, value in (schema["$defs"][name] | schema).items() if key != "$ref"}


@functools.lru_cache(maxsize=64)
def _fit(encoded: bytes, wire: WireName) -> Json | None:
    schema = with_object_root(msgspec.json.decode(encoded))
    try:
        if wire == "google":
            fitted = _rewrite(schema, _for_gemini)
        elif wire in ("anthropic", "converse"):
            fitted = _rewrite(schema, _for_claude)
            _check_claude_limits(fitted)
        elif schema.keys() & {"anyOf", "oneOf"}:
            return None
        else:
            fitted = _rewrite(schema, _for_openai)
    except _Unfit:
        return None
    return fitted


def _rewrite(node: Any, rule: Callable[[Json], Json]) -> Json:
    """Apply a rule to a schema and to each one inside it."""
    if not isinstance(node, dict):
        raise _Unfit
    node = {key: value for key, value in node.items() if key not in _ANNOTATIONS}
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    for key in node.keys() & {"properties", "$defs", "definitions"}:
        node[key] = {name: _rewrite(child, rule) for name, child in node[key].items()}
    if "anyOf" in node:
        node["anyOf"] = [_rewrite(child, rule) for child in node["anyOf"]]
    if "items" in node:
        node["items"] = _rewrite(node["items"], rule)
    return rule(node)


def _types(node: Json) -> list[str]:
    kind = node.get("type", [])
    return [kind] if isinstance(kind, str) else kind


def _closed(node: Json, rules: set[str]) -> Json:
    """What both strict modes need: a known type, no unnamed properties, and only the rules they enforce."""
    types = _types(node)
    if node.keys() & _BEYOND_STRICT or not (types or node.keys() & {"anyOf", "$ref", "enum", "const"}):
        raise _Unfit
    if "array" in types and "items" not in node:
        raise _Unfit
    if "object" in types:
        names = node.get("properties", {})
        if node.get("additionalProperties", not names) is not False or set(node.get("required", ())) - set(
            names
        ):
            raise _Unfit
        node |= {"properties": names, "additionalProperties": False}
    kept = _SHAPE | rules | ({"format"} if node.get("format") in _FORMATS else set())
    _describe(node, [key for key in node if key not in kept])
    return node


def _describe(node: Json, keys: list[str]) -> None:
    if moved := {key: node.pop(key) for key in keys}:
        node["description"] = f"{node.get('description', '')} {msgspec.json.encode(moved).decode()}".lstrip()


def _for_openai(node: Json) -> Json:
    """Every property must be required. That is harmless only where it has a default or may be null."""
    for name, child in node.get("properties", {}).items():
        nullable = any("null" in _types(option) for option in (child, *child.get("anyOf", ())))
        if "default" in child:
            _describe(child, ["default"])
        elif name not in node.get("required", ()) and not nullable:
            raise _Unfit
    looks_around = re.search(r"\(\?<?[=!]", str(node.get("pattern")))
    node = _closed(node, _OPENAI_RULES | ({"default"} if looks_around else {"default", "pattern"}))
    if "properties" in node:
        node["required"] = list(node["properties"])
    if not node.keys() & {"type", "anyOf", "$ref"}:
        raise _Unfit
    return _with_lone_ref(node)


def _for_claude(node: Json) -> Json:
    return _closed(node, {"minItems"} if node.get("minItems") in (0, 1) else set())


def _for_gemini(node: Json) -> Json:
    if isinstance(node.get("const"), str):
        node["enum"] = [node.pop("const")]
    return _with_lone_ref(node)


def _with_lone_ref(node: Json) -> Json:
    """A reference may have no other keys beside it."""
    if "$ref" in node and len(node) > 1:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _nodes(node: Json) -> Iterator[Json]:
    """A schema and those inside it, without its definitions."""
    yield node
    items = [node["items"]] if "items" in node else []
    for child in (*node.get("properties", {}).values(), *node.get("anyOf", ()), *items):
        yield from _nodes(child)


def _check_claude_limits(schema: Json) -> None:
    named = {
        f"#/{key}/{name}": node
        for key in ("$defs", "definitions")
        for name, node in schema.get(key, {}).items()
    }
    nodes = {ref: list(_nodes(node)) for ref, node in (named | {"#": schema}).items()}
    refers_to = {ref: [node["$ref"] for node in inside if "$ref" in node] for ref, inside in nodes.items()}
    try:
        graphlib.TopologicalSorter(refers_to).prepare()
    except graphlib.CycleError:
        raise _Unfit from None
    every = [node for inside in nodes.values() for node in inside]
    optional = sum(len(node.get("properties", ())) - len(node.get("required", ())) for node in every)
    unions = sum("anyOf" in node or len(_types(node)) > 1 for node in every)
    if optional > _CLAUDE_MOST_OPTIONAL or unions > _CLAUDE_MOST_UNIONS:
        raise _Unfit
