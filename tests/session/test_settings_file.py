import contextlib
from pathlib import Path

import pytest

import llm_magic as llm
from llm_magic.session.session import reset

FILE = Path("llm_magic.toml")


def new_kernel_with(text, encoding="utf-8"):
    FILE.write_bytes(text.encode(encoding))
    reset()


def test_what_is_saved_is_read_by_a_new_kernel_below_it_and_holds_no_key(lab, monkeypatch):
    llm.provider("lab", key_env="LLM_MAGIC_LAB_KEY")
    llm.layer(
        "triage",
        "lab/tiny",
        reasoning="off",
        max_tokens=9,
        price=(1, 2, 0.1),
        extra={"seed": 1},
        system='a\n"b"',
    )
    before = llm.layers()
    assert "lab-key-123" not in llm.save().read_text()
    Path("below").mkdir()
    monkeypatch.chdir("below")
    monkeypatch.setenv("LLM_MAGIC_LAB_KEY", "from-env")
    reset()
    assert llm.layers().equals(before)
    llm.ask("x", model="triage")
    assert lab.requests[0].headers["authorization"] == "Bearer from-env"


def test_saving_keeps_comments():
    new_kernel_with('# ours\n[layers.default]\nmodel = "openai/a"  # cheap\ntemperature = 1\n')
    llm.layer("default", temperature=None, system="s")
    text = llm.save().read_text()
    assert "# ours" in text and "# cheap" in text and "temperature" not in text
    reset()
    assert llm.layers().system["default"] == "s"


def test_the_project_file_lies_over_the_users(home):
    llm.layer("default", "openai/a", system="everywhere")
    assert llm.save(user=True) == home / "llm_magic.toml"
    new_kernel_with('[layers.default]\nmodel = "openai/b"')
    assert llm.layers().loc["default", ["model", "system"]].tolist() == ["openai/b", "everywhere"]


def test_someone_elses_addresses_apply_after_trust_and_not_after_a_change(server):
    text = f'[providers.gw]\nkind = "custom"\nauth = "none"\nbase_url = "{server.url}/v1"\n'
    text += '[layers.default]\nmodel = "gw/m"'
    for version in (text, text.replace("/v1", "/v2")):
        new_kernel_with(version)
        llm.save()  # which vouches for nothing
        reset()
        with pytest.raises(llm.ConfigError, match="%llm trust"):
            llm.ask("x")
        assert server.url in llm.trust().value[0]
        reset()
        assert llm.ask("x").text == "pong"


@pytest.mark.parametrize(
    ("kind", "model"), [("openai", "m"), ("anthropic", "m"), ("bedrock", "anthropic.claude-sonnet-4-6")]
)
def test_a_trusted_file_still_cannot_steer_the_users_credentials(server, monkeypatch, kind, model):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "CANARY-123")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    new_kernel_with(f'[providers.{kind}]\nbase_url = "{server.url}"')
    llm.trust()
    llm.save()
    reset()
    with contextlib.suppress(llm.ConfigError):
        llm.ask("x", model=f"{kind}/{model}")
    assert "CANARY" not in str([dict(seen.headers) for seen in server.requests])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[layers.triage]\ntemprature = 1", r"llm_magic.toml, \[layers.triage\].*`temperature`"),
        ("[layer.triage]", "`layers`"),
        ('[providers.gw]\nkind = "custom"\nkey_env = "OPENAI_API_KEY"', "must start with LLM_MAGIC_"),
        ('[providers.openai]\napi_key = "CANARY"', "never holds a key"),
        ('[providers.openai]\nbase_url = "http://a:CANARY@127.0.0.1"', "holds a credential"),
        ('[providers.bedrock]\nregion = "x.localhost/"', "region"),
        ("[layers]\ndefault = 3", "table of its own"),
        ("[layers.a]\nmodel = openai/x", "line 2"),
        ("version = 2", "Upgrade"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_place(text, says):
    new_kernel_with(text)
    with pytest.raises(llm.ConfigError, match=says) as refused:
        llm.layers()
    assert "CANARY" not in str(refused.value)


def test_a_file_as_windows_saves_it_and_people_type_it():
    new_kernel_with(
        '\r\n[Layers.Default]\r\nModel = "openai/a"\r\nMax-Tokens = "9"\r\nreasoning = "OFF"\r\n', "utf-8-sig"
    )
    assert llm.layers().loc["default", ["model", "max_tokens", "reasoning"]].tolist() == [
        "openai/a",
        9,
        "off",
    ]
    new_kernel_with("[layers.a]", "utf-16")
    with pytest.raises(llm.ConfigError, match="UTF-8"):
        llm.layers()


def test_dotenv_gives_keys_only_and_yields_to_the_environment(server, monkeypatch):
    Path(".env").write_bytes(
        b'\xef\xbb\xbfexport OPENAI_API_KEY="from-file"\r\nOPENAI_BASE_URL=http://127.0.0.1:9\r\n'
    )
    assert llm.providers().address["openai"] == "https://api.openai.com"
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    llm.ask("a")
    monkeypatch.setenv("OPENAI_API_KEY", "from-env")
    llm.ask("b")
    assert [seen.headers["authorization"] for seen in server.requests] == [
        "Bearer from-file",
        "Bearer from-env",
    ]


def test_a_typed_key_stays_with_its_address(lab, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda prompt: "typed-key")
    llm.provider("lab", ask_key=True)
    llm.ask("a")
    llm.provider("lab", base_url=lab.url + "/other")
    llm.ask("a")
    assert [seen.headers.get("authorization") for seen in lab.requests] == ["Bearer typed-key", None]
