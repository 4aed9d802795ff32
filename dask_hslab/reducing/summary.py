"""The count, extremes and mean of a whole array, in one pass."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import Array
from dask.typing import Key

from ..read.progress import Report, compute
from .pieces import Data, Region, Supply
from .statistics import Statistic
from .tally import Reduction, Tally


class Summary(NamedTuple):
    """Masked elements and NaN are missing. If all are, there is no minimum, maximum or mean."""

    present: int
    missing: int
    min: np.generic | None = None
    max: np.generic | None = None
    mean: np.float64 | None = None


def summarise(array: Array, progress: bool | Report) -> Summary:
    supply = Supply(array)
    name = f"summary-{array.name}"
    tasks: dict[Key, Any] = {}
    for index in np.ndindex(array.numblocks):
        spans = supply.spans(index)
        if all(start < stop for start, stop in spans):
            data_key, region = supply.region(spans)
            tasks[(name, *index)] = (partial(_summarise_block, region, array.dtype), data_key)

    whole = _Totals(array.dtype)
    for totals in compute(dict(supply.graph(name, tasks)), dict.fromkeys(tasks, 1), progress, "blocks"):
        whole.merge(totals)

    present = int(whole.mean.counts().item())
    missing = int(array.size) - present
    if not present:
        return Summary(present, missing)
    least, greatest, mean = (tally.result().flat[0] for tally in whole.tallies())
    return Summary(present, missing, least, greatest, mean)


class _Totals:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.min = _tally_of_vectors(Statistic("min", dtype, dtype))
        self.max = _tally_of_vectors(Statistic("max", dtype, dtype))
        self.mean = _tally_of_vectors(Statistic("mean", dtype, np.dtype(np.float64)))

    def tallies(self) -> Iterable[Tally]:
        return self.min, self.max, self.mean

    def merge(self, other: _Totals) -> None:
        for own, others in zip(self.tallies(), other.tallies(), strict=True):
            own.merge(others)


def _tally_of_vectors(statistic: Statistic) -> Tally:
    return Tally(Reduction(statistic, axes=(0,)), shape=(1,), groups=np.zeros(1, np.int64))


def _summarise_block(region: Region, dtype: np.dtype[Any], data: Data) -> _Totals:
    totals = _Totals(dtype)
    for _, values in region.pieces(data):
        present = np.ma.compressed(values)
        if present.size:
            for tally in totals.tallies():
                tally.add(present, corner=[0])
    return totals
