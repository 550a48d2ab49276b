"""Recognises other libraries' values without the time that importing them takes."""

import sys


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: where the module is not loaded, nothing is one of its classes."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
