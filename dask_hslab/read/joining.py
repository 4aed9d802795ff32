"""From described datasets to one view of them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Conversion
from ..cf.encoding import is_netcdf_fill
from ..cf.options import Member, ValueOptions
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.model import Variable
from ..manifest.mosaic import Source, concatenated
from ..manifest.tree import Location, Tree, as_variable
from ..manifest.types import enum_members, is_string
from ..manifest.versions import relying_on
from ..selection.selection import Selection
from ..storage.threads import fan_out
from .datasets import check_reader
from .view import View


def describe_all(locations: Sequence[Location]) -> list[Variable]:
    """Describe each dataset. Neighbours in one file take one visit to it, and slow files go side by side."""
    visits: list[tuple[Tree, list[str]]] = []
    for _, neighbours in itertools.groupby(locations, lambda location: id(location.tree)):
        trees, names = zip(*neighbours, strict=True)
        visits.append((trees[0], list(names)))
    concurrency = locations[0].tree.settings.concurrency
    described = fan_out(lambda visit: visit[0].describe(visit[1]), visits, concurrency)
    return [as_variable(member) for members in described for member in members]


def make_view(
    datasets: Sequence[Variable],
    options: ValueOptions,
    settings: Settings,
    axis: int = 0,
    stack: bool = False,
) -> View:
    """Return the view of all of one dataset, or of several joined."""
    first = datasets[0]
    sources = [relying_on(dataset.source, dataset.attrs, options.relied_on) for dataset in datasets]
    source, subject = sources[0], first.subject
    if several := len(datasets) > 1 or stack:
        axis = _joined_axis(first, axis, stack)
        for before, other in itertools.pairwise(datasets):
            _check_joinable(first, other, None if stack else axis)
            if not stack:
                _check_complete(before, axis)
        source = concatenated(sources, axis, stack)
        subject += f" and {len(datasets) - 1} more" * (len(datasets) > 1)
    elif axis != 0:
        _joined_axis(first, axis, stack)
    members = [
        Member(
            dataset.subject,
            as_h5py_shows(dataset.attrs),
            has_netcdf_fill(dataset),
            dataset.source.shape[axis] if several and not stack else 1,
        )
        for dataset in datasets
    ]
    return whole_view(source, subject, options.conversion(source.dtype, members, axis), settings)


def whole_view(source: Source, subject: str, conversion: Conversion, settings: Settings) -> View:
    """Return the view of all of a source, for a front end that has its own conversion."""
    if settings.reader == "direct":
        for leaf in source.leaves:
            check_reader(leaf, source.dtype, settings)
    return View(source, Selection.everything(source.shape), conversion, settings, subject)


def has_netcdf_fill(dataset: Variable) -> bool:
    return dataset.is_netcdf or is_netcdf_fill(_fill(dataset.source))


def _fill(source: Source) -> Any:
    if not isinstance(source, StoredDataset):
        return source.fill
    return None if source.fill is None else np.frombuffer(source.fill, source.stored_dtype)[0]


def _joined_axis(first: Variable, axis: int, stack: bool) -> int:
    ndim = len(first.source.shape) + bool(stack)
    if not -ndim <= operator.index(axis) < ndim:
        advice = f"valid: 0 to {ndim - 1}" if ndim else "scalars are joined with stack=True"
        raise ValueError(f"{first.subject}: there is no axis {axis} to join along ({advice})")
    return operator.index(axis) % ndim


def _check_joinable(first: Variable, other: Variable, free_axis: int | None) -> None:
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
    for axis, (our, their) in enumerate(zip(first.dims, other.dims, strict=False)):
        if our.name and their.name and our.name != their.name and axis != free_axis:
            raise ValueError(
                f"{other.subject}: its axis {axis} is {their.name!r}, and that of {first.subject} is "
                f"{our.name!r}; hs.open_mfdataset joins by the names of dimensions"
            )


def _check_complete(dataset: Variable, axis: int) -> None:
    """A netCDF variable may end before its dimension does, and all that follows it would then be shifted."""
    dimension = dataset.dims[axis] if dataset.is_netcdf and axis < len(dataset.dims) else None
    if dimension and dimension.size > (length := dataset.source.shape[axis]):
        raise ValueError(
            f"{dataset.subject}: only {length} of the {dimension.size} steps of {dimension.name!r} are "
            "written; hs.open_mfdataset joins it with missing values for the others"
        )


def _kind(dtype: np.dtype[Any]) -> str:
    """Return what a type says beyond NumPy: the members of an enum, or what an object is."""
    if not dtype.metadata or is_string(dtype):
        return ""
    members = enum_members(dtype)
    return f" {dict(sorted(members.items())) if members else dict(dtype.metadata)}"
