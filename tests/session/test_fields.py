"""Prompt fields, through the magic in a plain shell."""

import json

import numpy as np
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell

import llm_magic as llm


@pytest.fixture
def sent(lab):
    shell = InteractiveShell.instance()
    shell.run_line_magic("reload_ext", "llm_magic")

    def send(text, line="", **variables):
        shell.user_ns.update({"x": "hello", "n": 3, "price": 1234.5, "color": "c", "width": 7, **variables})
        shell.run_cell_magic("llm", line, text)
        return lab.requests[-1].prompt

    yield send
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    "text",
    [
        'Tidy this: h1 { color: red } and {"k": [1]}',
        'Reply like {"a": {"b": 1}}',
        "a{color:red} p {color: red;} div {margin:0} img {width: 100%} b {opacity:.5} i {width:100%}",
        "{name: 'x', age: 3} {a: 1}",
        r"\frac{x}{y} x^{n} x_{n} \sqrt[3]{x} \sum_{n}^{x} \text{a {x}} \mathbf{x}_{n} $RMSE_{test}$",
        r"\begin{pmatrix} \{x\} \end{pmatrix}",
        "```python\nprint(f'{x}')\nd = {x}\n```",
        "~~~\nd = {{x}}\n~~~",
        "{} {0} {None} { x } {x",
        "{x goes here}",
    ],
)
def test_json_css_latex_and_code_stay_as_they_are(sent, text):
    assert sent(text) == text


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{x}, {x.upper()} {x[:2]} {n + 1}", "hello, HELLO he 4"),
        (
            "{price:,.2f} {n:03d} {x!r} {x:>7}| {x:7}| {price:.{n}f}",
            "1,234.50 003 'hello'   hello| hello  | 1234.500",
        ),
        ("{{x}} is {x}", "{x} is hello"),
        ('{"greeting": {x}}', '{"greeting": hello}'),
        ("report_{n} {x}_{n} {x}{n} ${price}", "report_3 hello_3 hello3 $1234.5"),
        ("```\n  {x}\n```\n{n}", "```\n  hello\n```\n3"),
        ("{len(x)} {sum(n * i for i in range(3))} {dict(a='}')['a']} {n != 2}", "5 9 } True"),
    ],
)
def test_fields_are_filled(sent, text, filled):
    assert sent(text) == filled


def test_filling_is_one_pass_and_raw_fills_nothing(sent):
    assert sent("{inner}", inner="{x} {{n}}") == "{x} {{n}}"
    assert sent("{x} {{n}} {nothing}", "--raw") == "{x} {{n}} {nothing}"


@pytest.mark.parametrize("field", ["{input}", "{id}", "{json}", "{f}", "{pirce:.2f}", "{len(nothing)}"])
def test_an_unknown_name_raises_before_anything_is_evaluated(sent, lab, field):
    evaluated = []
    with pytest.raises(llm.InputError, match="--raw"):
        sent("{f()} " + field, json=json, f=lambda: evaluated.append(1))
    assert not lab.requests and not evaluated


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pd.DataFrame({"a": [1, 2]}, index=pd.Index(["p", "q"], name="k")), "k,a\np,1\nq,2"),
        (pd.DataFrame({"a": [5, 6, 7]}).tail(1), ",a\n2,7"),
        (pd.DataFrame({"a": [0.1, None, 1e-7, 2.0], "b": 1}), "a,b\n0.1,1\n,1\n1e-07,1\n2.0,1"),
        (pd.Series(["w" * 300]), "value\n" + "w" * 300),
        (np.arange(2000), json.dumps(list(range(2000)))),
        (pd.Index(range(500)), json.dumps(list(range(500)))),
        (pd.DataFrame({"v": [np.arange(2000)]}), f'v\n"{list(range(2000))}"'),
        ({"é": np.float64(1.5), 2: [None, True, {"b", "a"}]}, '{"é": 1.5, "2": [null, true, ["a", "b"]]}'),
        ({"t": pd.DataFrame({"a": [1]})}, '{"t": [{"a": 1}]}'),
        (np.array(["2027-01-02"], "datetime64[D]"), '["2027-01-02"]'),
    ],
    ids=range(10),
)
def test_a_value_goes_whole(sent, value, text):
    assert sent("{value}", value=value) == text


def test_a_reply_goes_as_its_text(sent):
    assert sent("Was {earlier} right?", earlier=llm.ask("ping")) == "Was pong right?"


def test_ask_fills_nothing(lab):
    llm.ask("{x} {{y}}", {"a": 1})
    assert lab.requests[0].prompt == '{x} {{y}}\n\n{"a": 1}'


@pytest.mark.parametrize("field", ["{df.head}", "{df.groupby('a')}", "{iter(df)}"])
def test_an_object_with_nothing_to_say_is_refused(sent, field):
    with pytest.raises(llm.InputError, match="no text to send"):
        sent(field, df=pd.DataFrame({"a": range(500)}))
