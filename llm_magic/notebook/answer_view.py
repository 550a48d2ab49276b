"""Shows answers: as they arrive, when they are whole, and side by side."""

import html
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from llm_magic.core.classes import is_a
from llm_magic.notebook.markdown import code_block, render
from llm_magic.notebook.output import Content, Output, div, fields_line, notes, page, printable, small, table
from llm_magic.session.ask import Question
from llm_magic.session.estimate import Estimate
from llm_magic.session.loop import Tick
from llm_magic.session.reply import Reply
from llm_magic.session.scope import shell
from llm_magic.session.values import plain

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_SHOWN = 2_000


class Replies(dict[str, Reply]):
    """Several models' replies to one prompt, by the names that the cell gave."""

    @property
    def frame(self) -> "pd.DataFrame":
        from llm_magic.experiments.frames import Frame

        rows = {
            name: {
                "model": f"{reply.provider}/{reply.model}",
                "answer": reply.text,
                "input_tokens": reply.usage.input_tokens,
                "output_tokens": reply.usage.output_tokens,
                "cost": reply.cost,
                "paid": reply.paid,
                "latency": round(reply.latency, 2),
                "stop_reason": reply.stop_reason,
            }
            for name, reply in self.items()
        }
        return Frame.from_dict(rows, orient="index").astype(
            {"input_tokens": "Int64", "output_tokens": "Int64"}
        )


def _reasoning(text: str) -> str:
    return f"<details><summary>Reasoning</summary><div>{render(text)}</div></details>" if text.strip() else ""


def _data(data: Any) -> str:
    value = plain(data)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        from llm_magic.experiments.frames import Answers

        return table(Answers(value))
    return code_block(json.dumps(value, indent=2, ensure_ascii=False), "json")


def _finished(reply: Reply) -> str:
    calls = table(reply.tool_frame) if reply.tool_runs else ""
    answer = render(reply.text) if reply.data is None else _data(reply.data)
    return _reasoning(reply.reasoning) + calls + answer + notes(reply.notes) + small(reply.footer())


def _arriving(question: Question) -> str:
    draft, plan = question.reply.draft, question.dialogue.plan
    text, reasoning = draft.clean("".join(draft.text)), draft.clean("".join(draft.reasoning))
    state = draft.activity or ("Writing" if text else "Thinking" if reasoning else "Waiting")
    answer = code_block(text, "") if plan.shape and text else render(text)
    return _reasoning(reasoning) + answer + small(f"{plan.name} · {state}…")


def _has_nothing(question: Question) -> bool:
    return isinstance(question.error, Exception) and not (question.reply.text or question.reply.tool_runs)


def _content(questions: Mapping[str, Question], filled: dict[str, str], *, final: bool) -> Content:
    several = len(questions) > 1
    bodies, texts = [], [fields_line(filled)]
    for name, question in questions.items():
        reply, error = question.reply, [str(question.error)] * isinstance(question.error, Exception)
        if not question.ended and not final:
            body = _arriving(question)
        elif _has_nothing(question):
            # The cell's error says the rest. Beside other answers, each failure says its own.
            body = notes(error if several else ()) + small(
                reply.footer() if reply.cost else f"{name} · no answer"
            )
        else:
            body = _finished(reply) + notes(error if several else ())
        bodies.append(f"<div>{div('name', html.escape(name))}{body}</div>" if several else body)
        if final:
            texts += [f"{name}:"] * several + (error * several if _has_nothing(question) else [repr(reply)])
    body = div("sides", "".join(bodies)) if several else bodies[0]
    if several and final:
        comparison = Replies({name: question.reply for name, question in questions.items()}).frame
        body += table(comparison.drop(columns="answer"))
        texts.append(repr(comparison.drop(columns="answer")))
    return small(fields_line(filled)) + body, "\n".join(filter(None, texts))


@contextmanager
def watching(questions: Mapping[str, Question], filled: dict[str, str]) -> Iterator[Tick]:
    """Keeps one output up to date while the block runs, and leaves the result in it however that ends."""
    if len(questions) == 1 and is_a(shell(), "IPython.terminal.interactiveshell", "TerminalInteractiveShell"):
        yield from _typing(next(iter(questions.values())).reply)
        return
    output = Output()
    try:
        yield lambda: output.update(lambda: _content(questions, filled, final=False))
    finally:
        output.show(_content(questions, filled, final=True))


def _typing(reply: Reply) -> Iterator[Tick]:
    """A terminal cannot take back what it has printed, so it gets each new piece once."""
    typed, activity = "", ""

    def type_on(text: str) -> None:
        nonlocal typed
        new = text[len(typed) :] if text.startswith(typed) else "\n" + text
        print(printable(new), end="", flush=True)
        typed = text

    def tick() -> None:
        nonlocal activity
        draft = reply.draft
        if draft.text:
            type_on(draft.clean("".join(draft.text)))
        elif activity != (activity := draft.activity) and not typed:
            print(f"\r\x1b[K{printable(activity)}\r", end="", file=sys.stderr, flush=True)

    try:
        yield tick
    finally:
        if reply.text or reply.last:
            type_on(repr(reply) + "\n")


def _estimate(estimate: Estimate) -> Content:
    request = json.dumps(_shortened(estimate.request), indent=2, ensure_ascii=False)
    return notes([repr(estimate)]) + code_block(request, "json"), f"{estimate!r}\n{request}"


def show_estimates(estimates: list[Estimate]) -> None:
    bodies, texts = zip(*map(_estimate, estimates), strict=True)
    Output().show(("".join(bodies), "\n".join(texts)))


def as_html(value: Reply | Estimate) -> str:
    """For one that a cell ends with."""
    return page(_finished(value) if isinstance(value, Reply) else _estimate(value)[0])


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(item) for item in value]
    if isinstance(value, str) and len(value) > _LONGEST_SHOWN:
        return (
            f"{value[:_LONGEST_SHOWN]}… [{len(value) - _LONGEST_SHOWN:,} more characters; --out has them all]"
        )
    return value
