"""A netCDF group as an xarray dataset. The kernel masks and unpacks, and xarray decodes the rest."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import xarray as xr
from xarray.backends import AbstractDataStore, StoreBackendEntrypoint

from ..cf import netcdf
from ..cf.conversion import Conversion
from ..cf.encoding import Encoding
from ..cf.like_xarray import decoding_like_xarray, is_time
from ..engine.joining import whole_view
from ..hints import Settings
from .arrays import lazy_data
from .encoding import shown_dtype, storage_encoding

_CALLER = 5  # the frames from a warning up to the call of the engine


def group_dataset(
    group: netcdf.Group, path: str, settings: Settings, dropped: Collection[str], options: Mapping[str, Any]
) -> xr.Dataset:
    """`options` are xarray's for decoding, and `path` is that of the file."""
    left_to_xarray = {*dropped, *_bounds_of_times(group)}
    variables = {}
    for name, variable in group.variables.items():
        unpack = name not in left_to_xarray and _option(options, "mask_and_scale", name)
        variables[name] = _variable(name, variable, path, settings, unpack)
    store = _Store(variables, group.attributes, {"unlimited_dims": group.unlimited, "source": path})
    # Dropping is left to xarray, since a dropped variable still gives its units to its bounds.
    return StoreBackendEntrypoint().open_dataset(store, drop_variables=dropped, **options)


def _option(options: Mapping[str, Any], option: str, variable: str) -> Any:
    """xarray takes an option for all variables, or a mapping with one for some of them."""
    value = options.get(option, True)
    return value.get(variable, True) if isinstance(value, Mapping) else value


def _bounds_of_times(group: netcdf.Group) -> list[str]:
    """Return the variables that xarray gives the units of a time."""
    every = (variable.attributes for variable in group.variables.values())
    return [str(each["bounds"]) for each in every if "bounds" in each and is_time(each)]


def _variable(
    name: str, variable: netcdf.Variable, path: str, settings: Settings, unpack: bool
) -> xr.Variable:
    stored, attributes, moved = variable.source.dtype, variable.attributes, {}
    decoding = decoding_like_xarray(name, stored, attributes) if unpack else None
    if decoding and decoding.moved:
        conversion, dtype = decoding.conversion, decoding.dtype
        attributes, moved = decoding.attributes, decoding.moved
        for message in decoding.warnings:
            warnings.warn(message, xr.SerializationWarning, stacklevel=_CALLER)
    else:
        conversion, dtype = Conversion(stored, False, (Encoding(stored),)), shown_dtype(variable)
    view = whole_view(variable.source, variable.subject, conversion, settings)
    encoding = storage_encoding(variable, view, path) | moved
    return xr.Variable(variable.dimensions, lazy_data(view, dtype), attributes, encoding)


class _Store(AbstractDataStore):
    """What xarray's own CF decoding takes."""

    def __init__(
        self, variables: dict[str, xr.Variable], attributes: dict[str, Any], encoding: dict[str, Any]
    ) -> None:
        self._variables, self._attributes, self._encoding = variables, attributes, encoding

    def get_variables(self) -> dict[str, xr.Variable]:
        return self._variables

    def get_attrs(self) -> dict[str, Any]:
        return self._attributes

    def get_encoding(self) -> dict[str, Any]:
        return self._encoding
