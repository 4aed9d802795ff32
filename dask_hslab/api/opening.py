"""`open_array` and `from_hdf`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import dask.array as da
import h5py
import numpy as np
from numpy.typing import DTypeLike

from ..cf.conversion import Mask
from ..cf.options import ATTRIBUTES, Member, ValueOptions
from ..engine.sources import check_reader
from ..engine.view import View
from ..errors import warn
from ..files.expanding import Location, locate
from ..hdf5.attributes import BARE_DIMENSION, NOT_A_COORDINATE, read_attributes
from ..hdf5.links import OpenObject, open_object
from ..hdf5.virtual import Resolver
from ..hints import Settings, settle
from ..indexing.selection import Selection
from ..model.dataset import StoredDataset
from ..model.mosaic import Source, joined
from .slab import Slab


class DatasetInfo(NamedTuple):
    """A dataset as it was found."""

    source: Source
    subject: str
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, found: OpenObject, resolver: Resolver, only: frozenset[str] | None = None) -> DatasetInfo:
        return cls(resolver.resolve(found), found.where, read_attributes(found.id, only))


def open_array(
    source: Any,
    name: str | None = None,
    *,
    mask: Mask = False,
    placeholder: Any = None,
    scale: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    stack: bool = False,
    missing_sources: Literal["raise", "fill"] = "raise",
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Slab:
    """Open a dataset, or the same dataset in several files, as a lazy `Slab`.

    Parameters
    ----------
    source
        A path, glob or fsspec URL, a list of them, an open h5py object or an open fsspec file.
    name
        The dataset's path in the file. An h5py dataset needs none.
    mask
        `True` gives masked arrays, and `"nan"` floats with NaN, where the attributes say data is missing.
    placeholder
        A value or values to mask in place of those in the attributes. Implies `mask=True`.
    scale
        Apply `_Unsigned`, `scale_factor` and `add_offset`, each file with its own.
    dtype
        Cast after masking. `str` decodes fixed-length strings.
    axis, stack
        Join several files along this stored axis or, with `stack`, along a new one there.
    missing_sources
        What a read does that touches a missing source of a virtual dataset: `"raise"` or `"fill"`.
    hints
        I/O hints; see `Hints`.
    storage_options
        Passed to fsspec.
    """
    settings = settle(hints)
    options = ValueOptions(mask, placeholder, scale, dtype)
    places = locate(source, name, settings, storage_options)
    datasets = open_datasets(places, Resolver(settings, missing_sources), settings)
    if BARE_DIMENSION in str(datasets[0].attributes.get("NAME")):
        warn(
            f"{datasets[0].subject}: this is a netCDF dimension without values, so it reads as zeros; "
            f"a variable of the same name is stored with the prefix {NOT_A_COORDINATE!r}"
        )
    return Slab(make_view(datasets, options, settings, axis, stack), datasets[0].attributes)


def from_hdf(
    source: Any,
    name: str | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    **options: Any,
) -> da.Array:
    """Open a dataset as a dask array: `open_array(source, name, **options)`, transposed, then indexed.

    Parameters
    ----------
    chunks
        Whatever dask accepts. `"auto"` gives blocks of whole storage chunks, enough to keep the cores busy.
    select
        For each axis an integer, a slice, a `MultiBlockSlice`, integers, a boolean vector or `...`.
        Axes are indexed independently.
    transpose
        `True` reverses the axes; a tuple permutes them.
    """
    slab = open_array(source, name, **options)
    if isinstance(transpose, bool | np.bool):
        slab = slab.T if transpose else slab
    elif isinstance(transpose, Iterable) and not isinstance(transpose, str):
        slab = slab.transpose(transpose)
    else:
        raise ValueError(f"{slab}: transpose is True, False or a tuple of axes, not {transpose!r}")
    return slab[select].to_dask(chunks)


def open_datasets(places: Sequence[Location], resolver: Resolver, settings: Settings) -> list[DatasetInfo]:
    """Open each place in turn. Of all but the first, read only the attributes that decide values."""
    datasets: list[DatasetInfo] = []
    for file, name in places:
        with open_object(file, name, settings) as found:
            datasets.append(DatasetInfo.of(found, resolver, ATTRIBUTES if datasets else None))
    return datasets


def make_view(
    datasets: Sequence[DatasetInfo],
    options: ValueOptions,
    settings: Settings,
    axis: int = 0,
    stack: bool = False,
) -> View:
    """Return the view of all of one dataset, or of several joined."""
    first = datasets[0]
    source, subject = first.source, first.subject
    if several := len(datasets) > 1 or stack:
        axis = _joined_axis(first, axis, stack)
        for other in datasets[1:]:
            _check_joinable(first, other, None if stack else axis)
        source = joined([dataset.source for dataset in datasets], axis, stack)
        subject += f" and {len(datasets) - 1} more" * (len(datasets) > 1)
    elif axis != 0:
        _joined_axis(first, axis, stack)
    members = [
        Member(where, attributes, _fill(part), part.shape[axis] if several and not stack else 1)
        for part, where, attributes in datasets
    ]
    if settings.reader == "direct":
        for leaf in source.leaves:
            check_reader(leaf, source.dtype, settings)
    conversion = options.conversion(source.dtype, members, axis)
    return View(source, Selection.everything(source.shape), conversion, settings, subject)


def _fill(source: Source) -> Any:
    if not isinstance(source, StoredDataset):
        return source.fill
    return None if source.fill is None else np.frombuffer(source.fill, source.stored_dtype)[0]


def _joined_axis(first: DatasetInfo, axis: int, stack: bool) -> int:
    ndim = len(first.source.shape) + bool(stack)
    if not -ndim <= operator.index(axis) < ndim:
        advice = f"valid: 0 to {ndim - 1}" if ndim else "scalars are joined with stack=True"
        raise ValueError(f"{first.subject}: there is no axis {axis} to join along ({advice})")
    return operator.index(axis) % ndim


def _check_joinable(first: DatasetInfo, other: DatasetInfo, free_axis: int | None) -> None:
    ours, theirs = first.source, other.source
    lengths = enumerate(zip(ours.shape, theirs.shape, strict=False))
    if len(ours.shape) != len(theirs.shape) or any(a != b and axis != free_axis for axis, (a, b) in lengths):
        raise ValueError(
            f"{other.subject}: its shape {theirs.shape} does not fit {ours.shape} of {first.subject}"
        )
    if ours.dtype != theirs.dtype or _kind(ours.dtype) != _kind(theirs.dtype):
        raise ValueError(
            f"{other.subject}: its type {theirs.dtype}{_kind(theirs.dtype)} differs from "
            f"{ours.dtype}{_kind(ours.dtype)} of {first.subject}"
        )


def _kind(dtype: np.dtype[Any]) -> str:
    """Return what h5py knows of a type beyond NumPy: the members of an enum, or what an object is."""
    if not dtype.metadata or h5py.check_string_dtype(dtype):
        return ""
    members = h5py.check_enum_dtype(dtype)
    return f" {dict(sorted(members.items())) if members else dict(dtype.metadata)}"
