"""Dates and durations as numbers. xarray and cftime do the calendars; here nothing is rounded unnoticed."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import xarray as xr
from numpy.typing import NDArray
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder

from ...cf.attributes import CELL_BOUNDS, SCALING, calendar_of, linked_variables, same_meaning, text_in
from ...cf.conversion import NOT_A_TIME
from ...cf.encoding import Encoding
from ...cf.units import TIME_STEPS, time_units
from ...errors import warn
from ..pieces import map_elements

_INTEGERS, _FLOATS = np.dtype(np.int64), np.dtype(np.float64)
_TOLERANCE = 10**6  # nanoseconds by which a float may miss a time
_RESOLUTIONS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_DAYS_IN = {("month", "360_day"): 30, ("common_year", "noleap"): 365}  # as in cftime
_GREGORIAN = {"standard", "proleptic_gregorian"}


def is_time(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or not variable.size:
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


@dataclass(frozen=True)
class Clock:
    """Units of time. Those of durations have no origin and no calendar."""

    subject: str
    units: str
    calendar: str = "standard"

    @classmethod
    def of(cls, subject: str, attributes: Mapping[str, Any]) -> Clock:
        return cls(subject, text_in(attributes, "units"), calendar_of(attributes))

    def _parts(self, times: np.dtype[Any]) -> tuple[int, str]:
        """Return the nanoseconds in one unit, and the origin."""
        durations = times.kind == "m"
        units = time_units(self.units + " since 1970-01-01" * durations)
        if units and not (durations and time_units(self.units)):
            days = _DAYS_IN.get((units.step.removesuffix("s"), self.calendar), 0)
            if step := TIME_STEPS.get(units.step, days * TIME_STEPS["days"]):
                return step * units.multiple, units.origin
        kind = "durations" if durations else f"dates of the calendar {self.calendar!r}"
        raise ValueError(f"{self.subject}: {kind} cannot be stored in the units {self.units!r}")

    def split(self, times: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the whole units in each of a vector of times, none missing, and the nanoseconds left."""
        step, origin = self._parts(times.dtype)
        # Microseconds reach from any origin, where nanoseconds reach 292 years.
        rounded = times if times.dtype.kind == "O" else times.astype(f"{times.dtype.kind}8[us]")
        nano = 0 if times.dtype.kind == "O" else (times - rounded).astype("m8[ns]").view(np.int64)
        if times.dtype.kind == "m":
            micro = rounded.view(np.int64)
        else:
            if beyond := re.search(r"\.\d{6}(\d+)", origin):
                origin = origin[: beyond.start(1)] + origin[beyond.end(1) :]
                nano = nano - int(beyond[1].ljust(3, "0")[:3])
            micro = self._microseconds(rounded, origin)
        if step < 1000:
            self._refuse(times, np.abs(micro) >= -NOT_A_TIME // 1000, "is too far from the origin of")
            return np.divmod(micro * 1000 + nano, step)
        whole, rest = np.divmod(micro, step // 1000)
        carry, rest = np.divmod(rest * 1000 + nano, step)
        return whole + carry, rest

    def _microseconds(self, dates: NDArray[Any], origin: str) -> NDArray[np.int64]:
        if not dates.size:
            return np.zeros(0, np.int64)
        own = getattr(dates[0], "calendar", self.calendar)
        if own != self.calendar and ({own, self.calendar} != _GREGORIAN or min(dates).year <= 1582):
            raise ValueError(
                f"{self.subject}: the time {dates[0]} is in the calendar {own!r}, not {self.calendar!r}"
            )
        encoding = {"units": f"microseconds since {origin}", "calendar": self.calendar, "dtype": _INTEGERS}
        try:
            return CFDatetimeCoder().encode(xr.Variable("time", dates, encoding=encoding)).values.astype("i8")
        except (OverflowError, ValueError) as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def numbers(self, times: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return times as int64 with a mask, or as floats with NaN, for a variable of `dtype`."""
        missing = is_null(times)
        present = np.asarray(times)[~missing]
        whole, rest = self.split(present)
        if dtype.kind != "f":
            self._refuse(present, rest != 0, "is finer than")
            counts = np.zeros(missing.shape, np.int64)
            counts[~missing] = whole
            return np.ma.MaskedArray(counts, missing)
        step, _ = self._parts(present.dtype)
        floats = _as_floats(whole, rest, step).astype(dtype).astype(np.float64)
        inexact = np.abs((floats - whole) * step - rest) > _TOLERANCE
        self._refuse(present, inexact, f"has more digits than {dtype} holds in")
        numbers = np.full(missing.shape, np.nan)
        numbers[~missing] = floats
        return numbers

    def counted(self, times: Any, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Any:
        """Like `numbers`, for a NumPy or a dask array and a variable with these attributes."""
        self._parts(times.dtype)
        factor, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        if factor != 1 or offset != 0:
            return map_elements(partial(self._to_be_packed, dtype, factor, offset), times, _FLOATS)
        return map_elements(
            partial(self.numbers, dtype=dtype), times, _FLOATS if dtype.kind == "f" else _INTEGERS
        )

    def _to_be_packed(
        self, dtype: np.dtype[Any], factor: Any, offset: Any, times: NDArray[Any]
    ) -> NDArray[Any]:
        numbers = self.numbers(times, _FLOATS)
        if dtype.kind != "f":
            error = np.abs(np.rint((numbers - offset) / factor) * factor + offset - numbers)
            # Times that were read from such a file were unpacked in the type of the factor.
            noise = 4 * np.finfo(np.result_type(factor, 1.0)).eps * (np.abs(numbers) + abs(offset))
            finer = (error - noise) * self._parts(times.dtype)[0] > _TOLERANCE
            self._refuse(times, np.asarray(finer), f"is finer than steps of {factor} in")
        return numbers

    def dates(self, numbers: Any, encoding: Encoding | None) -> Any:
        """Return the dates that numbers in these units stand for. `encoding` unpacks them first."""
        return map_elements(partial(self._dates, encoding), numbers, np.dtype(object))

    def _dates(self, encoding: Encoding | None, numbers: NDArray[Any]) -> NDArray[Any]:
        import cftime

        step, origin = self._parts(np.dtype(object))
        missing = is_null(numbers)
        if encoding is not None:
            marked = encoding.missing(numbers)
            missing, numbers = (
                missing if marked is None else missing | marked,
                encoding.unpack(numbers.copy()),
            )
        name, length = next((name, n) for name, n in TIME_STEPS.items() if step % n == 0 or n == 1000)
        counts = numbers[~missing].astype("f8" if numbers.dtype.kind == "f" else "i8")
        counts = counts * (step // length) if step >= length else counts * step / length
        dates = np.full(numbers.shape, None)
        dates[~missing] = cftime.num2date(counts, f"{name} since {origin}", self.calendar)
        return dates

    def _refuse(self, times: NDArray[Any], hits: NDArray[np.bool], cause: str) -> None:
        if hits.any():
            raise ValueError(f"{self.subject}: the time {times[hits][0]} {cause} the units {self.units!r}")


def _as_floats(whole: NDArray[np.int64], rest: NDArray[np.int64], step: int) -> NDArray[np.float64]:
    floats = whole + rest / step
    if step == TIME_STEPS["seconds"] and rest.any():
        # xarray cuts where it should round, so 1.001 reads a nanosecond short. The next float does not.
        above = np.nextafter(floats, np.copysign(np.inf, floats))
        return np.where(_reads_back(floats, whole, rest) | ~_reads_back(above, whole, rest), floats, above)
    return floats


def _reads_back(seconds: NDArray[np.float64], whole: NDArray[np.int64], rest: NDArray[np.int64]) -> Any:
    near = np.abs(whole) < 2**32
    stored = xr.Variable("time", np.where(near, seconds, 0), {"units": "seconds"})
    nanoseconds = CFTimedeltaCoder("ns", decode_via_units=True).decode(stored).values.view(np.int64)
    return (rest == 0) | (near & (nanoseconds == whole * near * 10**9 + rest))


def same_clock(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    return all(same_meaning(name, ours, theirs) for name in ("units", "calendar"))


def families(variables: Mapping[Hashable, xr.Variable]) -> Iterator[list[Hashable]]:
    """Yield the name of each variable that is not the bounds of another, with those of its own bounds."""
    owners: dict[Hashable, Hashable] = {}
    for name, variable in variables.items():
        for bounds in linked_variables(variable.encoding | variable.attrs, *CELL_BOUNDS):
            if bounds in variables and bounds != name and name not in owners:
                owners.setdefault(bounds, name)
    for name in variables:
        if name not in owners or owners[name] in owners:
            yield [name, *(bounds for bounds in owners if owners[bounds] == name and name not in owners)]


def stated_units(variable: xr.Variable) -> dict[str, Any]:
    """Return the units and the calendar of dates, whether they are decoded or are still numbers."""
    stated = variable.encoding if variable.dtype.kind in "MO" else variable.attrs
    stated = {name: stated[name] for name in ("units", "calendar") if stated.get(name) is not None}
    return stated if variable.dtype.kind in "MO" or time_units(text_in(stated, "units")) else {}


def choose_units(
    subject: str, times: Sequence[xr.Variable], stated: Mapping[str, Any], growing: bool, classic: bool
) -> dict[str, Any]:
    """Return the units and the calendar of variables that share them, and give each an `encoding["dtype"]`.

    What is left open is as xarray would have it, unless cftime or CDO could not read that, or it would be too
    coarse for what is appended to a `growing` file.
    """
    first = times[0]
    seen = [None if each.chunks else each.values[~is_null(each.values)] for each in times]
    described = _described(first, seen[0], stated)
    clock, is_stated = Clock.of(subject, described), "units" in stated
    open_ended = growing or any(values is None for values in seen)
    dtypes = [np.dtype(each.encoding["dtype"]) if "dtype" in each.encoding else None for each in times]
    exact = [
        values
        for each, values, dtype in zip(times, seen, dtypes, strict=True)
        if values is not None and not each.encoding.keys() & set(SCALING)
        if not is_stated or (dtype is not None and dtype.kind != "f")
    ]
    _, since, origin = clock.units.partition(" since ")
    names = list(TIME_STEPS) if first.dtype.kind == "m" else list(TIME_STEPS)[:-1]
    if is_stated:
        step, origin = clock._parts(first.dtype)
        since = " since " * (first.dtype.kind != "m")
        names = [name for name in names if TIME_STEPS[name] < step]
    elif seen[0] is None or (growing and first.dtype.kind == "m"):  # as fine as the type is
        finest = "us" if first.dtype.kind == "O" else np.datetime_data(first.dtype)[0]
        names = [min(_RESOLUTIONS.get(finest, "seconds"), names[-1], key=list(TIME_STEPS).index)]
    elif open_ended:
        names = ["seconds", "microseconds"]
    candidates = [clock] * is_stated
    candidates += [replace(clock, units=name + since + origin * bool(since)) for name in names]
    may_float = not is_stated and bool(since) and all(each is None or each.kind == "f" for each in dtypes)
    chosen = next((each for each in candidates if all(_holds(each, v, may_float) for v in exact)), None)
    if chosen is None:
        raise ValueError(
            f"{subject}: the times are finer than a microsecond, which cftime cannot read; round them, "
            "or give units such as 'nanoseconds since 1970-01-01' in the encoding"
        )
    if is_stated and chosen != clock:
        warn(f"{subject}: the times are finer than {clock.units!r}, and are stored in {chosen.units!r}")
    for each, values, dtype in zip(times, seen, dtypes, strict=True):
        if dtype is None:
            fine = not is_stated and (seen[0] is None or not chosen.units.startswith("seconds since"))
            whole, rest = chosen.split(np.zeros(0, each.dtype) if values is None else values)
            integers = not rest.any() and (fine or not (growing or values is None))
            fits = not classic or (values is not None and not growing and np.all(np.abs(whole) < 2**31 - 1))
            each.encoding["dtype"] = _INTEGERS if integers and fits else _FLOATS
            if integers and fits and values is None and each.dtype == "M8[ns]":
                each.encoding.setdefault("_FillValue", NOT_A_TIME)  # some may turn out to be missing
    return described | {"units": chosen.units}


def _holds(clock: Clock, times: NDArray[Any], may_float: bool) -> bool:
    whole, rest = clock.split(times)
    if may_float and clock.units.startswith("seconds") and rest.any():
        return bool(_reads_back(_as_floats(whole, rest, TIME_STEPS["seconds"]), whole, rest).all())
    return not rest.any()


def _described(first: xr.Variable, seen: NDArray[Any] | None, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes of times, in xarray's words. The origin, unless stated, is their first second."""
    if first.dtype.kind == "m":
        return {"dtype": str(first.dtype), "units": stated.get("units", "days")}
    calendar = stated.get("calendar") or "proleptic_gregorian"
    if first.dtype.kind == "O" and not stated.get("calendar"):
        calendar = getattr(first_object(first), "calendar", "standard")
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
    start = np.array([seen[0].replace(microsecond=0)]) if seen.dtype.kind == "O" else seen[:1].astype("M8[s]")
    return {
        "units": CFDatetimeCoder().encode(xr.Variable("time", start)).attrs["units"],
        "calendar": calendar,
    }
