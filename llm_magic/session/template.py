"""Finds the `{fields}` in a prompt, and leaves JSON, CSS, LaTeX and code alone."""

import ast
import keyword
import re
import warnings

from msgspec import Struct

MAX_NESTING = 32


class Field(Struct, frozen=True):
    source: str  # as typed, with its braces
    expression: str
    tree: ast.Expression | None  # None for a `quoted` column name
    conversion: str = ""
    spec: str = ""

    @property
    def is_name(self) -> bool:
        return self.tree is None or isinstance(self.tree.body, ast.Name)

    @property
    def may_be_css(self) -> bool:
        """`{margin:0}` and `{name:20}` look alike. Such a field is filled only where its name exists."""
        return bool(self.spec) and self.is_name and not _SURELY_A_FORMAT.fullmatch(self.spec)


Template = list[str | Field]

_FENCE = re.compile(r"[ \t]*(`{3,}(?!.*`)|~{3,})(.*)")
_START = re.compile(r"\{(?:`([^`\n]+)`|([^\W\d]\w*))")
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|!=|[()\[\]{}:!]""")
_ENDING = re.compile(r"(?:!([rsa]))?(?::((?:[^{}]|\{\w+\})*))?\}")
_FORMAT = re.compile(r"(?:.?[<>=^])?[-+]?z?#?\d*[,_]?(?:\.\d+)?[bcdeEfFgGnosxX%]?")
_SURELY_A_FORMAT = re.compile(
    r"(?:.?[<>^])?[-+ ]?\d*(?:[,_]?\.\d+[eEfFgG%]|,d?|\d[dfs])|.?[<>^]\d+|.*%[A-Za-z].*|.*\{.*"
)
_CSS_VALUE = re.compile(r"0|\d+%")
# What a LaTeX argument follows: a command (`\n` and `\t` are not ones), `^`, or a subscripted symbol.
_LATEX = re.compile(
    r"(?:\\(?![nt]\Z)[A-Za-z]+\*?(?:\[[^\]]*\])?|\^|(?:\\[A-Za-z]+|(?<![A-Za-z0-9_])[A-Za-z]|[)|])_)\Z"
)
_BRACE = re.compile(r"[{}]")


def parse(text: str) -> Template:
    template: Template = []
    fence = ""
    for line in re.findall(r".*\n|.+", text):
        marker = _FENCE.match(line)
        if marker and not fence:
            fence = marker[1]
        elif marker and marker[1].startswith(fence) and not marker[2].strip():
            fence = ""
        items = _parse_line(line) if "{" in line else [line]
        # In a code block, only a field that stands alone on its line.
        if fence and len([item for item in items if isinstance(item, Field) or item.strip()]) != 1:
            items = [line]
        template += items
    return _joined(template)


def _joined(template: Template) -> Template:
    joined: Template = []
    run: list[str] = []
    for item in template:
        if isinstance(item, str):
            run.append(item)
        else:
            joined += ["".join(run), item]
            run = []
    return [item for item in (*joined, "".join(run)) if item]


def _parse_line(line: str) -> Template:
    items: Template = []
    done = position = 0
    latex_end = 0
    while (start := line.find("{", position)) >= 0:
        position = start + 1
        continues_latex = latex_end > 0 and start - latex_end < 2 and line[latex_end:start] in ("", "_")
        if continues_latex or _is_latex(line, start, done):
            position = latex_end = _group_end(line, start)
        elif (inner := _field(line, start + 1)) and line.startswith("}", start + 1 + len(inner.source)):
            items += [line[done:start], inner.source]
            done = position = start + len(inner.source) + 2
        elif field := _field(line, start):
            items += [line[done:start], field]
            done = position = start + len(field.source)
    return [*items, line[done:]]


def _is_latex(line: str, start: int, done: int) -> bool:
    before = line[max(done, start - 64) : start]
    if before[-1:] in ("", " "):
        return False
    # Inside `$…$`, any subscript is maths: `$RMSE_{test}$`.
    if before[-1] == "_" and re.search(r"\$[^\s$\d{][^$]*\Z", before) and "$" in line[start : start + 200]:
        return True
    return _LATEX.search(before) is not None


def _group_end(line: str, start: int) -> int:
    depth = 0
    for brace in _BRACE.finditer(line, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(line)


def _field(line: str, start: int) -> Field | None:
    opening = _START.match(line, start)
    if opening is None or keyword.iskeyword(opening[2] or ""):
        return None
    end = opening.end() if opening[1] else _expression_end(line, opening.end())
    ending = _ENDING.match(line, end) if end else None
    if ending is None:
        return None
    spec = ending[2]
    if spec is not None and not _SURELY_A_FORMAT.fullmatch(spec):
        after_selector = line[start - 1 : start].isalnum()
        if not spec or after_selector or _CSS_VALUE.fullmatch(spec) or not _FORMAT.fullmatch(spec):
            return None
    expression, tree = opening[1], None
    if expression is None:
        expression = line[start + 1 : end].rstrip()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(expression, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return Field(line[start : ending.end()], expression, tree, ending[1] or "", spec or "")


def _expression_end(line: str, position: int) -> int:
    """Where the expression stops: a `}`, `:` or `!` outside brackets and strings. 0 if it never does."""
    depth = 0
    for token in _TOKEN.finditer(line, position):
        if token[0] in "([{":
            depth += 1
            if depth > MAX_NESTING:
                break
        elif depth == 0 and token[0] in ("}", ":", "!", ")", "]"):
            return token.start()
        elif token[0] in ")]}":
            depth -= 1
    return 0


def names_in(field: Field) -> list[str]:
    """The variables that a field reads."""
    if field.tree is None:
        return [field.expression]
    nodes = list(ast.walk(field.tree))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and n.id not in bound))
