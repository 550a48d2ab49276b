"""Starts, drives and ends the process that runs one model."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from llm_magic.core.errors import (
    ConfigError,
    ContextOverflow,
    InputError,
    LLMError,
    ModelNotFound,
    ProviderError,
    Timeout,
    Unreachable,
)
from llm_magic.core.messages import Json

_FAULTS: dict[str, type[LLMError]] = {
    "missing": ModelNotFound,
    "download": Unreachable,
    "unable": ConfigError,
    "request": InputError,
}


def _threads() -> int:
    """All cores but one.

    The engine's threads spin while they wait for each other, so it runs ten times slower as soon as one of
    them has to share its core, with the notebook for instance.
    """
    import psutil

    cores = [psutil.cpu_count(logical=False) or 1]
    if limit := os.environ.get("CPU_LIMIT"):  # JupyterHub and Binder state their container's limit
        cores.append(int(float(limit)))
    if hasattr(os, "sched_getaffinity"):
        cores.append(len(os.sched_getaffinity(0)))
    return max(1, min(cores) - 1)


class Engine:
    """Takes one command at a time."""

    def __init__(self, model: str) -> None:
        """`model` is an absolute folder or a Hugging Face id."""
        self.size = 0  # of the weights, in bytes
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"RAYON_NUM_THREADS": str(_threads()), "HF_HUB_DISABLE_TELEMETRY": "1"} | os.environ,
            start_new_session=True,  # an interrupt is the kernel's to handle
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def run(
        self, command: Json, on_event: Callable[[Json], None], timeout: float | None = None
    ) -> None:
        """Ending the process is the only way to stop a command, so a cancelled one costs a reload."""
        fault: LLMError | None = None
        try:
            await asyncio.to_thread(self._write, msgspec.json.encode(command) + b"\n")
            while event := await asyncio.wait_for(asyncio.to_thread(self._read), timeout):
                if "fault" in event:
                    fault = _FAULTS[event["fault"][0]](event["fault"][1])
                elif "overflow" in event:
                    fault = _overflow(*event["overflow"])
                else:
                    on_event(event)
        except BaseException as error:
            self.stop()
            if isinstance(error, TimeoutError):
                raise Timeout(f"It was silent for {timeout:g} s. Raise `timeout`, or send less.") from None
            if isinstance(error, (OSError, msgspec.DecodeError)):
                raise ProviderError("Its engine died, most likely for lack of memory.") from None
            raise
        if fault:
            raise fault

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def _write(self, line: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(line)
        self._process.stdin.flush()

    def _read(self) -> Json:
        assert self._process.stdout
        return msgspec.json.decode(self._process.stdout.readline(), type=Json)


def _overflow(window: int, tokens: int | None) -> ContextOverflow:
    size = f"at least {max(tokens, window):,} tokens" if tokens else "too long"
    error = ContextOverflow(f"The prompt is {size}, and its window is {window:,}. Send less.")
    error.window, error.input_tokens = window, tokens and max(tokens, window)
    return error
