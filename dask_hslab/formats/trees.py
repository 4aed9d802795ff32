"""From a user's `source` argument to Trees. A new file format is added here, and nowhere else."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import FileChangedError, where
from ..files.expanding import expand
from ..files.file import File
from ..hdf5.held import is_handle, locate_handle
from ..hdf5.tree import HDF5Tree
from ..hints import Settings
from ..model.tree import Location, Tree
from .netcdf3 import NetCDF3Tree
from .netcdf3_header import SIGNATURES


def open_tree(file: File, name: str, settings: Settings, fill_missing: bool = False) -> Tree:
    """Return the Tree of a file in any format. `name` serves only the error messages."""
    if _signature(file, name, settings) in SIGNATURES:
        return NetCDF3Tree(file, settings)
    # HDF5 finds its own signature, which may lie behind a user block, and says so if there is none.
    return HDF5Tree(file, settings, fill_missing)


def _signature(file: File, name: str, settings: Settings) -> bytes:
    """Return the first bytes, or none if the file is HDF5's to open whatever they are."""
    if file.obstacle or settings.reader == "h5py":
        return b""
    try:
        return file.head(4, name, settings)
    except FileChangedError:
        return b""  # which is no error if h5py is writing the file in this process


def locate(
    source: Any,
    name: str | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    missing_sources: str = "raise",
) -> list[Location]:
    """Return the location of `name` in each file that `source` stands for."""
    if missing_sources not in ("raise", "fill"):
        raise ValueError(f'missing_sources is "raise" or "fill", not {missing_sources!r}')
    if name is not None and not isinstance(name, str):
        raise TypeError(f"the name of a dataset is a str, not {type(name).__name__}")
    fill_missing = missing_sources == "fill"
    items = source if isinstance(source, list | tuple) else [source]
    if not items:
        raise ValueError(f"the list of files for {name!r} is empty")
    if is_handle(source):
        file, path = locate_handle(source, name, settings)
        return [Location(HDF5Tree(file, settings, fill_missing), path)]
    if any(is_handle(item) or isinstance(item, list | tuple) for item in items):
        return [
            each for item in items for each in locate(item, name, settings, storage_options, missing_sources)
        ]
    if name is None:
        raise ValueError("give the name of a dataset; only an open h5py dataset needs none")
    files = expand(items, name, settings, storage_options or {})
    return [Location(open_tree(file, name, settings, fill_missing), name) for file in files]


def locate_one(
    source: Any,
    name: str | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    missing_sources: str = "raise",
) -> Location:
    """Like `locate`, for a front end that reads one file."""
    location, *others = locate(source, name, settings, storage_options, missing_sources)
    if others:
        subject = where(location.tree.file.path, location.name)
        raise ValueError(f"{subject}: {len(others) + 1} files were given, and one is needed")
    return location
