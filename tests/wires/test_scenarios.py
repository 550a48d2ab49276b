"""What every wire must do, streamed and not."""

import base64
import itertools
import json

import pydantic
import pytest

import llm_magic as llm
from tests.standin import Answer, Fault, Raw
from tests.wires.common import WIRES, add, called, png, user

SIGNATURE = "c2lnbmVkLXRob3VnaHQ="
THOUGHTFUL_CALL = Answer(
    "", reasoning="I should add.", signature=SIGNATURE, tool_calls=[("add", {"a": 1, "b": 2})]
)


class Verdict(pydantic.BaseModel):
    label: str
    score: float = pydantic.Field(ge=0, le=1)


def structured(data):
    """Answer as a model would: through the answer tool where there is one."""

    def answer(seen):
        if b"final_answer" in seen.raw:
            return Answer("Here it is.", tool_calls=[("final_answer", data)])
        return json.dumps(data)

    return answer


def test_text(ask, wires, wire):
    wires.queue(Answer(["Déjà ", "vu\u2028", "🙂\r\n"]))
    reply = ask("Hi", system="Be brief.")
    assert (reply.text, reply.stop_reason, reply.wire) == ("Déjà vu\u2028🙂\r\n", "stop", wire)
    assert "Déjà vu" in json.dumps(reply.raw, ensure_ascii=False)
    (seen,) = wires.requests
    assert (seen.wire, seen.model, seen.prompt, seen.stream) == (wire, "small", "Hi", ask.keywords["stream"])
    assert b"Be brief." in seen.raw


def test_usage(ask, wires, wire):
    written = None if wire in ("google", "ollama") else 1000
    thought = None if wire in ("ollama", "converse") else 300
    usage = llm.Usage(5010, 4000, written, 305, thought)
    wires.queue(Answer(usage=usage))
    assert ask("Hi").usage == usage


def test_usage_that_is_not_reported_is_unknown(ask, wires):
    wires.queue(Answer(usage=llm.Usage()))
    assert ask("Hi").usage == llm.Usage()


def test_messages_keep_their_order(ask, wires):
    roles = ["system", "developer", "user", "assistant", "user"]
    ask(messages=[{"role": role, "content": f"text-{n}"} for n, role in enumerate(roles)])
    (seen,) = wires.requests
    assert [seen.raw.count(b"text-%d" % n) for n in range(5)] == [1] * 5
    assert seen.raw.index(b"text-2") < seen.raw.index(b"text-3") < seen.raw.index(b"text-4")


@pytest.mark.parametrize("wire", ["anthropic", "google", "converse"])
def test_turns_alternate_where_the_host_insists(ask, wires):
    def said(text):
        return {"role": "assistant", "content": text}

    ask(messages=[said("Hello"), user("a"), said(" "), user("b"), said("c"), said("d"), user("")])
    turns = wires.requests[0].turns
    assert [turn["role"] == "user" for turn in turns] == [True, False, True, False, True]
    texts = [[part["text"] for part in turn.get("content") or turn["parts"]] for turn in turns]
    assert texts == [["(empty)"], ["Hello"], ["a", "b"], ["c", "d"], ["(empty)"]]


def test_images_go_in_place(ask, wires, wire):
    images = [png("red"), png("blue")]
    ask("First", images[0], "then", images[1])
    raw = wires.requests[0].raw
    red, blue = (raw.index(base64.b64encode(image)) for image in images)
    assert red < blue
    assert wire == "ollama" or red < raw.index(b"then") < blue


def test_remote_image(ask, wires, wire):
    messages = [user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])]
    if wire in ("ollama", "converse"):
        with pytest.raises(llm.InputError, match="Pass the image itself"):
            ask(messages=messages)
    else:
        ask(messages=messages)
        assert b"https://example.com/a.png" in wires.requests[0].raw


def test_a_part_that_only_chat_has(ask, wires, wire):
    part = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    if wire == "openai-chat":
        ask(messages=[user([part]) | {"name": "ann"}])
        assert wires.requests[0].turns == [user([part]) | {"name": "ann"}]
    else:
        with pytest.raises(llm.InputError, match="input_audio"):
            ask(messages=[user([part])])


def test_tools(ask, wires):
    wires.queue(Answer("Adding.", tool_calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 10, "b": 20})]), "33")
    reply = ask("Sum these", tools=[add])
    assert reply.text == "33"
    assert [(call.index, call.arguments["a"]) for call in reply.tool_calls] == [(0, 1), (1, 10)]
    assert len({call.id for call in reply.tool_calls}) == 2
    assert b"Add two numbers." in wires.requests[0].raw
    assert wires.requests[1].tool_results == ["3", "30"]


def test_a_tool_without_arguments(ask, wires):
    def now():
        return "noon"

    wires.queue(Answer("", tool_calls=[("now", {})]))
    ask("When?", tools=[now])
    assert wires.requests[1].tool_results == ["noon"]


def test_a_failed_tool_is_reported(ask, wires):
    wires.queue(Answer("", tool_calls=[("add", {"a": "one"})]))
    assert ask("Sum", tools=[add]).text == "pong"
    assert "valid integer" in wires.requests[1].tool_results[0]


def test_schema(ask, wires):
    wires.handler = structured({"label": "good", "score": 0.5})
    reply = ask("Judge", schema=Verdict)
    assert reply.data == Verdict(label="good", score=0.5)
    assert json.loads(reply.text) == {"label": "good", "score": 0.5}
    assert (reply.tool_calls, reply.stop_reason) == ([], "stop")
    assert b"score" in wires.requests[0].raw


def test_schema_beside_tools(ask, wires):
    wires.queue(THOUGHTFUL_CALL, structured({"label": "three", "score": 1}))
    reply = ask("Judge", schema=Verdict, tools=[add])
    assert reply.data.label == "three"
    assert [call.name for call in reply.tool_calls] == ["add"]


def test_a_second_try_at_a_schema_leaves_no_call_unanswered(ask, wires):
    wires.queue(structured({"label": "good", "score": 7}), structured({"label": "good", "score": 1}))
    assert ask("Judge", schema=Verdict).data.score == 1
    assert "final_answer" not in json.dumps(wires.requests[1].turns[-2:])


def test_json(ask, wires):
    wires.queue('```json\n{"a": 1}\n```')
    assert ask("Anything", json=True).data == {"a": 1}
    assert b"JSON" in wires.requests[0].raw


def test_refusal(ask, wires):
    wires.queue(Answer("No.", stop="refusal"))
    with pytest.raises(llm.Refusal, match="small"):
        ask("Hi")
    assert llm.usage()["input_tokens"].tolist() == [10]


def test_a_call_that_is_cut_off_is_not_run(ask, wires):
    wires.queue(Answer("The sum", tool_calls=[("add", {"a": 1, "b": 2})], stop="length"))
    reply = ask("Sum", tools=[add])
    assert (reply.text, reply.stop_reason, reply.tool_calls) == ("The sum", "length", [])
    assert "--max-tokens" in " ".join(reply.notes)


def test_thinking_that_uses_the_whole_limit(ask, wires):
    wires.queue(
        Answer("", reasoning="Hmm", stop="length", usage=llm.Usage(10, output_tokens=64, reasoning_tokens=64))
    )
    reply = ask("Hi")
    assert (reply.text, reply.usage.output_tokens) == ("", 64)
    assert "thinking" in " ".join(reply.notes)


def test_a_response_that_is_cut_short(ask, wires):
    wires.queue(Answer(["The total ", "is"], cut=True))
    with pytest.raises(llm.BrokenResponse) as caught:
        ask("Hi")
    assert caught.value.retryable
    assert not ask.keywords["stream"] or caught.value.partial.text == "The total is"


@pytest.mark.parametrize("body", [b"<html><h1>Sign in</h1></html>", b"", b"{}", b"[1]", b"OK", b'{"a": '])
def test_a_response_that_is_no_answer(ask, wires, body):
    wires.queue(Raw(body))
    with pytest.raises(llm.BrokenResponse):
        ask("Hi")


def test_an_error_keeps_the_providers_words(ask, wires):
    wires.queue(Fault(400, "Unknown field `colour`."))
    with pytest.raises(llm.ProviderError, match="Unknown field `colour`") as caught:
        ask("Hi")
    assert (caught.value.status, caught.value.retryable) == (400, False)


def test_think_tags(ask, wires):
    wires.queue(Answer(["\n<th", "ink>a < b</t", "hink>", "\n\n", "Yes <think>"]))
    reply = ask("Hi")
    assert (reply.reasoning, reply.text) == ("a < b", "Yes <think>")


def test_reasoning_goes_back_to_its_maker(ask, wires, wire):
    wires.queue(THOUGHTFUL_CALL)
    assert ask("Sum", tools=[add], reasoning="low").reasoning == "I should add."
    again = wires.requests[1].raw.decode()
    assert again.count("I should add.") == 1
    assert again.count(SIGNATURE) == (wire != "ollama")


def test_an_edited_turn_goes_without_its_signature(ask, wires):
    wires.queue(Answer("Three", reasoning="Easy.", signature=SIGNATURE))
    messages = ask("Sum", reasoning="low").messages
    messages[-1]["content"] = "Four"
    ask("Sure?", messages=messages, reasoning="low")
    assert b"Four" in wires.requests[1].raw
    assert SIGNATURE.encode() not in wires.requests[1].raw


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(WIRES, 2)))
def test_moving_to_another_wire(wires, first, second):
    wires.queue(THOUGHTFUL_CALL)
    reply = llm.ask("Sum", model=f"{first}/small", tools=[add])
    llm.ask("And again?", model=f"{second}/small", messages=reply.messages, tools=[add])
    seen = wires.requests[-1]
    assert (seen.wire, seen.tool_results, seen.prompt) == (second, ["3"], "And again?")
    assert SIGNATURE.encode() not in seen.raw


def test_a_calls_id_is_kept(ask, wires, wire):
    ask(messages=[user("Sum"), *called("call_mine")], tools=[add])
    assert wires.requests[0].raw.count(b"call_mine") == (0 if wire == "google" else 2)
