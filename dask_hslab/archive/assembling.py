"""Putting together the variables that are kept in memory, such as coordinates."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.clock import GREGORIAN, Clock
from ..cf.conversion import NOT_A_TIME
from ..cf.encoding import default_fill
from ..cf.refusals import JoinError, UnalignedError
from ..errors import RefusedError
from ..manifest.derived import Values
from .arranging import BOTH_LABELS, ways_to_align
from .forms import Form
from .labels import same_labels, same_values
from .places import Places
from .repeats import Comparison, differs_from
from .variables import VariableParts


class Assembler:
    """`axes` are those of `shape` along which the `places` lie. Without a `comparison` none is made."""

    def __init__(
        self,
        variable: VariableParts,
        shape: tuple[int, ...],
        axes: list[int],
        places: Places,
        comparison: Comparison | None,
    ) -> None:
        self._variable, self._shape, self._axes = variable, shape, axes
        self._places, self._comparison = places, comparison

    def assembled(self, form: Form) -> tuple[Form, Values]:
        """Return the values, and their form. Times keep their stored type if that holds them."""
        values = self._in_form(form, self._comparison)
        origins = self._variable.first.source.leaves[:1]
        if not form.clock:
            return form, Values(values, origins)
        dates = self._exact_dates(values, form.clock)
        missing = np.isnan(values) if values.dtype.kind == "f" else values == NOT_A_TIME
        if not missing.any():
            stored = self._variable.first.source.dtype
            with np.errstate(invalid="ignore"):
                as_stored = values.astype(stored)
            if (as_stored == values).all() and not (as_stored == default_fill(stored)).any():
                values = as_stored
            form = form._replace(dtype=values.dtype, fill=None)
        return form, Values(values, origins, dates)

    def _exact_dates(self, values: NDArray[Any], clock: Clock) -> NDArray[Any] | None:
        """Return the dates that each file alone gives, if counting anew may have rounded them."""
        if values.dtype.kind != "f" or clock.calendar not in GREGORIAN or not (values * 1024 % 1 > 0).any():
            return None
        nanoseconds = Clock(1, 0, clock.calendar, "nanoseconds since 1970-01-01")
        exact = Form("recount", np.dtype(np.int64), np.array(NOT_A_TIME), nanoseconds)
        with contextlib.suppress(RefusedError):  # beyond NumPy's range, cftime rounds them anyway
            return self._in_form(exact, None).view("M8[ns]")
        return None

    def _in_form(self, form: Form, comparison: Comparison | None) -> NDArray[Any]:
        values = np.zeros(self._shape, form.dtype)
        if form.fill is not None:
            values[...] = form.fill
        holders = np.full(self._shape, -1, np.int32)  # the first file that has each element
        may_overlap, previous = self._places.overlap is not None, None
        for key, number, array in self._pieces(form):
            if may_overlap or key is previous:
                ours, held = values[key], holders[key]
                theirs, taken = np.broadcast_to(array, ours.shape), held >= 0
                if comparison and taken.any():
                    ours[taken] = self._agreed(
                        comparison, ours[taken], theirs[taken], form, number, held.max()
                    )
                ours[~taken], held[~taken] = theirs[~taken], number
            else:
                values[key], holders[key] = array, number
            previous = key
        return values

    def _pieces(self, form: Form) -> Iterator[tuple[tuple[Any, ...], int, NDArray[Any]]]:
        """Yield the index of each place, with each different array that a file has for it."""
        arrays = self._variable.values(form)
        is_text = form.dtype == "S1" and len(self._shape) - 1 not in (-1, *self._axes)
        index: list[Any] = [slice(None)] * len(self._shape)
        for box, numbers in self._places.files.items():
            for axis, (start, length) in zip(self._axes, box, strict=True):
                index[axis] = slice(start, start + length)
            key, seen = (*index, ...), set()
            for number in numbers:
                array = arrays[number]
                if id(array) not in seen:
                    seen.add(id(array))
                    yield key, number, _widened(array, self._shape[-1]) if is_text else array

    def _agreed(
        self,
        comparison: Comparison,
        ours: NDArray[Any],
        theirs: NDArray[Any],
        form: Form,
        number: int,
        first: int,
    ) -> NDArray[Any]:
        """Return the values of a place for which two files have some, or raise."""
        variable = self._variable
        if variable.is_axis and self._axes:  # labels along a joined dimension count as they are
            agree = same_values(ours, theirs, 0)
        elif variable.has_labels and (variable.is_axis or (ours == ours).all()):
            agree = same_labels(ours, theirs, variable.precision)
        else:
            agree = comparison.agree(ours, theirs, form.fill, variable.precision)
        if not agree:
            raise self._error(comparison, ours, theirs, number, first)
        return ours

    def _error(
        self, comparison: Comparison, ours: NDArray[Any], theirs: NDArray[Any], number: int, first: int
    ) -> JoinError:
        parts = self._variable.parts[number], self._variable.parts[int(first)]
        if not self._variable.is_axis:
            return comparison.error(*parts)
        if self._axes:
            return UnalignedError(differs_from(*parts), BOTH_LABELS)
        return UnalignedError(differs_from(*parts), *ways_to_align(ours, theirs))


def _widened(characters: NDArray[Any], length: int) -> NDArray[Any]:
    widened = np.zeros((*characters.shape[:-1], length), "S1")
    widened[..., : characters.shape[-1]] = characters
    return widened
