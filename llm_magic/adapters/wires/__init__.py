"""Wires turn a request into JSON, and a response's bytes into a completion. They do no I/O."""

from llm_magic.adapters.wires.encoding import Encoded, encode, output_limit
from llm_magic.adapters.wires.faults import classify
from llm_magic.adapters.wires.reader import Reader

__all__ = ["Encoded", "Reader", "classify", "encode", "output_limit"]
