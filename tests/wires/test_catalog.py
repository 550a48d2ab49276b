import tomllib
from pathlib import Path

import pytest

import llm_magic as llm
from llm_magic.adapters import catalog
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers import KINDS
from tests.wires.common import WIRES

DATA = tomllib.loads(Path(catalog.__file__).with_suffix(".toml").read_text())


def profile(model, host="custom"):
    return catalog.lookup(model, host, None, "openai-chat")


@pytest.mark.parametrize(
    ("name", "id"),
    [
        *(
            (f"{area}.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6")
            for area in ("us", "eu", "apac", "jp", "au")
        ),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("us-gov.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-8", "claude-opus-4-8"),
        ("claude-opus-4-6@20251101", "claude-opus-4-6"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4-0"),
        ("sonnet-4-6", "claude-sonnet-4-6"),
        ("anthropic/claude-sonnet-4.6:thinking", "claude-sonnet-4-6"),
        ("Prod-Claude-Haiku-5-5-EU", "claude-haiku-5-5"),
        ("gpt-5.4-mini-2026-03-17", "gpt-5.4-mini"),
        ("gpt-5.2-chat-latest", "gpt-5-chat"),
        ("openai.gpt-oss-120b-1:0", "gpt-oss-120b"),
        ("models/gemini-2.5-flash-lite", "gemini-2.5-flash-lite"),
    ],
)
def test_one_row_covers_each_way_to_write_a_model(name, id):
    assert profile(name) == profile(id) != profile("unheard-of")


@pytest.mark.parametrize(
    ("host", "model", "wire"),
    [
        ("bedrock", "us.anthropic.claude-opus-9", "anthropic"),
        ("bedrock", "us.meta.llama4-scout-17b-instruct-v1:0", "converse"),
        ("bedrock", "us.deepseek.r1-v1:0", "converse"),
        ("bedrock", "amazon.nova-pro-v1:0", "converse"),
        ("bedrock", "global.amazon.ergo-1.0", "converse"),
        ("bedrock", "mistral.mistral-large-2402-v1:0", "converse"),
        ("bedrock", "global.openai.gpt-6-luna", "openai-responses"),
        ("bedrock", "openai.gpt-oss-120b-1:0", "openai-chat"),
        ("vertex", "gemini-9-flash", "google"),
        ("vertex", "claude-sonnet-5-5", "anthropic"),
        ("vertex", "meta/llama-3.3-70b-instruct-maas", "openai-chat"),
        ("vertex", "mistral-medium-3", "openai-chat"),
        ("foundry", "team-sonnet", "anthropic"),
        ("foundry", "my-gpt-prod", "openai-responses"),
        ("foundry", "Mistral-Large-2411", "openai-chat"),
    ],
)
def test_a_cloud_chooses_the_wire_by_family(host, model, wire):
    assert catalog.lookup(model, host, None, None).wire == wire


def test_a_cloud_model_of_no_family_needs_a_wire():
    with pytest.raises(llm.ConfigError, match=", ".join(WIRES)):
        catalog.lookup("mystery", "bedrock", None, None)
    assert catalog.lookup("mystery", "bedrock", "converse", None).wire == "converse"


def test_a_gateway_keeps_its_wire_and_learns_the_model():
    found = profile("claude-opus-5-5", "litellm")
    assert (found.wire, found.window, found.sampling, found.thinks) == (
        "openai-chat",
        1_000_000,
        "never",
        "always",
    )


def test_an_unknown_model_is_taken_as_it_comes():
    assert profile("acme-1") == Profile(wire="openai-chat")
    assert profile("Qwen3-27B-Claude-Opus-Distilled").sampling == "always"


def test_a_later_version_does_not_take_an_earlier_ones_row():
    assert (profile("gpt-5.9").thinks, profile("claude-opus-5-9").thinks) == (None, None)


def test_short_forms():
    names = ["sonnet-4-6", "claude-sonnet-4-6", "gpt-5.6", "acme-1"]
    assert list(map(catalog.canonical, names)) == [
        "claude-sonnet-4-6",
        "claude-sonnet-4-6",
        "gpt-5.6",
        "acme-1",
    ]


def test_names_are_current_and_in_the_hosts_form():
    assert "gpt-6-luna" in catalog.names("openai")
    assert not {"gpt-4o", "gpt-5-mini", "claude-opus-5-5"} & set(catalog.names("openai"))
    assert "global.anthropic.claude-opus-5-5" in catalog.names("bedrock")


def test_the_data_has_no_misspelt_setting():
    known = {*Profile.__struct_fields__, "family", "match", "aliases", "listed_on", "retiring", "hosts", "id"}
    for name, row in ((name, row) for table in DATA.values() for name, row in table.items()):
        hosts = row.get("hosts", {})
        assert set(row).union(*hosts.values()) <= known, name
        assert {*hosts, *row.get("listed_on", ()), *DATA["hosts"]} <= KINDS.keys(), name
    for model in DATA["models"]:
        assert all(profile(model, host).efforts for host in KINDS)
