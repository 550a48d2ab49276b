"""The store under faults: the answer always arrives, with the reason where it was not stored."""

import contextlib
import multiprocessing
import os
import random
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import llm_magic as llm
from llm_magic.session import session
from tests.standin import Answer, Fault


def script(server, code):
    start = f"""
import os, sys, llm_magic as llm
llm.provider("lab", "custom", base_url="{server.url}/v1", wire="openai-chat", api_key="lab-key-123")
llm.layer("default", "lab/small", price=(1, 2))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(llm.__file__).parents[1])}
    return subprocess.Popen(
        [sys.executable, "-c", start + code], stdout=subprocess.PIPE, text=True, env=environment
    )


def printed(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


def opened(home):
    return contextlib.closing(sqlite3.connect(home / "store.sqlite", isolation_level=None))


def stored(home):
    with opened(home) as store:
        return store.execute("SELECT count(*) FROM replies").fetchone()[0]


def test_several_processes_start_and_fill_one_store(server, restart, home):
    code = "for n in range(100): assert not llm.ask(f'{os.getpid()} {n}').notes"
    for process in [script(server, code) for _ in range(4)]:
        printed(process)
    restart()
    assert stored(home) == len(llm.usage(scope="all")) == len(server.requests) == 400


def test_a_locked_store_is_written_once_it_is_free(lab, home):
    llm.ask("before")
    with opened(home) as other:
        other.execute("BEGIN IMMEDIATE")
        reply = llm.ask("during")
        assert reply.text == "pong" and "locked" in reply.notes[0]
        assert llm.each(["during"], "{item}", max_tokens=20_000)["answer"].tolist() == ["pong"]
        assert len(lab.requests) == 2 and len(llm.usage()) == 3
    assert not llm.ask("after").notes
    assert stored(home) == 3 and len(llm.usage()) == 4


def test_a_store_that_is_locked_from_the_start(lab, restart, home, monkeypatch):
    monkeypatch.setattr("llm_magic.store.database.PATIENCE", 0.1)
    session.reset()
    with opened(home) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        restart()
        assert "locked" in llm.ask("during").notes[0]
    assert not llm.ask("after").notes
    assert stored(home) == 2


def test_a_full_disk(server, home):
    server.handler = lambda seen: Answer("long " * 100_000 if seen.prompt == "big" else "pong")
    code = """
import resource, time
llm.ask("small")
soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, hard))
reply = llm.ask("big")
print(len(reply.text), reply.notes)
resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
"""
    output = printed(script(server, code))
    assert output.startswith("500000") and "Not stored" in output and "disk" in output
    assert stored(home) == 2  # written on the way out, since there was room by then


def test_a_read_only_store_still_replays(server):
    code = """
import pathlib, tempfile
from llm_magic.session import session
with tempfile.TemporaryDirectory() as home:
    settings = session.current().settings
    def restart():
        session.reset()
        session.current().settings = settings
    os.environ["LLM_MAGIC_HOME"] = home
    restart()
    llm.ask("old")
    session.reset()
    os.chmod(home + "/store.sqlite", 0o444)
    os.chmod(home, 0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # modes do not bind root
    restart()
    print(llm.ask("old").replayed, llm.ask("new"), *llm.ask("newer").notes)
    session.reset()
    os.seteuid(user)
"""
    output = printed(script(server, code))
    assert output.startswith("True pong Not stored") and "readonly" in output


def test_a_folder_that_cannot_be_made(server, restart, home):
    home.write_text("a file is in the way")
    restart()
    reply = llm.ask("hello")
    assert reply.text == "pong" and "LLM_MAGIC_HOME" in reply.notes[0]
    assert len(llm.usage()) == 1


def spoil_header(path):
    path.write_bytes(b"not a database " * 1000)


def spoil_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\xff" * (len(content) - 4096))


def make_newer(path):
    with opened(path.parent) as store:
        store.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(spoil_header, "not a database"), (spoil_pages, "malformed"), (make_newer, "Upgrade llm-magic")],
)
def test_an_unreadable_store_is_left_as_it_is(lab, restart, home, spoil, reason):
    llm.ask("hello")
    session.reset()
    spoil(home / "store.sqlite")
    before = (home / "store.sqlite").read_bytes()
    restart()
    reply = llm.ask("hello")
    assert reply.text == "pong" and reason in reply.notes[0]
    assert llm.budget().spent == reply.paid > 0
    session.reset()
    assert (home / "store.sqlite").read_bytes() == before


def test_once_a_corrupt_store_is_moved_away_the_waiting_answers_are_stored(lab, restart, home):
    llm.ask("hello")
    session.reset()
    spoil_pages(home / "store.sqlite")
    restart()
    assert llm.ask("hello").notes
    for path in list(home.iterdir()):
        path.unlink()
    session.reset()
    assert stored(home) == 1


def test_its_files_are_private_whatever_the_umask(server, restart, home):
    before = os.umask(0)
    try:
        restart()
        llm.ask("hello")
    finally:
        os.umask(before)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (home, *home.iterdir())}
    assert modes == {"home": 0o700, "claims": 0o600} | {
        f"store.sqlite{end}": 0o600 for end in ("", "-wal", "-shm")
    }


def test_forget_says_so_where_a_reader_keeps_the_content_in_the_log(lab, home):
    llm.ask("hello")
    with opened(home) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM replies").fetchall()
        with pytest.raises(llm.LLMError, match="Could not erase"):
            llm.forget()
    llm.forget()
    assert not any(b"pong" in path.read_bytes() for path in home.iterdir())


def test_answers_are_on_disk_while_a_run_goes_on_and_survive_a_kill(server, restart, home):
    server.handler = lambda seen: Answer(delay=600 * (int(seen.prompt) >= 500))
    process = script(server, "llm.each(range(600), '{item}')")
    try:
        while len(server.requests) < 532 or stored(home) < 500:
            assert process.poll() is None
            time.sleep(0.02)
    finally:
        process.kill()
        process.communicate()
    restart()
    assert len(llm.usage(scope="all")) == llm.each(range(600), "{item}", dry_run=True).stored == 500


def test_an_answer_that_lands_on_a_late_flush_is_stored_too(lab, home, monkeypatch):
    # As on a busy loop, where the time to flush has always just passed.
    monkeypatch.setattr("llm_magic.session.ledger.time.time", iter(range(10**9, 10**10, 60)).__next__)
    llm.each(range(2), "{item}", concurrency=1)
    assert stored(home) == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_shares_the_store_and_outlives_its_parents_session(lab, restart, home):
    context = multiprocessing.get_context("fork")
    asked, closed = context.Event(), context.Event()

    def child():
        assert llm.budget().cap == pytest.approx(1 - 0.00002)
        assert llm.ask("parent").replayed
        asked.set()
        closed.wait()
        assert not llm.ask("child").notes

    llm.budget(1)
    llm.ask("parent")
    process = context.Process(target=child, daemon=True)
    process.start()
    assert asked.wait(60)
    assert not llm.ask("parent again").notes
    session.reset()
    closed.set()
    process.join(60)
    assert process.exitcode == 0
    restart()
    assert llm.ask("child").replayed and len(lab.requests) == 3


def test_two_processes_that_ask_the_same_rows_at_once_pay_once(server):
    server.handler = lambda seen: Answer(seen.prompt, delay=0.2)
    code = """
answers = llm.each(range(200), "{item}")
assert answers["answer"].tolist() == list(map(str, range(200)))
print(llm.budget().spent)
"""
    paid = [float(printed(process)) for process in [script(server, code) for _ in range(3)]]
    assert len(server.requests) == 200 and sum(paid) == pytest.approx(200 * 0.00002)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_request_is_taken_over_from_a_process_that_dies_or_hangs(lab, monkeypatch, fate):
    if fate == signal.SIGSTOP:
        monkeypatch.setattr("llm_magic.session.flights.PATIENCE", 0.5)
    lab.queue(Answer(delay=600))
    process = script(lab, "llm.ask('hello')")
    try:
        while not lab.requests:
            assert process.poll() is None
            time.sleep(0.02)
        threading.Timer(0.2, process.send_signal, [fate]).start()
        assert llm.ask("hello").text == "pong"
    finally:
        process.kill()
        process.communicate()


def test_a_failed_call_leaves_its_request_free_for_other_processes(lab):
    lab.queue(Fault(400))
    with pytest.raises(llm.ProviderError):
        llm.ask("hello")
    assert printed(script(lab, "print(llm.ask('hello').text)")) == "pong\n"


def test_rows_that_were_read_ahead_give_way_to_newer_answers_and_to_forget(lab):
    rows = list(range(300))
    for _ in range(2):
        llm.each(rows[:100] if lab.requests else rows, "{item}", concurrency=1)
    lab.handler = lambda seen: "new"
    llm.each([101], "{item}", fresh=True)
    assert llm.each([101, 102], "{item}")["answer"].tolist() == ["new", "pong"]
    printed(script(lab, "llm.each([103], '{item}', fresh=True)"))
    assert llm.each(rows[103:110], "{item}")["answer"].tolist() == ["new", *["pong"] * 6]
    llm.forget()
    assert llm.each(rows, "{item}", dry_run=True).stored == 0


@pytest.mark.parametrize("count", [49, 50, 51, 1234])
def test_each_row_replays_its_own_answer_in_any_order_and_is_booked(lab, count):
    lab.handler = lambda seen: seen.prompt
    rows = [str(n) for n in range(count)]
    for order in (rows, rows, rows[::-1], random.Random(0).sample(rows, count)):
        assert llm.each(order, "{item}")["answer"].tolist() == order
    assert len(lab.requests) == count and len(llm.usage()) == 4 * count
