"""From the text of an expression to its syntax tree, and from a position in it to a message."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..errors import printable

LONGEST = 100_000
DEEPEST = 100
TOO_DEEP = f"the expression is nested over {DEEPEST} deep"
QUOTE_THE_DATE = "this looks like a date, which goes in quotes, as in '2020-10-12'"
_CONTEXT = 50  # characters shown on each side of a mistake
_LONGEST_PROBLEM = 600

_PIECES = re.compile(
    r"""
      (?P<string>(?P<quote>'{3}|"{3})(?:\\.|[^\\])*?(?P=quote)|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*")
    | (?P<name>`(?:``|[^`])+`)
    | (?P<keyword>\b(?:as|assert|async|await|break|class|continue|def|del|elif|except|finally|from|global
        |import|lambda|nonlocal|pass|raise|return|try|while|with|yield)\b)
    | (?P<blank>\#[^\r\n]*|\\\r?\n|\s)
    | (?P<opening>[(\[{])
    | (?P<closing>[)\]}])
    | (?P<unclosed>[`'"])
    | (?P<foreign>[^ -~])
    """,
    re.VERBOSE | re.DOTALL,
)
# What is typed from habit of SQL or C, and how it is written here.
_HABITS = {"=": "==", "<>": "!=", "&": "and", "|": "or", "!": "not", "AND": "and", "OR": "or", "IN": "in"}
_BARE_DATE = re.compile(r"(?<![\w.])(?:\d{4}([-/])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d{4}|\d{4}-0\d)(?![\d.])")
_TOKEN = re.compile(r"\w+|<>|\S")


class UnknownNameError(KeyError, ValueError):
    """An expression names a dataset, field or class that does not exist."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError's own is a repr, on one line


class BadIndexError(IndexError, ValueError):
    """An index does not fit a sample."""


class Mistake(Exception):
    """A problem at character `at`. Users see it as `kind`, once `Expression.explaining` has placed it."""

    def __init__(self, at: int, problem: str, kind: type[ValueError] = ValueError) -> None:
        self.at = at
        self.problem = problem
        self.kind = kind


@dataclass(frozen=True, slots=True)
class Expression:
    """What the user typed."""

    text: str
    subject: str  # names the files, for people

    def parse(self) -> ast.expr:
        """Return the tree. Its column offsets index `text`; `name` and `string` give what its leaves say."""
        if len(self.text) > LONGEST:
            raise Mistake(LONGEST, f"the expression is over {LONGEST:,} characters long")
        outline = _outline(self.text)
        if not outline.strip():
            raise Mistake(0, "the expression is empty")
        if date := _BARE_DATE.search(outline):
            raise Mistake(date.start(), f"{QUOTE_THE_DATE}; to calculate, put spaces round the operators")
        indent = len(outline) - len(outline.lstrip())
        try:
            tree = ast.parse(outline.strip(), mode="eval").body
        except SyntaxError as error:
            at = indent + error.offset - 1 if error.offset else len(outline.rstrip())
            raise Mistake(at, f"syntax error: {error.msg}{_advice(outline[at:])}") from None
        except (RecursionError, MemoryError):
            raise Mistake(indent, TOO_DEEP) from None
        _shift_and_check_depth(tree, indent)
        return tree

    def name(self, node: ast.Name | ast.Attribute) -> tuple[str, int]:
        """Return the last name in `node` as it was typed, and its position."""
        outlined = node.id if isinstance(node, ast.Name) else node.attr
        start = _end(node) - len(outlined)
        return self.text[start : _end(node)].replace("``", "`"), start

    def string(self, node: ast.Constant) -> str:
        """Return the value of a string literal, which the outline has blanked."""
        try:
            literal = ast.parse(f"({self.text[node.col_offset : _end(node)]})", mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise Mistake(node.col_offset, f"syntax error: {getattr(error, 'msg', error)}") from None
        assert isinstance(literal, ast.Constant)
        return str(literal.value)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a `Mistake` into the error that users catch."""
        try:
            yield
        except Mistake as mistake:
            problem = mistake.problem
            if len(problem) > _LONGEST_PROBLEM:
                problem = f"{problem[: _LONGEST_PROBLEM // 2]}...{problem[-_LONGEST_PROBLEM // 2 :]}"
            place, pointer = self._locate(mistake.at)
            # The first line is whole by itself, for logs and commands that show no more.
            raise mistake.kind(
                f"query of {self.subject}, at {place}: {printable(problem)}\n{pointer}"
            ) from None

    def _locate(self, at: int) -> tuple[str, str]:
        """Return a position in words, and its line with a caret below."""
        lines = self.text[:at].split("\n")
        before = lines[-1]
        after = self.text[at:].partition("\n")[0].rstrip()
        place = f"column {len(before) + 1}"
        if "\n" in self.text:
            place = f"line {len(lines)}, {place}"
        if len(before) > _CONTEXT:
            before = f"...{before[-_CONTEXT:]}"
        if len(after) > _CONTEXT:
            after = f"{after[:_CONTEXT]}..."
        before = printable(before)
        padding = " " * _width_on_screen(before)
        return place, f"    {before}{printable(after)}\n    {padding}^"


def _width_on_screen(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    combining = sum(unicodedata.combining(character) != 0 for character in text)
    return len(text) + wide - combining


def _shift_and_check_depth(tree: ast.expr, indent: int) -> None:
    """Add the blanks that were stripped to each position. This does not recurse, as a tree may be deep."""
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, ast.expr):
            node.col_offset += indent
            node.end_col_offset = _end(node) + indent
            if depth > DEEPEST:
                raise Mistake(node.col_offset, TOO_DEEP)
        for child in ast.iter_child_nodes(node):
            pending.append((child, depth + 1))


def _end(node: ast.expr) -> int:
    return node.end_col_offset or 0


def _advice(rest: str) -> str:
    """Return the end of the message for a syntax error at the start of `rest`."""
    match = _TOKEN.match(rest)
    if match is None:
        return ""
    token = match[0]
    if token in _HABITS and not rest.startswith(("==", "!=")):
        return f"; use {_HABITS[token]}"
    if token.isidentifier() or token.isalnum():
        return "; a name that is not an identifier goes in backticks"
    return ""


def _outline(text: str) -> str:
    """Return one line of ASCII with the length and the structure of `text`.

    Python counts columns in bytes, knows no backticks, and would normalise a name such as µ to another.
    """
    depth = 0

    def outline(match: re.Match[str]) -> str:
        nonlocal depth
        piece = match[0]
        kind = match.lastgroup
        inside = "_" * (len(piece) - 2)
        if kind == "string":
            return f"'{inside}'" if inside else piece  # '' before a quote would open a long string
        if kind == "name":
            return f" {inside} "
        if kind == "keyword":  # of no use in a query, so free to name a dataset
            return "_" * len(piece)
        if kind == "blank":
            return " " * len(piece)
        if kind == "foreign" and f"_{piece}".isidentifier():
            return "_"
        if kind == "foreign":
            raise Mistake(match.start(), f"syntax error: {piece!r} is not allowed here")
        if kind == "unclosed":
            raise Mistake(match.start(), f"syntax error: {piece!r} opens no complete string or name")
        depth += 1 if kind == "opening" else -1
        if depth > DEEPEST:
            raise Mistake(match.start(), TOO_DEEP)
        return piece

    return _PIECES.sub(outline, text)
