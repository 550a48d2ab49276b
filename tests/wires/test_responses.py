"""The odd kinds of response that real hosts send."""

import json

import pytest

import llm_magic as llm
from tests.standin import Answer, Raw
from tests.standin.forms import aws_frame, dumps, sse
from tests.wires.common import add, chunk, read, stream, whole

END = chunk("stop")
CLAUDE_START = {
    "type": "message_start",
    "message": {"usage": {"cache_read_input_tokens": 800, "input_tokens": 9}},
}
CLAUDE_TEXT = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Once"}}


@pytest.fixture
def given(wires):
    """The reply that a response gives."""

    def answer(response, wire="openai-chat", **options):
        wires.queue(response)
        return llm.ask("Hi", model=f"{wire}/small", **{"stream": True, "run_tools": False} | options)

    return answer


def call(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    ("deltas", "calls"),
    [
        ([call("f", '{"n"', id="p"), call(None, ":1}")], [("f", {"n": 1})]),
        ([call("f", '{"n":4}', id="p", index=0), call("f", "", id="p", index=0)], [("f", {"n": 4})]),
        ([call("f", '{"n"', id="p", index=0), call(None, ":4}", id="q", index=0)], [("f", {"n": 4})]),
        ([call("f", "{}", id="p", index=0), call("g", "{}", id="q", index=0)], [("f", {}), ("g", {})]),
        ([call("f", '{"n":1}', id=""), call("f", '{"n":2}', id="")], [("f", {"n": 1}), ("f", {"n": 2})]),
        (
            [call("f", "{", index=0), call("g", "{}", index=1), call(None, "}", index=0)],
            [("f", {}), ("g", {})],
        ),
        ([call("f", {"n": 1})], [("f", {"n": 1})]),
        *(([call("now", empty, id="p")], [("now", {})]) for empty in ("", "null", None)),
    ],
)
def test_tool_call_deltas(given, deltas, calls):
    reply = given(stream(*deltas, END))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
    assert [json.loads(call.raw_arguments) for call in reply.tool_calls] == [
        arguments for _, arguments in calls
    ]
    assert reply.stop_reason == "tool_calls"


@pytest.mark.parametrize("ending", [[END], ["[DONE]"], [END, "[DONE]"]])
def test_either_ending_completes_a_chat_stream(given, ending):
    assert given(stream(chunk(content="Hi"), *ending)).text == "Hi"


def test_chunks_without_choices_and_comments(given):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    events = [sse({"choices": []}), b": waiting\n\n", sse(chunk(content="Hi")), sse(END), sse(usage)]
    reply = given(Raw(events, "text/event-stream"))
    assert (reply.text, reply.usage.input_tokens, reply.raw["usage"]) == ("Hi", 7, usage["usage"])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_only_cr_and_lf_end_a_line(newline):
    text = "a\u2028b\u2029c\u0085d"
    spread = dumps(chunk(content=text)).replace(b'"delta"', b'\ndata: "delta"')
    data = (b"\xef\xbb\xbfdata:" + spread + b"\n\ndata: [DONE]").replace(b"\n", newline)
    assert read("openai-chat", [bytes([byte]) for byte in data]).text == text


def test_only_the_first_of_several_answers_is_the_text(given):
    other = {"choices": [{"index": 1, "delta": {"content": "No"}}]}
    assert given(stream(chunk(content="Yes"), other, END)).text == "Yes"


def test_a_whole_body_where_a_stream_was_asked_for_and_the_reverse(given):
    assert given(whole({"choices": [{"message": {"content": "Hi"}}]})).text == "Hi"
    assert given(Raw(sse(chunk("stop", content="Ho")), "text/plain"), stream=False, fresh=True).text == "Ho"


def test_a_google_stream_as_one_array(given):
    first = {"candidates": [{"content": {"parts": [{"text": "a"}]}}]}
    last = {"candidates": [{"content": {"parts": [{"text": "b"}]}, "finishReason": "STOP"}]}
    assert given(whole([first, last]), "google").text == "ab"


def test_running_totals_are_not_added(given):
    end = {"stop_reason": "end_turn"}
    usage = {"cache_read_input_tokens": 800, "input_tokens": None, "output_tokens": 40}
    reply = given(stream(CLAUDE_START, {"type": "message_delta", "delta": end, "usage": usage}), "anthropic")
    assert reply.usage == llm.Usage(809, 800, None, 40)


@pytest.mark.parametrize("wire", ["anthropic", "converse"])
def test_writes_kept_for_an_hour(given, wire):
    usage = llm.Usage(5010, 4000, 1000, 5, cache_write_1h_tokens=600)
    assert given(Answer(usage=usage), wire).usage == usage


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        (
            {"completion_tokens": 5, "total_tokens": 325},
            llm.Usage(20, output_tokens=305, reasoning_tokens=300),
        ),
        ({"completion_tokens": 5.0, "prompt_cache_hit_tokens": 8}, llm.Usage(20, 8, output_tokens=5)),
        ({"completion_tokens": -1, "cache_read_input_tokens": 900}, llm.Usage(920, 900)),
    ],
)
def test_other_hosts_ways_of_counting(given, counts, usage):
    assert (
        given(stream(chunk("stop", content="Hi") | {"usage": {"prompt_tokens": 20, **counts}})).usage == usage
    )


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
    ],
)
def test_a_gateways_own_cost(given, usage, cost):
    assert given(stream(chunk("stop", content="Hi") | {"usage": usage})).cost == cost


def test_only_searches_are_counted_as_searches(given):
    output = [
        {"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")
    ]
    assert given(whole({"status": "completed", "output": output}), "openai-responses").usage.web_searches == 2


def test_streamed_reasoning_blocks_go_back_whole(wires):
    def detail(**fields):
        return chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **fields}])

    signed = call("add", '{"a":1,"b":2}', id="p", extra_content={"google": {"thought_signature": "c2ln"}})
    wires.queue(stream(detail(text="I "), detail(text="add."), detail(text="", signature="s"), signed, END))
    assert llm.ask("Sum", tools=[add], stream=True).reasoning == "I add."
    turn = wires.requests[1].turns[1]
    assert turn["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "I add.", "signature": "s"}
    ]
    assert turn["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "c2ln"}}


def test_a_paused_turn_goes_back_as_it_came(wires):
    content = [{"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tea"}}]
    wires.queue(whole({"content": content, "stop_reason": "pause_turn"}))
    assert llm.ask("Search", model="anthropic/small", prompt_cache=False).text == "pong"
    assert wires.requests[1].turns[-1] == {"role": "assistant", "content": content}


def test_commentary_is_no_part_of_a_structured_answer(given):
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    response = whole({"output": [message("commentary", "Let me see."), message("final_answer", '{"n": 1}')]})
    assert given(response, "openai-responses", json=True).data == {"n": 1}


@pytest.mark.parametrize(
    ("wire", "body", "words"),
    [
        (
            "openai-chat",
            {"choices": [{"message": {"refusal": "I won't."}, "finish_reason": "stop"}]},
            "I won't",
        ),
        ("anthropic", {"content": [], "stop_reason": "refusal", "stop_details": {"category": "bio"}}, "bio"),
        ("google", {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "PROHIBITED_CONTENT"),
        (
            "openai-responses",
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []},
            "refused",
        ),
    ],
)
def test_refusals(given, wire, body, words):
    with pytest.raises(llm.Refusal, match=words):
        given(whole(body), wire)


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}),
        ("google", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
        ("converse", {"output": {"message": {"content": []}}, "stopReason": "malformed_tool_use"}),
    ],
)
def test_an_unusable_answer_is_an_error_and_is_not_paid_for_again(wires, given, wire, body):
    with pytest.raises(llm.ProviderError, match="unusable"):
        given(whole(body), wire, retries=2)
    assert len(wires.requests) == 1


RESPONSES_TEXT = {"type": "response.output_text.delta", "delta": "Once"}
CONVERSE_TEXT = aws_frame(dumps({"contentBlockIndex": 0, "delta": {"text": "Once"}}), "contentBlockDelta")
FAILED = {"status": "failed", "error": {"code": "rate_limit_exceeded", "message": "Busy"}}


@pytest.mark.parametrize(
    ("wire", "events", "kind", "retryable"),
    [
        (
            "anthropic",
            [
                CLAUDE_START,
                CLAUDE_TEXT,
                {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
            ],
            llm.ProviderError,
            True,
        ),
        (
            "openai-chat",
            [chunk(content="Once"), {"error": {"code": 429, "message": "Busy"}}],
            llm.RateLimited,
            True,
        ),
        (
            "openai-chat",
            [chunk(content="Once"), b'event: error\ndata: {"message": "Busy"}\n\n'],
            llm.ProviderError,
            False,
        ),
        (
            "openai-responses",
            [RESPONSES_TEXT, {"type": "response.failed", "response": FAILED}],
            llm.RateLimited,
            True,
        ),
        (
            "openai-responses",
            [RESPONSES_TEXT, {"type": "error", "code": "insufficient_quota", "message": "Busy"}],
            llm.QuotaExceeded,
            False,
        ),
        (
            "google",
            [
                {"candidates": [{"content": {"parts": [{"text": "Once"}]}}]},
                {"error": {"code": 503, "message": "Busy"}},
            ],
            llm.ProviderError,
            True,
        ),
        ("ollama", [b'{"message": {"content": "Once"}}\n{"error": "Busy"}\n'], llm.ProviderError, False),
        (
            "converse",
            [CONVERSE_TEXT, aws_frame(b'{"message": "Busy"}', "throttlingException", "exception")],
            llm.RateLimited,
            True,
        ),
    ],
)
def test_an_error_inside_a_stream(wires, given, wire, events, kind, retryable):
    pieces = [event if isinstance(event, bytes) else sse(event) for event in events]
    with pytest.raises(llm.ProviderError, match="Busy") as caught:
        given(Raw(pieces, ""), wire, retries=2)
    assert (type(caught.value), caught.value.retryable) == (kind, retryable)
    assert (caught.value.partial.text, len(wires.requests)) == ("Once", 1)


@pytest.mark.parametrize(("fields", "stop"), [({}, "length"), ({"incomplete_details": None}, "stop")])
def test_a_server_that_never_says_incomplete(given, fields, stop):
    response = whole({"status": "completed", "output": [], "usage": {"output_tokens": 24}, **fields})
    assert given(response, "openai-responses", max_tokens=24).stop_reason == stop


def test_a_background_response_is_not_started_again(wires, given):
    with pytest.raises(llm.ProviderError, match="background"):
        given(whole({"status": "queued", "output": []}), "openai-responses", retries=2)
    assert len(wires.requests) == 1


def test_an_error_before_any_output_is_retried(given):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    assert given(stream(overloaded), "anthropic", retries=1).text == "pong"


def test_a_bare_error_after_a_google_stream_is_read(given):
    error = json.dumps({"error": {"code": 429, "message": "Busy"}}, indent=2).encode()
    with pytest.raises(llm.RateLimited, match="Busy"):
        given(Raw([sse({"candidates": [{"content": {"parts": [{"text": "Once"}]}}]}), error], ""), "google")
