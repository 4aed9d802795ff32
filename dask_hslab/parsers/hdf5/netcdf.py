"""Telling the datasets that netCDF wrote from those of plain HDF5."""

from __future__ import annotations

import contextlib
from collections.abc import Container
from typing import Any

from h5py import h5a, h5r

from ...manifest.tree import BARE_DIMENSION
from .attributes import attribute_names, read_attribute
from .links import OpenObject

BROKEN_REFERENCE = (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)


class NetCDFMarks:
    """Looks for netCDF's marks during one visit to a file and to those that it links to."""

    def __init__(self) -> None:
        self._files: dict[str, bool] = {}

    def on(self, dataset: OpenObject, attributes: Container[str]) -> bool:
        """Tell whether a dataset with attributes of these names is a netCDF variable."""
        path = dataset.file.path
        if path not in self._files:
            self._files[path] = any(
                h5a.exists(dataset.handle, name) for name in (b"_NCProperties", b"_nc3_strict")
            )
        if self._files[path] or _is_marked(dataset.id, attributes):
            return True
        # Before version 4.4.1, netCDF marked only the dimensions.
        if "DIMENSION_LIST" in attributes:
            with contextlib.suppress(*BROKEN_REFERENCE):
                scale = h5r.dereference(read_attribute(dataset.id, "DIMENSION_LIST")[0][-1], dataset.handle)
                return _is_marked(scale, attribute_names(scale))
        return False


def _is_marked(dataset: Any, attributes: Container[str]) -> bool:
    if "_Netcdf4Dimid" in attributes or "_Netcdf4Coordinates" in attributes:
        return True
    return "NAME" in attributes and BARE_DIMENSION in str(read_attribute(dataset, "NAME"))
