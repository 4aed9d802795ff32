"""The layout of an HDF5 file, and what its datasets look like to those who fill them."""

from __future__ import annotations

import ctypes
import math
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p

from ..cf.attributes import PLACEHOLDERS, items_of
from ..manifest.dataset import Filter
from ..manifest.types import decode, encode
from ..parsers.libhdf5.plugins import provide_filter
from ..parsers.libhdf5.symbols import address_of
from ..parsers.libhdf5.types import type_info
from .precision import NarrowType

_UNFILTERED_EDGES = 2
_MOST_LINKS = 16
SCALE_OFFSET, _SCALE_OF_INTEGERS = 6, 2
_BLOSC2, _BLOSC2_TRUNCATES = 32026, 4
_LOSSY = (32013, 32017, 32019, 32022, 32023, 32024, 32028, 37373)  # ZFP, SZ, JPEG, SPERR and bit rounding


class Lossy(NamedTuple):
    """What decides which chunks must skip a lossy filter."""

    placeholders: tuple[Any, ...]
    can_grow: tuple[bool, ...]


class OutputDataset(NamedTuple):
    """A dataset to fill. `fill` pads its edge chunks; it is None if only HDF5 can make its chunks."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    filters: tuple[Filter, ...]
    fill: bytes | None
    lossy: Lossy | None = None
    narrow: NarrowType | None = None
    shows_fill: bool = True  # whether a chunk that is left out reads as `fill`


class LayoutStep(Protocol):
    """One change to the object `name`. Unless it `fits_any_version`, it relies on what the file held."""

    fits_any_version: ClassVar[bool]

    @property
    def name(self) -> str: ...

    def apply(self, file: h5py.File) -> None: ...


@dataclass(frozen=True)
class Layout:
    """All that is done to a file before its data is written. A new one may start as a copy of `template`."""

    steps: tuple[LayoutStep, ...]
    is_netcdf: bool = False
    template: str | None = None
    old_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of datasets that have values

    @property
    def fits_any_version(self) -> bool:
        """Tell whether the steps can be taken in a file that has changed since they were chosen."""
        return self.template is None and all(step.fits_any_version for step in self.steps)


def is_taken(file: h5py.File, name: str, links: int = 0) -> bool:
    """Tell whether a name is taken. Refuse one that leads out of the file, which HDF5 would follow."""
    path = "/"
    for part in name.split("/"):
        if part in ("", "."):
            continue
        if path != "/" and not _is_group(file, path):
            raise ValueError(f"{path!r} is not a group")
        parent, path = path, posixpath.join(path, part)
        key, listed = encode(path), file.id.links
        if not listed.exists(key):
            return False
        kind = listed.get_info(key).type
        if kind == h5l.TYPE_EXTERNAL:
            other = decode(listed.get_val(key)[0])
            raise ValueError(f"{path!r} is a link to the file {other!r}; write to that file")
        if kind == h5l.TYPE_SOFT:
            if links == _MOST_LINKS:
                raise ValueError(f"{path!r} is a link that leads in a circle")
            is_taken(file, posixpath.join(parent, decode(listed.get_val(key))), links + 1)
    return True


def _is_group(file: h5py.File, path: str) -> bool:
    try:
        return isinstance(h5o.open(file.id, encode(path)), h5g.GroupID)
    except KeyError:  # a link that leads nowhere
        return False


def open_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    """Like `file[name]`, which takes several times as long."""
    return h5py.Dataset(h5d.open(file.id, encode(name)))


def find_dataset(file: h5py.File, name: str) -> h5py.Dataset | None:
    """Return the dataset of that name, or None if the name is free."""
    if not is_taken(file, name):
        return None
    for used in _filters_of(file.get(name)):  # which is closed again, so that a filter can be replaced
        provide_filter(used.id)
    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset):
        raise ValueError("the name exists already, and is not a dataset")
    if dataset.is_virtual or dataset.external:
        raise ValueError("its data lies in other files, so nothing can be added to it")
    if dataset.shape is None or dataset.dtype.shape:
        raise ValueError("a dataset with no shape, or with arrays as its elements, cannot be written")
    return dataset


def _filters_of(item: Any) -> tuple[Filter, ...]:
    if not isinstance(item, h5py.Dataset):
        return ()
    creation = item.id.get_create_plist()
    stored = map(creation.get_filter, range(creation.get_nfilters()))
    return tuple(Filter(code, values, label.decode(errors="replace")) for code, _, values, label in stored)


def destination_of(dataset: h5py.Dataset, name: str) -> OutputDataset:
    creation = dataset.id.get_create_plist()
    stored = dataset.id.get_type()
    dtype, _, fallback_reason = type_info(stored)
    fill = None
    if dataset.chunks and not fallback_reason and not _has_unfiltered_edges(creation):
        value = np.zeros(1, dtype)
        if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            value[0] = dataset.fillvalue
        fill = value.tobytes()
    if dataset.chunks and math.prod(dataset.chunks) * dtype.itemsize >= 2**32:
        raise ValueError(f"a chunk of shape {dataset.chunks} takes 4 GiB or more; give smaller chunks")
    filters, lossy = _filters_of(dataset), None
    if fill and dtype.kind in "iuf" and any(map(_is_lossy, filters)):
        marks = [mark for key in PLACEHOLDERS for mark in items_of(dataset.attrs.get(key))]
        marks = [mark for mark in (*marks, dataset.fillvalue or None) if isinstance(mark, np.number)]
        limits = zip(dataset.maxshape, dataset.shape, strict=True)
        with np.errstate(over="ignore", invalid="ignore"):
            lossy = Lossy(tuple(mark.astype(dtype) for mark in marks), tuple(a != b for a, b in limits))
    narrow = NarrowType.of(stored) if fallback_reason else None
    shows_fill = creation.get_fill_time() != h5d.FILL_TIME_NEVER
    return OutputDataset(name, dataset.shape, dtype, dataset.chunks, filters, fill, lossy, narrow, shows_fill)


def _is_lossy(used: Filter) -> bool:
    if used.id == SCALE_OFFSET:
        return used.parameters[:2] != (_SCALE_OF_INTEGERS, 0)
    return used.id in _LOSSY or (used.id == _BLOSC2 and used.parameters[5:6] == (_BLOSC2_TRUNCATES,))


def _has_unfiltered_edges(creation: h5p.PropDCID) -> bool:
    """Ask HDF5 itself, since h5py has no call for this option."""
    options = ctypes.c_uint()
    if (address := address_of("H5Pget_chunk_opts")) is None:
        return True  # it may have them
    ask = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_void_p)(address)
    return bool(ask(creation.id, ctypes.byref(options)) < 0 or options.value & _UNFILTERED_EDGES)
