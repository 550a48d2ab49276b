"""The embedded model, for real."""

import asyncio
import json
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw

import llm_magic as llm
from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.providers import Credentials, connect
from llm_magic.core.completion import Draft
from llm_magic.core.messages import Message
from llm_magic.core.request import Request
from llm_magic.session import session
from llm_magic.session.loop import block_on
from tests.standin import Raw

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"local/{TINY}"
CAPITAL = {"temperature": 0, "max_tokens": 7}


@pytest.fixture(scope="module", autouse=True)
def weights():
    return Path(snapshot_download(TINY, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


@pytest.fixture
def folder(weights):
    """The model as a folder beside the notebook, with a template that shows tools."""
    (copy := Path("tuned")).mkdir()
    for file in weights.iterdir():
        (copy / file.name).symlink_to(file)
    settings = json.loads((weights / "tokenizer_config.json").read_text())
    tools = "{% if tools %}{% for tool in tools %}{{ tool.function.name }} {% endfor %}{% endif %}"
    (copy / "tokenizer_config.json").unlink()
    (copy / "tokenizer_config.json").write_text(
        json.dumps(settings | {"chat_template": tools + settings["chat_template"]})
    )
    return "local/./tuned"


def engines():
    return [child for child in psutil.Process().children() if "worker.py" in " ".join(child.cmdline())]


def test_it_answers_offline_for_nothing_and_in_silence(server, env, capfd):
    env(HF_ENDPOINT=server.url)
    first, second = (
        llm.ask("What is the capital of France?", model=MODEL, stream=stream, fresh=True, **CAPITAL)
        for stream in (True, False)
    )
    assert "Paris" in first.text and first.text == second.text
    assert (first.usage.input_tokens, first.usage.output_tokens, first.cost) == (37, 7, 0)
    assert second.usage == first.usage and first.stop_reason == "length"
    assert not server.lookups and capfd.readouterr().out == ""
    assert llm.models("local").loc[MODEL, "window"] == 8192
    session.reset()
    assert not engines()


def test_concurrent_rows_each_get_their_own_valid_answer():
    reviews = pd.DataFrame({"text": ["I love it, it works great", "Terrible, it broke in a day"] * 2})
    prompt, schema = "Classify this review: {text}", "label: positive|negative"
    rows = llm.each(reviews, prompt, model=MODEL, schema=schema, temperature=0, replay=False)
    assert rows["label"].tolist() == ["positive", "negative"] * 2


def test_a_rambling_structured_answer_is_made_to_end():
    options = {"model": MODEL, "temperature": 0, "max_tokens": 40}
    reply = llm.ask(
        "Write a very long essay on the history of Paris.", schema="title: str, essay: str", **options
    )
    assert set(reply.data) == {"title", "essay"} and "held short" in reply.notes[0]
    assert isinstance(llm.ask("Describe Paris in great detail.", json=True, **options).data, dict)


def test_what_it_cannot_take_is_refused(tmp_path):
    def now():
        """The time."""

    Image.new("RGB", (8, 8)).save(path := tmp_path / "private.png")
    linked = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": str(path)}}]}]
    for parts, options, says in [
        (["7" * 9000], {}, r"8,192"),
        (["hi"], {"tools": [now]}, "no place for tools"),
        (["hi", path], {}, "cannot see images"),
        ([], {"messages": linked}, "not links or files"),
        (["hi"], {"extra": {"truncate_sequence": True}}, "does not take truncate_sequence"),
    ]:
        with pytest.raises(llm.LLMError, match=says):
            llm.ask(*parts, model=MODEL, **options)


@pytest.mark.parametrize("name", ["./absent", "not a/valid/id"])
def test_a_model_that_is_not_there(name):
    with pytest.raises(llm.ModelNotFound, match="folder"):
        llm.ask("hi", model=f"local/{name}")
    assert not engines()


def test_a_folder_whose_template_has_tools(folder):
    def weather(sunny: bool) -> str:
        """Reports the weather."""
        return "Noted."

    reply = llm.ask(
        "Is it sunny?", model=folder, tools=[weather], tool_choice="weather", max_tokens=30, temperature=0
    )
    assert [(run.call.name, run.result) for run in reply.tool_runs] == [("weather", "Noted.")]
    assert reply.turns == 2


def test_a_model_is_dropped_to_make_room(folder, env):
    env(MEM_LIMIT=str(700 * 2**20))
    for model in (MODEL, folder):
        llm.ask("hi", model=model, max_tokens=1)
    assert len(engines()) == 1


def sending(model, draft, until):
    """Starts a long answer, and cancels it as soon as `until()` holds."""

    async def run():
        local = connect("local", ProviderConfig(kind="local"), Credentials(None, {}.get, ambient=True))
        request = Request(
            model=model, messages=(Message("user", "Tell a long story."),), max_tokens=900, temperature=0
        )
        call = asyncio.create_task(
            local.send(local.prepare(request, local.profile(model, None), None), draft, 60)
        )
        while not (until() or call.done()):
            await asyncio.sleep(0.01)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    block_on(run)


def test_text_streams_and_cancelling_ends_the_engine():
    draft = Draft()
    sending(TINY, draft, lambda: len(draft.text) > 2)
    assert draft.text and not engines()


def test_a_download_shows_its_progress_and_can_be_cancelled(server, env, tmp_path):
    commit, size = "a" * 40, 60_000_000
    file = {"type": "file", "path": "model.safetensors", "size": size, "oid": "b" * 40}
    model = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": file["path"]}]}
    headers = {"ETag": '"b"', "X-Repo-Commit": commit, "Content-Length": str(size)}
    server.routes = {
        "/api/models/acme/tiny/revision/main": model,
        "/api/models/acme/tiny": model,
        f"/api/models/acme/tiny/tree/{commit}": [file],
        f"/acme/tiny/resolve/{commit}/model.safetensors": lambda seen: Raw(
            [bytes(size // 2)] if seen.method == "GET" else [], headers=headers
        ),
    }
    env(HF_ENDPOINT=server.url, HF_HUB_CACHE=str(tmp_path / "hub"))
    draft = Draft()
    sending("acme/tiny", draft, lambda: draft.activity.endswith("of 60 MB"))
    assert not engines()


def test_an_engine_that_died_is_started_again():
    llm.ask("one", model=MODEL, max_tokens=1)
    (engine,) = engines()
    engine.kill()
    engine.wait()
    assert llm.ask("two", model=MODEL, max_tokens=1).usage.output_tokens == 1


def test_where_memory_is_limited_an_idle_model_is_unloaded(monkeypatch):
    monkeypatch.setenv("MEM_LIMIT", str(2**31))
    monkeypatch.setattr("llm_magic.adapters.providers.local.provider.IDLE_SECONDS", 0.1)
    llm.ask("one", model=MODEL, max_tokens=1)
    assert psutil.wait_procs(engines(), timeout=60)[1] == []
    assert llm.ask("two", model=MODEL, max_tokens=1).usage.output_tokens == 1


def test_a_missing_engine_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(llm.ConfigError, match="`local` extra"):
        llm.ask("hi", model=MODEL)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_vision_model_sees():
    picture = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(picture).ellipse((40, 40, 216, 216), "red")
    model = "local/HuggingFaceTB/SmolVLM-256M-Instruct"
    assert "red" in llm.ask(picture, "What colour is the circle?", model=model, max_tokens=16).text.lower()
