"""Real model servers on loopback, as fixtures. `bash .ci/install-servers` installs them."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import trustme

from tests.support import needs

INSTALLED = Path(os.environ.get("LLM_MAGIC_TEST_SERVERS", Path.home() / ".cache/llm-magic-tests"))
MODEL = "smollm2"
LLAMA_WINDOW = 1024
LITELLM_KEY = "sk-master-7f3a9c1d5e8b2046aa71c3d9"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _program(part, name):
    installed = all((INSTALLED / f"{step}.done").exists() for step in (part, "model"))
    needs(installed, f"{name} is not installed: run `bash .ci/install-servers`")
    return INSTALLED / part / "bin" / name


@contextlib.contextmanager
def _running(command, folder, ready_url, env=None, tls=None):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    log = folder / "server.log"
    with log.open("w") as output:
        env = {"PATH": os.defpath, "HOME": str(folder)} | (env or {})
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=env, cwd=folder
        )
    try:
        deadline = time.monotonic() + 180
        while True:
            with contextlib.suppress(OSError), opener.open(ready_url, timeout=5):
                break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.1)
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                member.kill()
        process.wait()


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    url = f"http://127.0.0.1:{free_port()}"
    env = {"OLLAMA_HOST": url, "OLLAMA_MODELS": str(INSTALLED / "model/ollama"), "OLLAMA_NO_CLOUD": "1"}
    with _running([_program("ollama", "ollama"), "serve"], tmp_path_factory.mktemp("ollama"), url, env):
        yield SimpleNamespace(url=url)


@pytest.fixture(scope="module")
def llama_cpp(tmp_path_factory):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [_program("llama", "llama-server"), "-m", INSTALLED / f"model/{MODEL}.gguf", "--alias", MODEL]
    command += ["--port", port, "--ctx-size", LLAMA_WINDOW, "--parallel", 1, "--threads", 1]
    with _running(command, tmp_path_factory.mktemp("llama"), f"{url}/health"):
        yield SimpleNamespace(url=url)


@pytest.fixture(scope="module")
def litellm(tmp_path_factory, llama_cpp):
    """A LiteLLM proxy in front of llama.cpp, behind a private CA. Its model `team/small` costs $2 and $6."""
    folder, port, ca = tmp_path_factory.mktemp("litellm"), free_port(), trustme.CA()
    url = f"https://127.0.0.1:{port}"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    upstream = {"model": f"openai/{MODEL}", "api_base": f"{llama_cpp.url}/v1", "api_key": "none"}
    prices = {"input_cost_per_token": 2e-6, "output_cost_per_token": 6e-6}
    model = {
        "model_name": "team/small",
        "litellm_params": upstream | prices,
        "model_info": {"max_input_tokens": LLAMA_WINDOW, "max_output_tokens": 24},
    }
    settings = {"model_list": [model], "general_settings": {"master_key": LITELLM_KEY}}
    (folder / "config.yaml").write_text(json.dumps(settings))
    command = [
        _program("litellm", "litellm"),
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    command += ["--ssl_certfile_path", "server.pem", "--ssl_keyfile_path", "server.pem"]
    # Each of these stops a download at start-up.
    bundled = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
        "AUTOROUTER_PRESETS",
    )
    env = {f"LITELLM_LOCAL_{name}": "True" for name in bundled} | {"LITELLM_TELEMETRY_DISABLED": "true"}
    pem = ca.cert_pem.bytes().decode()
    with _running(command, folder, f"{url}/health/liveliness", env, ssl.create_default_context(cadata=pem)):
        yield SimpleNamespace(url=url, ca_cert=pem, key=LITELLM_KEY)
