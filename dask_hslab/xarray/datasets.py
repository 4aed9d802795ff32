"""A netCDF group as an xarray dataset. The kernel masks and unpacks, and xarray decodes the rest."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Collection, Container, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, StoreBackendEntrypoint

from ..cf import netcdf
from ..cf.attributes import KINDS, PACKING, PLACEHOLDERS, Kind, linked_variables, text_in
from ..cf.conversion import Conversion
from ..cf.decoding import Decoding, decode_for_xarray
from ..cf.units import TIME_STEPS, time_units
from ..hints import Settings
from ..manifest.derived import Values
from ..manifest.tree import DatasetInfo
from ..manifest.types import is_string
from ..manifest.versions import relying_on
from ..read.joining import has_netcdf_fill, whole_view
from ..read.view import View
from .arrays import lazy_data
from .dates import Dates, is_missing
from .encoding import shown_dtype, storage_encoding

_SHORT = 2**16  # coordinates and dates of up to so many elements are read on opening


def group_dataset(
    group: netcdf.Group, path: str, settings: Settings, dropped: Collection[str], options: Mapping[str, Any]
) -> xr.Dataset:
    """`options` are xarray's for decoding, and `path` is that of the file."""
    inherited = _clocks_of_bounds(group)
    variables, shown = {}, {}
    for name, variable in group.variables.items():
        if name in dropped:  # xarray looks at its axes to tell which characters make strings
            view = whole_view(
                variable.source, variable.subject, Conversion.unchanged(variable.source.dtype), settings
            )
            variables[name] = xr.Variable(variable.dimensions, lazy_data(view))
            continue
        chosen = {
            option: value.get(name, _default(option)) if isinstance(value, Mapping) else value
            for option, value in options.items()
        }
        if name in inherited and chosen.get("decode_times", True):
            variable = variable._replace(attributes=inherited[name] | variable.attributes)
        variables[name] = _variable(name, variable, group.variables[name].attributes, path, settings, chosen)
        shown[name] = variables[name].attrs
        variables[name].attrs = _sound(shown[name], variable.source.dtype)
    sound = _sound(group.attributes, np.dtype(float))
    store = _Store(variables, sound, {"unlimited_dims": group.unlimited, "source": path})
    dataset = StoreBackendEntrypoint().open_dataset(store, drop_variables=dropped, **options)
    dataset.attrs = _unused(group.attributes, np.dtype(float), dataset.attrs)
    for name in shown.keys() & dataset.variables.keys():
        decoded = dataset.variables[name]
        decoded.attrs = _unused(shown[name], group.variables[name].source.dtype, decoded.attrs)
    return dataset


def _default(option: str) -> bool | None:
    return None if option in ("use_cftime", "decode_timedelta") else True


def _clocks_of_bounds(group: netcdf.Group) -> dict[str, dict[str, Any]]:
    """Return the units and the calendar that the bounds of each time have, unless they give their own."""
    return {
        bounds: {name: attributes[name] for name in ("units", "calendar") if name in attributes}
        for attributes in (variable.attributes for variable in group.variables.values())
        for bounds in linked_variables(attributes, "bounds")
        if time_units(text_in(attributes, "units"))
    }


def _variable(
    name: str,
    variable: netcdf.Variable,
    own: Mapping[str, Any],
    path: str,
    settings: Settings,
    options: Mapping[str, Any],
) -> xr.Variable:
    """`own` are the attributes that the variable has in the file."""
    stored, attributes, unpack = (
        variable.source.dtype,
        variable.attributes,
        options.get("mask_and_scale", True),
    )
    coder = _date_coder(attributes, options) if stored.kind in "iuf" else None
    if unpack:
        netcdf_fill = has_netcdf_fill(DatasetInfo(variable.unpadded, "", {}, variable.is_netcdf))
        counts = coder is not None or _is_duration(attributes, options)
        decoding = decode_for_xarray(variable.subject, stored, attributes, netcdf_fill, counts)
    else:
        decoding = Decoding(Conversion.unchanged(stored), dict(attributes), {})
    relied_on = [*(*PLACEHOLDERS, *PACKING, "_Encoding") * bool(unpack), *("units", "calendar") * bool(coder)]
    source = relying_on(variable.source, own, relied_on)
    view = whole_view(source, variable.subject, decoding.conversion, settings)
    encoding = storage_encoding(variable, view, path) | decoding.moved
    is_coordinate = variable.dimensions == (name,) and view.shape[0] <= _SHORT
    if coder:
        clock: dict[str, Any] = {
            key: decoding.attributes.pop(key) for key in ("units", "calendar") if key in attributes
        }
        if (units := time_units(text_in(clock, "units"))) and units.multiple == 1:
            clock["units"] = units.text
        encoding |= clock
        sample, complete = _sample(view)
        dates = Dates(variable.subject, clock, coder)
        data = dates(sample)
        if complete and "_FillValue" not in own and not is_missing(sample).any():
            encoding.pop("_FillValue", None)  # netCDF's default, which a copy does not need
        if isinstance(source, Values) and source.dates is not None and data.dtype == source.dates.dtype:
            data = source.dates
        elif not is_coordinate:
            data = lazy_data(view, data.dtype, partial(dates, dtype=data.dtype))
    else:
        data = lazy_data(view, shown_dtype(variable) if stored.names else None)
        if is_coordinate:  # xarray is about to read it, and a remote file's bytes are still at hand
            with contextlib.suppress(OSError):
                data = np.asarray(data)
    return xr.Variable(variable.dimensions, data, decoding.attributes, encoding, fastpath=True)


def _date_coder(
    attributes: Mapping[str, Any], options: Mapping[str, Any]
) -> xr.coders.CFDatetimeCoder | None:
    chosen = options.get("decode_times", True)
    if not chosen or not time_units(text_in(attributes, "units")):
        return None
    if isinstance(chosen, xr.coders.CFDatetimeCoder):
        return chosen
    return xr.coders.CFDatetimeCoder(use_cftime=options.get("use_cftime"))


def _is_duration(attributes: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Tell whether xarray is sure to decode durations. "days" alone may as well count days of frost."""
    chosen = options.get("decode_timedelta")
    if text_in(attributes, "units") not in TIME_STEPS or not (
        options.get("decode_times", True) if chosen is None else chosen
    ):
        return False
    marked = text_in(attributes, "dtype").startswith("timedelta64") and getattr(
        chosen, "decode_via_dtype", True
    )
    return bool(marked or getattr(chosen, "decode_via_units", chosen))


def _sample(view: View) -> tuple[Any, bool]:
    """Return the elements that decide the type of dates, and whether those are all. xarray takes the ends."""
    if np.prod(view.shape) <= _SHORT:
        return view.read(), True
    return np.array([view.index((end,) * len(view.shape)).read() for end in (0, -1)]), False


def _sound(attributes: Mapping[Any, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not _is_odd(name, value, dtype)}


def _unused(attributes: Mapping[Any, Any], dtype: np.dtype[Any], left: Container[str]) -> dict[str, Any]:
    """Return the attributes that xarray has left, and those that it was not shown, in their order."""
    return {name: value for name, value in attributes.items() if name in left or _is_odd(name, value, dtype)}


def _is_odd(name: str, value: Any, dtype: np.dtype[Any]) -> bool:
    """Tell whether an attribute says nothing of values of this type, though xarray would fail on it."""
    if name not in KINDS and name != "dtype":
        return False
    if name == "_Encoding":
        return dtype.kind != "S" or not _is_codec(value)
    if name in (*PLACEHOLDERS, *PACKING):
        return not (name in PLACEHOLDERS and is_string(dtype) and isinstance(value, str | bytes))
    return (name in ("units", "dtype") or KINDS[name] is Kind.LINK) and not isinstance(value, str)


def _is_codec(name: Any) -> bool:
    try:
        return bool(codecs.lookup(name))
    except (LookupError, TypeError, ValueError):
        return False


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
