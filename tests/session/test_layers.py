import math

import pytest

import llm_magic as llm
from tests.standin import Answer, Fault


def test_a_layer_inherits_settings_but_not_what_belongs_to_a_model(lab):
    llm.layer("default", system="Be brief", temperature=0.2, max_tokens=50, wire="anthropic", phase="main")
    llm.layer("same")
    llm.layer("other", "lab/big")
    same, other = llm.ask("x", model="same"), llm.ask("x", model="other")
    assert (same.wire, same.phase, same.request["max_tokens"], same.cost) == ("anthropic", "same", 50, 2e-5)
    assert (other.wire, other.request["max_tokens"]) == ("openai-chat", 16_384) and math.isnan(other.cost)
    assert (
        lab.requests[1].body["temperature"] == 0.2
        and lab.requests[1].body["messages"][0]["content"] == "Be brief"
    )


def test_limits_and_price_stay_with_their_model_when_a_layer_moves_and_returns(lab):
    llm.layer("default", max_tokens=50)
    llm.layer("default", "lab/big")
    assert llm.ask("x").request["max_tokens"] == 16_384
    llm.layer("default", "lab/small")
    reply = llm.ask("x")
    assert (reply.request["max_tokens"], reply.cost) == (50, 2e-5)


def test_a_model_id_goes_verbatim(lab):
    assert llm.ask("x", model="lab/Org/Name:v1@2027").model == lab.requests[0].model == "Org/Name:v1@2027"


def test_with_no_default_the_first_provider_with_a_key_is_used_and_named(server, monkeypatch):
    assert llm.layers().model["default"].startswith("local/")
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    reply = llm.ask("x")
    assert reply.provider == "openai" and f"uses openai/{reply.model}" in repr(reply)


def test_a_layer_can_refuse_models_that_always_think():
    llm.layer("quick", "anthropic/claude-haiku-5-5", refuse_always_thinking=True)
    with pytest.raises(llm.ConfigError, match="always think"):
        llm.layer("quick", "anthropic/claude-opus-5-5")
    assert llm.layers().model["quick"] == "anthropic/claude-haiku-5-5"


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"wire": "openai-chatt"}, "`openai-chat`"),
        ({"max_token": 5}, "`max_tokens`"),
        ({"price": (1,)}, "price"),
        ({"price": (-1, 2)}, "price"),
        ({"model": "opnai/x"}, "`openai`"),
        ({"temperature": math.nan}, "temperature"),
    ],
)
def test_a_bad_setting_is_refused_when_it_is_set(options, says):
    with pytest.raises(llm.ConfigError, match=says):
        llm.layer("a", **options)
    assert list(llm.layers().index) == ["default"]


def test_default_output_limits_leave_room_to_think(lab):
    llm.ask("a")
    llm.each(["b"], "{item}")
    llm.ask("c", reasoning="high")
    llm.ask("d", reasoning="high", max_output_tokens=20_000)
    assert [seen.body["max_tokens"] for seen in lab.requests] == [16_384, 4_096, 16_384 + 32_768, 20_000]


def test_input_plus_output_stays_inside_the_window(lab):
    llm.layer("default", max_input_tokens=4_000)
    llm.ask("word " * 1_000)
    assert 1_000 < lab.requests[0].body["max_tokens"] < 3_000
    with pytest.raises(llm.ContextOverflow, match=r"about 12,5\d\d tokens, and the window is 4,000"):
        llm.ask("word " * 10_000)
    assert len(lab.requests) == 1


def test_an_overflow_teaches_the_window_of_that_model_alone(lab, restart):
    lab.queue(
        Fault(400, "This model's maximum context length is 8192 tokens. However, you requested 16400 tokens")
    )
    assert llm.ask("a").text == "pong"
    restart()
    llm.ask("b")
    llm.ask("b", model="lab/big")
    limits = [seen.body["max_tokens"] for seen in lab.requests]
    assert limits[0] == limits[3] == 16_384 and all(8_000 < limit < 8_192 for limit in limits[1:3])


def test_a_prompt_that_the_server_finds_too_long_raises_with_both_numbers(lab):
    lab.queue(Fault(400, "prompt is too long: 9000 tokens > 8192 maximum"))
    with pytest.raises(llm.ContextOverflow, match="9,000 tokens, and the window is 8,192"):
        llm.ask("a")
    assert len(lab.requests) == 1


def test_thinking_that_uses_the_whole_limit_is_explained(lab):
    lab.queue(Answer("", stop="length", usage=llm.Usage(10, output_tokens=64, reasoning_tokens=64)))
    reply = llm.ask("x", max_tokens=64)
    assert (
        reply.cut_off
        and "thinking used the whole limit" in repr(reply)
        and reply.cost == pytest.approx(138e-6)
    )
