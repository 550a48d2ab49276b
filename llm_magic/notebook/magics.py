"""Registers `%%llm` and `%llm`. It imports nothing more until one of them is used."""

from typing import Any

from IPython.core.completer import CompletionContext, SimpleMatcherResult, context_matcher
from IPython.core.magic import no_var_expand

from llm_magic.core.errors import LLMError
from llm_magic.notebook.comm import serve

_MATCHER = "llm_magic.completion"


def load_ipython_extension(shell: Any) -> None:
    @no_var_expand
    def llm(line: str, cell: str | None = None) -> Any:
        """`%%llm` sends the cell to a model. `%llm help` lists its options, and the other commands."""
        from llm_magic.notebook.cell import run_cell
        from llm_magic.notebook.commands import run_command

        try:
            return run_command(shell, line) if cell is None else run_cell(shell, line, cell)
        except (LLMError, KeyboardInterrupt) as error:
            # Where the user's own tool raised, its traceback is what they need.
            if not (isinstance(error, LLMError) and error.fatal and error.__cause__):
                _shorten(error)
            raise

    @context_matcher(identifier=_MATCHER, priority=100)  # type: ignore[untyped-decorator]
    def complete(context: CompletionContext) -> SimpleMatcherResult:
        if "%llm" not in context.full_text:
            return {"completions": []}
        from llm_magic.notebook.completion import completions

        return completions(shell, context)

    def as_html(value: Any) -> str:
        from llm_magic.notebook.answer_view import as_html

        return as_html(value)

    shell.register_magic_function(llm, "line_cell", "llm")
    matchers = shell.Completer.custom_matchers
    matchers[:] = [*(m for m in matchers if getattr(m, "matcher_identifier", None) != _MATCHER), complete]
    html = shell.display_formatter.formatters["text/html"]
    html.for_type_by_name("llm_magic.session.reply", "Reply", as_html)
    html.for_type_by_name("llm_magic.session.estimate", "Estimate", as_html)
    serve(shell)


def _shorten(error: BaseException) -> None:
    """It is still raised, so Run All stops, but IPython shows these lines in place of a traceback."""
    text = (
        "".join(c for c in str(error) if c.isprintable() or c == "\n") or "Stopped. What had arrived is kept."
    )
    vars(error)["_render_traceback_"] = lambda: [f"\x1b[31m{type(error).__name__}\x1b[0m: {text}"]
