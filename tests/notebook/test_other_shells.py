import subprocess
import sys

from tests.standin import Answer


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_terminal_ipython_prints_the_answer_once_without_escape_codes(server, tmp_path):
    server.queue(Answer(["po", "ng\x1b[2J"], delta_delay=0.3))
    script = tmp_path / "cells.ipy"
    script.write_text(
        f"%load_ext llm_magic\n%llm provider lab custom --base-url {server.url} --auth none\n"
        "get_ipython().run_cell('%%llm lab/small\\nping')\n"
    )
    output = python("-m", "IPython", "--no-banner", str(script)).stdout
    assert output.count("pong") == 1 and "\x1b[2J" not in output and "10 in · 5 out" in output


def test_loading_imports_nothing_heavy_and_leaves_asyncio_alone():
    python(
        "-c",
        """
import asyncio, sys
from IPython.core.interactiveshell import InteractiveShell
before = (asyncio.run, asyncio.Task, asyncio.current_task, type(asyncio.get_event_loop_policy()))
InteractiveShell.instance().run_line_magic("load_ext", "llm_magic")
assert not {"pandas", "aiohttp", "pydantic", "nest_asyncio2", "ipywidgets"} & set(sys.modules)
assert before == (asyncio.run, asyncio.Task, asyncio.current_task, type(asyncio.get_event_loop_policy()))
""",
    )


def test_a_script_that_sends_nothing_exits_quietly():
    assert python("-c", "import llm_magic as llm; llm.ask('x', model='openai/m', dry_run=True)").stderr == ""


def test_a_script_needs_neither_ipython_nor_pandas_and_exits_quietly(server):
    script = f"""
import sys, llm_magic as llm
llm.provider("lab", "custom", base_url="{server.url}", auth="none")
print(llm.ask("ping", model="lab/small").text)
assert not {{"pandas", "IPython"}} & set(sys.modules)
"""
    for _ in range(2):
        done = python("-c", script)
        assert (done.stdout, done.stderr) == ("pong\n", "")
    assert len(server.requests) == 1
