"""Matching a dataset with the group of a file that it is added to, and storing it as the file does."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...cf.attributes import VALID_RANGE, Kind, differing, text_in
from ...cf.encoding import Encoding, default_fill
from ...cf.packing import Packing, check_kinds, packing_for, stored_encoding
from ...errors import where
from ...manifest.tree import Tree
from ...manifest.types import native, text_of
from ...xarray.backend import HslabBackendEntrypoint
from ..layouts import storable
from ..pieces import map_elements
from .encoding import as_least_integer, with_missing_times
from .rounding import rounded
from .skeleton import Array, Node
from .times import Clock, families, is_null, is_time, same_clock, stated_units

_RECORDS = {
    "_QuantizeBitGroomNumberOfSignificantDigits": "BitGroom",
    "_QuantizeGranularBitRoundNumberOfSignificantDigits": "GranularBitRound",
    "_QuantizeBitRoundNumberOfSignificantBits": "BitRound",
}


class StoredGroup:
    """A group as the file has it, and the `node` that is added to it. `options` open the file."""

    def __init__(self, path: Any, shown: str, node: Node, **options: Any) -> None:
        self._shown, self._node = shown, node
        with xr.open_dataset(
            path, engine=HslabBackendEntrypoint, group=node.path, decode_cf=False, **options
        ) as raw:
            self.variables, self.sizes = _with_shared_units(raw), dict(raw.sizes)
        self._given = _with_shared_units(node.dataset)

    def _subject(self, name: Hashable) -> str:
        return where(self._shown, posixpath.join(self._node.path, str(name)))

    def continued(self, dimension: Hashable) -> list[Array]:
        """Return the rows to append. All else must be as it is in the file."""
        for name, stored in self.variables.items():
            if dimension in stored.dims and name not in self._given:
                raise ValueError(
                    f"{self._subject(name)}: it runs along {dimension!r}, and the dataset lacks it"
                )
        arrays = []
        for name, variable in self._given.items():
            subject = self._subject(name)
            if name not in self.variables:
                raise ValueError(f"{subject}: the file has no such variable to append to")
            stored = self.variables[name]
            for key in differing(variable.attrs, stored.attrs, Kind.MEANING):
                if key in variable.attrs and key in stored.attrs and key not in ("units", "calendar"):
                    raise ValueError(
                        f"{subject}: {key} is {variable.attrs[key]!r}, and {stored.attrs[key]!r} in the file"
                    )
            if dimension in variable.dims:
                values, axis = self._elements(name, dimension), stored.dims.index(dimension)
                if name == dimension and stated_units(stored):
                    _check_order(subject, stored, np.asarray(values))
                arrays.append(Array(self._node.path, str(name), values, axis, self.sizes[dimension]))
            elif not self._matches(name):
                raise ValueError(
                    f"{subject}: it differs from the file's, and does not run along {dimension!r}"
                )
        return arrays

    def replaced(self) -> list[Array]:
        """Return new values for the variables that the file has."""
        arrays = []
        for name in filter(self.variables.__contains__, self._given):
            if name not in self._node.dataset.coords:
                arrays.append(Array(self._node.path, str(name), self._elements(name)))
            elif not self._matches(name):
                raise ValueError(f"{self._subject(name)}: the coordinate differs from the file's")
        return arrays

    def _elements(self, name: Hashable, growing: Hashable | None = None, to_compare: bool = False) -> Any:
        subject, variable, stored = self._subject(name), self._given[name], self.variables[name]
        characters = stored.dtype == "S1" and stored.ndim == variable.ndim + 1
        dimensions = stored.dims[:-1] if characters else stored.dims
        if sorted(map(str, dimensions)) != sorted(map(str, variable.dims)) or any(
            size != stored.sizes[dimension]
            for dimension, size in variable.sizes.items()
            if dimension != growing
        ):
            raise ValueError(
                f"{subject}: the sizes are {dict(variable.sizes)}, and {dict(stored.sizes)} in the file"
            )
        if dimensions != variable.dims:
            variable = variable.transpose(*dimensions)
        if stored.dtype.kind not in "biufc":
            return _as_text(subject, variable, stored)
        return _as_numbers(subject, variable, stored, self._node.encoding.get(name, {}), to_compare)

    def _matches(self, name: Hashable) -> bool:
        """Compare as stored, since the file may hold fewer digits than the dataset that it was made from."""
        stored = self.variables[name]
        ours, theirs = np.asarray(self._elements(name, to_compare=True)), stored.values
        if stored.dtype.kind not in "iuf":
            return bool(np.all(ours == theirs))
        encoding = packing_for(self._subject(name), stored.dtype, stored.attrs, netcdf_fill=True).encoding
        assert encoding is not None
        same = (ours == theirs) | (_is_missing(encoding, ours) & _is_missing(encoding, theirs))
        record = {"least_significant_digit": stored.attrs.get("least_significant_digit")}
        for key in _RECORDS.keys() & stored.attrs.keys():
            record |= {"significant_digits": stored.attrs[key], "quantize_mode": _RECORDS[key]}
        return bool(np.all(same | (rounded(ours, record, encoding) == theirs)))


def _with_shared_units(dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Return copies of the variables, in which bounds that are numbers have the units of their time."""
    variables = {name: each.to_base_variable().copy(deep=False) for name, each in dataset.variables.items()}
    for parent, *bounds in families(variables):
        for name in bounds:
            if variables[name].dtype.kind in "iuf":
                variables[name].attrs = stated_units(variables[parent]) | variables[name].attrs
    return variables


def _as_numbers(
    subject: str, variable: xr.Variable, stored: xr.Variable, asked: Mapping[str, Any], to_compare: bool
) -> Any:
    """Return the elements for a variable that the file has, undecoded as `stored`."""
    data, attributes, source = variable.data, stored.attrs, None
    dtype = stored.dtype if stored.dtype.kind == "b" else native(np.dtype(stored.encoding["dtype"]))
    if is_time(variable):
        data = as_least_integer(Clock.of(subject, attributes).counted(data, dtype, attributes))
    else:
        check_kinds(subject, data.dtype, dtype)
        source = stored_encoding(subject, data.dtype, variable.attrs, netcdf_fill=True)
        units, own = text_in(attributes, "units"), text_in(variable.attrs, "units")
        if stated_units(stored) and not own:
            raise ValueError(f"{subject}: the file has times in {units!r}, and these are plain numbers")
        if stated_units(stored) and stated_units(variable) and not same_clock(variable.attrs, attributes):
            dates, source = Clock.of(subject, variable.attrs).dates(data, source), None
            data = as_least_integer(Clock.of(subject, attributes).counted(dates, dtype, attributes))
        elif units and own and "units" in differing(variable.attrs, attributes, Kind.MEANING):
            raise ValueError(f"{subject}: the units are {own!r}, and {units!r} in the file")
    if to_compare:
        attributes = {key: value for key, value in attributes.items() if key not in VALID_RANGE}
    packing = packing_for(subject, dtype, attributes, source, netcdf_fill=not to_compare, fills_nan=True)
    packing = with_missing_times(packing, data.dtype, attributes)
    if to_compare and packing.fill is None:
        packing = replace(packing, fill=default_fill(dtype))
    return rounded(map_elements(packing.pack, data, dtype), asked, packing.encoding or Encoding(dtype))


def _as_text(subject: str, variable: xr.Variable, stored: xr.Variable) -> Any:
    """netCDF keeps fixed-length strings as characters along one more axis."""
    dtype = storable(stored.dtype)
    check_kinds(subject, variable.dtype, dtype)
    data = variable.data
    if variable.dtype.kind == "O":
        fill = "" if dtype.kind == "S" else text_of(stored.attrs.get("_FillValue", ""))
        data = map_elements(partial(_filled, fill), data, data.dtype)
    if stored.ndim == variable.ndim:
        return map_elements(Packing(subject, dtype).pack, data, dtype)
    values, width = np.asarray(data), stored.shape[-1]
    if "_Encoding" in stored.attrs and values.dtype.kind != "S":
        values = np.strings.encode(values.astype(str), stored.attrs["_Encoding"])
    values = np.ascontiguousarray(Packing(subject, np.dtype(f"S{width}")).pack(values))
    return values.reshape(-1).view("S1").reshape(*variable.shape, width)


def _filled(fill: str, strings: NDArray[Any]) -> NDArray[Any]:
    return np.where(is_null(strings), fill, strings)


def _is_missing(encoding: Encoding, elements: NDArray[Any]) -> NDArray[np.bool]:
    marked = replace(encoding, minimum=None, maximum=None).missing(elements)
    return np.asarray((elements != elements) | (False if marked is None else marked))


def _check_order(subject: str, stored: xr.Variable, elements: NDArray[Any]) -> None:
    """Refuse times that do not lie beyond the file's, as those of a job that is run twice."""
    encoding = packing_for(subject, stored.dtype, stored.attrs, netcdf_fill=True).encoding
    assert encoding is not None
    old, new = (encoding.unpack(each[~_is_missing(encoding, each)]) for each in (stored.values, elements))
    if not (old.size and new.size):
        return
    backwards = old.size > 1 and np.all(old[1:] < old[:-1])
    last, first = (old.min(), new.max()) if backwards else (old.max(), new.min())
    if first >= last if backwards else first <= last:
        shown = [f"{number} {stored.attrs['units']}" for number in (first, last)]
        with suppress(OverflowError, ValueError):
            shown = Clock.of(subject, stored.attrs).dates(np.array([first, last]), None)
        raise ValueError(
            f"{subject}: the time {shown[0]} does not follow the file's last, {shown[1]}; "
            "select the times that the file lacks"
        )


def check_nothing_lags(tree: Tree, given: Collection[str], dimension: Hashable) -> None:
    """Groups can share a dimension. Refuse to let it grow in the `given` ones, and not in the others."""
    users = [
        (group.path, variable, own)
        for group in tree.netcdf_group("/", nested=True, phony_dims="access").walk()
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
