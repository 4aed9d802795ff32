"""`copy`."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np

from ...api.archives import visit_archive
from ...cf.attributes import text_in
from ...cf.packing import Packing
from ...errors import where
from ...hints import resolve_hints
from ...manifest.types import is_null, is_string, is_text
from ...read.progress import Report
from ...storage.targets import target_of
from ..compressions import parse_compression
from ..layouts import Layout, destination_of
from ..outputs import Output
from ..pieces import Content
from ..saving import FilePlan, save
from .catalog import as_array
from .hdf5 import lay_out_hdf5
from .netcdf import lay_out_netcdf
from .sources import read_catalog
from .storing import StorageRequest, chunk_length
from .subsetting import matching, named, rooted_at, with_indices, with_variables

_STEP = 2**20


def copy(
    paths: Any,
    path: Any,
    *,
    variables: str | Iterable[str] | None = None,
    sel: Mapping[str, Any] | None = None,
    isel: Mapping[str, Any] | None = None,
    chunks: Mapping[str, int] | None = None,
    compression: str | int | None = None,
    concat_dim: str | None = None,
    group: str | None = None,
    mode: str = "w-",
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Copy, subset, join and rechunk into one netCDF-4 file. A plain HDF5 file gives an HDF5 file.

    What is not asked to change stays as it is stored. If the copy fails, nothing has changed.

    Parameters
    ----------
    paths
        A file, a glob, a list of paths or URLs, or a saved index.
    path
        The path or URL of the copy.
    variables
        The variables or groups to copy. Their coordinates, bounds and grid mappings come along.
    sel
        For some coordinates, a label, a list of labels, or a slice that includes both ends.
    isel
        For some dimensions, an index, a list of indices or a slice.
    chunks
        For some dimensions, the length of a storage chunk, or -1 for all of it.
    compression
        `"gzip"`, `"zstd"`, `"bzip2"` or `"none"`. A level may follow, as in `"gzip:6"`.
    concat_dim
        The dimension to join files along, as in `open_mfdataset`.
    group
        Copy only this group, which becomes the root.
    mode
        `"w-"` refuses a file that exists, and `"w"` replaces it.
    progress, hints, storage_options
        As in `to_hdf`. The hint `max_memory` limits what rechunking holds.

    Examples
    --------
    >>> hs.to_netcdf(xr.Dataset({"sst": ("lat", [1.5, 2.5, 3.5])}, {"lat": [60, 30, 0]}), "globe.nc")
    >>> hs.copy("globe.nc", "north.nc", variables=["sst"], sel={"lat": slice(30, 90)})
    >>> hs.open_array("north.nc", "sst").read()
    array([1.5, 2.5])
    """
    settings, compressors = resolve_hints(hints), parse_compression(compression)
    target = target_of(path, settings, storage_options)
    if mode not in ("w", "w-"):
        raise ValueError(f'cannot write {target.path!r}: mode is "w" or "w-", not {mode!r}')
    for name, argument in ("sel", sel), ("isel", isel), ("chunks", chunks):
        if not isinstance(argument, Mapping | None):
            raise TypeError(f"{name} maps the names of dimensions to values; it cannot be {argument!r}")
    output = Output(target, mode, settings)
    top = posixpath.normpath("/" + (group or "").lstrip("/"))
    names = None if variables is None else [variables] if isinstance(variables, str) else list(variables)

    trees = [file.tree for file in visit_archive(paths, lambda tree: None, settings, storage_options)]
    catalog = read_catalog(trees, top, concat_dim, None if names is None else [*names, *(sel or ())])
    for name in chunks or ():
        named(catalog, name, catalog.dimensions, "dimension")
    catalog = rooted_at(with_variables(with_indices(catalog, sel or {}, isel or {}), names, top), top)
    lengths = {
        dimension: chunk_length(name, length)
        for name, length in (chunks or {}).items()
        for dimension in matching(name, catalog.dimensions)
    }
    request = StorageRequest(lengths, compressors)
    options = {"variables": names, "sel": sel, "isel": isel, "chunks": chunks, "compression": compression}
    _add_to_history(
        catalog.groups["/"], catalog.subject, options | {"concat-dim": concat_dim, "group": group}
    )

    with target.temporary() as skeleton:
        with target.explaining():
            if catalog.plain:
                left = lay_out_hdf5(skeleton, catalog.plain, top, catalog, request)
            else:
                left = lay_out_netcdf(skeleton, catalog, request)
        contents = []
        with h5py.File(skeleton, locking=False) as file:
            for name, variable in left.items():
                destination = destination_of(file[name], name)
                packing = Packing(where(target.path, name), destination.dtype)
                contents.append(Content(destination, variable.view, packing))
        save(FilePlan(output, Layout((), _Bytes(skeleton)), contents), True, progress)


def _as_argument(value: Any, between: str) -> str:
    """Write a value as the command takes it. `between` parts the ends of a slice."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_as_argument(each, between)}" for name, each in value.items())
    if isinstance(value, slice):
        parts = value.start, value.stop, *filter(None, [value.step])
        return between.join("" if part is None else str(part) for part in parts)
    return ",".join(map(str, value)) if np.ndim(value) else str(value)


def _add_to_history(attributes: dict[str, Any], subject: str, options: Mapping[str, Any]) -> None:
    line = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}: dask-hslab copy {subject}"
    for name, value in options.items():
        if value is not None and (text := _as_argument(value, ".." if name == "sel" else ":")):
            line += f" --{name} {text}"
    old = attributes.get("history", as_array(""))
    if is_null(old) or (is_string(old.dtype) and old.size == 1):
        text = "\n".join(filter(None, [text_in(attributes, "history").rstrip("\n"), line]))
        attributes["history"] = np.full(old.shape, text, old.dtype) if is_text(old.dtype) else as_array(text)
    elif is_string(old.dtype):
        attributes["history"] = as_array([*(text_in({"": item}, "") for item in old.flat), line])


@dataclass(frozen=True)
class _Bytes:
    """A file as a patch, read a step at a time."""

    path: str

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        with open(self.path, "rb") as file:
            while data := file.read(_STEP):
                yield file.tell() - len(data), data
