"""Operators on elements. Each gives Python's answer: by NumPy where that is the same, else one by one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .vectors import Flags, Values, either, magnitude

MOST_BITS = 4096
TOO_LARGE = f"a number here is too large: integers have at most {MOST_BITS} bits"
_EXACT_IN_FLOAT = 2**53


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and (abs(base).bit_length() - 1) * exponent > MOST_BITS and base != 0:
        raise OverflowError(TOO_LARGE)
    return base**exponent


_ARITHMETIC: dict[str, tuple[np.ufunc, Callable[[Any, Any], Any]]] = {
    "+": (np.add, operator.add),
    "-": (np.subtract, operator.sub),
    "*": (np.multiply, operator.mul),
    "/": (np.true_divide, operator.truediv),
    "//": (np.floor_divide, operator.floordiv),
    "%": (np.remainder, operator.mod),
    "**": (np.power, _power),
}
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def calculate(symbol: str, left: Values, right: Values) -> Values:
    """Apply an arithmetic operator. What divides by zero is missing."""
    a, b, missing = left.data, right.data, either(left.missing, right.missing)
    if symbol in ("/", "//", "%", "**"):
        undefined = (a == 0) & (b < 0) if symbol == "**" else b == 0
        missing = either(missing, undefined if undefined.any() else None)
    vectorised, exact = _ARITHMETIC[symbol]
    dtype = _sufficient_type(symbol, a, b)
    if not dtype.hasobject:
        return Values(vectorised(a, b, dtype=dtype, casting="unsafe"), missing)
    a, b = a.astype(object), b.astype(object)
    if missing is not None:
        a, b = np.where(missing, 1, a), np.where(missing, 1, b)
    results = np.frompyfunc(exact, 2, 1)(a, b)
    if any(isinstance(result, complex) for result in results.flat):
        raise ArithmeticError("a power here is a complex number")
    if not (np.abs(results) < 1 << MOST_BITS).all():
        raise OverflowError(TOO_LARGE)
    return Values(results.astype(float) if symbol == "/" else results, missing)


def _sufficient_type(symbol: str, a: NDArray[Any], b: NDArray[Any]) -> np.dtype[Any]:
    """Return a type that holds both operands and every result; `object` stands for Python's numbers."""
    if floats := [x.dtype for x in (a, b) if x.dtype.kind == "f"]:
        return np.result_type(np.float64, *floats)
    if a.dtype.hasobject or b.dtype.hasobject:
        return np.dtype(object)
    x, y = magnitude(a), magnitude(b)
    if symbol == "/":
        return np.dtype(float if max(x, y) <= _EXACT_IN_FLOAT else object)
    if symbol == "**" and (y > 64 or b.min(initial=0) < 0):
        return np.dtype(object)
    largest = x + y if symbol in ("+", "-") else x * y if symbol == "*" else x**y if symbol == "**" else 0
    return np.min_scalar_type(-max(x, y, largest) - 1)


def compare(symbol: str, left: Values, right: Values) -> Values:
    a, b = left.data, right.data
    if _would_round(a, b) or _would_round(b, a):
        a, b = a.astype(object), b.astype(object)
    return Values(_COMPARISONS[symbol](a, b), either(left.missing, right.missing))


def _would_round(integers: NDArray[Any], floats: NDArray[Any]) -> bool:
    wide = integers.dtype.kind in "iu" and integers.itemsize == 8
    return wide and floats.dtype.kind == "f" and magnitude(integers) > _EXACT_IN_FLOAT


def among(choices: frozenset[Any], values: Values) -> Values:
    """Tell which elements equal one of `choices`."""
    data = values.data
    if data.dtype.hasobject:
        return Values(np.frompyfunc(choices.__contains__, 1, 1)(data).astype(bool), values.missing)
    held = np.sort(np.array([c for c in choices if _holds(data.dtype, c)], data.dtype))
    if len(held) == 0:
        return Values(np.zeros(data.shape, bool), values.missing)
    return Values(held.take(held.searchsorted(data), mode="clip") == data, values.missing)


def _holds(dtype: np.dtype[Any], number: float) -> bool:
    try:
        return bool(dtype.type(number).item() == number)
    except (OverflowError, ValueError):
        return False


def substring(part: Values, whole: Values) -> Values:
    missing = either(part.missing, whole.missing)
    return Values(np.frompyfunc(operator.contains, 2, 1)(whole.data, part.data).astype(bool), missing)


def characters(texts: Values) -> Values:
    return Values(np.frompyfunc(len, 1, 1)(texts.data).astype(np.int64), texts.missing)


def class_names(classes: Mapping[int, str], labels: Values) -> Values:
    """Replace labels by their names. One without a name stays a number."""
    return Values(np.frompyfunc(classes.get, 2, 1)(labels.data, labels.data), labels.missing)


def known_as(truth: bool, values: Values) -> Flags:
    """Tell which elements are `truth`, and so not unknown."""
    flags = values.data if truth else ~values.data
    return flags if values.missing is None else flags & ~values.missing


def negation(values: Values) -> Values:
    return Values(~values.data, values.missing)


def conjunction(*terms: Values) -> Values:
    return negation(disjunction(*map(negation, terms)))


def disjunction(*terms: Values) -> Values:
    true, unknown = np.zeros(1, bool), None
    for term in terms:
        true, unknown = true | known_as(True, term), either(unknown, term.missing)
    return Values(true, None if unknown is None else unknown & ~true)
