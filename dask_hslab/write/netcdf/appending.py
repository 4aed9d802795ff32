"""Matching a dataset with the group of a file that it is added to, and storing it as the file does."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...cf.attributes import CELL_BOUNDS, VALID_RANGE, as_netcdf_shows, same_meaning, text_in
from ...cf.clock import Clock
from ...cf.conversion import Conversion
from ...cf.encoding import Encoding, default_fill
from ...cf.meaning import Meant, check_meaning
from ...cf.packing import Packing, check_kinds, packing_for, stored_encoding
from ...cf.refusals import JoinError
from ...hints import Settings
from ...manifest.model import Group, GroupMember, Variable
from ...manifest.types import enum_members, is_string, native, text_of
from ...read.joining import whole_view
from ...xarray.arrays import lazy_data
from ..datasets import storable
from ..pieces import map_elements
from ..variables import to_write
from .encoding import filled
from .nodes import GivenGroup
from .numbers import with_missing_times
from .ranges import limits_as_read, without_invalid
from .rounding import rounded, rounding_on_record
from .times import TimeCoder, families, is_time, same_clock, stated_units
from .usertypes import stored_records


class StoredGroup:
    """A `group` as the file has it, which may be empty, and the `node` that is added to it."""

    def __init__(self, group: Group, node: GivenGroup, settings: Settings) -> None:
        self.group, self._node = group, node
        given = node.dataset.variables
        undecoded = {
            name: _undecoded(variable, settings)
            for name, variable in group.variables.items()
            if name in given or not variable.attrs.keys().isdisjoint(CELL_BOUNDS)
        }
        self.variables = _with_shared_units(undecoded)  # those that bear on the node's
        self._given = _with_shared_units(given) if undecoded else given

    def continued(self, dimension: Hashable) -> Group:
        """Return the rows to append. All else must be as it is in the file."""
        in_file = self.group.variables
        for key, stored in in_file.items():
            if dimension in stored.dim_names and key not in self._given:
                raise ValueError(
                    f"{self._node.subject(key)}: it runs along {dimension!r}, and the dataset lacks it"
                )
        members: dict[str, GroupMember] = {}
        for name, variable in self._given.items():
            subject = self._node.subject(name)
            if name not in self.variables:
                raise ValueError(f"{subject}: the file has no such variable to append to")
            _check_meaning(subject, variable, self.variables[name])
            if dimension in variable.dims:
                members[str(name)] = self._rows(name, in_file[str(name)], dimension)
            elif not self._matches(name):
                raise ValueError(
                    f"{subject}: it differs from the file's, and does not run along {dimension!r}"
                )
        return Group(self._node.path, {}, members)

    def _rows(self, name: Hashable, old: Variable, dimension: Hashable) -> Variable:
        stored, values = self.variables[name], self._elements(name, dimension)
        if name == dimension and stated_units(stored):
            _check_order(self._node.subject(name), stored, np.asarray(values))
        axis, dims = stored.dims.index(dimension), list(old.dims)
        dims[axis] = replace(dims[axis], size=dims[axis].size + values.shape[axis])
        outdated = {"actual_range": None} if values.size else {}
        return to_write(values, outdated, dims, action="append", axis=axis)

    def replaced(self) -> dict[Hashable, Any]:
        """Return new values for the variables that the file has."""
        arrays = {}
        for name in filter(self.variables.__contains__, self._given):
            if name not in self._node.dataset.coords:
                arrays[name] = self._elements(name)
            elif not self._matches(name):
                raise ValueError(f"{self._node.subject(name)}: the coordinate differs from the file's")
        return arrays

    def _elements(self, name: Hashable, growing: Hashable | None = None, to_compare: bool = False) -> Any:
        """Return a given variable's values as the file stores them. Only `growing` may differ in length."""
        subject = self._node.subject(name)
        variable, stored = self._given[name], self.variables[name]
        dimensions = stored.dims
        if stored.dtype == "S1" and stored.ndim == variable.ndim + 1:
            dimensions = dimensions[:-1]  # the last has the characters of a string
        has_same_dimensions = sorted(map(str, dimensions)) == sorted(map(str, variable.dims))
        fixed = [dimension for dimension in variable.dims if dimension != growing]
        if not has_same_dimensions or any(variable.sizes[along] != stored.sizes[along] for along in fixed):
            raise ValueError(
                f"{subject}: the sizes are {dict(variable.sizes)}, and {dict(stored.sizes)} in the file"
            )
        if dimensions != variable.dims:
            variable = variable.transpose(*dimensions)
        if stored.dtype.names:
            values = _as_records(subject, variable, stored)
        elif stored.dtype.kind not in "biufc":
            values = _as_text(subject, variable, stored)
        else:
            values = _as_numbers(subject, variable, stored, self._node.encoding.get(name, {}), to_compare)
        return values if isinstance(values, da.Array) else np.asarray(values)

    def _matches(self, name: Hashable) -> bool:
        """Compare as stored, since the file may hold fewer digits than the dataset that it was made from."""
        subject, stored = self._node.subject(name), self.variables[name]
        ours, theirs = np.asarray(self._elements(name, to_compare=True)), stored.values
        if stored.dtype.kind not in "iuf":
            return bool(np.all(ours == theirs))
        encoding = packing_for(subject, stored.dtype, stored.attrs, netcdf_fill=True).encoding
        assert encoding is not None
        same = (ours == theirs) | (_is_missing(encoding, ours) & _is_missing(encoding, theirs))
        as_rounded = rounded(subject, ours, rounding_on_record(stored.attrs), encoding)
        return bool(np.all(same | (as_rounded == theirs)))


def _undecoded(variable: Variable, settings: Settings) -> xr.Variable:
    dtype = variable.source.dtype
    view = whole_view(variable.source, variable.subject, Conversion.unchanged(dtype), settings)
    attributes = as_netcdf_shows(variable.attrs)
    return xr.Variable(variable.dim_names, lazy_data(view), attributes, {"dtype": dtype}, fastpath=True)


def _check_meaning(subject: str, variable: xr.Variable, stored: xr.Variable) -> None:
    """Units are left to the encoding of the values, which can convert those of times."""
    ours, theirs = _without_units(stored.attrs), _without_units(variable.attrs)
    try:
        check_meaning(Meant("the rows in the file", ours), Meant(subject, theirs), partial=True)
    except JoinError as error:
        raise ValueError(error.fact) from None


def _without_units(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if key not in ("units", "calendar")}


def _with_shared_units(given: Mapping[Any, xr.Variable]) -> dict[Hashable, xr.Variable]:
    """Return copies of the variables, in which bounds that are numbers have the units of their time."""
    variables = {name: variable.to_base_variable().copy(deep=False) for name, variable in given.items()}
    for parent, *bounds in families(variables):
        for name in bounds:
            if variables[name].dtype.kind in "iuf":
                variables[name].attrs = stated_units(variables[parent]) | variables[name].attrs
    return variables


def _as_numbers(
    subject: str, variable: xr.Variable, stored: xr.Variable, asked: Mapping[str, Any], to_compare: bool
) -> Any:
    """Return the elements for a variable that the file has, undecoded as `stored`."""
    data = variable.data
    attributes = stored.attrs
    source = None  # the encoding that the given numbers are still in
    dtype = np.dtype(bool) if text_in(attributes, "dtype") == "bool" else native(stored.encoding["dtype"])
    # The range that the values were read with is lost, unless the file has the same.
    has_same_range = all(
        same_meaning(key, variable.encoding | variable.attrs, attributes) for key in VALID_RANGE
    )
    limits = None if to_compare or has_same_range else limits_as_read(subject, variable)
    if is_time(variable):
        if limits and "units" in variable.encoding:
            data = TimeCoder.of(subject, variable.encoding, data.dtype).within(data, limits)
        data = TimeCoder.of(subject, attributes, data.dtype).counted(data, dtype, attributes)
    else:
        check_kinds(subject, data.dtype, dtype)
        source = stored_encoding(subject, data.dtype, variable.attrs, netcdf_fill=True)
        if source is None:
            data = without_invalid(data, limits)
        units, own = text_in(attributes, "units"), text_in(variable.attrs, "units")
        if stated_units(stored) and not own:
            raise ValueError(f"{subject}: the file has times in {units!r}, and these are plain numbers")
        if stated_units(stored) and stated_units(variable) and not same_clock(variable.attrs, attributes):
            dates = TimeCoder.of(subject, variable.attrs, data.dtype).dates(data, source)
            source = None
            data = TimeCoder.of(subject, attributes, dates.dtype).counted(dates, dtype, attributes)
        elif units and own and not same_meaning("units", variable.attrs, attributes):
            raise ValueError(f"{subject}: the units are {own!r}, and {units!r} in the file")
    if to_compare:
        attributes = {key: value for key, value in attributes.items() if key not in VALID_RANGE}
    packing = packing_for(subject, dtype, attributes, source, netcdf_fill=not to_compare, fills_nan=True)
    packing = with_missing_times(packing, data.dtype, attributes)
    as_read = variable.encoding.get("dtype")  # where xarray keeps the members of an enum
    is_enum = isinstance(as_read, np.dtype) and enum_members(as_read)
    packing = replace(packing, given_dtype=as_read if is_enum else variable.dtype)
    if to_compare and packing.fill is None:
        packing = replace(packing, fill=default_fill(dtype))
    elements = map_elements(packing.pack, data, dtype)
    return rounded(subject, elements, asked, packing.encoding or Encoding(dtype))


def _as_records(subject: str, variable: xr.Variable, stored: xr.Variable) -> Any:
    """The writer matches the fields. Only strings differ, where netCDF has vectors of characters."""
    check_kinds(subject, variable.dtype, stored.dtype)
    if all(variable.dtype[name].shape == stored.dtype[name].shape for name in stored.dtype.names or ()):
        return variable.data
    convert = partial(stored_records, subject)
    return map_elements(convert, variable.data, convert(np.zeros(0, variable.dtype)).dtype)


def _as_text(subject: str, variable: xr.Variable, stored: xr.Variable) -> Any:
    """netCDF keeps fixed-length strings as characters along one more axis."""
    dtype = storable(stored.encoding["dtype"])
    check_kinds(subject, variable.dtype, dtype)
    data = variable.data
    if variable.dtype.kind == "O" and is_string(dtype):
        fill = "" if dtype.kind == "S" else text_of(stored.attrs.get("_FillValue", ""))
        data = map_elements(partial(filled, fill), data, data.dtype)
    if stored.ndim == variable.ndim:
        return map_elements(Packing(subject, dtype).pack, data, dtype)
    values, width = np.asarray(data), stored.shape[-1]
    if "_Encoding" in stored.attrs and values.dtype.kind != "S":
        values = np.strings.encode(values.astype(str), stored.attrs["_Encoding"])
    values = np.ascontiguousarray(Packing(subject, np.dtype(f"S{width}")).pack(values))
    return values.reshape(-1).view("S1").reshape(*variable.shape, width)


def _is_missing(encoding: Encoding, elements: NDArray[Any]) -> NDArray[np.bool]:
    marked = replace(encoding, minimum=None, maximum=None).missing(elements)
    missing = elements != elements  # NaN
    if marked is not None:
        missing = missing | marked
    return np.asarray(missing)


def _check_order(subject: str, stored: xr.Variable, elements: NDArray[Any]) -> None:
    """Refuse times that do not lie beyond the file's, as those of a job that is run twice."""
    encoding = packing_for(subject, stored.dtype, stored.attrs, netcdf_fill=True).encoding
    assert encoding is not None
    old, new = (encoding.unpack(side[~_is_missing(encoding, side)]) for side in (stored.values, elements))
    if not (old.size and new.size):
        return
    runs_backwards = old.size > 1 and np.all(old[1:] < old[:-1])
    if runs_backwards:
        last, first = old.min(), new.max()
        overlaps = first >= last
    else:
        last, first = old.max(), new.min()
        overlaps = first <= last
    if overlaps:
        shown = [f"{number} {stored.attrs['units']}" for number in (first, last)]
        with suppress(OverflowError, ValueError):
            shown = list(Clock.of(stored.attrs, subject).dates(np.array([first, last])))
        raise ValueError(
            f"{subject}: the time {shown[0]} does not follow the file's last, {shown[1]}; "
            "select the times that the file lacks"
        )


def check_nothing_lags(groups: Iterable[Group], given: Collection[str], dimension: Hashable) -> None:
    """Groups can share a dimension. Refuse to let it grow in the `given` ones, and not in the others."""
    users = [
        (group.path, variable, own)
        for group in groups
        for variable in group.variables.values()
        for own in variable.dims
        if own.name == dimension
    ]
    growing = {own for path, _, own in users if path in given}
    for path, variable, own in users:
        if path not in given and own in growing:
            raise ValueError(
                f"{variable.subject}: it runs along the same {dimension!r}; "
                "append to all the groups that share it in one call, as a DataTree"
            )
