"""A netCDF group as an xarray dataset. The kernel masks and unpacks, and xarray decodes the rest."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, StoreBackendEntrypoint

from ..cf import netcdf
from ..cf.conversion import Conversion
from ..cf.encoding import Encoding
from ..cf.like_xarray import INTERPRETED, decoding_like_xarray, is_time
from ..hints import Settings
from ..manifest.versions import relying_on
from ..read.joining import whole_view
from .arrays import lazy_data
from .attributes import undecodable
from .encoding import shown_dtype, storage_encoding

_SHORT_COORDINATE = 2**16
_CALLER = 5  # the frames from a warning up to the call of the engine


def group_dataset(
    group: netcdf.Group, path: str, settings: Settings, dropped: Collection[str], options: Mapping[str, Any]
) -> xr.Dataset:
    """`options` are xarray's for decoding, and `path` is that of the file."""
    left_to_xarray = {*dropped, *_bounds_of_times(group)}
    variables, kept_back = {}, {}
    for name, variable in group.variables.items():
        if odd := undecodable(variable.subject, variable.source.dtype, variable.attributes, options):
            kept_back[name] = odd
        sound = {key: value for key, value in variable.attributes.items() if key not in odd}
        unpack = name not in left_to_xarray and _option(options, "mask_and_scale", name)
        source = relying_on(variable.source, variable.attributes, _relied_on(variable, name, options))
        variables[name] = _variable(
            name,
            variable._replace(source=source, attributes=sound),
            path,
            settings,
            unpack,
            name not in dropped,
        )
    # Of a group's attributes, xarray reads one.
    listing = {key: value for key, value in group.attributes.items() if key == "coordinates"}
    odd = undecodable(f"a group of {path!r}", np.dtype(float), listing, options) if listing else {}
    attributes = {key: value for key, value in group.attributes.items() if key not in odd}
    store = _Store(variables, attributes, {"unlimited_dims": group.unlimited, "source": path})
    # Dropping is left to xarray, since a dropped variable still gives its units to its bounds.
    dataset = StoreBackendEntrypoint().open_dataset(store, drop_variables=dropped, **options)
    for name in kept_back.keys() - set(dropped):
        dataset.variables[name].attrs.update(kept_back[name])
    dataset.attrs.update(odd)
    return dataset


def _relied_on(variable: netcdf.Variable, name: str, options: Mapping[str, Any]) -> list[str]:
    """Return the attributes by which the variable's values are decoded."""
    names = [*INTERPRETED, "_Encoding"] if _option(options, "mask_and_scale", name) else []
    if is_time(variable.attributes) and _option(options, "decode_times", name):
        names += ["units", "calendar"]
    return names


def _option(options: Mapping[str, Any], option: str, variable: str) -> Any:
    """xarray takes an option for all variables, or a mapping with one for some of them."""
    value = options.get(option, True)
    return value.get(variable, True) if isinstance(value, Mapping) else value


def _bounds_of_times(group: netcdf.Group) -> list[str]:
    """Return the variables that xarray gives the units of a time."""
    every = (variable.attributes for variable in group.variables.values())
    return [str(each["bounds"]) for each in every if "bounds" in each and is_time(each)]


def _variable(
    name: str, variable: netcdf.Variable, path: str, settings: Settings, unpack: bool, eager: bool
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
    data = lazy_data(view, dtype)
    if eager and variable.dimensions == (name,) and view.shape[0] <= _SHORT_COORDINATE:
        # xarray is about to read it, and times thrice. A remote file's bytes are still at hand.
        with contextlib.suppress(OSError):
            data = np.asarray(data)
    return xr.Variable(variable.dimensions, data, attributes, encoding)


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
