"""From a request to the body that is sent."""

import functools
import importlib
from collections.abc import Callable
from typing import Protocol, cast

from msgspec import Struct

from llm_magic.adapters.profile import Profile
from llm_magic.adapters.wires.decoder import Decoder
from llm_magic.adapters.wires.plan import Plan
from llm_magic.core.messages import Artifact, Json
from llm_magic.core.request import Request, WireName


class Wire(Protocol):
    """What each wire's module provides."""

    Decode: type[Decoder]

    def encode(self, plan: Plan) -> Json: ...

    def output_limit(self, body: Json) -> int | None: ...


class Encoded(Struct, frozen=True):
    # Its top level is the caller's to change. What lies deeper may be shared with the request.
    body: Json
    notes: tuple[str, ...]
    plan: Plan


@functools.cache
def load_wire(name: WireName) -> Wire:
    return cast(Wire, importlib.import_module(f"{__package__}.{name.replace('-', '_')}"))


def encode(request: Request, profile: Profile, load_image: Callable[[Artifact], bytes]) -> Encoded:
    plan = Plan(request, profile, load_image)
    body = load_wire(profile.wire).encode(plan)
    return Encoded(_merge(body, request.extra) if request.extra else body, plan.notes, plan)


def output_limit(wire: WireName, body: Json) -> int | None:
    """The most output tokens that a body allows, over all the answers that it asks for."""
    return load_wire(wire).output_limit(body)


def _merge(ours: Json, theirs: Json) -> Json:
    """Lay the user's fields over ours. Their tools add to ours, and `None` removes a field of ours."""
    merged = dict(ours)
    for key, value in theirs.items():
        current = ours.get(key)
        if value is None and key in ours:
            del merged[key]
        # An object with a `type` is one alternative among several, so a mixture of two would be neither.
        elif isinstance(current, dict) and isinstance(value, dict) and "type" not in value:
            merged[key] = _merge(current, value)
        elif key == "tools" and isinstance(current, list) and isinstance(value, list):
            merged[key] = current + value
        else:
            merged[key] = value
    return merged
