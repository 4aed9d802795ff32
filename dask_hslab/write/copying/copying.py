"""`copy`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from ...cf.refusals import JoinError
from ...hints import resolve_hints
from ...manifest.model import Dimension
from ...read.progress import Report
from ...storage.targets import target_of
from ..compressions import parse_compression
from ..names import check_name
from ..outputs import Output
from ..planning import plan_file
from ..saving import save
from .cloning import clone
from .netcdf import fits_classic_model, netcdf_to_write
from .paths import dimensions_in, named
from .revising import with_history
from .sources import Original, Wish, list_files, read_original
from .storing import StorageRequest, chunk_length
from .subsets import Subset, subset_of

# Those that an error may advise.
OPTIONS = frozenset({"variables", "sel", "isel", "concat_dim", "group"})
_OTHERWISE = "copy only the variables that fit together, or use open_mfdataset and to_netcdf in Python"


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

    What is not asked to change stays as it is stored. What depends on a selection or a join follows it, or
    the copy is refused. If the copy fails, nothing has changed.

    Parameters
    ----------
    paths
        A file, a glob, a list of paths or URLs, or a saved index.
    path
        The path or URL of the copy.
    variables
        The variables or groups to copy. Their coordinates come along, and all that their attributes name.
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
    _refuse_zarr(path)
    target = target_of(path, settings, storage_options)
    if mode not in ("w", "w-"):
        raise ValueError(f'cannot write {target.path!r}: mode is "w" or "w-", not {mode!r}')
    for name, argument in ("sel", sel), ("isel", isel), ("chunks", chunks):
        if not isinstance(argument, Mapping | None):
            raise TypeError(f"{name} maps the names of dimensions to values; it cannot be {argument!r}")
    if isinstance(concat_dim, str):
        check_name(f"cannot write {target.path!r}", concat_dim)
    if isinstance(variables, str):
        variables = [variables]
    names = None if variables is None else list(variables)
    top = posixpath.normpath("/" + (group or "").lstrip("/"))
    wish = Wish(top, names, sel or {}, isel or {}, chunks or {}, concat_dim)
    options = {"variables": names, "sel": sel, "isel": isel, "chunks": chunks, "compression": compression}
    options |= {"concat_dim": concat_dim, "group": group}

    output = Output(target, mode, settings)
    files = list_files(paths, target, settings, storage_options)
    output.note_sources(file.tree.file for file in files)
    try:
        original = read_original(files, wish)
        request = StorageRequest(_chunk_lengths(original, wish.chunks), compressors)
        subset = subset_of(original, wish)
        subset = subset._replace(root=with_history(subset.root, original.subject, options))
        _write(output, original, subset, request, progress)
    except JoinError as error:
        error.advising(OPTIONS, otherwise=_OTHERWISE if error.ways_out else "")
        raise


def _refuse_zarr(path: Any) -> None:
    if isinstance(path, str | os.PathLike) and os.fsdecode(path).rstrip("/").lower().endswith(".zarr"):
        name = posixpath.basename(os.fsdecode(path).rstrip("/"))
        raise ValueError(
            f"cannot write {name!r}: a copy is netCDF-4 or HDF5, not Zarr; in Python, "
            f"hs.open_mfdataset(paths).to_zarr({name!r}) makes a Zarr store"
        )


def _chunk_lengths(original: Original, chunks: Mapping[str, int]) -> dict[Dimension, int]:
    dimensions, lengths = dimensions_in(original.root), {}
    for name, length in chunks.items():
        for path in named(name, dimensions, "dimension", original.subject):
            lengths[dimensions[path]] = chunk_length(name, length)
    return lengths


def _write(
    output: Output,
    original: Original,
    subset: Subset,
    request: StorageRequest,
    progress: bool | Report | None,
) -> None:
    if original.is_plain:
        with output.target.temporary() as template:
            with output.target.explaining():
                root = clone(template, original.tree, original.root, subset, request)
            save(plan_file(output, root, template=template), True, progress)
        return
    root = netcdf_to_write(subset.root, subset.cuts, original.new, request, output.settings)
    is_classic = "_nc3_strict" in original.tree.describe(["/"])[0].attrs and fits_classic_model(root)
    save(plan_file(output, root, "NETCDF4_CLASSIC" if is_classic else "NETCDF4"), True, progress)
