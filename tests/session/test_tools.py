import asyncio
import functools
from typing import Literal

import pandas as pd
import pytest
from PIL import Image

import llm_magic as llm
from tests.standin import Answer


def weather(city: str, unit: Literal["C", "F"] = "C") -> dict:
    """Today's weather.

    Args:
        city: Where.
    """
    return {"city": city, "unit": unit}


def calling(*calls):
    return Answer("", tool_calls=list(calls))


def test_a_function_is_declared_from_its_signature_and_docstring(lab):
    llm.ask("x", tools=weather)
    declared = lab.requests[0].body["tools"][0]["function"]
    assert (declared["name"], declared["description"]) == ("weather", "Today's weather.")
    assert declared["parameters"]["required"] == ["city"]
    assert declared["parameters"]["properties"]["city"] == {"type": "string", "description": "Where."}


def test_the_loop_runs_calls_and_each_turn_is_a_row_that_replays(lab, restart):
    ran = []

    def note(text: str):
        ran.append(text)

    lab.queue(calling(("weather", {"city": "Oslo"}), ("note", {"text": "a"})), "Cold")
    reply = llm.ask("x", tools=[weather, note], tool_choice="required")
    assert lab.requests[1].tool_results[0] == '{"city": "Oslo", "unit": "C"}'
    assert [seen.body.get("tool_choice") for seen in lab.requests] == ["required", None]
    assert (reply.text, reply.cost, reply.usage.input_tokens, len(llm.usage())) == ("Cold", 4e-5, 20, 2)
    assert list(reply.tool_frame) == ["turn", "id", "name", "arguments", "result", "error", "seconds"]
    restart()
    assert llm.ask("x", tools=[weather, note], tool_choice="required").replayed and ran == ["a", "a"]


def test_bad_calls_go_back_as_errors_and_run_nothing(lab):
    def scoped(account: str, amount: int):
        raise AssertionError("ran")

    calls = [("weather", {"city": 1}), ("print", {}), ("scoped", {"amount": 1, "account": "theirs"})]
    lab.queue(calling(*calls), "Sorry")
    reply = llm.ask("x", tools=[weather, functools.partial(scoped, account="mine")])
    assert [error.split(" ")[0] for error in reply.tool_frame.error] == ["Invalid", "There", "Invalid"]


def test_an_exception_goes_to_the_model_or_stops_the_call(lab):
    def fail():
        raise ValueError("no data")

    lab.queue(calling(("fail", {})), "Sorry", calling(("fail", {})))
    llm.ask("x", tools=[fail])
    assert lab.requests[1].tool_results == ["ValueError: no data"]
    with pytest.raises(llm.ToolError) as stopped:
        llm.ask("y", tools=[fail], tool_errors="raise")
    assert isinstance(stopped.value.__cause__, ValueError)


def test_turns_and_calls_are_limited(lab):
    lab.handler = lambda seen: calling(
        *[("weather", {"city": "Oslo"})] * int(seen.body["messages"][0]["content"])
    )
    with pytest.raises(llm.ToolError, match="--max-turns"):
        llm.ask("1", tools=[weather], max_turns=3)
    assert len(lab.requests) == 3
    with pytest.raises(llm.ToolError, match="33 tool calls"):
        llm.ask("33", tools=[weather])


def test_calls_can_be_run_by_hand(lab):
    lab.queue(calling(("weather", {"city": "Oslo"})), "Cold")
    reply = llm.ask("x", tools=[weather], run_tools=False)
    (call,) = reply.tool_calls
    assert (call.name, call.arguments, call.index, call.type) == ("weather", {"city": "Oslo"}, 0, "function")
    assert llm.ask(messages=llm.run_tools(reply, [weather]), tools=[weather]).text == "Cold"
    assert lab.requests[1].body["messages"][-1]["tool_call_id"] == call.id


def test_dict_tools_are_returned_unrun_and_provider_tools_pass_through(lab):
    lab.queue(calling(("lookup", {"q": "a"})))
    tools = [{"type": "function", "function": {"name": "lookup"}}, {"type": "web_search"}]
    assert llm.ask("x", tools=tools, wire="openai-responses").tool_calls[0].name == "lookup"
    assert {"type": "web_search"} in lab.requests[0].body["tools"]


def test_an_interrupt_in_a_tool_leaves_a_conversation_that_can_go_on(lab):
    def slow():
        raise KeyboardInterrupt

    lab.queue(calling(("slow", {})))
    with pytest.raises(KeyboardInterrupt) as interrupt:
        llm.ask("x", tools=[slow], chat="c")
    assert interrupt.value.partial.messages[-1]["role"] == "tool"
    llm.ask("go on", chat="c")
    assert lab.requests[1].body["messages"] == [{"role": "user", "content": "go on"}]


def test_async_tools_of_many_rows_run_together(lab):
    waiting = []

    async def meet():
        waiting.append(1)
        while len(waiting) < 3:
            await asyncio.sleep(0.01)
        return "met"

    lab.handler = lambda seen: seen.tool_results[0] if seen.tool_results else calling(("meet", {}))
    assert llm.each(["a", "b", "c"], "{item}", tools=[meet]).answer.tolist() == ["met"] * 3


def test_a_tool_can_return_a_frame_or_an_image_and_can_ask(lab):
    def table():
        return pd.DataFrame({"said": [llm.ask("inner").text]})

    def picture():
        return Image.new("RGB", (2, 2))

    lab.queue(calling(("picture", {}), ("table", {})))
    llm.ask("x", tools=[table, picture])
    messages = lab.requests[-1].body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[3]["content"] == "said\npong" and messages[4]["content"][1]["type"] == "image_url"


def test_messages_go_verbatim_from_a_list_or_a_frame(lab):
    call = {"id": "call_A.b", "type": "function", "function": {"name": "f", "arguments": '{ "n":1 }'}}
    messages = [
        {"role": "system", "content": "Mine {x}"},
        {"role": "user", "content": "hi", "name": "ann"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": "call_A.b"},
    ]
    llm.layer("default", system="The layer's")
    llm.ask(messages=messages)
    llm.ask(messages=pd.DataFrame(messages).assign(note="not sent"), fresh=True)
    assert [seen.body["messages"] for seen in lab.requests] == [messages, messages]
    with pytest.raises(llm.InputError, match=r"Message 1: .*`user`"):
        llm.ask(messages=[{"role": "usr", "content": "x"}])
