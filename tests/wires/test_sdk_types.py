"""Every body that we send is valid under its provider's official types."""

import collections.abc
import functools
import json
import types
import typing

import pytest
import typing_extensions as hints

import llm_magic as llm
from tests.standin import Answer
from tests.wires.common import add, called, png, user

MODELS = {
    "openai-chat": ["small", "gpt-6-luna", "gpt-5-mini"],
    "openai-responses": ["small", "gpt-6-luna", "gpt-6.2-sol"],
    "anthropic": ["small", "claude-opus-5-5", "claude-haiku-5-5", "claude-haiku-4-5"],
    "google": ["gemini-3.7-flash", "gemini-2.5-flash"],
    "ollama": ["small"],
    "converse": ["small", "amazon.nova-2-lite-v1:0", "anthropic.claude-sonnet-4-6"],
}
SCHEMA = "label: good|bad, score: float"
HISTORY = [{"role": "developer", "content": "Be kind."}, user("Sum"), *called("functions.add:0")]
SCENARIOS = [
    {},
    {"system": "Be brief.", "temperature": 0.5, "top_p": 0.9, "max_tokens": 2000, "stream": True},
    {"attach": [png()], "detail": "low", "prompt_cache": False},
    {"messages": HISTORY},
    *({"messages": HISTORY, "tools": [add], "tool_choice": c} for c in ("auto", "none", "required", "add")),
    *({"reasoning": level} for level in ("off", "on", "low", "medium", "high")),
    {"schema": SCHEMA},
    {"schema": SCHEMA, "tools": [add], "reasoning": "high"},
    {"json": True},
]


@functools.cache
def fields_of(kind):
    return hints.get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Whether JSON fits one of the SDKs' TypedDicts, with no key that it lacks."""
    origin, args = hints.get_origin(kind), hints.get_args(kind)
    if origin in (hints.Required, hints.NotRequired, hints.Annotated):
        return fits(value, args[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in args)
    if origin in (typing.Literal, hints.Literal):
        return value in args
    if hints.is_typeddict(kind):
        fields = fields_of(kind)
        required = {name for name, field in fields.items() if hints.get_origin(field) is hints.Required}
        keys_fit = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return keys_fit and all(fits(item, fields[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, args[1]) for item in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    return (
        origin is None
        and isinstance(kind, type)
        and isinstance(value, int | float if kind is float else kind)
    )


def check_typed(body, module, name):
    kind = getattr(module, name + ("Streaming" if body["stream"] else "NonStreaming"))
    assert [key for key, value in body.items() if not fits(value, fields_of(kind).get(key))] == []
    assert fits(body, kind)


def check_chat(body):
    from openai.types.chat import completion_create_params

    check_typed(body, completion_create_params, "CompletionCreateParams")


def check_responses(body):
    from openai.types.responses import response_create_params

    check_typed(body, response_create_params, "ResponseCreateParams")


def check_anthropic(body):
    from anthropic.types import message_create_params

    # The SDK has dropped these along with the API version that takes them, which is the one we send.
    current = {key: value for key, value in body.items() if key not in ("temperature", "top_p")}
    check_typed(current, message_create_params, "MessageCreateParams")


def check_google(body):
    from google.genai import types as google

    kinds = {
        "contents": google.Content,
        "systemInstruction": google.Content,
        "generationConfig": google.GenerationConfig,
        "tools": google.Tool,
        "toolConfig": google.ToolConfig,
    }
    for key, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            kinds[key].model_validate_json(json.dumps(item))


def check_ollama(body):
    from ollama._types import ChatRequest, Message, Options

    # The server has a few fields that its Python client lacks.
    assert body.keys() - ChatRequest.model_fields.keys() <= {"truncate", "shift"}
    assert body["options"].keys() <= Options.model_fields.keys()
    for message in body["messages"]:
        assert message.keys() - Message.model_fields.keys() <= {"tool_call_id"}
        Message.model_validate(message | {"images": [{"value": data} for data in message.get("images", ())]})
    ChatRequest.model_validate(body)


@functools.cache
def converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def check_converse(body):
    from botocore.validate import validate_parameters

    validate_parameters(body | {"modelId": "small"}, converse_shape())


CHECKS = {
    "openai-chat": check_chat,
    "openai-responses": check_responses,
    "anthropic": check_anthropic,
    "google": check_google,
    "ollama": check_ollama,
    "converse": check_converse,
}


@pytest.mark.filterwarnings("error:.*is not a valid")  # how Google's types report an unknown enum value
@pytest.mark.parametrize(("wire", "model"), [(wire, model) for wire in MODELS for model in MODELS[wire]])
def test_bodies(wires, wire, model):
    wires.handler = lambda seen: '{"label": "good", "score": 1}'
    for options in SCENARIOS:
        llm.ask("Hi", model=f"{wire}/{model}", fresh=True, **options)
    # The chat wire echoes what gateways add, which OpenAI's types lack.
    thought = {} if wire == "openai-chat" else {"reasoning": "Hmm", "signature": "c2ln"}
    for stream in (False, True):
        wires.queue(Answer("Adding.", tool_calls=[("add", {"a": 1, "b": 2}), ("add", {})], **thought))
        llm.ask("Sum", model=f"{wire}/{model}", tools=[add], reasoning="low", stream=stream, fresh=True)
    assert len(wires.requests) == len(SCENARIOS) + 4
    for seen in wires.requests:
        CHECKS[wire](seen.body)


def test_the_checks_reject_a_wrong_body(wires, wire):
    llm.ask("Hi", model=f"{wire}/small")
    body = wires.requests[0].body
    key = next(key for key in ("messages", "input", "contents") if key in body)
    with pytest.raises(Exception, match=r"assert|alidation"):
        CHECKS[wire](body | {key: [{"speaker": "user"}]})
