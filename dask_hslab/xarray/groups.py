"""Which step is in which group, and what the groups are called, as xarray's groupers decide."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..selection.patterns import Indices


@dataclass(frozen=True)
class Groups:
    """The groups along one dimension. Only `all_labels` has those that are empty."""

    dimension: Hashable
    name: Hashable  # of the dimension that has the groups
    numbers: xr.DataArray  # of each step's group, or -1
    labels: xr.Coordinates
    all_labels: Any  # a pandas index

    @property
    def codes(self) -> Indices:
        return self.numbers.to_numpy()

    @property
    def count(self) -> int:
        return self.labels.sizes[self.name]


def groups_of(grouped: Any, data: xr.DataArray | xr.Dataset) -> Groups | None:
    """Return the groups of the result of `groupby` or `resample`, unless their kind is left to xarray."""
    if len(grouped.groupers) != 1:
        return None
    (grouper,) = grouped.groupers
    encoded = grouper.encoded
    if encoded.codes.ndim != 1 or encoded.codes.chunks is not None or encoded.full_index.nlevels > 1:
        return None

    (dimension,) = encoded.codes.dims
    codes = encoded.codes.to_numpy().astype(np.int64)
    present = np.unique(codes[codes >= 0])
    if dimension not in data.dims or not 0 < len(present) == encoded.unique_coord.size:
        return None
    # A dimension that is grouped by itself, one step to a group, keeps its other coordinates in xarray.
    if grouper.name in data.dims and (grouper.name != dimension or len(present) == len(codes)):
        return None

    numbers = np.where(codes < 0, -1, present.searchsorted(codes))
    return Groups(
        dimension=dimension,
        name=grouper.name,
        numbers=encoded.codes.copy(deep=False, data=numbers),
        labels=encoded.coords,
        all_labels=encoded.full_index,
    )
