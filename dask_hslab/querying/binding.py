"""From a syntax tree to checked nodes. Whatever is not listed here is refused."""

from __future__ import annotations

import ast
from functools import partial
from types import EllipsisType
from typing import TypeAlias

from ..errors import near_matches
from . import operators
from .catalog import Catalog
from .comparing import (
    ListTerm,
    Term,
    all_of,
    any_of,
    comparison,
    element,
    membership,
    negated,
    single,
    size,
    truth,
)
from .dates import refuse_bare_dates
from .nodes import RAGGED, Constant, QueryNode, constant, operation, reduction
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
_SAFE_EXPONENT = 8  # up to this, no power of a stored number is too large

_Index: TypeAlias = int | slice | list[int] | EllipsisType


def bind(expression: Expression, catalog: Catalog) -> QueryNode:
    """Return the node that gives one truth value a sample."""
    term = _Binder(expression, catalog).term(expression.parse())
    if isinstance(term, ListTerm):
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
    """Walks the syntax tree of one expression."""

    def __init__(self, expression: Expression, catalog: Catalog) -> None:
        self._expression = expression
        self._catalog = catalog

    def term(self, tree: ast.expr) -> Term:
        at = tree.col_offset
        match tree:
            case ast.Constant(value=str()):
                return constant(at, self._expression.string(tree))
            case ast.Constant(value=int() | float() as value):
                return constant(at, value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return ListTerm(at, [_item(self.term(item)) for item in items])
            case ast.Name() | ast.Attribute():
                return self._dotted(tree)
            case ast.Subscript(value=subject, slice=key):
                keys = key.elts if isinstance(key, ast.Tuple) else [key]
                return _indexed(self.term(subject), tuple(map(self._index, keys)), key.col_offset)
            case ast.Call(func=ast.Attribute(value=subject, attr="contains"), args=[needle], keywords=[]):
                haystack = self.term(subject)
                return membership(self.term(needle), haystack)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return negated(self.term(operand))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _signed("-", self.term(operand), at)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return _signed("+", self.term(operand), at)
            case ast.UnaryOp(op=sign):
                raise _refusal(sign, at)
            case ast.BinOp(left=left, op=sign, right=right):
                return _arithmetic(self._symbol(sign, left), self.term(left), self.term(right))
            case ast.BoolOp(op=ast.And(), values=terms):
                return all_of(list(map(self.term, terms)), at)
            case ast.BoolOp(op=ast.Or(), values=terms):
                return any_of(list(map(self.term, terms)))
            case ast.Compare(left=left, ops=signs, comparators=others):
                symbols = list(map(self._symbol, signs, [left, *others]))
                sides = list(map(self.term, [left, *others]))
                if any(isinstance(side, QueryNode) and side.clock for side in sides):
                    refuse_bare_dates(tree)
                return all_of(list(map(comparison, symbols, sides, sides[1:])), at)
        raise Mistake(at, _why_refused(tree))

    def _symbol(self, sign: ast.AST, left: ast.expr) -> str:
        """Return how an operator is written. It has no position of its own, but follows `left`."""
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
            term = self.term(tree)
            used = 0
        for name, at in names[used:]:
            term = _attribute(term, name, at)
        return term

    def _index(self, tree: ast.expr) -> _Index:
        """Return the index for one axis of a sample."""
        if isinstance(tree, ast.Constant) and tree.value is ...:
            return ...
        if isinstance(tree, ast.Slice):
            key = slice(
                self._slice_part(tree.lower), self._slice_part(tree.upper), self._slice_part(tree.step)
            )
            if key.step == 0:
                raise Mistake(tree.col_offset, "the step of a slice cannot be zero")
            return key
        term = self.term(tree)
        if isinstance(term, ListTerm):
            return [_integer(item) for item in term.items]
        return _integer(term)

    def _slice_part(self, tree: ast.expr | None) -> int | None:
        if tree is None:
            return None
        return _integer(self.term(tree))


def _why_refused(tree: ast.expr) -> str:
    match tree:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _ATTRIBUTES:
            return f"the only call is .contains(value); write x.{name}, without parentheses"
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _SYNONYMS:
            return f"the only call is .contains(value); for {name}, write x.{_SYNONYMS[name]}"
        case ast.Call():
            return "the only call is .contains(value)"
        case ast.Constant(value=bytes()):
            return "a bytes literal is not part of the query language"
        case ast.Constant(value=value):
            return f"{value!r} is not part of the query language"
    return f"this construct ({type(tree).__name__}) is not part of the query language"


def _refusal(sign: ast.AST, at: int) -> Mistake:
    problem = "this operator is not part of the query language"
    if type(sign) in _INSTEAD:
        problem += f"; use {_INSTEAD[type(sign)]}"
    return Mistake(at, problem)


def _item(term: Term) -> QueryNode:
    if isinstance(term, ListTerm) or term.shape:
        raise Mistake(term.at, "the items of a list are single values")
    return term


def _integer(term: Term) -> int:
    if not isinstance(term, Constant) or type(term.value) is not int:
        raise Mistake(term.at, "an index is made of whole numbers that are the same for all samples")
    return term.value


def _number(term: Term) -> QueryNode:
    node = single(term)
    if node.kind == "text":
        raise Mistake(node.at, f"numbers are needed here, not {node.describe()}")
    return node


def _signed(symbol: str, term: Term, at: int) -> QueryNode:
    node = _number(term)
    function = partial(operators.calculate, symbol)
    return operation(function, "number", constant(at, 0), node, precision=node.precision)


def _arithmetic(symbol: str, left: Term, right: Term) -> QueryNode:
    left = _number(left)
    right = _number(right)
    is_small = isinstance(right, Constant) and right.value <= _SAFE_EXPONENT
    may_fail = symbol == "**" and not is_small
    return operation(partial(operators.calculate, symbol), "number", left, right, may_fail=may_fail)


def _attribute(term: Term, name: str, at: int) -> Term:
    if name == "contains":
        raise Mistake(at, "contains takes one value: .contains(value)")
    if name not in _ATTRIBUTES:
        if name in _SYNONYMS:
            advice = f"; use .{_SYNONYMS[name]}"
        else:
            advice = near_matches(name, (*_ATTRIBUTES, "contains"))
        raise Mistake(at, f"a sample has no attribute {name!r}{advice}")
    if name in _REDUCTIONS:
        return reduction(name, _number(term))
    node = single(term)
    if name == "size":
        return size(node)
    lengths = []
    for length in node.shape:
        if length is None:
            lengths.append(size(node))
        else:
            lengths.append(constant(node.at, length, from_shape=True))
    return ListTerm(node.at, lengths)


def _indexed(term: Term, key: tuple[_Index, ...], at: int) -> Term:
    try:
        if isinstance(term, ListTerm):
            if len(key) != 1 or not isinstance(key[0], int | slice):
                raise IndexError("a list takes one integer or slice")
            found = term.items[key[0]]
            if isinstance(found, QueryNode):
                return found
            return ListTerm(term.at, found)
        if not term.shape:
            raise IndexError(f"{term.describe()} cannot be indexed; an index counts within one sample")
        if term.shape[-1] is not None:
            return term.indexed(key)
        return _indexed_sequence(term, key)
    except IndexError as error:
        raise Mistake(at, str(error), BadIndexError) from None


def _indexed_sequence(node: QueryNode, key: tuple[_Index, ...]) -> QueryNode:
    """Index a sample whose last axis varies in length. The axes before it go into the hyperslab."""
    rank = len(node.shape)
    place = key.index(...) if ... in key else len(key)
    unnamed = rank - len(key) + key.count(...)
    items = list(key)
    items[place : place + 1] = [slice(None)] * unnamed
    if len(items) != rank or ... in items:
        raise IndexError(f"too many indices for {rank} axes")
    *fixed, last = items
    if fixed:
        node = node.indexed(tuple(fixed))
    if last == slice(None):
        return node
    if node.shape != RAGGED or not isinstance(last, int | slice):
        raise IndexError("one sequence of variable length can be indexed, by an integer or a slice")
    return element(node, last)
