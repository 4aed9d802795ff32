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
        The variables or groups to copy. Their coordinates come along, and all that their attributes name:
        bounds, grid mappings, meshes, the counts of ragged data. Other variables need not fit together in
        a join. A bare name matches in every group, and `"/ocean/sst"` in one.
    sel
        For some coordinates, a label, a list of labels, or a slice that includes both ends.
    isel
        For some dimensions, an index, a list of indices or a slice. They count within what `sel` has left.
    chunks
        For some dimensions, the length of a storage chunk, or -1 for all of it. Along the others it stays.
    compression
        `"gzip"`, `"zstd"` or `"bzip2"`, each after a shuffle, or `"none"`. A level may follow, as in
        `"gzip:6"`. Every netCDF tool reads gzip; the other two need the extra `codecs` here, and plugins
        there.
    concat_dim
        The dimension to join files along, or a new one. They are put in order as by `open_mfdataset`, all
        groups at once. As in `ncecat`, a new dimension becomes the unlimited one, and bounds do not get it.
    group
        Copy only this group, which becomes the root. What it needs from other groups moves into it, and
        paths in attributes are corrected.
    mode
        `"w-"` refuses a file that exists, and `"w"` replaces it, even if it is the source.
    progress, hints, storage_options
        As in `to_hdf`. The hint `max_memory` limits what rechunking holds.

    Examples
    --------
    >>> hs.to_netcdf(xr.Dataset({"sst": ("lat", [1.5, 2.5, 3.5])}, {"lat": [60, 30, 0]}), "globe.nc")
    >>> hs.copy("globe.nc", "north.nc", variables=["sst"], sel={"lat": slice(30, 90)})
    >>> hs.open_array("north.nc", "sst").read()
    array([1.5, 2.5])
    """
    settings = resolve_hints(hints)
    compressors = parse_compression(compression)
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
    for_history = {
        "variables": names,
        "sel": sel,
        "isel": isel,
        "chunks": chunks,
        "compression": compression,
        "concat_dim": concat_dim,
        "group": group,
    }

    output = Output(target, mode, settings)
    files = list_files(paths, target, settings, storage_options)
    output.note_sources(file.tree.file for file in files)
    try:
        original = read_original(files, wish)
        request = StorageRequest(_chunk_lengths(original, wish.chunks), compressors)
        subset = subset_of(original, wish)
        subset = subset._replace(root=with_history(subset.root, original.subject, for_history))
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
    dimensions = dimensions_in(original.root)
    lengths = {}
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
            save(plan_file(output, root, template=template), compute=True, progress=progress)
        return
    root = netcdf_to_write(subset.root, subset.cuts, original.new, request, output.settings)
    is_classic = "_nc3_strict" in original.tree.describe(["/"])[0].attrs and fits_classic_model(root)
    format = "NETCDF4_CLASSIC" if is_classic else "NETCDF4"
    save(plan_file(output, root, format), compute=True, progress=progress)
