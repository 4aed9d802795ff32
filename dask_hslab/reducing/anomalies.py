"""The dask array of values less the mean of their group."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.base import tokenize
from dask.typing import Key
from numpy.typing import NDArray

from ..selection.patterns import Indices
from .pieces import Data, Region, Supply, borders_of, without_mask


def subtract_by_group(array: Array, means: Array, axis: int, codes: Indices) -> Array:
    """Return `array - means.take(codes, axis)`, in the array's blocks. `means` has those along other axes.

    A view is read again by the tasks that subtract, so no block waits in memory for the means.
    """
    supply = Supply(array)
    name = f"anomaly-{tokenize(array.name, means.name, axis, codes)}"
    dtype = np.result_type(array.dtype, means.dtype)
    band_borders = borders_of(means.chunks[axis])
    band_of_step = band_borders.searchsorted(codes, "right") - 1

    tasks: dict[Key, Any] = {}
    for index in np.ndindex(array.numblocks):
        spans = supply.spans(index)
        shape = tuple(stop - start for start, stop in spans)
        if 0 in shape:
            tasks[(name, *index)] = (partial(np.empty, shape, dtype),)
            continue
        steps = slice(*spans[axis])
        bands = np.unique(band_of_step[steps]).tolist()
        mean_keys = [(means.name, *index[:axis], band, *index[axis + 1 :]) for band in bands]
        data_key, region = supply.region(spans)
        subtract = partial(_subtract, region, axis, codes[steps], band_borders[bands], dtype)
        tasks[(name, *index)] = (subtract, data_key, mean_keys)

    meta = np.empty((0,) * array.ndim, dtype)
    return Array(supply.graph(name, tasks, [means]), name, array.chunks, meta=meta)


def _subtract(
    region: Region,
    axis: int,
    codes: Indices,
    band_starts: Indices,
    dtype: np.dtype[Any],
    data: Data,
    bands: list[NDArray[Any]],
) -> NDArray[Any]:
    groups, rows = np.unique(codes, return_inverse=True)
    groups_by_band = np.split(groups, groups.searchsorted(band_starts[1:]))
    needed = zip(bands, groups_by_band, band_starts, strict=True)
    table = np.concatenate([band.take(own - start, axis) for band, own, start in needed], axis)

    out = np.empty(region.shape, dtype)
    for place, values in region.pieces(data):
        all_groups = (*place[:axis], slice(None), *place[axis + 1 :])
        means = table[all_groups].take(rows[place[axis]], axis)
        with np.errstate(all="ignore"):
            np.subtract(without_mask(values), means, out=out[place])
    return out
