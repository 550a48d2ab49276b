"""A model's text stays text."""

from html.parser import HTMLParser

import pytest

import llm_magic as llm
from llm_magic.notebook.answer_view import as_html
from tests.standin import Answer


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source.partition("</style>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def shown(lab):
    def show(text, **answer):
        lab.queue(Answer(text, **answer))
        return Page(as_html(llm.ask("x")))

    return show


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script><img src=x onerror=alert(1)>",
        "![](http://127.0.0.1:9/?q=secret)",
        "[click](javascript:alert(1))",
        '```"><script>\n</pre><script>alert(1)</script>\n```',
        r"$\text{<script>alert(1)</script>}$ $\href{javascript:alert(1)}{x}$ $\style{background:url(x)}{y}$",
        r"$$\text{&lt;img src=x&gt;}$$ (label)",
    ],
)
def test_nothing_runs_and_nothing_is_fetched(shown, text):
    page = shown(text, reasoning=text)
    assert not {"script", "img", "iframe", "style"} & set(page.tags)
    assert not [pair for pair in page.attributes if pair[0] == "src" or pair[0].startswith("on")]
    assert {value for name, value in page.attributes if name == "style"} <= {"display:none"}
    assert not [value for name, value in page.attributes if name == "href" and not value.startswith("http")]


def test_prices_stay_prices_and_maths_is_typeset(shown):
    page = shown("Tea is $3 and cake is $7. From $5-$10. `$x$`")
    assert "Tea is $3 and cake is $7. From $5-$10. $x$" in page.text and "math" not in page.tags
    assert shown("$x^2$, \\(y\\) and\n\n$$\\frac{a}{b}$$\n\n\\[z\\]").tags.count("math") == 4


def test_code_is_highlighted_and_reasoning_folds(shown):
    page = shown("```python\ndef f(): return 1 < 2\n```", reasoning="hm")
    assert ("class", "k") in page.attributes and "def f(): return 1 < 2" in page.text
    assert "details" in page.tags
