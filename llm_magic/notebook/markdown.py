"""A model's Markdown as HTML that runs nothing and fetches nothing."""

import functools
import html
import re
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.texmath import texmath_plugin

# Longer text is shown as it is, since parsing it would hold up the cell.
MAX_MARKDOWN = 200_000
_MAX_FORMULA = 5_000
# Pandoc's rule, under which "$3 and $7" is two prices. Nor does a formula reach into a code span.
_DOLLARS = re.compile(r"\$\$([^$`]+)\$\$|\$(?!\s)((?:\\.|[^$`\\\n])++)(?<!\s)\$(?!\d)")
# Only what lays a formula out. `href` and `style` could reach the network.
_MATH_ATTRIBUTES = frozenset(
    [
        "accent",
        "columnalign",
        "display",
        "displaystyle",
        "fence",
        "form",
        "linethickness",
        "lspace",
        "mathvariant",
        "maxsize",
        "minsize",
        "movablelimits",
        "rspace",
        "stretchy",
        "width",
    ]
)


def render(text: str) -> str:
    return code_block(text, "") if len(text) > MAX_MARKDOWN else str(_parser().render(text))


@functools.lru_cache(maxsize=64)  # a stream renders its finished blocks again and again
def code_block(code: str, language: str) -> str:
    body = html.escape(code)
    if language and len(code) <= MAX_MARKDOWN:
        from pygments import highlight
        from pygments.formatters.html import HtmlFormatter
        from pygments.lexers import get_lexer_by_name
        from pygments.util import ClassNotFound

        try:
            body = highlight(code, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))
        except ClassNotFound:
            language = ""
    named = f' class="language-{html.escape(language)}"' if language else ""
    return f'<pre class="llm-magic-code"><code{named}>{body}</code></pre>'


@functools.lru_cache(maxsize=256)
def _formula(latex: str, display: str) -> str:
    """MathML, which browsers draw themselves. MathJax would also obey `\\href` and `\\require`."""
    from latex2mathml.converter import convert_to_element

    source = html.escape(latex)
    if len(latex) <= _MAX_FORMULA:
        try:
            drawn = _written(convert_to_element(latex, display=display))
            # An untrusted notebook loses MathML's tags, so x^2 would read "x2". It loses our styles too,
            # which swap these two, so there the source shows instead.
            return (
                f'<span class="llm-magic-formula" style="display:none">{drawn}</span>'
                f'<code class="llm-magic-source">{source}</code>'
            )
        except Exception:  # it has no common error class, and half a formula is normal in a stream
            pass
    return f"<code>{source}</code>"


def _written(node: Element) -> str:
    tag = node.tag if node.tag.isalpha() and node.tag.startswith("m") else "mrow"
    attributes = "".join(f' {k}="{html.escape(v)}"' for k, v in node.attrib.items() if k in _MATH_ATTRIBUTES)
    # Its symbols come as character references, mixed with the model's own text.
    text = html.escape(html.unescape(node.text or ""))
    return f"<{tag}{attributes}>{text}{''.join(map(_written, node))}</{tag}>"


def _inline_maths(state: StateInline, silent: bool) -> bool:
    found = _DOLLARS.match(state.src, state.pos, state.posMax)
    if found and not silent:
        state.push("math_inline_double" if found[1] else "math_inline", "math", 0).content = (
            found[1] or found[2]
        )
    if found:
        state.pos = found.end()
    return found is not None


@functools.cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.enable(["table", "strikethrough"]).disable("image")
    parser.use(dollarmath_plugin, allow_labels=False)
    parser.inline.ruler.at("math_inline", _inline_maths)
    parser.use(texmath_plugin, delimiters="brackets")

    def code(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        return code_block(tokens[index].content, "".join(tokens[index].info.lower().split()[:1]))

    def maths(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        return _formula(
            tokens[index].content.strip(), "inline" if tokens[index].type == "math_inline" else "block"
        )

    def link(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
        tokens[index].attrs |= {"rel": "noopener noreferrer", "target": "_blank"}
        return str(renderer.renderToken(tokens, index, *rest))

    rules = {"fence": code, "code_block": code, "link_open": link}
    maths_tokens = ("math_inline", "math_inline_double", "math_single", "math_block", "math_block_eqno")
    for name, rule in (rules | dict.fromkeys(maths_tokens, maths)).items():
        parser.add_render_rule(name, rule)
    return parser
