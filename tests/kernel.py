"""A real kernel, driven as a front end drives it."""

import sys
import time
from dataclasses import dataclass, field

from jupyter_client import KernelManager


@dataclass
class Result:
    """`outputs` is what a saved notebook would hold. `updates` has each change made in place."""

    outputs: list = field(default_factory=list)
    updates: list = field(default_factory=list)
    error: dict | None = None
    status: str = ""

    def _joined(self, kind):
        return "\n".join(output.get("data", {}).get(kind, "") for output in self.outputs)

    @property
    def html(self):
        return self._joined("text/html")

    @property
    def text(self):
        return (
            "".join(output.get("text", "") for output in self.outputs) + self._joined("text/plain")
        ).strip()


class Kernel:
    def __init__(self, python=sys.executable):
        self.manager = KernelManager()
        self.manager.kernel_spec.argv[0] = str(python)
        self.manager.start_kernel(extra_arguments=["--log-level=ERROR"])
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def send(self, code, cell=None, **metadata):
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": True}
        message = self.client.session.msg("execute_request", content, metadata={"cellId": cell, **metadata})
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def collect(self, request):
        result, displays = Result(), {}
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                break
            if kind == "update_display_data":
                displays[content["transient"]["display_id"]].update(content)
                result.updates.append(content["data"])
            elif kind == "error":
                result.error = content
            elif kind in ("display_data", "execute_result", "stream"):
                displays[content.get("transient", {}).get("display_id")] = content
                result.outputs.append(content)
        while (reply := self.client.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            pass
        result.status = reply["content"]["status"]
        return result

    def attempt(self, code, cell=None, **metadata):
        return self.collect(self.send(code, cell, **metadata))

    def run(self, code, cell=None, **metadata):
        result = self.attempt(code, cell, **metadata)
        assert result.status == "ok", result.error and "\n".join(result.error["traceback"])
        return result

    def value(self, expression):
        return eval(self.run(f"print(repr({expression}))").text, {"nan": float("nan")})

    def interrupt_when(self, request, ready):
        deadline = time.monotonic() + 60
        while not ready():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        self.manager.interrupt_kernel()
        return self.collect(request)

    def complete(self, code):
        return self.client.complete(code, reply=True, timeout=120)["content"]
