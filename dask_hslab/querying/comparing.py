"""What comparisons, `in` and logic mean for each kind of operand."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..cf.instants import read_instant
from ..errors import near_matches
from . import operators, vectors
from .dates import period_of
from .nodes import RAGGED, Constant, Operation, QueryNode, constant, operation, reduction
from .parsing import Mistake, UnknownNameError


class ListTerm(NamedTuple):
    """A list or tuple in the expression, or a `.shape`."""

    at: int
    items: Sequence[QueryNode]


Term: TypeAlias = QueryNode | ListTerm

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def single(term: Term) -> QueryNode:
    """Refuse what no operator takes."""
    if isinstance(term, ListTerm):
        raise Mistake(term.at, "a list can only be indexed, compared with == or !=, or follow in")
    if len(term.shape) > 1 and None in term.shape:
        raise Mistake(term.at, "each sample holds several sequences of variable length; index one of them")
    return term


def truth(term: Term) -> QueryNode:
    """Refuse what is no truth value."""
    node = single(term)
    if node.kind != "truth":
        raise Mistake(node.at, f"a truth value is needed, and this is {node.describe()}; compare it")
    has_one_element = set(node.shape) == {1}
    if has_one_element:
        return reduction("any", node)
    return node


def negated(term: Term) -> QueryNode:
    return operation(operators.negation, "truth", truth(term))


def all_of(terms: Sequence[Term], at: int) -> QueryNode:
    """Join terms by `and`."""
    if not terms:
        return constant(at, True)
    return _junction(operators.conjunction, terms)


def any_of(terms: Sequence[Term]) -> QueryNode:
    """Join one or more terms by `or`."""
    return _junction(operators.disjunction, terms)


def _junction(function: Callable[..., vectors.SampleBatch], terms: Sequence[Term]) -> QueryNode:
    """Make one flat node of the terms, in the order in which to evaluate them."""
    nodes: list[QueryNode] = []
    for node in map(truth, terms):
        if isinstance(node, Operation) and node.function is function:
            nodes += node.operands
        else:
            nodes.append(node)
    if len(nodes) == 1:
        return nodes[0]
    return operation(function, "truth", *sorted(nodes, key=_turn))


def _turn(node: QueryNode) -> float:
    """Cheap terms go first. What may fail stays behind all written before it, which may be its guard."""
    if node.may_fail:
        return math.inf
    return sum(node.reads.values())


def comparison(symbol: str, left: Term, right: Term) -> QueryNode:
    match symbol:
        case "in":
            return membership(left, right)
        case "not in":
            return negated(membership(left, right))
        case "==":
            return _equality(left, right)
        case "!=":
            return negated(_equality(left, right))
    return _elements(symbol, single(left), single(right))


def membership(needle: Term, haystack: Term) -> QueryNode:
    """`needle in haystack`, which looks among a list, among a sample's elements, or for a substring."""
    needle = single(needle)
    if isinstance(haystack, ListTerm):
        found = _among(needle, haystack)
        if _is_labels(needle):
            return reduction("any", found)
        return found
    haystack = single(haystack)
    if needle.shape:
        raise Mistake(needle.at, f"one value can be looked for, and these are {needle.describe()}")
    if needle.kind == haystack.kind == "text" and not (haystack.shape or haystack.classes):
        return operation(operators.substring, "truth", _named(needle), haystack)
    if isinstance(haystack, Constant):
        raise Mistake(haystack.at, f"there is nothing in {haystack.describe()}; use a list, or ==")
    return reduction("any", _elements("==", haystack, needle))


def _is_labels(node: QueryNode) -> bool:
    return bool(node.classes) or node.kind == "text"


def _equality(left: Term, right: Term) -> QueryNode:
    if isinstance(left, ListTerm):
        if isinstance(right, ListTerm):
            return _same_lists(left, right)
        return _equality(right, left)
    left = single(left)
    if isinstance(right, ListTerm):
        if _is_labels(left):
            return _same_set(left, right)
        return _same_sequence(left, right)
    right = single(right)
    equal = _elements("==", left, right)
    arrays = [node for node in (left, right) if node.shape]
    if len(arrays) == 1 and _is_labels(arrays[0]):  # several labels equal a name if any of them does
        return reduction("any", equal)
    return equal


def _same_lists(left: ListTerm, right: ListTerm) -> QueryNode:
    if len(left.items) != len(right.items):
        return constant(left.at, False)
    return all_of(list(map(_equality, left.items, right.items)), left.at)


def _same_set(labels: QueryNode, listed: ListTerm) -> QueryNode:
    has_another = reduction("any", negated(_among(labels, listed)))
    terms = [negated(has_another)]
    for item in listed.items:
        terms.append(reduction("any", _elements("==", labels, item)))
    return all_of(terms, labels.at)


def _same_sequence(node: QueryNode, listed: ListTerm) -> QueryNode:
    if len(node.shape) != 1:
        raise Mistake(listed.at, f"a list cannot equal {node.describe()}; to look for a value in it, use in")
    terms = [_elements("==", size(node), constant(listed.at, len(listed.items)))]
    for index, item in enumerate(listed.items[: node.shape[0]]):
        terms.append(_elements("==", element(node, index), item))
    return all_of(terms, node.at)


def size(node: QueryNode) -> QueryNode:
    """The number of a sample's elements, or of a string's characters."""
    if node.shape == RAGGED:
        return operation(vectors.length, "number", node, shape=(), whole=True)
    if node.kind == "text" and not node.shape:
        return operation(operators.characters, "number", _named(node))
    return constant(node.at, math.prod(node.shape), from_shape=True)


def element(node: QueryNode, index: int | slice) -> QueryNode:
    """Index a sample with one axis, after it is read."""
    if isinstance(index, slice):
        function = partial(vectors.stretch, index)
        shape = RAGGED
    else:
        function = partial(vectors.element, index)
        shape = ()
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


def _among(node: QueryNode, listed: ListTerm) -> QueryNode:
    """Tell for each element whether it is in a list. The plain constants are looked up all at once."""
    constants = []
    terms = []
    for item in listed.items:
        if isinstance(item, Constant) and not _is_date_for(item, node):
            constants.append(item)
        else:
            terms.append(_elements("==", node, item))
    if constants or not terms:
        node, constants = _with_constants(node, constants)
        choices = frozenset(item.value for item in constants if item.value == item.value)  # all but NaN
        terms.append(operation(partial(operators.among, choices), "truth", node))
    return any_of(terms)


def _elements(symbol: str, left: QueryNode, right: QueryNode) -> QueryNode:
    """Compare element by element."""
    if isinstance(right, Constant) and _is_date_for(right, left):
        return _with_date(symbol, left, right)
    if isinstance(left, Constant) and _is_date_for(left, right):
        return _with_date(_MIRRORED[symbol], right, left)
    if left.clock and right.clock and not left.clock.is_like(right.clock):
        units = f"{left.clock.units!r} and {right.clock.units!r}"
        raise Mistake(right.at, f"these times are counted in different units or calendars: {units}")
    by_name = _compare_by_name(left, right)
    if by_name and symbol != "==":
        at = left.at if left.kind == "text" else right.at
        raise Mistake(at, f"class names have no order, so {symbol} does not apply; use ==, != or in")
    if isinstance(right, Constant):
        left, (right,) = _with_constants(left, [right])
    elif isinstance(left, Constant):
        right, (left,) = _with_constants(right, [left])
    elif by_name or (left.classes and right.classes and symbol == "==" and _has_namesakes(left)):
        left = _named(left)
        right = _named(right)
    else:
        _check_kinds(left, right)
    return operation(partial(operators.compare, symbol), "truth", left, right)


def _compare_by_name(left: QueryNode, right: QueryNode) -> bool:
    """Tell whether labels meet text, or labels that are numbered in another way."""
    if left.classes and right.classes and left.classes != right.classes:
        return True
    if left.classes and right.kind == "text":
        return True
    return bool(right.classes) and left.kind == "text"


def _is_date_for(item: Constant, node: QueryNode) -> bool:
    return item.kind == "text" and node.clock is not None


def _with_date(symbol: str, time: QueryNode, date: Constant) -> QueryNode:
    """A date stands for all of its year, month, day, hour, minute or second."""
    start, end = period_of(date, time)
    if symbol == "==":
        return all_of([_elements(">=", time, start), _elements("<", time, end)], time.at)
    if symbol in ("<", ">="):
        return _elements(symbol, time, start)
    if symbol == "<=":
        return _elements("<", time, end)
    return _elements(">=", time, end)


def _has_namesakes(node: QueryNode) -> bool:
    """Tell whether two of its labels have the same name."""
    return node.classes is not None and len(set(node.classes.values())) < len(node.classes)


def _named(node: QueryNode) -> QueryNode:
    """Replace any labels by their names."""
    if not node.classes:
        return node
    return operation(partial(operators.class_names, node.classes), "text", node)


def _check_kinds(left: QueryNode, right: QueryNode) -> None:
    """Refuse to compare text with what is not text."""
    if (left.kind == "text") == (right.kind == "text"):
        return
    if left.classes or right.classes:
        advice = "its categories are strings, so write one in quotes, as in '2'"
    elif _is_date(left) or _is_date(right):
        advice = "a date is compared with a dataset itself, whose units are such as 'days since 2001-01-01'"
    else:
        advice = (
            "labels have names only in an enum, or with the attribute class_names, "
            "and a flag or score for each class is indexed, as in scores[1] > 0.5"
        )
    problem = f"{left.describe()} cannot be compared with {right.describe()}; {advice}"
    raise Mistake(max(left.at, right.at), problem)


def _is_date(node: QueryNode) -> bool:
    if not isinstance(node, Constant) or node.kind != "text" or node.value.isdigit():
        return False
    return read_instant(node.value) is not None


def _with_constants(node: QueryNode, constants: list[Constant]) -> tuple[QueryNode, list[Constant]]:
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
        return _named(node), _translated(constants, node.classes)
    return node, _translated(constants, labels)


def _translated(constants: list[Constant], table: Mapping[Any, int | str]) -> list[Constant]:
    """Replace those constants that the table has."""
    return [constant(item.at, table.get(item.value, item.value)) for item in constants]


def _rounded(item: Constant, other: QueryNode) -> Constant:
    """Round a decimal as it would have been when stored, so that a float32 0.1 equals 0.1."""
    if other.precision is None or not isinstance(item.value, float):
        return item
    with np.errstate(all="ignore"):
        value = float(other.precision.type(item.value))
    if 0 < abs(value) < math.inf:
        return constant(item.at, value)
    return item
