"""Ranges of longitudes, which lie on a circle."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import text_in
from ...selection.patterns import Indices

_TURN = 360
_EAST = re.compile(r"degrees?[_ ]?e(ast)?", re.IGNORECASE)
_DEGREES = re.compile(r"deg(rees?)?|", re.IGNORECASE)
_NAME = re.compile(r"(.*_)?x?(lon|long|longitude)s?([\d_].*)?", re.IGNORECASE)


def is_longitude(attrs: Mapping[str, Any]) -> bool:
    """Tell whether a coordinate has any of the signs in section 4.2 of the CF conventions."""
    units = text_in(attrs, "units").strip()
    if _EAST.fullmatch(units):
        return True
    if not _DEGREES.fullmatch(units):
        return False
    if text_in(attrs, "standard_name").strip() in ("longitude", "grid_longitude"):
        return True
    return bool(units) and text_in(attrs, "axis").strip().upper() == "X"


def may_be_longitude(name: str, attrs: Mapping[str, Any]) -> bool:
    """Tell whether only its name says that a coordinate is a longitude."""
    is_named = _NAME.fullmatch(name) or _NAME.fullmatch(text_in(attrs, "long_name").strip())
    return bool(is_named and _DEGREES.fullmatch(text_in(attrs, "units").strip()))


class Circle:
    """The `values` of a longitude, with NaN where they are missing. Those within `slack` are the same."""

    def __init__(self, values: NDArray[np.float64], slack: float) -> None:
        self._values, self._slack = values, slack
        self._steps = np.diff(np.unwrap(values, period=_TURN))
        self._rises = bool((self._steps > 0).all())
        self._is_ordered = self._rises or bool((self._steps < 0).all())

    def between(self, first: float, last: float) -> Indices:
        """Return the places from `first` eastwards to `last`, as `cdo sellonlatbox` does."""
        eastwards = self._eastwards(first, last)
        if first <= last or self._goes_round():
            return eastwards
        westwards = self._eastwards(last, first)
        is_one_piece = eastwards.size > 0 and (np.diff(eastwards) == 1).all()
        if not westwards.size or (is_one_piece and (last - first) % _TURN <= _TURN / 2):
            return eastwards
        raise ValueError(
            f"{first:g} to {last:g} could be either of two regions; write {last:g} to {first:g} for what "
            f"lies between, or {first:g} to {first + (last - first) % _TURN:g} to go round the globe"
        )

    def _goes_round(self) -> bool:
        """Tell whether the longitudes rise, and no step is missing between the last and the first."""
        return self._rises and bool(self._steps.sum() + 1.5 * self._steps.max(initial=0) > _TURN)

    def _eastwards(self, first: float, last: float) -> Indices:
        values, slack = self._values, self._slack
        width = last - first if first <= last else (last - first) % _TURN
        is_monotonic = self._is_ordered and np.allclose(np.diff(values), self._steps)
        if is_monotonic and values.min() <= first <= last <= values.max():
            # A grid may repeat its edge, as 0 and 360, and then only one of them is meant.
            return np.flatnonzero((values >= first - slack) & (values <= last + slack))
        slack += 4 * float(np.spacing(float(_TURN)))  # what the turns below may add
        inside = np.flatnonzero((values - first + slack) % _TURN <= width + 2 * slack)
        gaps = np.flatnonzero(np.diff(inside) > 1)
        if self._is_ordered and len(gaps) == 1:  # the range crosses the grid's edge
            return np.roll(inside, -(gaps[0] + 1))
        return inside
