"""What a real kernel broadcasts for the JupyterLab extension."""

import json
import re
import tomllib
from pathlib import Path

import pytest

import llm_magic as llm
from llm_magic.notebook import comm
from tests.kernel import Kernel
from tests.standin import Fault

ROOT = Path(__file__).parents[1]


class Listener(Kernel):
    def __init__(self):
        super().__init__()
        self.heard = []

    def run(self, code, cell="a"):
        """Leaves the kernel's output unread, for `spend`."""
        self.send(code, cell)
        reply = self.client.get_shell_msg(timeout=60)["content"]
        assert reply["status"] == "ok", reply["evalue"]

    def spend(self, condition):
        """The next broadcast that meets the condition."""
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            self.heard.append(message["msg_type"])
            if message["msg_type"] == "comm_msg" and condition(message["content"]["data"]):
                return message["content"]["data"]


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    kernel = Listener()
    yield kernel
    kernel.close()


@pytest.fixture
def ready(kernel, server):
    kernel.run(
        "%load_ext llm_magic\nimport llm_magic as llm\n"
        f"llm.provider('lab', 'custom', base_url='{server.url}/v1')\n"
        "llm.layer('default', 'lab/small', price=(1000, 2000), max_tokens=20)"
    )
    return kernel


def costs(groups):
    return {group["name"]: (group["cost"], group["calls"]) for group in groups}


def test_loading_shows_nothing_opens_no_comm_and_answers_a_late_front_end(kernel):
    kernel.run("%load_ext llm_magic\n%reload_ext llm_magic")
    first = kernel.spend(lambda _: True)
    assert (first["paid"], first["cap"], first["recent"]) == ("$0.00", "$10.00", [])
    kernel.run("import sys; assert not {'pandas', 'aiohttp'} & set(sys.modules)")

    (comm_id,) = kernel.client.comm_info(comm.TARGET, reply=True)["content"]["comms"]
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", {"comm_id": comm_id, "data": {}}))
    assert kernel.spend(lambda _: True) == first
    assert set(kernel.heard) <= {"status", "execute_input", "comm_msg"}


def test_cost_counts_the_latest_run_and_paid_counts_every_charge(ready):
    ready.run("llm.ask('One', phase='explore'); llm.ask('Two', phase='explore');", cell="b")
    ready.spend(lambda spend: len(spend["recent"]) == 2)
    ready.run("llm.ask('One', phase='explore'); llm.ask('Three', phase='check'); llm.budget(0.1);", cell="b")
    spend = ready.spend(lambda spend: len(spend["recent"]) == 4 and spend["cap"] == "$0.10")

    assert (spend["paid"], spend["used"], spend["unpriced"]) == ("$0.06", pytest.approx(0.6), None)
    assert costs(spend["phases"]) == {"explore": ("$0.02", "1 call"), "check": ("$0.02", "1 call")}
    assert costs(spend["models"]) == {"lab/small": ("$0.04", "2 calls")}
    assert [call["outcome"] for call in spend["recent"]] == ["answered", "replayed", "answered", "answered"]
    assert {(call["cell"], call["tokens"]) for call in spend["recent"]} == {("b", "10 in, 5 out")}
    ready.run("assert llm.usage(by='phase')['cost'].round(9).to_dict() == {'explore': 0.02, 'check': 0.02}")


def test_every_mix_of_an_experiment_counts_as_its_cells_one_run(ready):
    mixes = {"a": {"default": "lab/small"}, "b": {"default": "lab/big"}}
    ready.run("llm.price('lab/big', (2000, 4000)); llm.budget(None);")
    ready.run(f"llm.compare(llm.ask, {mixes}, 'One');", "b")
    spend = ready.spend(lambda spend: len(spend["recent"]) == 2)
    assert costs(spend["phases"]) == {"default": ("$0.06", "2 calls")}
    ready.run("assert llm.usage(by='phase')['cost'].round(9).to_dict() == {'default': 0.06}")


def test_an_unknown_price_is_never_zero_and_a_failure_is_marked(ready, server):
    server.queue("pong", "pong", Fault(400))
    ready.run(
        "llm.ask('One'); llm.ask('One', model='lab/unlisted')\ntry: llm.ask('Two')\nexcept llm.LLMError: pass"
    )
    spend = ready.spend(lambda spend: len(spend["recent"]) == 3)
    assert spend["paid"] == "$0.02 + unknown"
    assert spend["unpriced"].startswith("No price is known for 1 call")
    assert costs(spend["phases"]) == {"default": ("$0.02 + unknown", "3 calls")}
    assert costs(spend["models"])["lab/unlisted"] == ("unknown", "1 call")
    assert [(call["outcome"], call["cost"]) for call in spend["recent"][:2]] == [
        ("failed", "$0.00"),
        ("answered", "unknown"),
    ]


def test_a_message_stays_small_and_still_adds_up(ready):
    ready.run("for n in range(50): llm.ask(str(n), phase=f'phase {n}')")
    spend = ready.spend(lambda spend: costs(spend["models"]) == {"lab/small": ("$1.00", "50 calls")})
    assert (len(spend["recent"]), len(spend["phases"])) == (20, 30)
    assert costs(spend["phases"])["21 more"] == ("$0.42", "21 calls")


def test_python_and_typescript_agree_on_the_messages():
    source = (ROOT / "labextension/src/messages.ts").read_text()
    interfaces = re.findall(r"export interface (\w+) \{(.*?)\n\}", source, re.DOTALL)
    assert {name: re.findall(r"^  (\w+):", body, re.MULTILINE) for name, body in interfaces} == {
        message.__name__: list(message.__annotations__) for message in (comm.Group, comm.Call, comm.Spend)
    }
    assert f"TARGET = '{comm.TARGET}'" in source


def test_the_package_and_the_extension_have_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extension = json.loads((ROOT / "labextension/package.json").read_text())
    assert extension["version"] == project["version"] == llm.__version__


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "labextension/package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
