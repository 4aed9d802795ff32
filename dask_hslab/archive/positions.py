"""Joining datasets whose places are given: one after another along an axis, as `from_hdf` does."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE, Kind, differing
from ..cf.conversion import Conversion
from ..cf.meaning import Meant, differs_in
from ..cf.options import ValueOptions
from ..cf.refusals import JoinError
from ..hints import Settings
from ..manifest.derived import Elementwise
from ..manifest.model import Variable
from ..manifest.mosaic import Source, side_by_side
from ..manifest.types import enum_members, is_string
from ..manifest.versions import relying_on
from ..read.joining import conversion_of, has_netcdf_fill, make_view, whole_view
from ..read.sources import read
from ..read.view import View
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from ..selection.selection import Selection
from .parts import attribute_key, check_meanings, kinds_among
from .tiles import FileTiles, Tiling, samples_of

_DECODING = frozenset((*PLACEHOLDERS, *VALID_RANGE, *PACKING))


def join_datasets(
    datasets: Sequence[Variable],
    options: ValueOptions,
    settings: Settings,
    axis: int = 0,
    stack: bool = False,
) -> View:
    """Return the view of datasets along `axis`, which with `stack` is a new one. There may be only one."""
    first = datasets[0]
    if len(datasets) == 1 and not stack:
        if axis != 0:
            _joined_axis(first, axis, stack)
        return make_view(first, options, settings)
    axis = _joined_axis(first, axis, stack)
    parts = dict(enumerate(datasets))
    _check_fit(datasets, None if stack else axis)
    try:
        check_meanings(kinds_among(parts), recounted=False)
    except JoinError as error:
        raise error.advising((), otherwise="open the files apart, and convert before joining them") from None
    showing, conversion = _decoding(datasets, options)

    shape, files, corners, lengths = side_by_side([dataset.source.shape for dataset in datasets], axis, stack)
    tiling = Tiling(files, corners, lengths, (axis,) if stack else ())
    tiles = FileTiles(shape, tiling, parts, samples_of(parts), name="", repeats={})
    subject = first.subject
    if len(datasets) > 1:
        subject += f" and {len(datasets) - 1} more"
    return whole_view(tiles.mosaic(showing), subject, conversion, settings)


def _joined_axis(first: Variable, axis: int, stack: bool) -> int:
    ndim = len(first.source.shape) + bool(stack)
    if not -ndim <= operator.index(axis) < ndim:
        advice = f"valid: 0 to {ndim - 1}" if ndim else "scalars are joined with stack=True"
        raise ValueError(f"{first.subject}: there is no axis {axis} to join along ({advice})")
    return operator.index(axis) % ndim


def _check_fit(datasets: Sequence[Variable], free_axis: int | None) -> None:
    first, seen = datasets[0], set()
    for other in datasets[1:]:
        key = other.source.shape, id(other.source.dtype), other.dim_names
        if key not in seen or other.source.dtype != first.source.dtype or other.source.dtype.metadata:
            seen.add(key)
            _check_pair(first, other, free_axis)
    if free_axis is not None:
        for dataset in datasets[:-1]:
            _check_complete(dataset, free_axis)


def _check_pair(first: Variable, other: Variable, free_axis: int | None) -> None:
    ours, theirs = first.source, other.source
    lengths = enumerate(zip(ours.shape, theirs.shape, strict=False))
    if len(ours.shape) != len(theirs.shape) or any(a != b and axis != free_axis for axis, (a, b) in lengths):
        raise JoinError(
            f"{other.subject}: its shape {theirs.shape} does not fit {ours.shape} of {first.subject}"
        )
    if ours.dtype != theirs.dtype or _kind(ours.dtype) != _kind(theirs.dtype):
        raise JoinError(
            f"{other.subject}: its type {theirs.dtype}{_kind(theirs.dtype)} differs from "
            f"{ours.dtype}{_kind(ours.dtype)} of {first.subject}"
        )
    for axis, (our, their) in enumerate(zip(first.dims, other.dims, strict=False)):
        if our.name and their.name and our.name != their.name and axis != free_axis:
            raise JoinError(
                f"{other.subject}: its axis {axis} is {their.name!r}, and that of {first.subject} is "
                f"{our.name!r}; hs.open_mfdataset joins by the names of dimensions"
            )


def _check_complete(dataset: Variable, axis: int) -> None:
    """A netCDF variable may end before its dimension does, and all that follows it would then be shifted."""
    if not dataset.is_netcdf or axis >= len(dataset.dims):
        return
    dimension, length = dataset.dims[axis], dataset.source.shape[axis]
    if dimension.size > length:
        raise JoinError(
            f"{dataset.subject}: only {length} of the {dimension.size} steps of {dimension.name!r} are "
            "written; hs.open_mfdataset joins it with missing values for the others"
        )


def _kind(dtype: np.dtype[Any]) -> str:
    """Return what a type says beyond NumPy: the members of an enum, or what an object is."""
    if not dtype.metadata or is_string(dtype):
        return ""
    members = enum_members(dtype)
    return f" {dict(sorted(members.items())) if members else dict(dtype.metadata)}"


def _decoding_key(dataset: Variable, options: ValueOptions) -> Hashable:
    """Return what is equal for datasets that are decoded alike."""
    return attribute_key(dataset.attrs, _DECODING), bool(options.relied_on) and has_netcdf_fill(dataset)


def _decoding(datasets: Sequence[Variable], options: ValueOptions) -> tuple[_AsAsked, Conversion]:
    """Return how each dataset is shown, and the conversion of the whole.

    Datasets that are decoded alike are shown as stored. Others are decoded one by one.
    """
    unlike: dict[Hashable, Variable] = {}
    for dataset in datasets:
        unlike.setdefault(_decoding_key(dataset, options), dataset)
    conversions = {key: conversion_of(dataset, options) for key, dataset in unlike.items()}
    if options.mask is None and any(conversion.mask == "nan" for conversion in conversions.values()):
        with_nan = replace(options, mask="nan")
        conversions = {key: conversion_of(dataset, with_nan) for key, dataset in unlike.items()}
    first, *others = conversions.values()
    for dataset in list(unlike.values())[1:]:
        _check_decoded(datasets[0], dataset, options.scale, bool(first.mask))
    if all(repr(other.encoding) == repr(first.encoding) for other in others):
        return _AsAsked(datasets[0].source.dtype, options, {}), first
    dtype = np.result_type(*(conversion.dtype for conversion in conversions.values()))
    conversions = {key: replace(conversion, dtype=dtype) for key, conversion in conversions.items()}
    whole = Conversion.after(list(conversions.values()))
    return _AsAsked(whole.paired if whole.mask is True else dtype, options, conversions), whole


def _check_decoded(first: Variable, other: Variable, scales: bool, masks: bool) -> None:
    """Stored elements that mean different things are joined only if each file's are decoded."""
    for name in differing(first.attrs, other.attrs, Kind.STORAGE, Kind.STORED_UNITS):
        if name in PACKING and not scales:
            advice = "pass scale=True to unpack each file by its own"
        elif name in (*PLACEHOLDERS, *VALID_RANGE) and not masks:
            advice = "pass mask=True to mask each file by its own"
        else:
            continue
        error = differs_in(name, Meant(first.subject, first.attrs), Meant(other.subject, other.attrs))
        raise error.advising((), otherwise=advice)


@dataclass(frozen=True, repr=False)
class _AsAsked:
    """Shows each dataset by its own among the `conversions`, or without any as it is stored."""

    dtype: np.dtype[Any]
    options: ValueOptions
    conversions: Mapping[Hashable, Conversion]
    fill = None

    def __repr__(self) -> str:
        return str([conversion.token for conversion in self.conversions.values()])

    def source(self, part: Variable) -> Source:
        source = relying_on(part.source, part.attrs, self.options.relied_on)
        if not self.conversions:
            return source
        conversion = self.conversions[_decoding_key(part, self.options)]
        return _Decoded(source, replace(conversion, subject=part.subject), self.dtype)


class _Decoded(Elementwise):
    """A dataset after its own conversion. If that masks, each element is a pair of a value and its mask."""

    def __init__(self, source: Source, conversion: Conversion, dtype: np.dtype[Any]) -> None:
        super().__init__(source, dtype)
        self._conversion = conversion

    @property
    def token(self) -> str:
        return self.source.token + self._conversion.token

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values, mask = self._conversion.apply(read(self.source, patterns, settings))
        if self._conversion.mask is not True:
            return values
        pairs = np.empty(values.shape, self.dtype)
        pairs["value"], pairs["missing"] = values, False if mask is None else mask
        return pairs

    def read_into(self, destination: Destination, settings: Settings) -> None:
        if self._conversion.mask is True:
            super().read_into(destination, settings)
        else:  # the kernel unpacks as it places
            whole = Selection.everything(self.shape)
            View(self.source, whole, self._conversion, settings, self._conversion.subject).fill(destination)
