"""`open_mfdataset`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xarray as xr

from ..cf import netcdf
from ..errors import near_matches
from ..formats.archive.opening import open_archive, wished_scheme
from ..formats.archive.tree import ArchiveTree
from ..formats.trees import locate
from ..hints import resolve_hints
from ..manifest.tree import Location, Tree
from ..read.graph import to_dask
from . import DECODING_OPTIONS
from .arrays import view_of
from .datasets import group_dataset
from .protection import protect


def open_mfdataset(
    paths: Any,
    *,
    concat_dim: str | None = None,
    chunks: Any = "auto",
    group: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **decoding: Any,
) -> xr.Dataset:
    """Open many netCDF files as one dataset, in which each variable is one dask array.

    Each file is decoded by its own attributes. Files that do not fit together are an error.

    Parameters
    ----------
    paths
        A glob, a list of paths or URLs, or a saved index.
    concat_dim
        The dimension to join along, or a new name to stack the files. By default the unlimited dimension,
        or else the one whose coordinate differs between the files. They go in the order of that coordinate.
    chunks
        `"auto"`, one size for all dimensions, or a mapping from some dimensions to their sizes.
    group, drop_variables, decoding
        As in xarray's `open_dataset`, with its options `mask_and_scale`, `decode_times` and so on.
    hints, storage_options
        As in `open_array`.
    """
    if decoding.pop("decode_cf", True) is False:
        decoding = dict.fromkeys(DECODING_OPTIONS, False) | {"use_cftime": None}
    if unknown := decoding.keys() - DECODING_OPTIONS:
        raise TypeError(
            f"open_mfdataset() has no option {min(unknown)!r}{near_matches(min(unknown), DECODING_OPTIONS)}"
        )
    settings, wished = resolve_hints(hints), wished_scheme(group, drop_variables, concat_dim)
    given = list(paths) if isinstance(paths, Iterator) else paths
    trees = [location.tree for location in locate(given, wished.group, settings, storage_options)]
    tree: Tree = trees[0]
    as_saved = isinstance(tree, ArchiveTree) and wished.dimension in (None, tree.archive.scheme.dimension)
    if len(trees) > 1 or not as_saved or wished.group != "/":
        tree = open_archive(trees, wished)
    (members,) = netcdf.read_groups(Location(tree, "/"), netcdf.GroupOptions()).values()
    dataset = group_dataset(members, tree.file.path, settings, wished.dropped, decoding)
    return protect(_chunked(dataset, chunks))


def _chunked(dataset: xr.Dataset, chunks: Any) -> xr.Dataset:
    """Return the dataset with an index for each dimension's coordinate, and dask arrays for all else."""
    chunks = "auto" if chunks is None else chunks
    if isinstance(chunks, Mapping) and (unknown := chunks.keys() - dataset.dims):
        name = str(unknown.pop())
        raise ValueError(
            f"chunks: there is no dimension {name!r}{near_matches(name, map(str, dataset.dims))}"
        )
    variables = {
        name: variable if variable.dims == (name,) else _as_dask(variable, chunks)
        for name, variable in dataset.variables.items()
    }
    coordinates = {name: variables.pop(name) for name in dataset.coords}
    chunked = xr.Dataset(variables, coordinates, dataset.attrs)
    chunked.encoding = dataset.encoding
    return chunked


def _as_dask(variable: xr.Variable, chunks: Any) -> xr.Variable:
    sizes = tuple(
        chunks.get(each, "auto") if isinstance(chunks, Mapping) else chunks for each in variable.dims
    )
    if view := view_of(variable):
        return xr.Variable(variable.dims, to_dask(view, sizes), variable.attrs, variable.encoding)
    # xarray decodes it further, as it does times. Its blocks are still those of the stored elements.
    preferred = variable.encoding.get("preferred_chunks", {})
    blocks = {
        dimension: preferred.get(dimension, -1) if isinstance(size, str) else size
        for dimension, size in zip(variable.dims, sizes, strict=True)
    }
    return variable.chunk(blocks)
