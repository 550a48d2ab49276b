"""The program that runs one model. It reads requests and writes events, one line of JSON each.

It is a process of its own because the engine logs to the standard streams, cannot be stopped while it
reads a prompt, and may exhaust memory. None of that may reach the notebook. It is run by its path, so it
imports nothing of llm_magic.
"""

import json
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

Json = dict[str, Any]
_FILES: Json = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.jinja"],
    "ignore_patterns": ["*/*", "consolidated*"],  # the same weights in other layouts
}
# The engine would sample at 1, where small models ramble.
_TEMPERATURE = 0.3


class Refused(Exception):
    """Its arguments are the kind of fault and the message."""


def download(model: str, emit: Any) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            # Every update is shown, or a download that stalls would keep an older figure.
            options |= {"disable": False, "mininterval": 0, "miniters": 1}
            super().__init__(*args, **options)  # type: ignore[no-untyped-call]
            bars.append(self)

        def display(self, *args: Any, **options: Any) -> None:
            done, total = max(((b.n, b.total) for b in bars if b.unit == "B" and b.total), default=(0, 0))
            if done:
                emit(activity=f"Downloading {model}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

    bars: list[Progress] = []
    try:
        try:
            return Path(snapshot_download(model, local_files_only=True, **_FILES))
        except errors.LocalEntryNotFoundError:
            emit(activity=f"Downloading {model}")
            return Path(snapshot_download(model, tqdm_class=Progress, **_FILES))
    except errors.GatedRepoError:
        raise Refused("missing", "It is gated. Accept its terms on Hugging Face, and set HF_TOKEN.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise Refused(
            "missing", "It is neither a folder nor a model on Hugging Face. Check the name."
        ) from None
    except Exception as error:
        fault = f"It could not be downloaded ({type(error).__name__})."
        raise Refused("download", f"{fault} Check its name, the connection and the disk.") from None


def _gist(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]  # a backtrace may follow


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


class Model:
    def __init__(self, folder: Path) -> None:
        import mistralrs

        config = _read(folder / "config.json")
        self.sees = "vision_config" in config
        self.temperature = _read(folder / "generation_config.json").get("temperature", _TEMPERATURE)
        jinja = folder / "chat_template.jinja"
        templates = [_read(folder / name) for name in ("chat_template.json", "tokenizer_config.json")]
        self.template = jinja.read_text(encoding="utf-8") if jinja.exists() else ""
        self.template += "".join(str(file.get("chat_template") or "") for file in templates)
        if not self.template:
            raise Refused("missing", "It has no chat template. Choose a chat or instruct model.")
        which = mistralrs.Which.MultimodalPlain if self.sees else mistralrs.Which.Plain
        self.runner = mistralrs.Runner(
            which(model_id=str(folder)),  # type: ignore[arg-type]
            # Eight bits take a third of the memory. An image is mostly prompt, which they read slower.
            in_situ_quant=None if self.sees or "quantization_config" in config else "Q8_0",
            # Its prefix cache grows by 10 MB or more with each call, whatever its limit.
            prefix_cache_n=0,
            token_source="none",
        )

    def generate(self, request: Json, is_call: bool, emit: Any) -> None:
        import mistralrs

        tools = [json.dumps(tool) for tool in request.pop("tools", ())]
        if tools and "tools" not in self.template:
            raise Refused(
                "unable", "Its chat template has no place for tools. Choose a model that calls them."
            )
        messages = [self._message(message) for message in request.pop("messages")]
        options = {"temperature": self.temperature} | request
        if tools:
            options |= {"tool_schemas": tools, "tool_choice": mistralrs.ToolChoice.Auto}
        try:
            chat = mistralrs.ChatCompletionRequest(messages, "default", stream=True, **options)
            chunks = map(_as_json, self.runner.send_chat_completion_request(chat))  # type: ignore[arg-type]
            for chunk in _as_call(list(chunks)) if is_call else chunks:
                emit(chunk=chunk)
        except (ValueError, TypeError, OverflowError) as error:
            if "sequence length is greater" not in str(error):
                raise Refused("request", f"It could not answer: {_gist(error)}") from None
            text = "\n".join(str(message["content"]) for message in messages)
            tokens = None if self.sees else len(self.runner.tokenize_text(text, True, None))
            emit(overflow=[self.runner.max_sequence_length(), tokens])

    def _message(self, message: Json) -> Json:
        """The engine takes a role and content only, so earlier tool calls go in as the model wrote them."""
        content = message.get("content") or ""
        if not isinstance(content, str):
            images = [part for part in content if part["type"] == "image_url"]
            if images and not self.sees:
                raise Refused("unable", "It cannot see images. Choose a vision model.")
            content = "".join(part.get("text", "") for part in content)
            if images:
                return {"role": message["role"], "content": [*images, {"type": "text", "text": content}]}
        for call in message.get("tool_calls", ()):
            name, arguments = json.dumps(call["function"]["name"]), call["function"]["arguments"]
            text = f'{{"name": {name}, "arguments": {arguments}}}'
            content += f"<tool_call>\n{text}\n</tool_call>" if "<tool_call>" in self.template else text
        return {"role": message["role"], "content": content}


def _as_json(chunk: Any) -> Json:
    choice, usage = chunk.choices[0], chunk.usage
    calls = [
        {
            "index": c.index,
            "id": c.id,
            "function": {"name": c.function.name, "arguments": c.function.arguments},
        }
        for c in choice.delta.tool_calls or ()
    ]
    delta = {
        "content": choice.delta.content,
        "reasoning": choice.delta.reasoning_content,
        "tool_calls": calls,
    }
    counts = usage and {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    return {"choices": [{"delta": delta, "finish_reason": choice.finish_reason}], "usage": counts}


def _as_call(chunks: list[Json]) -> list[Json]:
    """Output that was held to the shape of a call, as that call, unless the engine has seen so itself."""
    choices = [chunk["choices"][0] for chunk in chunks]
    if choices[-1]["finish_reason"] != "stop" or any(choice["delta"]["tool_calls"] for choice in choices):
        return chunks
    call = json.loads("".join(choice["delta"]["content"] or "" for choice in choices))
    choices[-1]["delta"] = {"tool_calls": [{"function": call | {"arguments": json.dumps(call["arguments"])}}]}
    return chunks[-1:]


def _listen(requests: "queue.SimpleQueue[Json]") -> None:
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os._exit(0)  # the kernel has gone, even if it was killed


def serve(name: str, events: TextIO) -> None:
    requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    writing = threading.Lock()

    def emit(**event: Any) -> None:
        with writing:
            print(json.dumps(event), file=events, flush=True)

    folder, model = Path(name), None
    while request := requests.get():
        try:
            if "fetch" in request:
                folder = folder if folder.is_absolute() else download(name, emit)
                size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
                if not size:
                    raise Refused("missing", "It has no weights. They must be .safetensors files.")
                emit(size=size)
            elif "load" in request:
                model = Model(folder)
            elif model:
                model.generate(request["generate"], request["is_call"], emit)
        except Refused as refusal:
            emit(fault=refusal.args)
        except Exception as error:
            emit(fault=("missing", f"The engine cannot run it: {_gist(error)}"))
        emit()


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the engine logs to standard output too
    serve(sys.argv[1], channel)
