"""What comparisons, `in` and logic mean for each kind of operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ..cf.instants import read_instant
from ..errors import near_matches
from . import operators, vectors
from .dates import period_of
from .nodes import RAGGED, Constant, Node, constant, operation, reduction
from .parsing import Mistake, UnknownNameError


class Listed(NamedTuple):
    """A list or tuple in the expression, or a `.shape`."""

    at: int
    items: Sequence[Node]


Term: TypeAlias = Node | Listed

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def single(term: Term) -> Node:
    """Refuse what no operator takes."""
    if isinstance(term, Listed):
        raise Mistake(term.at, "a list can only be indexed, compared with == or !=, or follow in")
    if len(term.shape) > 1 and None in term.shape:
        raise Mistake(term.at, "each sample holds several sequences of variable length; index one of them")
    return term


def truth(term: Term) -> Node:
    node = single(term)
    if node.kind != "truth":
        raise Mistake(node.at, f"a truth value is needed, and this is {node.describe()}; compare it")
    return reduction("any", node) if set(node.shape) == {1} else node


def negated(term: Term) -> Node:
    return operation(operators.negation, "truth", truth(term))


def junction(every: bool, terms: Sequence[Term], at: int) -> Node:
    """Join terms by `and`, or by `or`, in the order in which to evaluate them."""
    function = operators.conjunction if every else operators.disjunction
    nodes: list[Node] = []
    for node in map(truth, terms):
        nodes += node.operands if getattr(node, "function", None) is function else [node]
    if len(nodes) < 2:
        return nodes[0] if nodes else constant(at, every)
    # What may fail stays behind all that was written before it, which may be its guard.
    nodes.sort(key=lambda node: math.inf if node.may_fail else sum(node.reads.values()))
    return operation(function, "truth", *nodes)


def comparison(symbol: str, left: Term, right: Term) -> Node:
    if symbol in ("in", "not in"):
        return membership(left, right) if symbol == "in" else negated(membership(left, right))
    if symbol in ("==", "!="):
        return _equality(left, right) if symbol == "==" else negated(_equality(left, right))
    return _elements(symbol, single(left), single(right))


def membership(needle: Term, haystack: Term) -> Node:
    needle = single(needle)
    if isinstance(haystack, Listed):
        found = _among(needle, haystack)
        return reduction("any", found) if _is_labels(needle) else found
    haystack = single(haystack)
    if needle.shape:
        raise Mistake(needle.at, f"one value can be looked for, and these are {needle.describe()}")
    if needle.kind == haystack.kind == "text" and not (haystack.shape or haystack.classes):
        return operation(operators.substring, "truth", _named(needle), haystack)
    if isinstance(haystack, Constant):
        raise Mistake(haystack.at, f"there is nothing in {haystack.describe()}; use a list, or ==")
    return reduction("any", _elements("==", haystack, needle))


def _is_labels(node: Node) -> bool:
    return bool(node.classes) or node.kind == "text"


def _equality(left: Term, right: Term) -> Node:
    if isinstance(left, Listed):
        if not isinstance(right, Listed):
            return _equality(right, left)
        if len(left.items) != len(right.items):
            return constant(left.at, False)
        return junction(True, list(map(_equality, left.items, right.items)), left.at)
    left = single(left)
    if isinstance(right, Listed):
        return _same_set(left, right) if _is_labels(left) else _same_sequence(left, right)
    equal = _elements("==", left, single(right))
    several = [node for node in (left, right) if node.shape]
    return reduction("any", equal) if len(several) == 1 and _is_labels(several[0]) else equal


def _same_set(labels: Node, listed: Listed) -> Node:
    no_other = negated(reduction("any", negated(_among(labels, listed))))
    each = [reduction("any", _elements("==", labels, item)) for item in listed.items]
    return junction(True, [no_other, *each], labels.at)


def _same_sequence(node: Node, listed: Listed) -> Node:
    if len(node.shape) != 1:
        raise Mistake(listed.at, f"a list cannot equal {node.describe()}; to look for a value in it, use in")
    terms = [_elements("==", size(node), constant(listed.at, len(listed.items)))]
    for index, item in enumerate(listed.items[: node.shape[0]]):
        terms.append(_elements("==", element(node, index), item))
    return junction(True, terms, node.at)


def size(node: Node) -> Node:
    if node.shape == RAGGED:
        return operation(vectors.length, "number", node, shape=(), whole=True)
    if node.kind == "text" and not node.shape:
        return operation(operators.characters, "number", _named(node))
    return constant(node.at, math.prod(node.shape), from_shape=True)


def element(node: Node, index: int | slice) -> Node:
    """Index a sample with one axis, after it is read."""
    function = (
        partial(vectors.stretch, index) if isinstance(index, slice) else partial(vectors.element, index)
    )
    shape = RAGGED if isinstance(index, slice) else ()
    return operation(
        function,
        node.kind,
        node,
        shape=shape,
        whole=True,
        classes=node.classes,
        precision=node.precision,
        clock=node.clock,
    )


def _among(node: Node, listed: Listed) -> Node:
    constants, terms = [], []
    for item in listed.items:
        if isinstance(item, Constant) and not _is_date_for(item, node):
            constants.append(item)
        else:
            terms.append(_elements("==", node, item))
    if constants or not terms:
        node, constants = _with_constants(node, constants)
        choices = frozenset(item.value for item in constants if item.value == item.value)
        terms.append(operation(partial(operators.among, choices), "truth", node))
    return junction(False, terms, listed.at)


def _elements(symbol: str, left: Node, right: Node) -> Node:
    """Compare element by element."""
    if isinstance(right, Constant) and _is_date_for(right, left):
        return _with_date(symbol, left, right)
    if isinstance(left, Constant) and _is_date_for(left, right):
        return _with_date(_MIRRORED[symbol], right, left)
    if left.clock and right.clock and not left.clock.is_like(right.clock):
        units = f"{left.clock.units!r} and {right.clock.units!r}"
        raise Mistake(right.at, f"these times are counted in different units or calendars: {units}")
    differently_named = left.classes and right.classes and left.classes != right.classes
    by_name = differently_named or any(
        a.classes and b.kind == "text" for a, b in ((left, right), (right, left))
    )
    if by_name and symbol != "==":
        at = left.at if left.kind == "text" else right.at
        raise Mistake(at, f"class names have no order, so {symbol} does not apply; use ==, != or in")
    if isinstance(right, Constant):
        left, (right,) = _with_constants(left, [right])
    elif isinstance(left, Constant):
        right, (left,) = _with_constants(right, [left])
    elif by_name or (left.classes and right.classes and symbol == "==" and _has_namesakes(left)):
        left, right = _named(left), _named(right)
    else:
        _check_kinds(left, right)
    return operation(partial(operators.compare, symbol), "truth", left, right)


def _is_date_for(item: Constant, node: Node) -> bool:
    return item.kind == "text" and node.clock is not None


def _with_date(symbol: str, time: Node, date: Constant) -> Node:
    """A date stands for all of its year, month, day, hour, minute or second."""
    start, end = period_of(date, time)
    if symbol == "==":
        return junction(True, [_elements(">=", time, start), _elements("<", time, end)], time.at)
    if symbol in ("<", ">="):
        return _elements(symbol, time, start)
    return _elements("<" if symbol == "<=" else ">=", time, end)


def _has_namesakes(node: Node) -> bool:
    return node.classes is not None and len(set(node.classes.values())) < len(node.classes)


def _named(node: Node) -> Node:
    return operation(partial(operators.class_names, node.classes), "text", node) if node.classes else node


def _check_kinds(left: Node, right: Node) -> None:
    if (left.kind == "text") != (right.kind == "text"):
        if left.classes or right.classes:
            advice = "its categories are strings, so write one in quotes, as in '2'"
        elif _is_date(left) or _is_date(right):
            advice = (
                "a date is compared with a dataset itself, whose units are such as 'days since 2001-01-01'"
            )
        else:
            advice = (
                "labels have names only in an enum, or with the attribute class_names, "
                "and a flag or score for each class is indexed, as in scores[1] > 0.5"
            )
        problem = f"{left.describe()} cannot be compared with {right.describe()}; {advice}"
        raise Mistake(max(left.at, right.at), problem)


def _is_date(node: Node) -> bool:
    if not isinstance(node, Constant) or node.kind != "text" or node.value.isdigit():
        return False
    return read_instant(node.value) is not None


def _with_constants(node: Node, constants: list[Constant]) -> tuple[Node, list[Constant]]:
    """Bring a node and the constants that it is compared with into the same terms."""
    names = [item for item in constants if item.kind == "text"]
    for item in constants:
        if not (node.classes and item.kind == "text"):
            _check_kinds(node, item)
    if not (node.classes and names):
        return node, [_rounded(item, node) for item in constants]
    labels = {name: label for label, name in node.classes.items()}
    for item in names:
        if item.value not in labels:
            problem = f"there is no class {item.value!r}{near_matches(item.value, labels)}"
            raise Mistake(item.at, problem, UnknownNameError)
    if _has_namesakes(node):
        return _named(node), [constant(c.at, node.classes.get(c.value, c.value)) for c in constants]
    return node, [constant(c.at, labels.get(c.value, c.value)) for c in constants]


def _rounded(item: Constant, other: Node) -> Constant:
    """Round a decimal as it would have been when stored, so that a float32 0.1 equals 0.1."""
    if other.precision is None or not isinstance(item.value, float):
        return item
    with np.errstate(all="ignore"):
        value = float(other.precision.type(item.value))
    return constant(item.at, value) if 0 < abs(value) < math.inf else item
