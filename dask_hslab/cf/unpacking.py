"""An encoding as the kernel takes it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernel._transfer import FLOATS, NUMBERS, Unpacker
from .encoding import Encoding, limits_of


def make_unpacker(encoding: Encoding, stored: np.dtype[Any], dtype: np.dtype[Any]) -> Unpacker | None:
    """Return what gives NumPy's floats bit for bit, with NaN for what is missing; None if nothing does."""
    compared = encoding.compared
    if compared not in NUMBERS or dtype not in FLOATS:
        return None
    placeholders = [value for value in encoding.placeholders if value == value]
    given = [value for value in (*placeholders, encoding.minimum, encoding.maximum) if value is not None]
    if len(placeholders) > 2 or not all(getattr(value, "dtype", None) == compared for value in given):
        return None

    scaling = None
    working = encoding.unpacked
    if working is not None and (working != compared or encoding.scales):
        # Multiplying by 1 and adding -0.0 change no number, not even the sign of a zero.
        factor = 1.0 if encoding.factor is None else encoding.factor
        offset = -0.0 if encoding.offset is None else encoding.offset
        if working not in FLOATS or np.result_type(working, factor, offset) != working:
            return None
        if encoding.scales or working != dtype:
            scaling = np.array([factor, offset], working)

    tests = _tests(encoding, placeholders)
    nan_is_missing = len(placeholders) < len(encoding.placeholders)
    return Unpacker(stored, tests, bool(placeholders), nan_is_missing, scaling, dtype)


def _tests(encoding: Encoding, placeholders: list[Any]) -> NDArray[Any]:
    """Return what the kernel compares each element with: two placeholders, the minimum and the maximum."""
    first = second = 0
    if placeholders:
        first, second = placeholders[0], placeholders[-1]
    minimum, maximum = limits_of(encoding.compared)
    if encoding.minimum is not None:
        minimum = encoding.minimum
    if encoding.maximum is not None:
        maximum = encoding.maximum
    return np.array([first, second, minimum, maximum], encoding.compared)
