"""The steps that prepare an HDF5 file for its data. Each is plain data, so that a worker can take it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import h5py
import numpy as np

from .datasets import Blueprint, write_attributes
from .layouts import find_dataset, is_taken

_SCALE_MARKS = ("DIMENSION_LIST", "REFERENCE_LIST")


@dataclass(frozen=True)
class RequireGroup:
    """A group is created unless it exists, and gets attributes."""

    name: str
    attributes: Mapping[str, Any]
    keeps_order: bool

    fits_any_version: ClassVar[bool] = True

    def apply(self, file: h5py.File) -> None:
        if not is_taken(file, self.name):
            group = file.create_group(self.name, track_order=self.keeps_order or None)
        elif not isinstance(group := file.get(self.name), h5py.Group):
            raise ValueError(f"{self.name!r} is not a group")
        write_attributes(group, self.attributes)


@dataclass(frozen=True)
class NameType:
    """A type gets a name in the file."""

    name: str
    dtype: np.dtype[Any]

    fits_any_version: ClassVar[bool] = True

    def apply(self, file: h5py.File) -> None:
        if is_taken(file, self.name):
            raise ValueError("the name exists already, so no type can have it")
        file[self.name] = self.dtype


@dataclass(frozen=True)
class Unlink:
    """A name is freed, if it is taken."""

    name: str
    may_be_group: bool = False

    fits_any_version: ClassVar[bool] = False

    def apply(self, file: h5py.File) -> None:
        if not is_taken(file, self.name):
            return
        old = file.get(self.name)  # None for a link that leads nowhere
        is_dataset = isinstance(old, h5py.Dataset)
        if not (old is None or is_dataset or (self.may_be_group and isinstance(old, h5py.Group))):
            raise ValueError("it is not a dataset, and only a dataset can be replaced")
        if is_dataset and (old.is_scale or any(mark in old.attrs for mark in _SCALE_MARKS)):
            raise ValueError(
                "it is a dimension scale or has some, as netCDF's variables do, and a new dataset would lose "
                'those ties; use to_netcdf with mode="a"'
            )
        del old
        del file[self.name]


@dataclass(frozen=True)
class NewDataset:
    name: str
    blueprint: Blueprint
    attributes: Mapping[str, Any]

    fits_any_version: ClassVar[bool] = True

    def apply(self, file: h5py.File) -> None:
        _require_free(file, self.name)
        write_attributes(self.blueprint.create(file, self.name), self.attributes)


@dataclass(frozen=True)
class Resize:
    """A dataset that has the shape `before` is to get new values, and its full shape."""

    name: str
    before: tuple[int, ...]
    shape: tuple[int, ...]
    attributes: Mapping[str, Any]

    fits_any_version: ClassVar[bool] = False

    def apply(self, file: h5py.File) -> None:
        dataset = find_dataset(file, self.name)
        if dataset is None or dataset.shape != self.before:
            raise ValueError("something else has changed the dataset meanwhile")
        if self.shape != dataset.shape:
            for size, limit in zip(self.shape, dataset.maxshape, strict=True):
                if limit is not None and size > limit:
                    raise ValueError(
                        f"it cannot grow to {self.shape}, "
                        f"since it was created with maxshape={dataset.maxshape}"
                    )
            dataset.resize(self.shape)
        write_attributes(dataset, self.attributes)


@dataclass(frozen=True)
class JoinShards:
    """A virtual dataset. Its rows from `borders[i]` on are the dataset of the same name in `files[i]`."""

    name: str
    blueprint: Blueprint
    attributes: Mapping[str, Any]
    files: tuple[str, ...]
    borders: tuple[int, ...]

    fits_any_version: ClassVar[bool] = True

    def apply(self, file: h5py.File) -> None:
        _require_free(file, self.name)
        shape, options = self.blueprint.shape, self.blueprint.options
        layout = h5py.VirtualLayout(shape, options["dtype"])
        for path, start, stop in zip(self.files, self.borders, self.borders[1:], strict=False):
            # HDF5 reads a percent sign in either name as the start of a pattern.
            names = path.replace("%", "%%"), self.name.replace("%", "%%")
            layout[start:stop] = h5py.VirtualSource(*names, (stop - start, *shape[1:]))
        fill = options.get("fillvalue") if layout.dtype.kind in "biufc" else None
        write_attributes(file.create_virtual_dataset(self.name, layout, fill), self.attributes)


def _require_free(file: h5py.File, name: str) -> None:
    if is_taken(file, name):
        raise ValueError(
            'the name exists already; use another, overwrite=True, append_axis, or mode="w" for a new file'
        )
