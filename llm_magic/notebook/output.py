"""One output of a cell that changes in place, and the small pieces of HTML that outputs share."""

import functools
import html
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from IPython.display import DisplayHandle

from llm_magic.session.scope import shell

# Jupyter's server drops output past 1 MB a second.
_BYTES_A_SECOND = 300_000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Content = tuple[str, str]  # HTML, and plain text


@functools.cache
def _style() -> str:
    return Path(__file__).with_name("style.css").read_text(encoding="utf-8").replace("\n", "")


def page(body: str) -> str:
    """The two MathJax classes keep a pair of dollar signs from being typeset."""
    return f'<div class="llm-magic tex2jax_ignore mathjax_ignore"><style>{_style()}</style>{body}</div>'


def div(kind: str, body: str) -> str:
    return f'<div class="llm-magic-{kind}">{body}</div>' if body else ""


# These two use elements that still stand apart from the answer where an untrusted notebook drops our styles.
def small(text: str) -> str:
    return div("small", text and f"<small>{html.escape(text)}</small>")


def notes(texts: Iterable[str]) -> str:
    marked = (re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text)) for text in texts)
    return "".join(f'<blockquote class="llm-magic-note">{text}</blockquote>' for text in marked)


def table(frame: Any) -> str:
    return div("scroll", frame._repr_html_() or f"<pre>{html.escape(repr(frame))}</pre>")


def fields_line(filled: dict[str, str]) -> str:
    return "Filled: " + ", ".join(f"{name} ({about})" for name, about in filled.items()) if filled else ""


def printable(text: str) -> str:
    """A terminal obeys escape codes, so a model's text goes without them."""
    return _CONTROLS.sub("", text)


def is_live() -> bool:
    """Only a kernel's front end can change an output that it has shown."""
    return hasattr(shell(), "kernel")


class Output:
    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None
        self._next_update = 0.0
        self._shown: Content | None = None

    def update(self, render: Callable[[], Content]) -> None:
        """Show a passing state, as often as its size and the time that it takes to render allow."""
        started = time.monotonic()
        if started >= self._next_update and is_live():
            content = render()
            self.show(content)
            now = time.monotonic()
            self._next_update = now + max(4 * (now - started), sum(map(len, content)) / _BYTES_A_SECOND)

    def show(self, content: Content) -> None:
        if content == self._shown:
            return
        self._shown = content
        bundle = {"text/html": page(content[0]), "text/plain": printable(content[1])}
        if self._handle is None:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)
        else:
            self._handle.update(bundle, raw=True)
