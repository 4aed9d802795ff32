"""Operators on elements. Each gives Python's answer: by NumPy where that is the same, else one by one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .vectors import Flags, SampleBatch, either, magnitude

MOST_BITS = 4096
TOO_LARGE = f"a number here is too large: integers have at most {MOST_BITS} bits"
_EXACT_IN_FLOAT = 2**53


def _power(base: Any, exponent: Any) -> Any:
    """Like `**`, but refuse an integer that is too large before working it out."""
    if isinstance(base, int) and base != 0:
        least_bits = (abs(base).bit_length() - 1) * exponent
        if least_bits > MOST_BITS:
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


def calculate(symbol: str, left: SampleBatch, right: SampleBatch) -> SampleBatch:
    """Apply an arithmetic operator. What divides by zero is missing."""
    missing = either(left.missing, right.missing)
    missing = either(missing, _divides_by_zero(symbol, left.data, right.data))
    dtype = _sufficient_type(symbol, left.data, right.data)
    if dtype.hasobject:
        return SampleBatch(_calculate_in_python(symbol, left.data, right.data, missing), missing)
    ufunc, _ = _ARITHMETIC[symbol]
    return SampleBatch(ufunc(left.data, right.data, dtype=dtype, casting="unsafe"), missing)


def _divides_by_zero(symbol: str, left: NDArray[Any], right: NDArray[Any]) -> Flags | None:
    flags: Flags
    if symbol == "**":
        flags = (left == 0) & (right < 0)
    elif symbol in ("/", "//", "%"):
        flags = right == 0
    else:
        return None
    return flags if flags.any() else None


def _calculate_in_python(
    symbol: str, left: NDArray[Any], right: NDArray[Any], missing: Flags | None
) -> NDArray[Any]:
    left = left.astype(object)
    right = right.astype(object)
    if missing is not None:  # what lies there must not raise
        left = np.where(missing, 1, left)
        right = np.where(missing, 1, right)
    _, function = _ARITHMETIC[symbol]
    results: NDArray[Any] = np.frompyfunc(function, 2, 1)(left, right)
    if any(isinstance(result, complex) for result in results.flat):
        raise ArithmeticError("a power here is a complex number")
    if not (np.abs(results) < 1 << MOST_BITS).all():
        raise OverflowError(TOO_LARGE)
    if symbol == "/":
        return results.astype(float)
    return results


def _sufficient_type(symbol: str, left: NDArray[Any], right: NDArray[Any]) -> np.dtype[Any]:
    """Return a type that holds both operands and every result; `object` stands for Python's numbers."""
    floats = [dtype for dtype in (left.dtype, right.dtype) if dtype.kind == "f"]
    if floats:
        return np.result_type(np.float64, *floats)
    if left.dtype.hasobject or right.dtype.hasobject:
        return np.dtype(object)

    left_size = magnitude(left)
    right_size = magnitude(right)
    largest = max(left_size, right_size)
    if symbol == "/":
        return np.dtype(float if largest <= _EXACT_IN_FLOAT else object)
    if symbol in ("+", "-"):
        largest = left_size + right_size
    elif symbol == "*":
        largest = max(largest, left_size * right_size)
    elif symbol == "**":
        if right_size > 64 or right.min(initial=0) < 0:
            return np.dtype(object)
        largest = max(largest, left_size**right_size)
    return np.min_scalar_type(-largest - 1)


def compare(symbol: str, left: SampleBatch, right: SampleBatch) -> SampleBatch:
    ufunc = _COMPARISONS[symbol]
    missing = either(left.missing, right.missing)
    if _would_round(left.data, right.data) or _would_round(right.data, left.data):
        return SampleBatch(ufunc(left.data.astype(object), right.data.astype(object)), missing)
    return SampleBatch(ufunc(left.data, right.data), missing)


def _would_round(integers: NDArray[Any], floats: NDArray[Any]) -> bool:
    """Tell whether these are integers and floats, and NumPy would round the integers to compare them."""
    wide = integers.dtype.kind in "iu" and integers.itemsize == 8
    return wide and floats.dtype.kind == "f" and magnitude(integers) > _EXACT_IN_FLOAT


def among(choices: frozenset[Any], values: SampleBatch) -> SampleBatch:
    """Tell which elements equal one of `choices`."""
    data = values.data
    if data.dtype.hasobject:
        is_choice = np.frompyfunc(choices.__contains__, 1, 1)
        return SampleBatch(is_choice(data).astype(bool), values.missing)
    possible = [choice for choice in choices if _holds(data.dtype, choice)]
    if not possible:
        return SampleBatch(np.zeros(data.shape, bool), values.missing)
    ascending = np.sort(np.array(possible, data.dtype))
    nearest = ascending.take(ascending.searchsorted(data), mode="clip")
    return SampleBatch(nearest == data, values.missing)


def _holds(dtype: np.dtype[Any], number: float) -> bool:
    try:
        return bool(dtype.type(number).item() == number)
    except (OverflowError, ValueError):
        return False


def substring(part: SampleBatch, whole: SampleBatch) -> SampleBatch:
    missing = either(part.missing, whole.missing)
    return SampleBatch(np.frompyfunc(operator.contains, 2, 1)(whole.data, part.data).astype(bool), missing)


def characters(texts: SampleBatch) -> SampleBatch:
    return SampleBatch(np.frompyfunc(len, 1, 1)(texts.data).astype(np.int64), texts.missing)


def class_names(classes: Mapping[int, str], labels: SampleBatch) -> SampleBatch:
    """Replace labels by their names. One without a name stays a number."""
    return SampleBatch(np.frompyfunc(classes.get, 2, 1)(labels.data, labels.data), labels.missing)


def known_as(truth: bool, values: SampleBatch) -> Flags:
    """Tell which elements are `truth`, and so not unknown."""
    flags: Flags = values.data if truth else ~values.data
    if values.missing is None:
        return flags
    return flags & ~values.missing


def negation(values: SampleBatch) -> SampleBatch:
    return SampleBatch(~values.data, values.missing)


def conjunction(*terms: SampleBatch) -> SampleBatch:
    return negation(disjunction(*map(negation, terms)))


def disjunction(*terms: SampleBatch) -> SampleBatch:
    """The result is true if any term is, and else unknown if any is."""
    true = np.zeros(1, bool)
    unknown = None
    for term in terms:
        true = true | known_as(True, term)
        unknown = either(unknown, term.missing)
    if unknown is None:
        return SampleBatch(true)
    return SampleBatch(true, unknown & ~true)
