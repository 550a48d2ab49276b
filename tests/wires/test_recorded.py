"""Real providers' responses, where the recordings lie beside the checkout."""

import base64
import json
from pathlib import Path

import pytest

import llm_magic as llm
from tests.standin import Raw
from tests.wires.common import cut_up, read

RECORDINGS = Path(__file__).parents[3] / "shared" / "recorded" / "exchanges.jsonl"
if not RECORDINGS.exists():
    pytest.skip("The recordings of provider responses are not here.", allow_module_level=True)
RECORDS = [json.loads(line) for line in RECORDINGS.read_bytes().splitlines()]
ERRORS = {401: llm.AuthError, 404: llm.ModelNotFound, 429: llm.RateLimited}


def records(wanted):
    return pytest.mark.parametrize("record", [pytest.param(r, id=str(r["id"])) for r in RECORDS if wanted(r)])


def is_answer(record):
    return record["status"] == 200 and "error" not in record["expect"]


def body_of(record):
    return base64.b64decode(record["body_b64"]) if record.get("body_b64") else record["body"].encode()


def ask(server, record):
    if record["wire"] == "bedrock-invoke":
        llm.provider("host", "bedrock", base_url=server.url, wire="anthropic", api_key="recorded-key")
    else:
        llm.provider("host", "custom", base_url=server.url, wire=record["wire"], api_key="recorded-key")
    server.queue(Raw(cut_up(body_of(record), 1, 2000), record["content_type"], record["status"]))
    model = f"host/{record['model']}"
    return llm.ask("Hi", model=model, stream=record["stream"], run_tools=False, retries=0, price=(1, 1))


def summary(answer):
    counts = ("input", "output", "cache_read", "cache_write", "reasoning")
    return {
        "text": answer.text,
        "tool_calls": [{"name": call.name, "arguments": call.arguments} for call in answer.tool_calls],
        "refusal": answer.stop_reason == "refusal",
        **{f"{name}_tokens": getattr(answer.usage, f"{name}_tokens") for name in counts},
    }


@records(is_answer)
def test_answer(server, record):
    try:
        reply = ask(server, record)
    except llm.Refusal as refusal:
        assert record["expect"]["refusal"]
        reply = refusal.partial
    assert summary(reply) == record["expect"]
    assert isinstance(reply.raw, dict)


@records(lambda record: not is_answer(record))
def test_error(server, record):
    with pytest.raises(ERRORS.get(record["status"], llm.ProviderError)) as caught:
        ask(server, record)
    assert caught.value.status == record["status"]
    assert not isinstance(caught.value, llm.BrokenResponse | llm.ContextOverflow)


def test_answers_cut_at_any_byte():
    for record in filter(is_answer, RECORDS):
        wire = record["wire"].replace("bedrock-invoke", "anthropic")
        for longest in (3, 200):
            pieces = cut_up(body_of(record), record["id"], longest)
            completion = read(wire, pieces, record["content_type"], streamed=record["stream"])
            assert summary(completion) == record["expect"], record["id"]
