"""New variables in their stored form, so that xarray has no value left to change."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...cf.attributes import CELL_BOUNDS, PLACEHOLDERS, VALID_RANGE, Kind, kind_of, same_meaning, text_in
from ...cf.conversion import NOT_A_TIME
from ...cf.encoding import default_fill
from ...cf.packing import Packing, packing_for
from ...cf.units import time_units
from ...manifest.types import encode, text_of
from ..pieces import map_elements
from .attributes import netcdf_type
from .nodes import GivenGroup
from .numbers import STORAGE, reencoded
from .ranges import is_as_read, limits_as_read
from .times import TimeCoder, choose_units, families, first_object, is_null, is_time, same_clock, stated_units


class Context(NamedTuple):
    """What decides how the variables of one group are stored, beside their `encoding`."""

    node: GivenGroup
    present: Mapping[Hashable, xr.Variable]  # those that the file has, undecoded
    classic: bool

    def given(self, name: Hashable) -> xr.Variable:
        """Return a variable with its own encoding, which `encoding=` replaces."""
        return self.node.dataset.variables[name]


def stored_variables(
    variables: Mapping[Hashable, xr.Variable], context: Context
) -> dict[Hashable, xr.Variable]:
    """Return the variables that the file lacks, encoded. `variables` are copies, which are changed."""
    node = context.node
    new = {name: variable for name, variable in variables.items() if name not in context.present}
    for name, variable in new.items():
        _take_over(variable, context.given(name), name in node.encoding, node.growing in variable.dims)
    for family in families(variables):
        new |= _counted(family, variables, context)
    return {name: _stored(name, variable, context) for name, variable in new.items()}


def _take_over(variable: xr.Variable, given: xr.Variable, asked: bool, growing: bool) -> None:
    """Sort out what a variable brings from the file that it was read from."""
    attributes, encoding = variable.attrs, variable.encoding
    if asked:
        attributes |= {name: given.encoding[name] for name in CELL_BOUNDS if name in given.encoding}
    if not is_as_read(given):
        variable.attrs = {key: value for key, value in attributes.items() if kind_of(key) != Kind.PAST_LOSS}
        return
    if not asked and "least_significant_digit" in encoding:  # a record, and no order to round again
        variable.attrs = {"least_significant_digit": encoding.pop("least_significant_digit")} | attributes
    for key in [key for key in attributes if kind_of(key) == Kind.PAST_LOSS]:
        if key in encoding or "significant_digits" in encoding:
            del variable.attrs[key]
    whole = "units" in encoding and np.dtype(encoding.get("dtype", float)).kind in "iu"
    if growing and whole and not asked and variable.dtype.kind in "MmO":  # they suited that file's steps
        for key in "units", "dtype", *STORAGE:
            encoding.pop(key, None)


def _counted(
    family: list[Hashable], variables: Mapping[Hashable, xr.Variable], context: Context
) -> dict[Hashable, xr.Variable]:
    """Return a time and its bounds as numbers in the same units. Leave out those that are so already."""
    parent = family[0]
    new = [name for name in family if name not in context.present]
    times = [name for name in new if is_time(variables[name])]
    shared = {}
    if parent not in times:
        shared = stated_units(context.present.get(parent, variables[parent]))
    if times and not shared:
        leader = variables[times[0]]
        stated = leader.encoding if leader.dtype.kind == "m" else stated_units(leader)
        growing = context.node.growing in leader.dims
        members = [variables[name] for name in times]
        shared = choose_units(context.node.subject(times[0]), members, stated, growing, context.classic)
    counted = {}
    for name in new:
        subject, variable = context.node.subject(name), variables[name].to_base_variable()
        if name in times:
            if clashing := shared.keys() & variable.attrs.keys():
                raise ValueError(f"{subject}: it is decoded, so its {min(clashing)} belongs in the encoding")
            counted[name] = _as_counts(name, variable, shared, context)
        elif name != parent and time_units(text_in(shared, "units")):
            own = stated_units(variable) or stated_units(context.given(parent))
            if "units" not in own and "units" not in stated_units(variables[parent]):
                raise ValueError(f"{subject}: these bounds of the dates {parent!r} are numbers without units")
            if "units" in own and not same_clock(own, shared):
                counted[name] = _as_counts(name, _as_dates(subject, variable, own), shared, context)
    return counted


def _as_dates(subject: str, variable: xr.Variable, units: Mapping[str, Any]) -> xr.Variable:
    """Decode bounds that are still numbers."""
    source = packing_for(subject, variable.dtype, variable.attrs).encoding
    dates = TimeCoder.of(subject, units, variable.dtype).dates(variable.data, source)
    spent = (*STORAGE, *units, *VALID_RANGE, "actual_range")
    attributes = {key: value for key, value in variable.attrs.items() if key not in spent}
    encoding = {key: value for key, value in variable.encoding.items() if key not in (*STORAGE, "dtype")}
    return xr.Variable(variable.dims, dates, attributes, encoding, fastpath=True)


def _as_counts(name: Hashable, variable: xr.Variable, units: dict[str, Any], context: Context) -> xr.Variable:
    subject, given = context.node.subject(name), context.given(name)
    times, attributes = variable.data, variable.attrs
    encoding = {key: value for key, value in variable.encoding.items() if key not in ("units", "calendar")}
    # A range counts in the units that the times were read in, or else in those that are asked for.
    stated = given.encoding if "units" in given.encoding else context.node.encoding.get(name, {})
    if not same_meaning("units", stated, units):
        attributes = {key: value for key, value in attributes.items() if kind_of(key) != Kind.STORED_UNITS}
        if "units" in given.encoding and (limits := limits_as_read(subject, given)):
            times = TimeCoder.of(subject, given.encoding, times.dtype).within(times, limits)
    dtype = netcdf_type(np.dtype(encoding.setdefault("dtype", "f8")), context.classic)
    numbers = TimeCoder.of(subject, units, times.dtype).counted(times, dtype, encoding)
    has_no_fill = dtype.kind != "f" and all(encoding.get(key) is None for key in PLACEHOLDERS)
    if has_no_fill and not variable.chunks and is_null(times).any():
        encoding["_FillValue"] = NOT_A_TIME if dtype == "i8" else default_fill(dtype)
    return xr.Variable(variable.dims, numbers, attributes | units, encoding)


def _stored(name: Hashable, variable: xr.Variable, context: Context) -> xr.Variable:
    subject, given = context.node.subject(name), context.given(name)
    if variable.dtype == object and isinstance(first_object(variable), Real):
        numbers = np.array(np.where(is_null(variable.values), np.nan, variable.values).tolist())
        variable = variable.to_base_variable().copy(data=numbers)
    if variable.dtype.kind not in "biufc":
        return _text(subject, variable)
    wanted = variable.encoding.get("dtype")
    dtype = netcdf_type(np.dtype(variable.dtype if wanted is None else wanted), context.classic)
    if dtype.kind not in "iufc":  # xarray has its own way to store bool
        values = map_elements(Packing(subject, dtype).pack, variable.data, dtype)
        encoding = {key: value for key, value in variable.encoding.items() if key != "dtype"}
        return xr.Variable(variable.dims, values, variable.attrs, encoding)
    grows = context.node.growing in variable.dims
    if given.dtype.kind in "MmO":
        given = _with_ranges_of(variable, given)
    return reencoded(subject, variable, dtype, given, grows, context.classic)


def _with_ranges_of(counts: xr.Variable, given: xr.Variable) -> xr.Variable:
    """Times that are counted in other units have had their range applied, and have lost it."""
    if same_meaning("units", counts.attrs, given.encoding):
        return given
    given = given.to_base_variable().copy(deep=False)
    for name in VALID_RANGE:
        given.encoding.pop(name, None)
    return given


def _text(subject: str, variable: xr.Variable) -> xr.Variable:
    """Leave xarray nothing to do that could cut a string.

    It would take the width from the encoding, which may be that of other strings. And as it fills a lazy
    scalar, dask takes the width from memory that was never set.
    """
    values, attributes, encoding = variable.data, dict(variable.attrs), dict(variable.encoding)
    marks = {key: encoding.pop(key) for key in PLACEHOLDERS[:2] if encoding.get(key) is not None}
    if clashing := marks.keys() & attributes.keys():
        raise ValueError(
            f"{subject}: {min(clashing)} is both among the attributes and in the encoding; drop one"
        )
    attributes |= marks
    wanted = np.dtype(encoding.get("dtype") or object)
    if not marks and values.dtype.kind == wanted.kind == "O":
        return variable  # which may be a MultiIndex, for xarray to refuse
    if marks and values.dtype.kind == "O":
        fill = next(iter(marks.values()))
        if wanted.kind == "S":
            fill = encode(text_of(fill))
        elif wanted.kind == "U":
            fill = text_of(fill)
        values = map_elements(partial(filled, fill), values, values.dtype)

    width = values.dtype if values.dtype.kind == "S" else None  # a block may come narrower than its array
    if wanted.kind == "U" and encoding["dtype"] is not str:
        del encoding["dtype"]
    elif wanted.kind == "S":
        encoding["dtype"] = "S1"
        if wanted.itemsize > 1 and not is_as_read(variable):
            width = wanted
            if values.dtype.kind != "S":
                attributes["_Encoding"] = "utf-8"
    if width is not None:
        values = map_elements(Packing(subject, width).pack, values, width)
    return xr.Variable(variable.dims, values, attributes, encoding, fastpath=True)


def filled(fill: str | bytes, strings: NDArray[Any]) -> NDArray[Any]:
    """Put a string in the place of each missing one, in an array of objects."""
    whole = np.array(strings, object)
    whole[is_null(whole)] = fill
    return whole
