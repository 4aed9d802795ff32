"""Giving the variables of a dataset their dask arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xarray as xr

from ..errors import near_matches
from ..read.graph import to_dask, view_of_array
from .arrays import view_of


def chunked(dataset: xr.Dataset, chunks: Any) -> xr.Dataset:
    """Return the dataset with an index for each dimension's coordinate, and dask arrays for all else."""
    chunks = "auto" if chunks is None else chunks
    if isinstance(chunks, Mapping) and (unknown := chunks.keys() - dataset.dims):
        wrong = str(unknown.pop())
        raise ValueError(
            f"chunks: there is no dimension {wrong!r}{near_matches(wrong, map(str, dataset.dims))}"
        )
    dataset = indexed(dataset).copy()
    for name in dataset.variables.keys() - dataset.xindexes.keys():
        dataset.variables[name].data = as_dask(dataset.variables[name], chunks).data
    return dataset


def indexed(dataset: xr.Dataset) -> xr.Dataset:
    """An engine leaves it to xarray's `open_dataset` to give the coordinates of dimensions an index."""
    if all(name in dataset.xindexes for name in dataset.dims if name in dataset.variables):
        return dataset
    result = xr.Dataset(dataset.variables, attrs=dataset.attrs)
    result.encoding = dataset.encoding
    return result.set_coords(others) if (others := dataset.coords.keys() - result.coords) else result


def as_dask(variable: xr.Variable, chunks: Any) -> xr.Variable:
    sizes = tuple(
        chunks.get(each, "auto") if isinstance(chunks, Mapping) else chunks for each in variable.dims
    )
    data = variable.data if variable.chunks is not None else None
    if view := view_of_array(data) or view_of(variable):
        return xr.Variable(variable.dims, to_dask(view, sizes), variable.attrs, variable.encoding)
    if data is not None:  # `preprocess` computes it, file by file
        return variable.chunk(
            {name: size for name, size in zip(variable.dims, sizes, strict=True) if size != "auto"}
        )
    # xarray decodes it further, as it does times. Its blocks are still those of the stored elements.
    preferred = variable.encoding.get("preferred_chunks", {})
    blocks = {
        dimension: preferred.get(dimension, -1) if isinstance(size, str) else size
        for dimension, size in zip(variable.dims, sizes, strict=True)
    }
    return variable.chunk(blocks)
