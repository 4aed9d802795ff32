"""netCDF-4's dimensions, as HDF5's dimension scales. See "NetCDF-4 Format" in netCDF's user guide."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import h5py
import numpy as np
from h5py import h5a, h5d, h5o

from ..cf.attributes import text_in
from ..manifest.model import BARE_DIMENSION, NOT_A_COORDINATE, Dimension
from ..manifest.types import encode
from .datasets import write_attribute
from .layouts import is_taken, open_dataset

_NUMBER = "_Netcdf4Dimid"
_SET_ASIDE = " set aside"  # no name in netCDF starts with a blank
# The types of the two attributes that tie a dataset and its scales together.
_SCALES = h5py.vlen_dtype(h5py.ref_dtype)
_USERS = np.dtype([("dataset", h5py.ref_dtype), ("dimension", "u4")], align=True)


def path_of(dimension: Dimension) -> str:
    return posixpath.join(dimension.group, dimension.name)


def hidden_path(path: str) -> str:
    """Return where a variable is stored that has the name of a dimension, and is not its coordinate."""
    return _with_prefix(NOT_A_COORDINATE, path)


def _with_prefix(prefix: str, path: str) -> str:
    parent, name = posixpath.split(path)
    return posixpath.join(parent, prefix + name)


def _is_bare(item: Any) -> bool:
    """Tell whether an object stands for a dimension that has no coordinate."""
    return isinstance(item, h5py.Dataset) and text_in(item.attrs, "NAME").startswith(BARE_DIMENSION)


@dataclass(frozen=True)
class SetAside:
    """The stand-in of a dimension makes way for a coordinate. `TieDimensions` hands its users over."""

    name: str

    fits_any_version: ClassVar[bool] = False

    def apply(self, file: h5py.File) -> None:
        if is_taken(file, self.name) and _is_bare(file.get(self.name)):
            file.move(self.name, _with_prefix(_SET_ASIDE, self.name))


@dataclass(frozen=True)
class TieDimensions:
    """Each dimension gets a scale, unless it has one, and the `new` datasets are tied to theirs.

    HDF5's own call would rewrite the list of a scale's users for each of them.
    """

    dimensions: tuple[Dimension, ...]
    new: Mapping[str, tuple[Dimension, ...]]
    in_new_file: bool

    name: ClassVar[str] = "/"
    fits_any_version: ClassVar[bool] = False

    def check(self, file: h5py.File) -> None:
        """Raise if a name is not to be had. That is all that a dry run needs of this step."""
        for dimension in self.dimensions:
            _namesake(file, path_of(dimension))

    def apply(self, file: h5py.File) -> None:
        scales = _Scales(file, self)
        for dimension in self.dimensions:
            scales.require(dimension)
        for path, dimensions in self.new.items():
            if dimensions:
                scales.attach(path, dimensions)
        scales.list_users()


class _Scales:
    """The scales of an open file, by path."""

    def __init__(self, file: h5py.File, step: TieDimensions) -> None:
        self._file, self._new = file, step.new
        self._references: dict[str, h5py.Reference] = {}
        self._numbers: dict[str, int | None] = {}
        self._new_users: dict[str, list[tuple[h5py.Reference, int]]] = defaultdict(list)
        self._next_number = 0 if step.in_new_file else None

    def require(self, dimension: Dimension) -> None:
        path = path_of(dimension)
        if path in self._references:
            return
        scale = _namesake(self._file, path)
        if scale is not None and scale.is_scale:
            number = scale.attrs.get(_NUMBER)
            self._numbers[path] = None if number is None else int(np.ravel(number)[0])
        else:
            if scale is not None and path not in self._new and not _may_be_coordinate(scale, dimension):
                self._file.move(path, hidden_path(path))
                scale = None
            scale = self._new_scale(path, dimension, scale)
        self._references[path] = scale.ref

    def _new_scale(self, path: str, dimension: Dimension, coordinate: h5py.Dataset | None) -> h5py.Dataset:
        scale, label = coordinate, dimension.name
        if scale is None:
            growth = {"maxshape": (None,), "chunks": (1,)} if dimension.unlimited else {}
            scale = self._file.create_dataset(path, (dimension.size,), ">f4", track_order=True, **growth)
            label = f"{BARE_DIMENSION}{dimension.size:10}"
        former = _with_prefix(_SET_ASIDE, path)
        had_stand_in = is_taken(self._file, former)
        number = self._take_over(former, scale, path) if had_stand_in else self._unused_number()
        scale.make_scale(label)
        if number is not None:
            write_attribute(scale, _NUMBER, np.array(number, "i4"))
        self._numbers[path] = number
        return scale

    def _take_over(self, former: str, scale: h5py.Dataset, path: str) -> int | None:
        """Give the users of a stand-in to the coordinate, and return the dimension's number."""
        old = self._file[former]
        for reference, axis in _users_of(old):
            user = self._file[reference]
            lists = list(user.attrs["DIMENSION_LIST"])
            lists[axis] = [scale.ref if self._file[tied] == old else tied for tied in lists[axis]]
            _write_scales(user, lists)
            self._new_users[path].append((reference, axis))
        number = old.attrs.get(_NUMBER)
        del self._file[former]
        return None if number is None else int(np.ravel(number)[0])

    def _unused_number(self) -> int:
        if self._next_number is None:
            self._next_number = _first_unused_number(self._file)
        self._next_number += 1
        return self._next_number - 1

    def attach(self, path: str, dimensions: tuple[Dimension, ...]) -> None:
        dataset = open_dataset(self._file, path)
        paths = [path_of(dimension) for dimension in dimensions]
        numbers = [self._numbers[scale] for scale in paths]
        if None not in numbers:
            write_attribute(dataset, "_Netcdf4Coordinates", np.array(numbers, "i4"))
        if path == paths[0]:  # a scale can have no scales, so only the numbers name its other dimensions
            if None in numbers and len(numbers) > 1:
                raise ValueError(f"the file does not number its dimensions, as {path!r} would need")
            return
        _write_scales(dataset, [[self._references[scale]] for scale in paths])
        for axis, scale in enumerate(paths):
            self._new_users[scale].append((dataset.ref, axis))

    def list_users(self) -> None:
        for path, users in self._new_users.items():
            scale = open_dataset(self._file, path)
            write_attribute(scale, "REFERENCE_LIST", np.array(_users_of(scale) + users, _USERS))


def _namesake(file: h5py.File, path: str) -> h5py.Dataset | None:
    if not is_taken(file, path):
        return None
    found = h5o.open(file.id, encode(path))
    if not isinstance(found, h5d.DatasetID):
        raise ValueError(f"the dimension {path!r} has the name of a group or a type")
    return h5py.Dataset(found)


def _may_be_coordinate(dataset: h5py.Dataset, dimension: Dimension) -> bool:
    """In a plain HDF5 file, a vector with the name and the length of a dimension is its coordinate."""
    return dataset.shape == (dimension.size,) and "DIMENSION_LIST" not in dataset.attrs


def _users_of(scale: h5py.Dataset) -> list[tuple[h5py.Reference, int]]:
    return [(user[0], int(user[1])) for user in scale.attrs.get("REFERENCE_LIST", ())]


def _write_scales(dataset: h5py.Dataset, lists: list[Any]) -> None:
    value = np.empty(len(lists), _SCALES)
    for axis, references in enumerate(lists):
        value[axis] = np.array(references, h5py.ref_dtype)
    write_attribute(dataset, "DIMENSION_LIST", value)


def _number_of(file: h5py.File, name: bytes) -> int:
    attribute = h5a.open(file.id, _NUMBER.encode(), obj_name=name)
    numbers = np.zeros(attribute.shape or (), np.int64)
    attribute.read(numbers)
    return int(numbers.max(initial=-1))


def _first_unused_number(file: h5py.File) -> int:
    """Numbers hold throughout a file. netCDF counts the scales that have none."""
    names: list[bytes] = []
    h5o.visit(file.id, names.append)
    count, highest = 0, -1
    for name in names:
        if h5a.exists(file.id, _NUMBER.encode(), obj_name=name):
            highest = max(highest, _number_of(file, name))
        if h5a.exists(file.id, b"CLASS", obj_name=name):
            count += 1
    return max(count, highest + 1)
