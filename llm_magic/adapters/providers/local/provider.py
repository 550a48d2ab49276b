"""The `local` kind."""

import asyncio
import os
import time
from importlib.util import find_spec
from pathlib import Path

import msgspec

from llm_magic.adapters.config import ProviderConfig
from llm_magic.adapters.profile import Profile
from llm_magic.adapters.providers.connection import Connection, ModelInfo, Prepared, PriceSource
from llm_magic.adapters.providers.credentials import Credentials
from llm_magic.adapters.providers.listing import count, inner
from llm_magic.adapters.providers.local.engine import Engine
from llm_magic.adapters.providers.local.grammar import as_grammar, bounded
from llm_magic.adapters.providers.local.job import Job
from llm_magic.adapters.wires import Reader
from llm_magic.core.completion import NO_USAGE, Completion, Draft
from llm_magic.core.errors import ConfigError, LLMError, ModelNotFound, ProviderError
from llm_magic.core.messages import Json
from llm_magic.core.request import WireName

# A small model can repeat itself without end, at a few tokens a second.
DEFAULT_OUTPUT = 1024
# The share of memory that loaded models may fill before the longest unused one is dropped.
_MEMORY_SHARE = 0.55
# In a container of limited memory, as on Binder, the next notebook needs the room.
IDLE_SECONDS = 30.0
_SHORTENED = (
    "The model rambled past its output limit, so it answered again with its texts and lists held short."
)


def _folder(model: str) -> Path | None:
    """The folder that a model's name stands for, unless it is a Hugging Face id."""
    path = Path(os.path.expanduser(model))
    is_path = path.is_absolute() or model.startswith(".") or os.path.isfile(path / "config.json")
    return path.absolute() if is_path else None


def _window(model: str) -> int | None:
    """From a model that is on disk. Blocks."""
    from huggingface_hub import try_to_load_from_cache

    try:
        folder = _folder(model)
        path = folder / "config.json" if folder else try_to_load_from_cache(model, "config.json")
        config = msgspec.json.decode(Path(path or "").read_bytes(), type=Json)
    except (OSError, ValueError, TypeError):
        return None
    return count(*(part.get("max_position_embeddings") for part in (inner(config, "text_config"), config)))


def _on_disk() -> list[str]:
    """The chat models in Hugging Face's cache. Blocks."""
    from huggingface_hub.constants import HF_HUB_CACHE

    return [
        file.parents[2].name.removeprefix("models--").replace("--", "/")
        for file in sorted(Path(HF_HUB_CACHE).glob("models--*/snapshots/*/tokenizer_config.json"))
        if any(file.parent.glob("*.safetensors"))
        and (any(file.parent.glob("chat_template.*")) or b"chat_template" in file.read_bytes())
    ]


def _memory() -> int:
    import psutil

    limit = os.environ.get("MEM_LIMIT", "")  # JupyterHub and Binder state their container's limit
    return int(limit) if limit.isdigit() else int(psutil.virtual_memory().total)


class Local(Connection):
    def __init__(self, name: str, config: ProviderConfig, credentials: Credentials) -> None:
        super().__init__(name, config, credentials)
        # By address, the most recently used last.
        self._engines: dict[str, Engine] = {}
        # One answer takes all the cores that it may, so calls take turns.
        self._turn = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    @property
    def display_address(self) -> str:
        return "this machine"

    def key_source(self) -> str | None:
        return None

    def address(self, model: str) -> str:
        if not (folder := _folder(model)):
            return model
        # Weights that are trained again in place are another model.
        return f"{folder} {sorted(file.stat().st_mtime_ns for file in folder.glob('*.safetensors'))}"

    def profile(self, model: str, wire: WireName | None) -> Profile:
        thinks = super().profile(model, wire).thinks
        return Profile(
            wire="openai-chat",
            default_output=DEFAULT_OUTPUT,
            max_calls=1,
            thinks=thinks,
            developer_role=False,
        )

    def price_source(self, model: str) -> PriceSource:
        return PriceSource(None, model, free=True)

    async def send(self, prepared: Prepared, draft: Draft, timeout: float) -> Completion:
        self._require_engine()
        job = Job(prepared)
        try:
            async with self._turn:
                engine = await self._engine(prepared.model, draft)
                draft.started = time.perf_counter()
                completion = await self._generate(engine, job, job.schema, draft, timeout)
                if job.schema and completion.stop_reason == "length":
                    first = completion.usage
                    draft.text.clear()
                    draft.usage = NO_USAGE
                    short = bounded(job.schema, prepared.output_limit or DEFAULT_OUTPUT)
                    completion = await self._generate(engine, job, short, draft, timeout)
                    completion.usage = draft.usage = first + completion.usage
                    completion.notes += (_SHORTENED,)
                return completion
        except LLMError as error:
            error.args = (f"Provider `{self.name}` ({prepared.model}): {error}",)
            if isinstance(error, ProviderError):
                error.provider = self.name
            raise
        finally:
            draft.activity = ""
            if self._idle:
                self._idle.cancel()
            if os.environ.get("MEM_LIMIT"):
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._unload_if_idle)

    def _unload_if_idle(self) -> None:
        if not self._turn.locked():
            self._unload()

    def _unload(self) -> None:
        while self._engines:
            self._engines.popitem()[1].stop()

    async def models(self) -> list[ModelInfo]:
        self._require_engine()

        def describe() -> list[ModelInfo]:
            names = dict.fromkeys([self.default_model or "", *_on_disk()])
            return [ModelInfo(name, _window(name), None, (0.0, 0.0)) for name in names]

        return await asyncio.to_thread(describe)

    async def check(self) -> str:
        self._require_engine()
        return f"engine installed; models downloaded: {len(await asyncio.to_thread(_on_disk))}"

    async def close(self) -> None:
        await super().close()
        self._unload()

    async def _report(self, model: str) -> Json | None:
        self._require_engine()
        key = self.address(model)
        if window := await self._once(key, lambda: asyncio.to_thread(_window, model)):
            return {"window": window}
        self._lookups.pop(key, None)  # it may be downloaded by the next call
        return None

    def _require_engine(self) -> None:
        if not all(map(find_spec, ("mistralrs", "huggingface_hub", "psutil"))):
            raise ConfigError(
                "The embedded model's engine is not installed. Install llm-magic with its `local` extra"
                ' (in a clone: pip install ".[local]"), or set a key such as ANTHROPIC_API_KEY.'
            )

    async def _engine(self, model: str, draft: Draft) -> Engine:
        key = self.address(model)
        engine = self._engines.pop(key, None)
        if engine and not engine.is_running:
            engine.stop()
            engine = None
        self._engines[key] = engine = engine or await self._start(model, draft)
        return engine

    async def _start(self, model: str, draft: Draft) -> Engine:
        folder = _folder(model)
        if folder and not (folder / "config.json").is_file():
            raise ModelNotFound("That is not a model's folder: it has no config.json.")
        draft.activity = f"Loading {model}"
        engine = Engine(str(folder or model))

        def on_event(event: Json) -> None:
            draft.activity = event.get("activity", f"Loading {model}")
            engine.size = event.get("size", 0)

        try:
            await engine.run({"fetch": True}, on_event)
            room = _memory() * _MEMORY_SHARE - engine.size
            while self._engines and sum(other.size for other in self._engines.values()) > room:
                self._engines.pop(next(iter(self._engines))).stop()
            await engine.run({"load": True}, on_event)
        except LLMError:
            engine.stop()
            raise
        draft.activity = ""
        return engine

    async def _generate(
        self, engine: Engine, job: Job, schema: Json | None, draft: Draft, timeout: float
    ) -> Completion:
        reader = Reader(job.prepared.encoded, draft, "text/event-stream")
        draft.sent = True
        await engine.run(
            {"generate": job.request | (as_grammar(schema) if schema else {}), "is_call": job.is_call},
            lambda event: reader.feed(b"data: %b\n\n" % msgspec.json.encode(event["chunk"])),
            timeout,
        )
        draft.status = 200
        return reader.finish()
