"""Dates and durations as numbers. The one clock counts; here nothing is rounded unnoticed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import xarray as xr
from numpy.typing import NDArray
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from ...cf.attributes import CELL_BOUNDS, SCALING, linked_variables, same_meaning, text_in
from ...cf.clock import Clock, clock_of
from ...cf.conversion import NOT_A_TIME
from ...cf.encoding import Encoding
from ...cf.units import TIME_STEPS, time_units
from ...errors import warn
from ..pieces import map_elements
from .ranges import is_as_read

_INTEGERS, _FLOATS = np.dtype(np.int64), np.dtype(np.float64)
_TOLERANCE = 10**6  # nanoseconds by which a float may miss a time
_RESOLUTIONS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SECOND = TIME_STEPS["seconds"]


def is_time(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O":
        return variable.dtype.kind in "Mm"
    if time_units(text_in(variable.encoding, "units")):
        return True
    return hasattr(first_object(variable), "calendar")


def first_object(variable: xr.Variable) -> Any:
    """Return the first element that is not missing. Of a lazy variable, only the very first is computed."""
    values = variable[(slice(1),) * variable.ndim].values.ravel()
    if is_null(values).all() and not variable.chunks:
        values = variable.values[~is_null(variable.values)]
    return values[0] if values.size else None


def is_null(values: Any) -> NDArray[np.bool]:
    return np.asarray(pd.isnull(values))


class TimeCoder(NamedTuple):
    """Turns the times of one variable into the numbers of a clock, and back."""

    subject: str
    clock: Clock

    @classmethod
    def of(cls, subject: str, attributes: Mapping[str, Any], times: np.dtype[Any]) -> TimeCoder:
        return cls(subject, Clock.of(attributes, subject, durations=times.kind == "m"))

    def split(self, times: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the whole units in each of a vector of times, none missing, and the nanoseconds left."""
        try:
            return self.clock.split(times)
        except (OverflowError, ValueError) as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def counted(self, times: Any, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Any:
        """Return a NumPy or a dask array of times as numbers, for a variable of that type and packing.

        As in xarray, a missing time is NaN or the least int64.
        """
        factor, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        if factor != 1 or offset != 0:
            return map_elements(partial(self._to_be_packed, dtype, factor, offset), times, _FLOATS)
        if dtype.kind == "f":
            return map_elements(partial(self._floats, dtype), times, _FLOATS)
        return map_elements(self._integers, times, _INTEGERS)

    def _integers(self, times: NDArray[Any]) -> NDArray[np.int64]:
        missing = is_null(times)
        present = np.asarray(times)[~missing]
        whole, rest = self.split(present)
        self._refuse(present, rest != 0, "is finer than")
        counts = np.full(missing.shape, NOT_A_TIME, np.int64)
        counts[~missing] = whole
        return counts

    def _floats(self, dtype: np.dtype[Any], times: NDArray[Any]) -> NDArray[np.float64]:
        missing = is_null(times)
        present = np.asarray(times)[~missing]
        whole, rest = self.split(present)
        floats = self.best_floats(whole, rest).astype(dtype).astype(np.float64)
        inexact = np.abs((floats - whole) * self.clock.step - rest) > _TOLERANCE
        self._refuse(present, inexact, f"has more digits than {dtype} holds in")
        numbers = np.full(missing.shape, np.nan)
        numbers[~missing] = floats
        return numbers

    def best_floats(self, whole: NDArray[np.int64], rest: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return floats that xarray reads as these very times, or else the nearest ones.

        xarray rounds and cuts as it decodes, so several floats may give one time, and the nearest may not.
        The float of a round time comes first, since that is the one that a file will have had.
        """
        step = self.clock.step
        nearest = _as_floats(whole, rest, step)
        if not rest.any():
            return nearest
        candidates = [
            _as_floats(whole, np.rint(rest / unit) * unit, step) for unit in (_SECOND, 10**6, 10**3)
        ]
        candidates += [nearest, np.nextafter(nearest, np.inf), np.nextafter(nearest, -np.inf)]
        best, is_settled = nearest.copy(), rest == 0
        for floats in candidates:
            fits = self.reads_back(floats, whole, rest) & ~is_settled
            best[fits] = floats[fits]
            is_settled |= fits
            if is_settled.all():
                break
        return best

    def reads_back(
        self, floats: NDArray[np.float64], whole: NDArray[np.int64], rest: NDArray[np.int64]
    ) -> NDArray[np.bool]:
        """Tell which floats xarray decodes to these times, at its usual resolution of nanoseconds."""
        step = self.clock.step
        is_near = np.abs(whole) < (2**63 - 2**53) // step - 1
        floats = np.where(is_near, floats, 0)
        if self.clock.calendar is None:  # durations go by way of seconds
            seconds = xr.Variable("time", floats * (step / _SECOND), {"units": "seconds"})
            nanoseconds = CFTimedeltaCoder("ns", decode_via_units=True).decode(seconds).values.view(np.int64)
        else:
            nanoseconds = (floats * step).astype(np.int64)
        return np.asarray(is_near & (nanoseconds == whole * is_near * step + rest))

    def _to_be_packed(
        self, dtype: np.dtype[Any], factor: Any, offset: Any, times: NDArray[Any]
    ) -> NDArray[Any]:
        numbers = self._floats(_FLOATS, times)
        if dtype.kind != "f":
            error = np.abs(np.rint((numbers - offset) / factor) * factor + offset - numbers)
            # Times that were read from such a file were unpacked in the type of the factor.
            noise = 4 * np.finfo(np.result_type(factor, 1.0)).eps * (np.abs(numbers) + abs(offset))
            finer = (error - noise) * self.clock.step > _TOLERANCE
            self._refuse(times, np.asarray(finer), f"is finer than steps of {factor} in")
        return numbers

    def within(self, times: Any, limits: tuple[float, float]) -> Any:
        """Make those times missing whose numbers lie outside the limits."""
        return map_elements(partial(self._within, *limits), times, times.dtype)

    def _within(self, low: float, high: float, times: NDArray[Any]) -> NDArray[Any]:
        numbers = self._floats(_FLOATS, times)
        slack = 1000 / self.clock.step  # decoding may have moved a time by a microsecond
        valid = np.array(times)
        valid[(numbers < low - slack) | (numbers > high + slack)] = None
        return valid

    def dates(self, numbers: Any, encoding: Encoding | None) -> Any:
        """Return the dates that numbers stand for. `encoding` unpacks them first."""
        return map_elements(partial(self._dates, encoding), numbers, np.dtype(object))

    def _dates(self, encoding: Encoding | None, numbers: NDArray[Any]) -> NDArray[Any]:
        missing = is_null(numbers)
        if encoding is not None:
            if (marked := encoding.missing(numbers)) is not None:
                missing = missing | marked
            numbers = encoding.unpack(numbers.copy())
        dates = np.full(numbers.shape, None)
        dates[~missing] = self.clock.dates(numbers[~missing])
        return dates

    def _refuse(self, times: NDArray[Any], hits: NDArray[np.bool], cause: str) -> None:
        if hits.any():
            raise ValueError(
                f"{self.subject}: the time {times[hits][0]} {cause} the units {self.clock.units!r}"
            )


def _as_floats(whole: NDArray[np.int64], rest: NDArray[Any], step: int) -> NDArray[np.float64]:
    """Before the origin, count towards it. Else a time just before it would lose most of its digits."""
    borrowed = (whole < 0) & (rest != 0)
    return np.asarray((whole + borrowed) + (rest - borrowed * step) / step)


def same_clock(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    return all(same_meaning(name, ours, theirs) for name in ("units", "calendar"))


def families(variables: Mapping[Hashable, xr.Variable]) -> Iterator[list[Hashable]]:
    """Yield the name of each variable that is not the bounds of another, with those of its own bounds."""
    owners: dict[Hashable, Hashable] = {}
    for name, variable in variables.items():
        for bounds in linked_variables(variable.encoding | variable.attrs, *CELL_BOUNDS):
            if bounds in variables and bounds != name and name not in owners:
                owners.setdefault(bounds, name)
    bounds_of = defaultdict(list)
    for name, owner in owners.items():
        if owner not in owners:
            bounds_of[owner].append(name)
    for name in variables:
        if name not in owners or owners[name] in owners:
            yield [name, *bounds_of[name]]


def stated_units(variable: xr.Variable) -> dict[str, Any]:
    """Return the units and the calendar of dates, whether they are decoded or are still numbers."""
    is_decoded = variable.dtype.kind in "MO"
    holder = variable.encoding if is_decoded else variable.attrs
    stated = {name: holder[name] for name in ("units", "calendar") if holder.get(name) is not None}
    if is_decoded or time_units(text_in(stated, "units")):
        return stated
    return {}


def _known_times(variable: xr.Variable) -> NDArray[Any] | None:
    """Return the times that are not missing, or None if they are yet to be computed."""
    if variable.chunks:
        return None
    values = variable.values
    return values[~is_null(values)]


def _stated_type(variable: xr.Variable) -> np.dtype[Any] | None:
    if "dtype" not in variable.encoding:
        return None
    dtype: np.dtype[Any] = np.dtype(variable.encoding["dtype"])
    return dtype


def choose_units(
    subject: str, times: Sequence[xr.Variable], stated: Mapping[str, Any], growing: bool, classic: bool
) -> dict[str, Any]:
    """Return the units and the calendar of variables that share them, and give each an `encoding["dtype"]`.

    What is left open is as xarray would have it, unless cftime or CDO could not read that, or it would be too
    coarse for what is appended to a `growing` file.
    """
    first = times[0]
    is_stated = "units" in stated
    seen = [_known_times(member) for member in times]
    described = _described(first, seen[0], stated)
    units = str(described["units"])
    names = _steps_to_try(subject, first, described, is_stated, growing, seen)
    since = "".join(units.partition(" since ")[1:])
    if is_stated and (parsed := time_units(units)):
        since = f" since {parsed.origin}"
    candidates = [units] if is_stated else []
    candidates += [name + since for name in names]

    dtypes = [_stated_type(member) for member in times]
    may_float = not is_stated and bool(since) and all(dtype is None or dtype.kind == "f" for dtype in dtypes)
    exact = []  # the times that the units must count whole
    for member, values, dtype in zip(times, seen, dtypes, strict=True):
        is_whole = not is_stated or (dtype is not None and dtype.kind != "f")
        if is_whole and values is not None and not member.encoding.keys() & set(SCALING):
            exact.append(values)
    for chosen in candidates:
        coder = TimeCoder.of(subject, described | {"units": chosen}, first.dtype)
        if all(_holds(coder, values, may_float) for values in exact):
            break
    else:
        raise ValueError(
            f"{subject}: the times are finer than a microsecond, which cftime cannot read; round them, "
            "or give units such as 'nanoseconds since 1970-01-01' in the encoding"
        )
    if is_stated and chosen != units:
        warn(f"{subject}: the times are finer than {units!r}, and are stored in {chosen!r}")

    is_fine = not is_stated and (seen[0] is None or not chosen.startswith("seconds since"))
    for member, values, dtype in zip(times, seen, dtypes, strict=True):
        if dtype is None:
            _choose_type(coder, member, values, is_fine, growing, classic)
    return described | {"units": chosen}


def _steps_to_try(
    subject: str,
    first: xr.Variable,
    described: Mapping[str, Any],
    is_stated: bool,
    growing: bool,
    seen: Sequence[NDArray[Any] | None],
) -> list[str]:
    """Return the names of steps, the coarsest first. `seen` has None for values that are not yet known."""
    is_duration = first.dtype.kind == "m"
    names = list(TIME_STEPS)
    if not is_duration:
        names.pop()  # cftime cannot read nanoseconds
    if is_stated:
        step = TimeCoder.of(subject, described, first.dtype).clock.step
        return [name for name in names if TIME_STEPS[name] < step]
    if seen[0] is None or (growing and is_duration):  # as fine as the type is
        finest = "us" if first.dtype.kind == "O" else np.datetime_data(first.dtype)[0]
        return [min(_RESOLUTIONS.get(finest, "seconds"), names[-1], key=list(TIME_STEPS).index)]
    if growing or any(values is None for values in seen):
        return ["seconds", "microseconds"]
    return names


def _choose_type(
    coder: TimeCoder,
    variable: xr.Variable,
    values: NDArray[Any] | None,
    is_fine: bool,
    growing: bool,
    classic: bool,
) -> None:
    """Take integers where they hold all times: those that are known, or in fine units any."""
    whole, rest = coder.split(np.zeros(0, variable.dtype) if values is None else values)
    are_all_known = values is not None and not growing
    are_whole = not rest.any() and (is_fine or are_all_known)
    fit = not classic or (are_all_known and bool(np.all(np.abs(whole) < 2**31 - 1)))
    if not (are_whole and fit):
        variable.encoding["dtype"] = _FLOATS
        return
    variable.encoding["dtype"] = _INTEGERS
    if values is None and variable.dtype == "M8[ns]":
        variable.encoding.setdefault("_FillValue", NOT_A_TIME)  # some may turn out to be missing


def _holds(coder: TimeCoder, times: NDArray[Any], may_float: bool) -> bool:
    whole, rest = coder.split(times)
    if may_float and coder.clock.step == _SECOND and rest.any():
        floats = coder.best_floats(whole, rest)
        are_exact = (rest == 0) | coder.reads_back(floats, whole, rest)
        return bool(are_exact.all())
    return not rest.any()


def _described(first: xr.Variable, seen: NDArray[Any] | None, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes of times, in xarray's words. The origin, unless stated, is their first second."""
    if first.dtype.kind == "m":
        return {"dtype": str(first.dtype), "units": stated.get("units", "days")}
    calendar = stated.get("calendar") or "proleptic_gregorian"
    if first.dtype.kind == "O" and not stated.get("calendar"):
        calendar = getattr(first_object(first), "calendar", "standard")
    if "units" in stated and "calendar" not in stated and is_as_read(first) and first.dtype.kind == "M":
        # Its file counted in the standard calendar, which makes a difference from an origin before 1582.
        standard, proleptic = (clock_of({**stated, "calendar": name}) for name in ("standard", calendar))
        if standard and proleptic and standard.origin != proleptic.origin:
            calendar = "standard"
    if "units" in stated:
        units = time_units(str(stated["units"]))
        if units is None or units.multiple != 1 or units.step not in TIME_STEPS:
            return {"units": stated["units"], "calendar": calendar}
        encoding = {"units": units.text, "calendar": calendar, "dtype": _FLOATS}
        try:
            tidied = CFDatetimeCoder().encode(xr.Variable("time", np.zeros(0, "M8[s]"), encoding=encoding))
        except (KeyError, OverflowError, ValueError):
            return {"units": units.text, "calendar": calendar}
        return dict(tidied.attrs)
    if seen is None or not seen.size:
        return {"units": "days since 1970-01-01", "calendar": calendar}
    start = seen[:1]
    if seen.dtype.kind == "O":
        start = np.array([start[0].replace(microsecond=0)])
    else:
        start = start.astype("M8[s]")
    encoded = CFDatetimeCoder().encode(xr.Variable("time", start))
    return {"units": encoded.attrs["units"], "calendar": calendar}
