"""Choosing the fill value of a Zarr array.

It has two meanings. It is what unwritten chunks hold. And in version 2 of Zarr, which kerchunk writes, xarray
takes it for the `_FillValue`, so HDF5's usual 0 would mask every real zero. There must always be one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import as_h5py_shows
from ..cf.encoding import default_fill, is_netcdf_fill, read_encoding
from ..errors import RefusedError
from ..manifest.model import Variable


class Fill(NamedTuple):
    element: Any
    attribute: Any  # the `_FillValue` as an element, or None if no element equals it
    risk: str = ""  # why masking the element could hide real values

    def refuse_masking(self, subject: str) -> None:
        if self.risk:
            raise RefusedError(
                f"{subject}: {self.risk}, and xarray masks Zarr's fill value in kerchunk's references; "
                "for Icechunk, or for readers who pass mask_and_scale=False, use Parser(fill_is_masked=False)"
            )


def choose_fill(variable: Variable, dtype: np.dtype[Any], unwritten: NDArray[Any], has_gaps: bool) -> Fill:
    """`unwritten` is what the file's unwritten elements hold, and `has_gaps` whether a chunk is absent."""
    attributes = as_h5py_shows(variable.attrs)
    stated = _placeholders(variable.subject, dtype, attributes, "_FillValue")
    missing = stated + _placeholders(variable.subject, dtype, attributes, "missing_value")
    attribute = stated[0] if stated else None
    element = unwritten.astype(dtype)[()]
    if dtype.kind not in "iufc":
        return Fill(element if has_gaps or attribute is None else attribute, attribute)

    if missing:
        harmless = missing[0]
    elif is_netcdf_fill(element):
        harmless = element
    elif dtype.kind in "fc":
        harmless = dtype.type(np.nan)
    else:
        harmless = np.asarray(default_fill(dtype))[()]
    if not has_gaps:
        # netCDF sets its default aside, and netCDF4 masks it. Images and detectors use every value.
        is_narrow = variable.source.dtype.kind in "iu" and dtype.itemsize <= 2
        if is_narrow and not (missing or variable.is_netcdf):
            return Fill(harmless, attribute, f"it has no fill value, so any {dtype} may be real")
        return Fill(harmless, attribute)

    is_missing = np.array_equal(element, harmless, equal_nan=True)
    if not (is_missing or (not stated and (is_netcdf_fill(element) or np.isnan(element)))):
        return Fill(element, attribute, f"its unwritten chunks hold {element}, which may also be real")
    return Fill(element, attribute)


def _placeholders(subject: str, dtype: np.dtype[Any], attributes: dict[str, Any], name: str) -> list[Any]:
    """Return the items of an attribute that are elements of the type."""
    relevant = {key: attributes[key] for key in (name, "_Unsigned") if key in attributes}
    if name not in relevant:
        return []
    encoding = read_encoding(subject, dtype, relevant, scale=False)
    return [np.asarray(item, encoding.compared).view(dtype)[()] for item in encoding.placeholders]
