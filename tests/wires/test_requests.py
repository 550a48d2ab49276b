"""How a request is fitted to the model that gets it."""

import base64
import json
from decimal import Decimal
from typing import Literal, NotRequired

import jsonschema
import pydantic
import pytest
from typing_extensions import TypedDict

import llm_magic as llm
from llm_magic.adapters import catalog
from llm_magic.adapters.wires import encode, output_limit
from llm_magic.core.messages import Message, Text
from llm_magic.core.request import Request
from tests.standin import Answer
from tests.wires.common import add, called, png, user, whole

SUMMARY = {"type": "adaptive", "display": "summarized"}
MARK = b'"cache_control"'


@pytest.fixture
def sent(wires):
    """Ask, and give the body that went, with the reply's notes under "notes"."""

    def send(model, **options):
        prompt = () if "messages" in options else ("Hi",)
        reply = llm.ask(*prompt, model=model, price=(1, 1), **options)
        return wires.requests[-1].body | {"notes": " ".join(reply.notes)}

    return send


def at(body, path):
    for key in path.split("."):
        body = (body or {}).get(key)
    return body


THINKING = "generationConfig.thinkingConfig"
PASSED_ON = "additionalModelRequestFields"


@pytest.mark.parametrize(
    ("model", "level", "path", "value", "note"),
    [
        ("openai-chat/small", "off", "reasoning_effort", "none", ""),
        ("openai-chat/small", "on", "reasoning_effort", "medium", ""),
        ("openai-chat/gpt-4.1", "high", "reasoning_effort", None, "does not reason"),
        ("openai-chat/gpt-4.1", "off", "reasoning_effort", None, ""),
        ("openai-chat/gpt-5-mini", "off", "reasoning_effort", "minimal", "always thinks"),
        ("openai-responses/gpt-6-luna", "off", "reasoning", {"effort": "none"}, ""),
        ("openai-responses/gpt-6-luna", "high", "reasoning", {"effort": "high", "summary": "auto"}, ""),
        ("openai-responses/gpt-6.2-sol", "off", "reasoning", {"effort": "low"}, "always thinks"),
        ("openai-responses/gpt-5.5-pro", "low", "reasoning.effort", "medium", "no low effort"),
        ("anthropic/claude-opus-5-5", "off", "output_config.effort", "low", "always thinks"),
        ("anthropic/claude-opus-5-5", "off", "thinking", SUMMARY, "always thinks"),
        ("anthropic/claude-opus-5-5", "on", "output_config", None, ""),
        ("anthropic/claude-haiku-5-5", "off", "thinking", {"type": "disabled"}, ""),
        ("anthropic/claude-opus-4-8", "high", "output_config.effort", "high", ""),
        ("anthropic/claude-haiku-4-5", "low", "thinking", {"type": "enabled", "budget_tokens": 4096}, ""),
        ("google/gemini-3.7-flash", "off", f"{THINKING}.thinkingLevel", "LOW", "always thinks"),
        ("google/gemini-3.5-flash", "off", f"{THINKING}.thinkingLevel", "MINIMAL", "always thinks"),
        ("google/gemini-2.5-flash", "off", THINKING, {"thinkingBudget": 0}, ""),
        ("google/gemini-2.5-flash", "high", f"{THINKING}.thinkingBudget", 24_576, ""),
        ("google/gemini-2.5-pro", "off", f"{THINKING}.thinkingBudget", 512, "always thinks"),
        ("ollama/small", "off", "think", False, ""),
        ("ollama/small", "on", "think", True, ""),
        ("ollama/gpt-oss:20b", "off", "think", "low", "always thinks"),
        ("converse/anthropic.claude-sonnet-4-6", "on", f"{PASSED_ON}.thinking", SUMMARY, ""),
        (
            "converse/amazon.nova-2-lite-v1:0",
            "low",
            f"{PASSED_ON}.reasoningConfig.maxReasoningEffort",
            "low",
            "",
        ),
        ("converse/amazon.nova-pro-v1:0", "low", PASSED_ON, None, "does not reason"),
        ("converse/small", "low", PASSED_ON, {"reasoning_effort": "low"}, ""),
    ],
)
def test_reasoning(sent, model, level, path, value, note):
    body = sent(model, reasoning=level)
    assert at(body, path) == value
    assert note in body["notes"] if note else not body["notes"]


def test_unset_reasoning_and_sampling_send_nothing(wires, wire):
    llm.ask("Hi", model=f"{wire}/small")
    assert not any(word in wires.requests[0].raw.lower() for word in (b"think", b"reason", b"temperature"))


@pytest.mark.parametrize("limit", [1025, 2000, 5000, 40_000])
def test_a_thinking_budget_stays_below_the_limit(sent, limit):
    body = sent("anthropic/claude-haiku-4-5", reasoning="high", max_tokens=limit)
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] == limit


@pytest.mark.parametrize(
    "options", [{"max_tokens": 1024}, {"messages": [user("Sum"), *called()], "tools": [add]}]
)
def test_a_budget_that_claude_would_reject_is_left_out(sent, options):
    body = sent("anthropic/claude-haiku-4-5", reasoning="high", **options)
    assert "thinking" not in body
    assert "`reasoning` was left out" in body["notes"]


@pytest.mark.parametrize(
    ("model", "reasoning", "kept"),
    [
        ("openai-chat/small", "high", True),
        ("openai-chat/o4-mini", None, False),
        ("openai-responses/gpt-6-luna", None, False),
        ("openai-responses/gpt-6-luna", "off", True),
        ("anthropic/claude-sonnet-5-5", None, False),
        ("anthropic/claude-sonnet-4-6", None, True),
        ("anthropic/claude-sonnet-4-6", "on", False),
        ("google/gemini-3.7-flash", None, False),
        ("ollama/small", None, True),
        ("converse/small", None, True),
    ],
)
def test_temperature(sent, model, reasoning, kept):
    body = sent(model, temperature=0, reasoning=reasoning)
    assert ("`temperature` was left out" in body.pop("notes")) != kept
    assert ('"temperature": 0' in json.dumps(body)) == kept


def test_claude_takes_one_sampler(sent):
    body = sent("anthropic/claude-haiku-4-5", temperature=0.5, top_p=0.9)
    assert (body["temperature"], body.get("top_p")) == (0.5, None)
    assert "`top_p` was left out" in body["notes"]


def test_the_limits_name_suits_the_model(sent):
    assert sent("openai-chat/small", max_tokens=50)["max_tokens"] == 50
    assert sent("openai-chat/gpt-6-luna", max_tokens=50)["max_completion_tokens"] == 50


def test_chat_turns_reasoning_off_where_it_cannot_go_with_tools(sent):
    body = sent("openai-chat/gpt-6-luna", tools=[add])
    assert body["reasoning_effort"] == "none"
    assert "openai-responses" in body["notes"]


def test_nothing_is_stored_or_trimmed(sent):
    assert sent("openai-responses/small")["store"] is False
    body = sent("ollama/small")
    assert (body["truncate"], body["shift"], "num_ctx" in body["options"]) == (False, False, False)


@pytest.mark.parametrize(
    ("model", "path", "value"),
    [
        ("openai-chat/small", "tool_choice.function.name", "add"),
        ("openai-responses/small", "tool_choice.name", "add"),
        ("anthropic/claude-haiku-5-5", "tool_choice", {"type": "tool", "name": "add"}),
        (
            "google/small",
            "toolConfig.functionCallingConfig",
            {"mode": "ANY", "allowedFunctionNames": ["add"]},
        ),
        ("converse/small", "toolConfig.toolChoice.tool.name", "add"),
    ],
)
def test_a_forced_tool(sent, model, path, value):
    assert at(sent(model, tools=[add], tool_choice="add"), path) == value


@pytest.mark.parametrize("model", ["anthropic/claude-opus-5-5", "ollama/small"])
def test_a_tool_that_cannot_be_forced_is_asked_for(sent, model):
    body = sent(model, tools=[add], tool_choice="add")
    assert body.get("tool_choice") in (None, {"type": "auto"})
    assert "Call the `add` tool" in json.dumps(body)
    assert "cannot be forced" in body["notes"]


def test_bound_thinking_follows_the_same_prefix_after_a_tool_was_asked_for(wires):
    wires.queue(Answer("", signature="c2ln", tool_calls=[("add", {"a": 1, "b": 2})]))
    llm.ask("Sum", model="anthropic/claude-opus-5-5", tools=[add], tool_choice="required", system="Be brief.")
    first, second = (seen.body for seen in wires.requests)
    assert (second["system"], second["messages"][:1]) == (first["system"], first["messages"])
    assert second["messages"][1]["content"][0] == {"type": "thinking", "thinking": "", "signature": "c2ln"}


@pytest.mark.parametrize(
    ("model", "choice", "native"),
    [
        ("global.anthropic.claude-sonnet-4-6", None, True),
        ("global.anthropic.claude-opus-4-8", {"type": "tool", "name": "final_answer"}, False),
        ("global.anthropic.claude-opus-5-5", {"type": "auto"}, False),
    ],
)
def test_structured_answers_on_bedrock(wires, sent, model, choice, native):
    llm.provider("aws", "bedrock", base_url=wires.url, api_key="bedrock-key")
    wires.queue('{"n": 1}' if native else Answer("", tool_calls=[("final_answer", {"n": 1})]))
    body = sent(f"aws/{model}", schema="n: int")
    assert (body.get("tool_choice"), "output_config" in body) == (choice, native)
    assert ("`final_answer` tool" in json.dumps(body)) == (choice == {"type": "auto"})


def test_an_answer_given_beside_a_tool_call_is_not_taken(wires):
    def final_answer(n: int):
        return n

    early = Answer("", tool_calls=[("final_answer", {"n": 1}), ("final_answer_", {"n": 2})])
    wires.queue(early, Answer("", tool_calls=[("final_answer_", {"n": 3})]))
    reply = llm.ask("Count", schema="n: int", tools=[final_answer])
    assert json.loads(reply.text) == {"n": 3}
    assert wires.requests[1].tool_results == ["1"]


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=2)


class Person(pydantic.BaseModel):
    kind: Literal["person"]
    age: int = pydantic.Field(ge=0)
    home: Address = pydantic.Field(description="Where they live.")
    nickname: str | None = None
    savings: Decimal = Decimal(0)


class Tree(pydantic.BaseModel):
    children: list["Tree"]


class Tally(pydantic.BaseModel):
    counts: dict[str, int]


class Sparse(TypedDict):
    note: NotRequired[str]


PERSON = {"kind": "person", "age": 3, "home": {"city": "Oslo"}, "nickname": None, "savings": 1}


@pytest.mark.parametrize(
    ("schema", "answer", "strict"),
    [
        (Person, PERSON, True),
        (Tree, {"children": []}, True),
        (Tally, {"counts": {"a": 1}}, False),
        (Sparse, {}, False),
    ],
)
def test_openai_is_strict_only_where_that_shuts_out_no_answer(wires, sent, schema, answer, strict):
    wires.queue(json.dumps(answer))
    shape = sent("openai-chat/small", schema=schema)["response_format"]["json_schema"]
    assert shape["strict"] == strict
    jsonschema.validate(answer, shape["schema"])
    for node in (shape["schema"], *shape["schema"].get("$defs", {}).values()) if strict else ():
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
        assert not any("default" in child for child in node["properties"].values())
        assert all(len(child) == 1 for child in node["properties"].values() if "$ref" in child)


def test_claude_reads_the_rules_that_it_cannot_enforce(wires, sent):
    wires.queue(json.dumps(PERSON))
    shape = sent("anthropic/claude-opus-5-5", schema=Person)["output_config"]["format"]["schema"]
    assert "minimum" not in shape["properties"]["age"]
    assert "minimum" in shape["properties"]["age"]["description"]
    assert shape["$defs"]["Address"]["additionalProperties"] is False


@pytest.mark.parametrize(("schema", "answer"), [(Tree, {"children": []}), (Tally, {"counts": {"a": 1}})])
def test_a_schema_beyond_claudes_rules_goes_as_a_tool(wires, sent, schema, answer):
    wires.queue(Answer("", tool_calls=[("final_answer", answer)]))
    body = sent("anthropic/claude-opus-5-5", schema=schema)
    assert ("output_config" in body, body["tools"][0]["input_schema"]["type"]) == (False, "object")


@pytest.mark.parametrize(
    ("model", "times"),
    [("ollama/small", 2), ("openai-responses/small", 2), ("openai-responses/gpt-6-luna", 1)],
)
def test_a_schema_is_spelt_out_where_the_model_may_not_see_it(wires, sent, model, times):
    wires.queue('{"weight": 1}')
    sent(model, schema="weight: int")
    assert wires.requests[0].raw.count(b"properties") == times


def test_json_mode_on_responses_finds_its_word_in_the_input(wires, sent):
    wires.queue("{}")
    assert "JSON" in json.dumps(sent("openai-responses/small", json=True, system="Be brief.")["input"])


def test_an_earlier_answer_on_responses_names_its_type(sent):
    answer = {"role": "assistant", "content": "b"}
    items = sent("openai-responses/small", messages=[user("a"), answer, user("c")])["input"]
    assert items[1] == {"type": "message", **answer}


def test_extra_is_merged_last(sent):
    search, own_format = {"type": "web_search"}, {"type": "json_object"}
    extra = {"tools": [search], "reasoning": {"summary": None}, "text": {"format": own_format}, "store": True}
    body = sent("openai-responses/gpt-6-luna", tools=[add], reasoning="low", extra=extra)
    assert ([tool["type"] for tool in body["tools"]], body["store"]) == (["function", "web_search"], True)
    assert (body["reasoning"], body["text"]["format"]) == ({"effort": "low"}, own_format)
    budget = {"type": "enabled", "budget_tokens": 2000}
    assert (
        sent("anthropic/claude-sonnet-4-6", reasoning="on", extra={"thinking": budget})["thinking"] == budget
    )


@pytest.mark.parametrize(
    ("wire", "extra", "limit"),
    [
        ("openai-chat", {"n": 3}, 300),
        ("openai-chat", {"max_completion_tokens": 900}, 900),
        ("openai-responses", {"max_output_tokens": None}, None),
        ("anthropic", {"max_tokens": 900}, 900),
        ("google", {"generationConfig": {"candidateCount": 2}}, 200),
        ("ollama", {"options": {"num_predict": -1}}, None),
        ("converse", {}, 100),
    ],
)
def test_the_output_limit_is_that_of_the_final_body(wire, extra, limit):
    request = Request(model="small", messages=(Message("user", "Hi"),), max_tokens=100, extra=extra)
    assert (
        output_limit(wire, encode(request, catalog.lookup("small", "custom", wire, None), bytes).body)
        == limit
    )


def test_claudes_cache_marks(wires, sent):
    model, chat = "anthropic/claude-sonnet-5-5", [user("a"), {"role": "assistant", "content": "b"}, user("c")]
    assert "cache_control" in sent(model, system="Be brief.")["system"][-1]
    assert "cache_control" in sent(model, system="Be brief.", messages=chat)["messages"][-1]["content"][-1]
    sent(model, system="Be terse.", messages=chat, prompt_cache=False)
    assert [seen.raw.count(MARK) for seen in wires.requests] == [1, 2, 0]


def test_converse_marks_only_for_models_that_cache(sent):
    assert "cachePoint" in sent("converse/amazon.nova-pro-v1:0", system="Be brief.")["system"][-1]
    assert sent("converse/small", system="Be brief.")["system"] == [{"text": "Be brief."}]


def test_billed_automatic_caching_can_be_turned_off(sent):
    assert sent("openai-responses/gpt-6-luna", prompt_cache=False)["prompt_cache_options"] == {
        "mode": "explicit"
    }
    assert "prompt_cache_options" not in sent("openai-responses/gpt-5.4", prompt_cache=False)


def test_a_shared_prefix_is_marked_within_claudes_limit():
    def body(wire):
        parts = (*[Text("shared ", ends_shared_prefix=True)] * 5, Text("row"))
        messages = (
            Message("system", "s"),
            Message("user", "a"),
            Message("assistant", "b"),
            Message("user", parts),
        )
        profile = catalog.lookup("claude-sonnet-5-5", "custom", wire, None)
        return encode(Request(model="m", messages=messages), profile, bytes).body

    assert json.dumps(body("anthropic")).count("cache_control") == 4
    assert json.dumps(body("converse")).count("cachePoint") == 4
    assert body("openai-chat")["messages"][-1]["content"] == "shared " * 5 + "row"


def test_foreign_ids_are_made_acceptable_and_unique(sent):
    history = [user("Sum"), *called("functions.add:0"), *called("0"), *called("0")]
    blocks = [
        turn["content"][0] for turn in sent("anthropic/small", messages=history, tools=[add])["messages"][1:]
    ]
    ids = [block["id"] for block in blocks[::2]]
    assert ids == [block["tool_use_id"] for block in blocks[1::2]]
    assert len(set(ids)) == 3
    assert all(id.isalnum() for id in ids)


def test_mistral_gets_its_own_form_of_id(wires, sent):
    llm.provider("eu", "mistral", base_url=wires.url, api_key="mistral-key")
    _, call, result = sent("eu/mistral-small-latest", messages=[user("Sum"), *called()], tools=[add])[
        "messages"
    ]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]
    assert len(result["tool_call_id"]) == 9


def test_gemini_gets_a_placeholder_for_a_call_that_it_did_not_sign(sent):
    history = [user("Sum"), *called()]
    _, call, result = sent("google/gemini-3.7-flash", messages=history, tools=[add])["contents"]
    placeholder = call["parts"][0]["thoughtSignature"]
    assert base64.b64decode(placeholder) == b"skip_thought_signature_validator"
    assert result["parts"] == [{"functionResponse": {"name": "add", "response": {"output": "3"}}}]
    call = sent("openai-chat/gemini-3.7-flash", messages=history, tools=[add])["messages"][1]["tool_calls"][0]
    assert call["extra_content"] == {"google": {"thought_signature": placeholder}}


def test_geminis_signature_goes_back_on_the_same_part(wires, sent):
    part = {"functionCall": {"id": "g1", "name": "add", "args": {"a": 1, "b": 2}}, "thoughtSignature": "c2ln"}
    wires.queue(whole({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]}))
    _, call, result = sent("google/small", tools=[add])["contents"]
    assert call == {"role": "model", "parts": [part]}
    assert result["parts"][0]["functionResponse"]["id"] == "g1"


@pytest.mark.parametrize("options", [{}, {"tools": [add], "tool_choice": "none"}])
def test_converse_sends_no_tool_blocks_without_tools(wires, sent, options):
    sent("converse/small", messages=[user("Sum"), *called()], **options)
    assert b'"tool' not in wires.requests[0].raw
    assert wires.requests[0].prompt == "[Result of call call_1]\n3"


def test_an_image_in_a_system_prompt_is_refused(sent):
    system = {"role": "system", "content": [{"type": "image_artifact", "artifact": llm.artifact(png())}]}
    with pytest.raises(llm.InputError, match="Move the image to a user message"):
        sent("anthropic/small", messages=[system, user("Hi")])
