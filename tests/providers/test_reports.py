"""What servers say about their models: lists, limits, prices and abilities."""

import math

import pandas as pd
import pytest

import llm_magic as llm
from tests.providers.kinds import define
from tests.standin import Answer, Fault, Raw


def paged(parameter, first, second):
    return lambda seen: second if seen.query.get(parameter) == "a/b" else first


def listed(server, kind, **fields):
    define(kind, server.url, api_key="key-1", **fields)
    return llm.models("p").rename(lambda name: name.removeprefix("p/"))


def test_anthropic_pages(server):
    first = {
        "data": [{"id": "a", "max_input_tokens": 900, "max_tokens": 80}],
        "has_more": True,
        "last_id": "a/b",
    }
    server.routes["/v1/models"] = paged(
        "after_id", first, {"data": [{"id": "b"}], "has_more": False, "last_id": "b"}
    )
    frame = listed(server, "anthropic")
    assert frame.index.tolist() == ["a", "b"]
    assert frame.loc["a", ["window", "max_output"]].tolist() == [900, 80]


def test_gemini_pages_hold_only_models_that_answer(server):
    embedder = {"name": "models/e", "supportedGenerationMethods": ["embedContent"]}
    first = {"models": [{"name": "models/a", "inputTokenLimit": 900}, embedder], "nextPageToken": "a/b"}
    server.routes["/v1beta/models"] = paged("pageToken", first, {"models": [{"name": "models/b"}]})
    assert listed(server, "gemini").index.tolist() == ["a", "b"]


def test_bedrock_lists_what_can_be_called(server):
    summaries = [{"modelId": "a"}, {"modelId": "x", "inferenceTypesSupported": ["INFERENCE_PROFILE"]}]
    server.routes["/foundation-models"] = {"modelSummaries": summaries}
    first, second = ({"inferenceProfileSummaries": [{"inferenceProfileId": id_}]} for id_ in ("us.x", "eu.x"))
    server.routes["/inference-profiles"] = paged("nextToken", first | {"nextToken": "a/b"}, second)
    assert listed(server, "bedrock").index.tolist() == ["a", "us.x", "eu.x"]


def test_vertex_lists_each_publisher(server):
    for publisher in ("google", "anthropic", "mistralai", "meta"):
        name = f"publishers/{publisher}/models/{publisher[:2]}"
        server.routes[f"/v1beta1/publishers/{publisher}/models"] = {"publisherModels": [{"name": name}]}
    assert listed(server, "vertex").index.tolist() == ["go", "an", "mi", "meta/me"]


def test_a_list_without_end_fails(server):
    server.routes["/v1/models"] = {"data": [], "has_more": True, "last_id": "a"}
    with pytest.raises(llm.BrokenResponse, match="does not end"):
        listed(server, "anthropic")


def test_openrouter_prices_a_model_that_the_price_data_lacks(server):
    rates = {"new/a": "0.000002", "new/auto": "-1"}
    entries = [{"id": id_, "pricing": {"prompt": rate, "completion": rate}} for id_, rate in rates.items()]
    server.routes["/models"] = {"data": entries}
    define("openrouter", server.url, api_key="key-1")
    assert llm.ask("hi", model="p/new/a").cost == pytest.approx(30e-6)
    assert math.isnan(llm.ask("hi", model="p/new/auto").cost)


@pytest.mark.parametrize(
    ("kind", "response", "ok", "says"),
    [
        ("openai", {"data": [{"id": "a"}]}, True, "listed: 1"),
        ("openai", Fault(401), False, "given in this kernel"),
        ("openai", Raw(b"<html>"), False, "Check the address"),
        ("openai_compatible", Fault(404), False, "/v1"),
        ("custom", Fault(404), True, "unchecked"),
        ("openrouter", {"data": []}, False, "404"),
    ],
)
def test_checking_a_connection(server, kind, response, ok, says):
    server.routes["/models"] = response
    define(kind, server.url, api_key="key-1")
    row = llm.test("p").loc["p"]
    assert (row["ok"], says in row["detail"], server.requests) == (ok, True, [])


def test_vllms_window_is_asked_once_and_used(server):
    server.routes["/models"] = {"data": [{"id": "qwen3-8b", "max_model_len": 2000}, 7, {"id": None}]}
    define("openai_compatible", server.url)
    llm.each(pd.DataFrame({"n": range(10)}), "{n}", model="p/qwen3-8b")
    assert len(server.lookups) == 1
    assert all(1000 < seen.body["max_tokens"] < 2000 for seen in server.requests)


@pytest.mark.parametrize("report", [Fault(403), Raw(b"[1]"), {"data": 7, "model_info": 7, "capabilities": 7}])
@pytest.mark.parametrize("kind", ["openai_compatible", "litellm", "ollama"])
def test_a_missing_or_odd_report_does_no_harm(server, kind, report):
    server.routes |= dict.fromkeys(["/models", "/model/info", "/api/show"], report)
    model = define(kind, server.url)
    assert llm.ask("one", model=model).text == llm.ask("two", model=model).text == "pong"
    assert len(server.lookups) == 1


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini", "azure", "bedrock", "vertex", "groq"])
def test_hosted_kinds_make_one_request(server, kind):
    llm.ask("hi", model=define(kind, server.url, api_key="key-1"))
    assert len(server.requests) == 1 and not server.lookups


def test_litellm_takes_the_lowest_limit_and_never_a_price_of_zero(server):
    free = {"input_cost_per_token": 0, "output_cost_per_token": 0}
    infos = [free | {"max_output_tokens": limit} for limit in (500, 300, None)]
    server.routes["/model/info"] = {
        "data": [{"model_name": "gpt-6-luna", "model_info": info} for info in infos]
    }
    server.queue(*(Answer(headers={"x-litellm-response-cost": cost}) for cost in ("0.25", "0.0", "nan")))
    model = define("litellm", f"{server.url}/v1")
    costs = [llm.ask("hi", model=model, stream=False, fresh=True).cost for _ in range(3)]
    assert costs == pytest.approx([0.25, math.nan, math.nan], nan_ok=True)
    assert 300 in server.requests[0].body.values()


def ollama(server, capabilities=("completion",), **fields):
    server.routes["/api/show"] = {"capabilities": capabilities}
    define("ollama", server.url, **fields)
    return "p/acme"


def test_ollama_gets_num_ctx_only_when_set_and_then_as_the_window(server):
    assert llm.ask("hi", model=ollama(server)).cost == 0
    llm.ask("hi", model=ollama(server, num_ctx=2000))
    plain, sized = (seen.body["options"] for seen in server.requests)
    assert "num_ctx" not in plain and sized["num_predict"] < sized["num_ctx"] == 2000


def test_ollamas_hosted_models_are_not_free(server):
    ollama(server)
    assert math.isnan(llm.ask("hi", model="p/acme:120b-cloud").cost)


@pytest.mark.parametrize("capabilities", [["completion"], ["completion", "thinking"]])
def test_ollama_thinks_only_where_it_can(server, capabilities):
    llm.ask("hi", model=ollama(server, capabilities), reasoning="on")
    assert server.requests[0].body.get("think", False) == ("thinking" in capabilities)


def test_ollama_tries_once_more_without_thinking(server):
    server.queue(Fault(400, '"acme" does not support thinking'))
    reply = llm.ask("hi", model=ollama(server, ["thinking"]), reasoning="on")
    assert ["think" in seen.body for seen in server.requests] == [True, False]
    assert "left out" in reply.notes[0]


def test_a_prompt_that_ollama_trims_all_the_same_is_an_overflow(server):
    server.queue(Answer(usage=llm.Usage(input_tokens=2048, output_tokens=5)))
    with pytest.raises(llm.ContextOverflow, match=r"2,048.*num_ctx"):
        llm.ask("Some words. " * 5000, model=ollama(server))
    assert (server.requests[0].body["truncate"], server.requests[0].body["shift"]) == (False, False)
