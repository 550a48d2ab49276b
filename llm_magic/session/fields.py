"""Fills a cell's fields from notebook variables, in one pass."""

import builtins
import inspect
import re
from collections.abc import Collection
from typing import Any

from llm_magic.core.errors import InputError, LLMError, suggest
from llm_magic.session.template import Field, Template, names_in

Namespace = dict[str, Any]
_CONVERSIONS = {"r": repr, "s": str, "a": ascii}


def is_variable(name: str, namespace: Namespace) -> bool:
    """A bare `{input}` or `{id}` is a slip far more often than a wish to send a function."""
    if name not in namespace:
        return False
    value = namespace[name]
    return not (inspect.isroutine(value) or inspect.ismodule(value) or inspect.isclass(value))


def resolved(template: Template, namespace: Namespace, columns: Collection[str] = ()) -> Template:
    """The template, once every name in it is known to exist. Nothing has been evaluated yet."""
    checked: Template = []
    for item in template:
        if isinstance(item, Field):
            unknown = [name for name in names_in(item) if not _exists(name, item, namespace, columns)]
            if unknown and item.expression not in columns:
                if not item.may_be_css:
                    raise unknown_name(unknown[0], item, namespace, columns)
                item = item.source
        checked.append(item)
    return checked


def _exists(name: str, field: Field, namespace: Namespace, columns: Collection[str]) -> bool:
    if name in columns or is_variable(name, namespace):
        return True
    return not field.is_name and (name in namespace or hasattr(builtins, name))


def unknown_name(name: str, field: Field, namespace: Namespace, columns: Collection[str]) -> InputError:
    known = [*columns, *(n for n in namespace if not n.startswith("_") and is_variable(n, namespace))]
    what = " or ".join(["column"] * bool(columns) + ["variable"] * (bool(namespace) or not columns))
    return InputError(
        f"The field {field.source} needs `{name}`, which is not a {what}.{suggest(name, known)} "
        f"To send the braces as they are, write {{{field.source}}} or use --raw. Nothing was sent."
    )


def evaluate(field: Field, namespace: Namespace, code: Any = None) -> Any:
    """A field's value. `code` is its compiled expression, where it is evaluated many times."""
    try:
        if field.is_name and field.expression in namespace:
            return namespace[field.expression]
        return eval(code or field.expression, namespace)
    except LLMError:
        raise
    except Exception as error:
        raise InputError(f"The field {field.source} raised {type(error).__name__}: {error}") from None


def formatted(field: Field, value: Any, namespace: Namespace) -> Any:
    """The value as it is, or as text where the field has a conversion or a format spec."""
    if not field.conversion and not field.spec:
        return value
    try:
        spec = re.sub(r"\{(\w+)\}", lambda inner: str(namespace[inner[1]]), field.spec)
        return format(_CONVERSIONS[field.conversion](value) if field.conversion else value, spec)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The field {field.source} cannot be formatted that way: {error}") from None
