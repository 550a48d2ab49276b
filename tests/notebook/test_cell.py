"""`%%llm` in a real kernel."""

import re
import time

import pytest

from tests.standin import Answer, Fault


def test_a_streamed_answer_is_one_output_with_its_footer(kernel, server):
    server.queue(Answer(["po", "ng"], delta_delay=0.3))
    result = kernel.run("%%llm --out answer\nping")
    assert len(result.outputs) == 1 and result.updates
    assert result.html.count("pong") == 1
    assert re.search(r"lab/small · 10 in · 5 out · \$0\.00002 · \d\.\d s", result.html)
    assert server.requests[0].stream
    assert kernel.value("(answer.text, answer.cost)") == ("pong", 0.00002)


def test_the_output_names_fields_but_not_their_values(kernel, server):
    kernel.run("import pandas as pd; secret = 'Ada Lovelace'; df = pd.DataFrame({'pay': range(500)})")
    result = kernel.run("%%llm --out r\nWho is {secret}? {df}")
    assert "secret (str, 12 characters)" in result.html and "df (DataFrame, 500" in result.html
    assert "Ada" not in str(result.outputs)
    assert server.requests[0].prompt.endswith("\n".join(map(str, range(500))))
    assert "Ada Lovelace" in str(kernel.value("r.request"))


def test_a_figure_goes_as_an_image_in_place(kernel, server):
    kernel.run("from matplotlib.figure import Figure; fig = Figure(); fig.subplots().plot([1, 2]);")
    kernel.run("%%llm --detail low\nBefore {fig} after")
    parts = server.requests[0].body["messages"][0]["content"]
    assert [part["type"] for part in parts] == ["text", "image_url", "text"]
    assert parts[1]["image_url"]["detail"] == "low"


def test_a_cell_sends_no_history(kernel, server):
    kernel.run("%%llm\none")
    kernel.run("%%llm\ntwo")
    assert server.requests[1].body["messages"] == [{"role": "user", "content": "two"}]


@pytest.mark.parametrize(
    ("flag", "sent"),
    [
        ('"Quote as $fee"', "Quote as $fee"),
        (r'''"it's in C:\data\a.txt"''', r"it's in C:\data\a.txt"),
        ('"Charge {fee}, say ""hi"""', 'Charge 9, say "hi"'),
    ],
)
def test_the_line_is_not_expanded_by_ipython(kernel, server, flag, sent):
    kernel.run("fee = 9")
    kernel.run(f"%%llm --system {flag}\nhi")
    assert server.requests[0].body["messages"][0] == {"role": "system", "content": sent}


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ('%%llm --system "open\nhi', "not closed"),
        ("%%llm --temprature 1\nhi", "`--temperature`"),
        ("%%llm --temperature hot\nhi", "`temperature` is not valid"),
        ("%%llm --reasoning hihg\nhi", "`high`"),
        ("%%llm defualt\nhi", "`default`"),
        ("%%llm --limit 3\nhi", "needs --each"),
        ("%%llm --out 1x\nhi", "variable's name"),
        ("%%llm\n{reveiws}", "`reviews`"),
        ("%%llm\n{input}", "--raw"),
        ("%%llm --each reviews\nno column", "uses no column"),
        ("%llm provider gw custom --api-key abc", "--ask-key"),
        ("%llm usgae", "`usage`"),
    ],
)
def test_a_slip_is_a_short_error_and_nothing_is_sent(kernel, server, cell, says):
    kernel.run("reviews = ['a']")
    (line,) = kernel.attempt(cell).error["traceback"]
    assert says in line
    assert not server.requests


def test_a_failure_is_a_few_lines_and_stops_run_all(kernel, server):
    server.queue(Fault(401, "Incorrect key lab-key-123"), Answer())
    first, second = (
        kernel.send("import time; time.sleep(0.3)\n%llm --messages [{'role':'user','content':'x'}]"),
        kernel.send("1"),
    )
    failed = kernel.collect(first)
    assert failed.error["ename"] == "AuthError" and len(failed.error["traceback"]) == 1
    assert "lab-key-123" not in str(failed)
    assert kernel.collect(second).status == "aborted"


def test_an_interrupt_keeps_the_text_so_far(kernel, server):
    server.queue(Answer(["Once ", *["more "] * 600], delta_delay=0.1))
    request = kernel.send("%%llm --out story\nTell")
    result = kernel.interrupt_when(request, lambda: server.requests and not time.sleep(1))
    assert result.error["ename"] == "KeyboardInterrupt"
    assert "Once more" in result.html and "incomplete" in result.html
    assert kernel.value("(story.text[:9], story.stop_reason)") == ("Once more", "interrupted")
    assert kernel.value("llm.usage()[['error', 'estimated']].values.tolist()") == [["Interrupted", True]]


def test_a_key_that_is_echoed_is_not_shown_while_the_answer_arrives(kernel, server):
    server.queue(
        Answer(["Hello. ", "You sent lab-", "key-1", "23 to me", ", and lab-key-12"], delta_delay=0.3)
    )
    result = kernel.run("%%llm\nhi")
    arriving = str([update for update in result.updates if "Writing" in update["text/html"]])
    assert "You sent [redacted] to me" in arriving and "lab-" not in arriving


def test_a_stream_that_is_cut_inside_a_key_keeps_none_of_it(kernel, server):
    server.queue(Answer(["You sent ", "lab-key-12"], cut=True))
    result = kernel.attempt("%%llm\nhi")
    assert "You sent [redacted]" in result.html and "lab-key" not in str(result)


def test_a_flood_of_deltas_is_throttled_and_ends_exact(kernel, server):
    deltas = [f"{number % 100:02} " for number in range(20_000)]
    server.queue(Answer(deltas))
    result = kernel.run("%%llm\ncount")
    assert len(result.updates) < 200
    assert "".join(deltas).strip() in result.html


def test_several_models_answer_side_by_side_and_one_failure_loses_none(kernel, server):
    server.handler = lambda seen: (
        Fault(404, "no such model") if seen.model == "gone" else f"I am {seen.model}"
    )
    result = kernel.attempt("%%llm default lab/big lab/gone --out all_three\nWho?")
    assert result.error["ename"] == "ModelNotFound"
    assert "I am small" in result.html and "I am big" in result.html and "<table" in result.html
    assert kernel.value("all_three['lab/big'].text") == "I am big"
    assert kernel.value("all_three.frame.answer.tolist()") == ["I am small", "I am big", ""]


def test_a_cut_off_answer_is_marked_with_the_flag(kernel, server):
    server.queue(Answer("The total", stop="length"))
    assert "Cut off at 5 tokens. Raise --max-tokens" in kernel.run("%%llm --max-tokens 5\nSum").html


def test_running_a_cell_again_replays_and_does_not_inflate_the_cost(kernel, server):
    kernel.run("%%llm --phase explore\nv1", cell="a")
    kernel.run("%%llm --phase explore\nv2", cell="a")
    assert "replayed" in kernel.run("%%llm --phase explore\nv2", cell="a").html
    assert len(server.requests) == 2
    kernel.run("totals = %llm usage --by phase")
    assert kernel.value("totals.loc['explore', ['cost', 'paid']].astype(float).tolist()") == [
        0.00002,
        0.00004,
    ]
    kernel.run("%%llm --phase explore\nv2", cell="a", llm_magic_fresh=True)
    assert len(server.requests) == 3


def test_a_loop_samples_within_a_cell_and_replays_in_order(kernel, server):
    server.queue("a", "b", "c")
    for _ in range(2):
        assert (
            kernel.run("print([llm.ask('roll').text for _ in range(3)])", cell="x").text == "['a', 'b', 'c']"
        )
    assert len(server.requests) == 3


def test_a_chat_turn_is_replaced_when_its_cell_runs_again(kernel, server):
    server.handler = lambda seen: seen.prompt.upper()
    for text, cell in [("one", "a"), ("two", "b"), ("deux", "b"), ("uno", "a"), ("three", "c")]:
        kernel.run(f"%%llm --chat c\n{text}", cell=cell)
    sent = [[message["content"] for message in seen.body["messages"]] for seen in server.requests]
    assert sent[2:] == [["one", "ONE", "deux"], ["uno"], ["uno", "UNO", "deux", "DEUX", "three"]]


def test_messages_alone_go_from_the_line_form_unfilled(kernel, server):
    kernel.run("x = 1; past = [{'role': 'user', 'content': '{x}'}]")
    kernel.run("%llm --messages past --out r")
    assert kernel.value("r.messages") == [
        {"role": "user", "content": "{x}"},
        {"role": "assistant", "content": "pong"},
    ]


def test_tools_run_in_the_cell_and_show_as_a_table(kernel, server):
    kernel.run("""
import asyncio, sqlite3
db, loop = sqlite3.connect(":memory:"), asyncio.get_running_loop()
def count(): return db.execute("select 41").fetchone()[0]
async def same_loop():
    await asyncio.sleep(0.01)
    return asyncio.get_running_loop() is loop
""")
    server.queue(Answer("", tool_calls=[("count", {}), ("same_loop", {})]), "done")
    result = kernel.run("%%llm -T count --tool same_loop\nGo")
    assert server.requests[1].tool_results == ["41", "True"]
    assert "<table" in result.html and "same_loop" in result.html
    queued = [kernel.send("print(1)"), kernel.send("print(2)")]
    assert [kernel.collect(request).text for request in queued] == ["1", "2"]


def test_records_show_as_a_table(kernel, server):
    server.queue('{"items": [{"city": "Oslo", "n": 1}]}')
    result = kernel.run('%%llm --schema "[city: str, n: int]" --out r\nList')
    assert "<td>Oslo</td>" in result.html
    assert kernel.value("r.data") == [{"city": "Oslo", "n": 1}]


def test_a_dry_run_shows_the_request_and_a_range(kernel, server):
    result = kernel.run('%%llm --dry-run --extra {"seed": 7, "store": false}\nHello there')
    assert "Hello there" in result.text and '"seed": 7' in result.text
    assert re.search(r"\$0\.0000\d+ to \$0\.03", result.text)
    assert not server.requests and not server.lookups


def test_each_shows_the_columns_used_and_a_summary(kernel, server):
    kernel.run(
        "import pandas as pd; cur = 'EUR'\n"
        "df = pd.DataFrame({'unit price': [1.5, 2], 'gold': 'x', 'hidden': 'HID'})"
    )
    server.handler = lambda seen: '{"label": "x"}'
    result = kernel.run(
        '%%llm default lab/big --each df[df.gold == "x"] --schema "label: x|y" '
        "--expect label=gold --out runs\n{`unit price`:.2f} {cur}"
    )
    assert sorted({seen.prompt for seen in server.requests}) == ["1.50 EUR", "2.00 EUR"]
    assert len(result.outputs) == 1
    assert "unit price" in result.html and "accuracy" in result.html and "HID" not in result.html
    assert kernel.value("runs.index.tolist()") == [0, 0, 1, 1]


def test_an_interrupted_each_keeps_its_rows_and_resumes(kernel, server):
    server.handler = lambda seen: Answer(seen.prompt, delay=0.05 if len(server.requests) <= 12 else 60)
    cell = "%%llm --each range(200) --concurrency 4 --out rows\nRow {item}"
    result = kernel.interrupt_when(kernel.send(cell), lambda: len(server.requests) == 16)
    assert "Stopped with 12 rows finished" in result.text
    assert kernel.value("len(rows)") == 12 and len(server.requests) == 16
    server.handler = lambda seen: seen.prompt
    kernel.run(cell)
    assert kernel.value("rows.answer.tolist()") == [f"Row {number}" for number in range(200)]
    assert len(server.requests) == 16 + 188


def test_each_cell_shows_its_own_progress(kernel, server):
    server.handler = lambda seen: Answer(delay=0.2)
    results = [kernel.run(f"out = llm.each(range({n}), '{n} {{item}}', concurrency=3)") for n in (6, 9)]
    assert [len(result.outputs) for result in results] == [1, 1]
    assert "6 rows" in results[0].text and "9 rows" in results[1].text and results[1].updates


def test_history_lists_a_cells_versions_and_their_difference(kernel, server):
    server.handler = lambda seen: seen.prompt.upper()
    kernel.run("%%llm\nanother cell", cell="z")
    for text in ("be brief", "be brief", "be kind"):
        kernel.run(f"%%llm\n{text}", cell="a")
    kernel.run("versions = %llm history")
    assert kernel.value("versions.answer.tolist()") == ["BE BRIEF", "BE KIND"]
    assert "-be brief\n+be kind" in kernel.run("%llm history --diff 1,2").text
    kernel.run("%llm forget")
    assert kernel.value("len(llm.history())") == 0


def test_layers_are_set_changed_and_listed(kernel, server):
    kernel.run("%llm layer triage lab/tiny --temperature .5 --no-prompt-cache -s 'Be brief' --price 0.1,0.5")
    kernel.run("%llm layer triage --unset temperature")
    kernel.run("table = %llm layers")
    row = kernel.value("table.loc['triage', ['model', 'system', 'prompt_cache']].tolist()")
    assert row == ["lab/tiny", "Be brief", False] and "temperature" not in kernel.value("list(table)")
    assert "$2.00" in kernel.run("%llm budget 2\n%llm budget").text
    assert "--max-tokens" in kernel.run("%llm help").text


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%llm us", "usage"),
        ("%%llm --tempe", "--temperature"),
        ("%%llm --reasoning h", "high"),
        ("%%llm def", "default"),
        ("%%llm anthropic/claude-son", "anthropic/claude-sonnet-5-5"),
        ("%%llm --each rev", "reviews"),
        ("%%llm\nAbout {rev", "reviews"),
        ("%llm layer default la", "lab/small"),
    ],
)
def test_tab_completes(kernel, typed, offered):
    kernel.run("reviews = []")
    reply = kernel.complete(typed)
    assert offered in reply["matches"]
    assert offered.startswith(typed[reply["cursor_start"] :])
