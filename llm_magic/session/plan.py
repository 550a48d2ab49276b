"""One model with all its settings resolved: what every row or turn of a call has in common."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import structs

from llm_magic.core.errors import ConfigError, InputError, suggest
from llm_magic.core.messages import Message
from llm_magic.core.request import Request
from llm_magic.session.conversation import read_messages
from llm_magic.session.images import Images
from llm_magic.session.options import CallOptions, LayerOptions
from llm_magic.session.reply import Route
from llm_magic.session.session import Session
from llm_magic.session.shapes import ANY_OBJECT, Shape, shape_of
from llm_magic.session.tools import Toolbox
from llm_magic.session.values import Piece, pieces

_encode = msgspec.json.Encoder().encode


def encoded(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        raise InputError(
            "The request holds half of a surrogate pair, which is not text. Clean the string."
        ) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The request holds something that is not JSON: {error}.") from None


class Form:
    """A request without its messages, and the start of the replay keys that are made from it."""

    def __init__(self, request: Request, served_by: list[Any]) -> None:
        self.request = request
        # Streaming does not decide the answer. The output limit does, and is stored beside the key.
        whole = encoded([*served_by, structs.replace(request, stream=False, max_tokens=0)])
        self._digest = hashlib.sha256(whole).digest()
        self.size = len(whole) - len(encoded(served_by))

    def key(self, messages: bytes) -> bytes:
        # A run's keys share their first bytes, so they lie together in a large store's index.
        return self._digest[:6] + hashlib.sha256(self._digest + messages).digest()[:16]


class Plan:
    def __init__(self, session: Session, name: str | None, options: CallOptions, answer_tokens: int) -> None:
        """`answer_tokens` is the output limit where none is set."""
        if not isinstance(name, str | None):
            raise ConfigError(f"`model` is a layer's name or provider/model-id, not a {type(name).__name__}.")
        self.session = session
        self.scope = session.scope
        self.options = options
        layer, settings = session.settings.resolve(name or "default", self.scope.layers)
        self.settings = settings = _overridden(settings, options)
        self.name = str(settings.model)
        provider, _, model = self.name.partition("/")
        self.connection = session.settings.connection(provider)
        self.profile = self.connection.profile(model, settings.wire)
        self.address = self.connection.address(model)
        self.route = Route(provider, model, layer, settings.phase or layer)
        self.context = session.ledger.context(self.scope, self.route.phase, layer, provider, model)
        self.replay = settings.replay is not False
        self.fresh = options.fresh or self.scope.fresh
        self.images = Images(session.store, to_disk=self.replay)
        self.toolbox = Toolbox(options.tools)
        self.shape = self._shape()
        self.max_tokens = settings.max_tokens or answer_tokens
        if settings.max_output_tokens:
            self.max_tokens = min(self.max_tokens, settings.max_output_tokens)

        served_by = [self.address, settings.wire or self.connection.config.wire, settings.max_input_tokens]
        request = self._request(model)
        self.first_turn = self.later_turns = Form(request, served_by)
        if request.tool_choice not in (None, "auto", "none"):
            # Forced on every turn, a model could never give its answer.
            self.later_turns = Form(structs.replace(request, tool_choice=None), served_by)

    def origin(self, wire: str) -> str:
        """Names the model that a turn's opaque data belongs to, without giving its address away."""
        return hashlib.sha256(encoded([self.address, self.route.model, wire])).hexdigest()[:16]

    def _shape(self) -> Shape | None:
        if self.options.schema is None:
            return ANY_OBJECT if self.options.json else None
        shape = shape_of(self.options.schema)
        is_claude = self.profile.wire == "anthropic" or "claude" in self.route.model.lower()
        if is_claude and shape.has_field("thinking"):
            raise InputError(
                "Claude refuses a schema with a field named `thinking`. Rename it, say to `rationale`."
            )
        return shape

    def _request(self, model: str) -> Request:
        settings, choice = self.settings, self.options.tool_choice
        choices = ["auto", "none", "required", *self.toolbox.names]
        if choice is not None and choice not in choices:
            raise InputError(
                f"`tool_choice` is one of {', '.join(choices)}, not `{choice}`.{suggest(choice, choices)}"
            )
        has_tools = self.toolbox.tools or self.toolbox.provider_tools or "tools" in (settings.extra or {})
        if choice == "required" and not has_tools:
            raise InputError("`tool_choice` is `required`, but no tool is given. Add one with `--tool`.")
        for field in {"model", "stream"}.intersection(settings.extra or ()):
            raise ConfigError(f"`extra` cannot set `{field}`, which has an option of its own.")
        return Request(
            model=model,
            tools=self.toolbox.tools,
            provider_tools=self.toolbox.provider_tools,
            tool_choice=choice if has_tools else None,
            schema=self.shape.schema if self.shape and self.shape is not ANY_OBJECT else None,
            json=self.shape is ANY_OBJECT,
            temperature=settings.temperature,
            top_p=settings.top_p,
            max_tokens=self.max_tokens,
            reasoning=settings.reasoning,
            prompt_cache=settings.prompt_cache is not False,
            extra=settings.extra,
            stream=self.options.stream,
        )

    def opening(self, variables: Mapping[str, Any]) -> list[Message]:
        """The system prompt and the given messages."""
        given = self.options.messages
        messages = [] if given is None else read_messages(given, self.images, variables)
        own = [message.text for message in messages if message.role in ("system", "developer")]
        # Messages that bring their own system prompt go without the layer's.
        system = self.options.system if own else self.settings.system
        return [Message("system", system), *messages] if system and system not in own else messages

    def pieces(self, value: Any) -> list[Piece]:
        return pieces(value, self.images, self.options.detail)

    def attachments(self) -> list[Piece]:
        attached = self.options.attach
        values = attached if isinstance(attached, list | tuple) else [attached]
        return [piece for value in values for piece in ("\n\n", *self.pieces(value))]


def _overridden(settings: LayerOptions, options: CallOptions) -> LayerOptions:
    changes = {name: value for name in _SHARED if (value := getattr(options, name)) is not None}
    if options.extra and settings.extra:
        changes["extra"] = settings.extra | options.extra
    return structs.replace(settings, **changes) if changes else settings


_SHARED = tuple(name for name in LayerOptions.__struct_fields__ if name in CallOptions.__struct_fields__)
