"""JSON schemas in the form that the engine holds a model to."""

from typing import Any

import msgspec

from llm_magic.core.messages import Json

# No free whitespace for a model to get lost in. What the engine cannot enforce is validated afterwards.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}
_LARGEST_NUMBER = 10**12
_KEY_TOKENS = 20
_ITEM_TOKENS = 80
_MOST_ITEMS = 12
_MOST_NESTED = 8
_SCALARS = [{"type": name} for name in ("string", "number", "boolean", "null")]


def as_grammar(schema: Json) -> Json:
    return {
        "grammar_type": "json_schema",
        "grammar": msgspec.json.encode(schema | {"x-guidance": _STYLE}).decode(),
    }


def closed(schema: Any) -> Any:
    """The schema, with no room for keys of a model's own invention beside the named ones."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    node = {key: value if key in ("const", "enum") else closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | node
        if node.get("type") == "object" and "properties" in node
        else node
    )


def call_schema(functions: list[Json]) -> Json:
    """A call of one of these functions."""
    options = []
    definitions: Json = {}
    for function in functions:
        parameters = dict(function.get("parameters") or {"type": "object"})
        definitions |= parameters.pop("$defs", {})
        properties = {"name": {"const": function["name"]}, "arguments": parameters}
        options.append({"type": "object", "properties": properties, "required": list(properties)})
    return {"anyOf": options, "$defs": definitions}


def bounded(root: Json, tokens: int) -> Json:
    """The schema, narrowed so that whatever fits it ends within about this many tokens."""

    def narrow(node: Any, room: int, depth: int) -> Any:
        if node is False or depth > _MOST_NESTED:
            return node
        node = dict(node) if isinstance(node, dict) else {}
        if target := root.get("$defs", {}).get(node.get("$ref", "").removeprefix("#/$defs/")):
            return narrow(target, room, depth + 1)
        if node.keys() & {"enum", "const", "$ref", "allOf", "format"}:
            return node
        if not node.keys() & {"type", "properties", "anyOf", "oneOf"}:
            node["anyOf"] = _SCALARS
        for key in node.keys() & {"anyOf", "oneOf"}:
            node[key] = [narrow(option, room, depth + 1) for option in node[key]]

        kinds = node.get("type", "object" if "properties" in node else "")
        if "string" in kinds:
            _cap(node, "maxLength", "minLength", max(room - 2, 1))
        if "number" in kinds or "integer" in kinds:
            node = {"minimum": -_LARGEST_NUMBER, "maximum": _LARGEST_NUMBER} | node
            node.setdefault("multipleOf", 0.001 if "number" in kinds else 1)
        if "array" in kinds:
            count = _cap(node, "maxItems", "minItems", _how_many(room))
            node["items"] = narrow(node.get("items", {}), room // max(count, 1) - 2, depth + 1)
        if "object" in kinds and (fields := node.get("properties")):
            share = (room - sum(len(name) // 2 + 4 for name in fields)) // len(fields)
            node["properties"] = {name: narrow(field, share, depth + 1) for name, field in fields.items()}
        elif "object" in kinds and node.get("additionalProperties") is not False:
            count = _cap(node, "maxProperties", "minProperties", _how_many(room))
            value = narrow(node.get("additionalProperties"), room // max(count, 1) - _KEY_TOKENS, depth + 1)
            node |= {"patternProperties": {"^.{1,24}$": value}, "additionalProperties": False}
        return node

    narrowed: Json = narrow(root, tokens, 0)
    return narrowed


def _how_many(room: int) -> int:
    return max(1, min(room // _ITEM_TOKENS, _MOST_ITEMS))


def _cap(node: Json, most: str, least: str, limit: int) -> int:
    """Lowers an upper bound, though never below the schema's own lower one."""
    cap: int = max(min(node.get(most, limit), limit), node.get(least, 0))
    node[most] = cap
    return cap
