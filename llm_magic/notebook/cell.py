"""`%%llm`."""

import keyword
from typing import Annotated, Any

from msgspec import Struct

from llm_magic.core.errors import InputError
from llm_magic.core.messages import Json
from llm_magic.notebook import answer_view
from llm_magic.notebook.line import flags_of, long_name, parse, split
from llm_magic.session import fields, versions
from llm_magic.session.ask import Ask
from llm_magic.session.options import AskOptions, EachOptions, checked, describe, option
from llm_magic.session.plan import Plan
from llm_magic.session.session import current
from llm_magic.session.template import Field
from llm_magic.session.template import parse as parse_template
from llm_magic.session.values import Piece, as_text, summary


class CellOptions(Struct, frozen=True, kw_only=True):
    out: Annotated[str | None, option("The variable that gets the result.", value="VAR")] = None
    raw: Annotated[bool, option("Fill no fields.")] = False
    each: Annotated[Any, option("Ask once for each row of this table or list.", expression=True)] = None


FLAGS = flags_of(CellOptions, AskOptions, EachOptions)


class Cell:
    def __init__(self, shell: Any, line: str, text: str) -> None:
        self._variables: Json = shell.user_ns
        self._source = f"%%llm {line}".rstrip() + "\n" + text.rstrip()
        self._text = text.replace("\r\n", "\n").strip("\n")
        names, self._values = parse(split(line), FLAGS, self._variables)
        self._has_rows = "each" in self._values
        self._own = CellOptions(
            **{name: self._values.pop(name) for name in describe(CellOptions) if name in self._values}
        )
        self._names = names or ["default"]
        if len(set(names)) < len(names):
            raise InputError("A layer or model is named twice. To sample one, loop over `llm.ask`.")
        if self._own.out is not None and (
            not self._own.out.isidentifier() or keyword.iskeyword(self._own.out)
        ):
            raise InputError(f"--out takes a variable's name, not `{self._own.out}`.")
        for name in self._values.keys() - describe(EachOptions if self._has_rows else AskOptions).keys():
            flag = long_name(describe(AskOptions if self._has_rows else EachOptions)[name])
            raise InputError(f"{flag} {'does not go with' if self._has_rows else 'needs'} --each.")
        self._filled: dict[str, str] = {}
        if "system" in self._values:
            self._values["system"] = "".join(map(as_text, self._fill(self._values["system"])))
        for value in self._values.get("attach", ()):
            self._filled[f"attachment {len(self._filled) + 1}"] = summary(value)

    def _fill(self, text: str) -> list[Any]:
        """Text and values, in order."""
        if self._own.raw:
            return [text]
        items = []
        for item in fields.resolved(parse_template(text), self._variables):
            if isinstance(item, Field):
                value = fields.evaluate(item, self._variables)
                self._filled[item.expression] = summary(value)
                item = fields.formatted(item, value, self._variables)
            items.append(item)
        return items

    def _keep(self, result: Any) -> None:
        if self._own.out:
            self._variables[self._own.out] = result

    def _dry_run(self, estimates: list[Any]) -> None:
        self._keep(estimates[0] if len(estimates) == 1 else dict(zip(self._names, estimates, strict=True)))
        answer_view.show_estimates(estimates)

    def run(self) -> None:
        return self._each() if self._has_rows else self._ask()

    def _ask(self) -> None:
        options, items = checked(AskOptions, {"stream": True, **self._values}), self._fill(self._text)

        def prompt(plan: Plan) -> list[Piece]:
            return [piece for item in items for piece in plan.pieces(item)]

        call = Ask(current(), self._names, prompt, options, self._variables)
        if options.dry_run:
            return self._dry_run(call.estimates())
        questions = dict(zip(self._names, call.questions, strict=True))
        replies = answer_view.Replies({name: question.reply for name, question in questions.items()})
        try:
            with answer_view.watching(questions, self._filled) as tick:
                call.run(tick)
        finally:
            # A call that failed with nothing to show leaves the variable alone, as a failed assignment does.
            if any(q.reply.text or q.reply.tool_runs or not q.error for q in call.questions):
                self._keep(replies if len(replies) > 1 else call.questions[0].reply)
            for name, question in questions.items():
                if question.ended and not question.error:
                    reply = question.reply
                    versions.add(question.dialogue.plan, name, self._source, reply.text, None, reply.cost)
        return None

    def _each(self) -> None:
        from llm_magic.experiments.history import add_rows
        from llm_magic.notebook import rows_view
        from llm_magic.notebook.each import planned

        if self._own.raw:
            raise InputError(
                "With --raw no column is filled, so every row would ask the same. Write {{x}} for {x}."
            )
        run = planned(self._own.each, self._text, self._names, self._values, self._variables)
        if self._values.get("dry_run"):
            return self._dry_run(run.estimates())
        run.prompts.filled |= self._filled
        try:
            with rows_view.watching(run, with_rows=True) as tick:
                self._keep(run.run(tick))
        except BaseException:
            if len(run.frame()):
                self._keep(run.frame())
            raise
        return add_rows(run, self._names, self._source)


def run_cell(shell: Any, line: str, text: str) -> None:
    Cell(shell, line, text).run()
