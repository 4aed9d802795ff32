"""Telling the datasets that netCDF wrote from those of plain HDF5, and finding their dimensions."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Container
from typing import Any

from h5py import h5a, h5d, h5l, h5r, h5s

from ...manifest.model import BARE_DIMENSION
from ...manifest.types import decode, encode
from ._headers import Header, scale_addresses
from .attributes import attribute_names, read_attribute
from .links import OpenObject
from .listed import Dimension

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


def attached_dimensions(dataset: OpenObject, header: Header) -> list[Dimension | None]:
    """Return the scale of each axis, where it lies in the dataset's group or one above."""
    paths: dict[int | None, bytes] = {}

    def note(name: bytes, link: h5l.LinkInfo) -> None:
        if link.type == h5l.TYPE_HARD:
            paths.setdefault(link.u, posixpath.join(group, name))

    def dimension(address: int | None, length: int, limit: int) -> Dimension | None:
        if address not in paths:
            return None
        if limit == h5s.UNLIMITED:
            length = h5d.open(dataset.handle, paths[address]).shape[0]
        return Dimension(decode(posixpath.basename(paths[address])), length, limit == h5s.UNLIMITED)

    with contextlib.suppress(*BROKEN_REFERENCE):
        addresses, group = scale_addresses(dataset.id.id), encode(dataset.name)
        while group != b"/" and not paths.keys() >= set(addresses):
            group = posixpath.dirname(group)
            dataset.handle.links.iterate(note, obj_name=group, info=True)
        return list(map(dimension, addresses, header.shape or (), header.limits or ()))
    return []
