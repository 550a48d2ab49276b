"""Times llm_magic beside its peers, and prints a Markdown table: `python -m benchmarks.speed [WORDS...]`.

With words, only the cases whose names hold one of them. Each peer is installed once, in its own environment.
"""

import argparse
import compileall
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import platformdirs

from benchmarks.cases import CASES, MILLION, Case
from tests.kernel import Kernel

ROOT = Path(__file__).resolve().parent.parent
CLIENTS = ROOT / "benchmarks" / "clients"
PEERS = {
    "OpenAI SDK": ("openai_sdk", ["openai[aiohttp]", "pandas"]),
    "LiteLLM": ("litellm_sdk", ["litellm", "boto3", "pandas"]),
    "chatlas": ("chatlas_sdk", ["chatlas", "openai", "anthropic", "google-genai", "pandas"]),
    "`%%ai`": ("jupyter_ai", ["jupyter-ai-magics", "langchain-openai", "ipykernel"]),
}
US = "llm_magic"
FIRST_ANSWER = {
    "ours": "import llm_magic as llm; assert llm.ask(PROMPT, model='openai/gpt-6-luna').cost > 0",
    "openai_sdk": "import openai; openai.OpenAI().responses.create(model='gpt-6-luna', input=PROMPT)",
    "litellm_sdk": "import litellm; litellm.completion('openai/m', [{'role': 'user', 'content': PROMPT}])",
    "chatlas_sdk": "import chatlas, os; chatlas.ChatOpenAI(model='m', base_url=os.environ['OPENAI_BASE_URL'])"
    ".chat(PROMPT, echo='none', stream=False)",
}
MAGICS = {
    "ours": ("llm_magic", "%%llm openai/gpt-6-luna"),
    "jupyter_ai": ("jupyter_ai_magics", "%%ai openai-chat:gpt-4o"),
}


def environment_of(module, packages):
    folder = platformdirs.user_cache_path("llm-magic-benchmarks") / module
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


@contextlib.contextmanager
def process(*command, home=""):
    environment = os.environ | ({"LLM_MAGIC_HOME": home} if home else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as child:
        yield child


class Bench:
    def __init__(self, stack, peers):
        self.stack = stack
        self.port = (
            stack.enter_context(process(sys.executable, "-m", "benchmarks.server")).stdout.readline().strip()
        )
        self.tools = {US: ("ours", sys.executable)}
        self.tools |= {name: (PEERS[name][0], environment_of(*PEERS[name])) for name in peers}
        self.workers = {}
        self.filling = None  # the run that fills the large store, which is a case too
        compileall.compile_dir(ROOT / "llm_magic", quiet=1)  # as pip does on installing
        address = self.url(Case(""))
        os.environ.update(OPENAI_API_KEY="benchmark-key", OPENAI_BASE_URL=address, OPENAI_API_BASE=address)
        # LiteLLM would fetch these from the web.
        bundled = (
            "MODEL_COST_MAP",
            "ANTHROPIC_BETA_HEADERS",
            "AUTOROUTER_PRESETS",
            "BLOG_POSTS",
            "POLICY_TEMPLATES",
        )
        os.environ.update(
            {f"LITELLM_LOCAL_{name}": "True" for name in bundled}, AWS_EC2_METADATA_DISABLED="true"
        )
        os.environ["LLM_MAGIC_HOME"] = self.new_home()

    def new_home(self):
        return self.stack.enter_context(tempfile.TemporaryDirectory())

    def url(self, case):
        return f"http://127.0.0.1:{self.port}/{case.answer}-{case.delay_ms}-{case.deltas}"

    def measure(self, tool, case):
        """Seconds for one unit, or None where the tool cannot do this work. Then its peak memory."""
        module, python = self.tools[tool]
        if case.interface == "start":
            return self.first_answer(module, python, case), None
        if case.interface in ("load", "cell") or (case.interface == "cell-each" and tool == US):
            return self.in_kernel(module, python, case), None
        if module == "jupyter_ai":
            return None, None
        if case.interface == "cell-each":  # no peer has such a magic, so they run as Python
            case = dataclasses.replace(case, interface="each", count=0)
        if case is MILLION and self.filling:
            return self.filling
        if case.alone:
            with (
                tempfile.TemporaryDirectory() as home,
                process(python, CLIENTS / "worker.py", module, home=home) as own,
            ):
                return self.ask(own, case)
        key = (tool, case.full_store and tool == US)
        if key not in self.workers:
            worker = process(python, CLIENTS / "worker.py", module, home=self.new_home())
            self.workers[key] = self.stack.enter_context(worker)
            if key[1]:
                self.filling = self.ask(self.workers[key], MILLION)
        return self.ask(self.workers[key], case)

    def ask(self, worker, case):
        print(json.dumps(dataclasses.asdict(case) | {"url": self.url(case)}), file=worker.stdin, flush=True)
        return tuple(json.loads(worker.stdout.readline()).values())

    def first_answer(self, module, python, case):
        if module not in FIRST_ANSWER:
            return None
        environment = os.environ | ({"LLM_MAGIC_HOME": self.new_home()} if case.count else {})
        started = time.perf_counter()
        subprocess.run(
            [python, "-Wignore", "-c", f"PROMPT = '{started}'; {FIRST_ANSWER[module]}"],
            check=True,
            env=environment,
        )
        return time.perf_counter() - started

    def in_kernel(self, module, python, case):
        if module not in MAGICS:
            return None
        extension, magic = MAGICS[module]
        with contextlib.closing(Kernel(python)) as kernel:

            def timed(code):
                started = time.perf_counter()
                kernel.run(code)
                return time.perf_counter() - started

            timed("1")
            loading = timed(f"%load_ext {extension}")
            if case.interface == "load":
                return loading
            if case.interface == "cell":
                return statistics.median(timed(f"{magic}\nSay {time.time()}") for _ in range(50))
            timed(f"%llm layer default openai/gpt-6-luna --wire {case.wire}")
            cell = (
                "%%llm --each range({})\nClassify this review ({} {{item}}): the parcel came late, but whole."
            )
            timed(cell.format(100, time.time()))
            return timed(cell.format(case.count, time.time())) / case.count


def median(rounds):
    return statistics.median(rounds) if all(rounds) else None


def written(seconds, unit):
    if seconds is None:
        return ""
    if unit == "row":
        return f"{1 / seconds:,.0f} rows/s"
    return (
        f"{seconds * 1e6:,.1f} µs a delta"
        if unit == "delta"
        else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    args = parser.parse_args()
    print(f"| Work | {' | '.join([US, *args.peers])} | Against the fastest |")
    print("|:--" + "|--:" * (len(args.peers) + 2) + "|")
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, args.peers)
        for case in CASES:
            if args.words and not any(word in case.name for word in args.words):
                continue
            if case.alone:
                seconds, peak = bench.measure(US, case)
                print(f"| {case.name} | {written(seconds, case.unit)}, peak {peak:,.0f} MB |", flush=True)
                continue
            # Tools take turns, so that a slow moment of the machine falls on all of them.
            rounds = [[bench.measure(tool, case)[0] for tool in bench.tools] for _ in range(args.rounds)]
            ours, *peers = (median(each) for each in zip(*rounds, strict=True))
            ratio = f"{min(filter(None, peers)) / ours:.1f}" if any(peers) else ""
            cells = [case.name, *(written(seconds, case.unit) for seconds in (ours, *peers)), ratio]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
