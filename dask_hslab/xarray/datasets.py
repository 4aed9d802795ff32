"""A netCDF group as an xarray dataset. The kernel masks and unpacks, and xarray decodes the rest."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, StoreBackendEntrypoint
from xarray.coders import CFDatetimeCoder

from ..cf.attributes import KINDS, PACKING, PLACEHOLDERS, Kind, as_netcdf_shows, linked_variables, text_in
from ..cf.conversion import Conversion
from ..cf.decoding import decode_for_xarray
from ..cf.units import TIME_STEPS, time_units
from ..hints import Settings
from ..manifest.model import Group, Variable
from ..manifest.types import is_string
from ..manifest.versions import relying_on
from ..read.joining import has_netcdf_fill, whole_view
from .arrays import lazy_data
from .dates import as_dates
from .encoding import shown_dtype, storage_encoding

_SHORT_COORDINATE = 2**16


class _VariableOptions(NamedTuple):
    """Those of xarray's decoding options that concern numbers, for one variable."""

    mask_and_scale: Any = True
    decode_times: Any = True
    decode_timedelta: Any = None
    use_cftime: Any = None

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any]) -> _VariableOptions:
        """xarray takes an option for all variables, or a mapping with one for some of them."""
        chosen = {}
        for option, default in cls._field_defaults.items():
            value = options.get(option, default)
            if isinstance(value, Mapping):
                value = value.get(name, default)
            chosen[option] = value
        return cls(**chosen)

    def date_coder(self, attributes: Mapping[str, Any]) -> CFDatetimeCoder | None:
        """Return the coder by which we decode a variable's dates, or None if that is not for us to do."""
        if not self.decode_times or not time_units(text_in(attributes, "units")):
            return None
        if not isinstance(self.decode_times, CFDatetimeCoder):
            return CFDatetimeCoder(use_cftime=self.use_cftime)
        # xarray calls a user's own kind of coder, and refuses a coder together with `use_cftime`.
        if type(self.decode_times) is not CFDatetimeCoder or self.use_cftime is not None:
            return None
        return self.decode_times

    def is_duration(self, attributes: Mapping[str, Any]) -> bool:
        """Tell whether xarray is sure to decode durations. "days" alone may as well count days of frost."""
        coder = self.decode_timedelta
        is_wanted = self.decode_times if coder is None else coder
        if not is_wanted or text_in(attributes, "units") not in TIME_STEPS:
            return False
        if getattr(coder, "decode_via_units", coder):
            return True
        is_marked = text_in(attributes, "dtype").startswith("timedelta64")
        return is_marked and bool(getattr(coder, "decode_via_dtype", True))


_UNDECODED = _VariableOptions(mask_and_scale=False, decode_times=False)
_NO_TYPE = np.dtype(float)  # stands in for the type of a group, whose attributes apply to no elements


def group_dataset(
    group: Group, path: str, settings: Settings, dropped: Collection[str], options: Mapping[str, Any]
) -> xr.Dataset:
    """Return a group's own variables, decoded. `options` are xarray's for that, and `path` is the file's."""
    clocks = _clocks_of_bounds(group)
    stored = group.variables
    variables = {}
    all_attributes = {}  # xarray is shown only the sound ones
    for name, variable in stored.items():
        if name in dropped:
            # It is still shown to xarray, which tells by all axes which characters make strings.
            chosen = _UNDECODED
            eager = False
        else:
            chosen = _VariableOptions.of(name, options)
            eager = variable.dim_names == (name,) and variable.source.shape[0] <= _SHORT_COORDINATE
        clock = clocks.get(name, {}) if chosen.decode_times else {}
        shown = _variable(variable, clock, eager, path, settings, chosen)
        all_attributes[name] = shown.attrs
        shown.attrs = _sound(shown.attrs, variable.source.dtype)
        variables[name] = shown

    attributes = as_netcdf_shows(group.attrs)
    unlimited = {dimension.name for dimension in group.dims.values() if dimension.unlimited}
    encoding = {"unlimited_dims": unlimited, "source": path}
    store = _Store(variables, _sound(attributes, _NO_TYPE), encoding)
    dataset = StoreBackendEntrypoint().open_dataset(store, drop_variables=dropped, **options)

    dataset.attrs = _unused(attributes, _NO_TYPE, dataset.attrs)
    for name in all_attributes.keys() & dataset.variables.keys():
        decoded = dataset.variables[name]
        decoded.attrs = _unused(all_attributes[name], stored[name].source.dtype, decoded.attrs)
    return dataset


def _clocks_of_bounds(group: Group) -> dict[str, dict[str, Any]]:
    """Return the units and the calendar that the bounds of each time have, unless they give their own."""
    clocks: dict[str, dict[str, Any]] = {}
    for variable in group.variables.values():
        attributes = as_netcdf_shows(variable.attrs)
        for bounds in linked_variables(attributes, "bounds"):
            if time_units(text_in(attributes, "units")):
                clocks[bounds] = {
                    name: attributes[name] for name in ("units", "calendar") if name in attributes
                }
    return clocks


def _variable(
    variable: Variable,
    clock: dict[str, Any],
    eager: bool,
    path: str,
    settings: Settings,
    options: _VariableOptions,
) -> xr.Variable:
    """An `eager` one is read now: xarray is about to, and a remote file's bytes are still at hand."""
    stored = variable.source.dtype
    attributes = clock | as_netcdf_shows(variable.attrs)
    coder = None
    if stored.kind in "iuf":
        coder = options.date_coder(attributes)
    relied_on = ["units", "calendar"] if coder else []
    if options.mask_and_scale:
        relied_on += [*PLACEHOLDERS, *PACKING, "_Encoding"]
        netcdf_fill = has_netcdf_fill(variable._replace(source=variable.unpadded))
        counts = coder is not None or options.is_duration(attributes)
        conversion, attributes, moved = decode_for_xarray(
            variable.subject, stored, attributes, netcdf_fill, counts
        )
    else:
        conversion = Conversion.unchanged(stored)
        moved = {}
    source = relying_on(variable.source, variable.attrs, relied_on)
    view = whole_view(source, variable.subject, conversion, settings)
    encoding = storage_encoding(variable, view, path) | moved
    if coder:
        data, has_gaps = as_dates(view, eager, attributes, encoding, coder)
        if not has_gaps and "_FillValue" not in variable.attrs:
            encoding.pop("_FillValue", None)  # netCDF's default, which a copy does not need
    else:
        data = lazy_data(view, shown_dtype(variable) if stored.names else None)
        if eager:
            with contextlib.suppress(OSError):  # which comes again when the values are asked for
                data = np.asarray(data)
    return xr.Variable(variable.dim_names, data, attributes, encoding, fastpath=True)


def _sound(attributes: Mapping[Any, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes that xarray can be shown."""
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
        self._variables = variables
        self._attributes = attributes
        self._encoding = encoding

    def get_variables(self) -> dict[str, xr.Variable]:
        return self._variables

    def get_attrs(self) -> dict[str, Any]:
        return self._attributes

    def get_encoding(self) -> dict[str, Any]:
        return self._encoding
