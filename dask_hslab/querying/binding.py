"""From a syntax tree to checked nodes. Whatever is not listed here is refused."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

from ..errors import near_matches
from . import operators
from .catalog import Catalog
from .comparing import Listed, Term, comparison, element, junction, membership, negated, single, size, truth
from .dates import refuse_bare_dates
from .nodes import RAGGED, Constant, Node, constant, operation, reduction
from .parsing import BadIndexError, Expression, Mistake

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_INSTEAD: dict[type[ast.AST], str] = {
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Invert: "not",
    ast.BitXor: "** or !=",
    ast.Is: "==",
    ast.IsNot: "!=",
}
_REDUCTIONS = ("min", "max", "mean", "sum")
_ATTRIBUTES = (*_REDUCTIONS, "size", "shape")
_SYNONYMS = {"len": "size", "any": "max", "all": "min"}
_SAFE_EXPONENT = 8


def bind(expression: Expression, catalog: Catalog) -> Node:
    """Return the node that gives one truth value a sample."""
    term = _Binder(expression, catalog).term(expression.parse())
    if isinstance(term, Listed):
        raise Mistake(term.at, "the result must be one truth value a sample, and it is a list")
    if single(term).kind != "truth" or truth(term).shape:
        advice = "reduce them, as with .max or .mean" if term.shape else "compare it"
        raise Mistake(
            term.at, f"the result must be one truth value a sample, not {term.describe()}; {advice}"
        )
    if not catalog.columns:
        raise Mistake(term.at, "the expression names no dataset, so there are no samples")
    catalog.check_placeholders()
    return truth(term)


class _Binder:
    def __init__(self, expression: Expression, catalog: Catalog) -> None:
        self._expression, self._catalog = expression, catalog

    def term(self, tree: ast.expr) -> Term:
        at = tree.col_offset
        match tree:
            case ast.Constant(value=str()):
                return constant(at, self._expression.string(tree))
            case ast.Constant(value=int() | float() as value):
                return constant(at, value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Listed(at, [_item(self.term(item)) for item in items])
            case ast.Name() | ast.Attribute():
                return self._dotted(tree)
            case ast.Subscript(value=subject, slice=key):
                keys = key.elts if isinstance(key, ast.Tuple) else [key]
                return _indexed(self.term(subject), tuple(map(self._index, keys)), key.col_offset)
            case ast.Call(func=ast.Attribute(value=subject, attr="contains"), args=[needle], keywords=[]):
                haystack = self.term(subject)
                return membership(self.term(needle), haystack)
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _ATTRIBUTES:
                raise Mistake(at, f"the only call is .contains(value); write x.{name}, without parentheses")
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _SYNONYMS:
                raise Mistake(at, f"the only call is .contains(value); for {name}, write x.{_SYNONYMS[name]}")
            case ast.Call():
                raise Mistake(at, "the only call is .contains(value)")
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return negated(self.term(operand))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                node, symbol = _number(self.term(operand)), "-" if isinstance(sign, ast.USub) else "+"
                function = partial(operators.calculate, symbol)
                return operation(function, "number", constant(at, 0), node, precision=node.precision)
            case ast.UnaryOp(op=sign):
                raise _refusal(sign, at)
            case ast.BinOp(left=left, op=sign, right=right):
                return _arithmetic(self._symbol(sign, left), self.term(left), self.term(right))
            case ast.BoolOp(op=sign, values=terms):
                return junction(isinstance(sign, ast.And), list(map(self.term, terms)), at)
            case ast.Compare(left=left, ops=signs, comparators=others):
                symbols = list(map(self._symbol, signs, [left, *others]))
                sides = list(map(self.term, [left, *others]))
                if any(isinstance(side, Node) and side.clock for side in sides):
                    refuse_bare_dates(tree)
                return junction(True, list(map(comparison, symbols, sides, sides[1:])), at)
        what = (
            repr(tree.value) if isinstance(tree, ast.Constant) else f"this construct ({type(tree).__name__})"
        )
        if isinstance(tree, ast.Constant) and isinstance(tree.value, bytes):
            what = "a bytes literal"
        raise Mistake(at, f"{what} is not part of the query language")

    def _symbol(self, sign: ast.AST, left: ast.expr) -> str:
        if type(sign) not in _SYMBOLS:
            rest = self._expression.text[left.end_col_offset :].lstrip(" \t\r\n)`")
            raise _refusal(sign, len(self._expression.text) - len(rest))
        return _SYMBOLS[type(sign)]

    def _dotted(self, tree: ast.expr) -> Term:
        """Read dots as groups and fields while there are such, so that `meta.size` may be a dataset."""
        names = []
        while isinstance(tree, ast.Attribute):
            names.append(self._expression.name(tree))
            tree = tree.value
        names.reverse()
        term: Term
        if isinstance(tree, ast.Name):
            names.insert(0, self._expression.name(tree))
            term, used = self._catalog.find(names)
        else:
            term, used = self.term(tree), 0
        for name, at in names[used:]:
            term = _attribute(term, name, at)
        return term

    def _index(self, tree: ast.expr) -> Any:
        if isinstance(tree, ast.Constant) and tree.value is ...:
            return ...
        if isinstance(tree, ast.Slice):
            parts = (tree.lower, tree.upper, tree.step)
            key = slice(*(None if part is None else _integer(self.term(part)) for part in parts))
            if key.step == 0:
                raise Mistake(tree.col_offset, "the step of a slice cannot be zero")
            return key
        term = self.term(tree)
        return list(map(_integer, term.items)) if isinstance(term, Listed) else _integer(term)


def _refusal(sign: ast.AST, at: int) -> Mistake:
    advice = f"; use {_INSTEAD[type(sign)]}" if type(sign) in _INSTEAD else ""
    return Mistake(at, f"this operator is not part of the query language{advice}")


def _item(term: Term) -> Node:
    if isinstance(term, Listed) or term.shape:
        raise Mistake(term.at, "the items of a list are single values")
    return term


def _integer(term: Term) -> int:
    if not isinstance(term, Constant) or type(term.value) is not int:
        raise Mistake(term.at, "an index is made of whole numbers that are the same for all samples")
    return term.value


def _number(term: Term) -> Node:
    node = single(term)
    if node.kind == "text":
        raise Mistake(node.at, f"numbers are needed here, not {node.describe()}")
    return node


def _arithmetic(symbol: str, left: Term, right: Term) -> Node:
    left, right = _number(left), _number(right)
    may_fail = symbol == "**" and not (isinstance(right, Constant) and right.value <= _SAFE_EXPONENT)
    return operation(partial(operators.calculate, symbol), "number", left, right, may_fail=may_fail)


def _attribute(term: Term, name: str, at: int) -> Term:
    if name == "contains":
        raise Mistake(at, "contains takes one value: .contains(value)")
    if name not in _ATTRIBUTES:
        known = (*_ATTRIBUTES, "contains")
        advice = f"; use .{_SYNONYMS[name]}" if name in _SYNONYMS else near_matches(name, known)
        raise Mistake(at, f"a sample has no attribute {name!r}{advice}")
    if name in _REDUCTIONS:
        return reduction(name, _number(term))
    node = single(term)
    if name == "size":
        return size(node)
    return Listed(
        node.at, [size(node) if n is None else constant(node.at, n, from_shape=True) for n in node.shape]
    )


def _indexed(term: Term, key: tuple[Any, ...], at: int) -> Term:
    try:
        if isinstance(term, Listed):
            if len(key) != 1 or not isinstance(key[0], int | slice):
                raise IndexError("a list takes one integer or slice")
            found = term.items[key[0]]
            return found if isinstance(found, Node) else Listed(term.at, found)
        if not term.shape:
            raise IndexError(f"{term.describe()} cannot be indexed; an index counts within one sample")
        if term.shape[-1] is not None:
            return term.indexed(key)
        return _indexed_sequence(term, key)
    except IndexError as error:
        raise Mistake(at, str(error), BadIndexError) from None


def _indexed_sequence(node: Node, key: tuple[Any, ...]) -> Node:
    """Index a sample whose last axis varies in length. The axes before it go into the hyperslab."""
    fixed = len(node.shape) - 1
    spare = [slice(None)] * (fixed + 1 - len(key) + key.count(...))
    place = key.index(...) if ... in key else len(key)
    key = (*key[:place], *spare, *key[place + 1 :])
    if len(key) != fixed + 1 or ... in key:
        raise IndexError(f"too many indices for {fixed + 1} axes")
    node = node.indexed(key[:fixed]) if fixed else node
    if key[-1] == slice(None):
        return node
    if node.shape != RAGGED or isinstance(key[-1], list):
        raise IndexError("one sequence of variable length can be indexed, by an integer or a slice")
    return element(node, key[-1])
