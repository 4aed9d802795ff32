"""`dask-hslab stats`."""

from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from numpy.typing import NDArray

from ..api.opening import from_hdf
from ..read.progress import compute


def open_numbers(source: str, name: str, raw: bool, placeholder: Any, **options: Any) -> da.Array:
    """As in a query, a field of records is named after a dot."""
    options |= {"mask": not raw, "placeholder": placeholder, "scale": not raw}
    try:
        array = from_hdf(source, name, **options)
    except KeyError:
        dataset, _, field = name.rpartition(".")
        if not dataset:
            raise
        array = from_hdf(source, dataset, select=field, **options)
    if fields := array.dtype.names:
        raise ValueError(f"{name!r} holds records; name a field, as in {name + '.' + fields[0]!r}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} holds {array.dtype}, and statistics need real numbers")
    return array


def statistics(array: da.Array, progress: bool) -> dict[str, Any]:
    """Summarise an array of real numbers in one pass. Masked elements and NaN count as missing."""
    record = np.dtype([("count", np.int64), ("min", array.dtype), ("max", array.dtype), ("sum", np.float64)])
    blocks = flatten(array.__dask_keys__())
    tasks = {(f"summary-{array.name}", *key[1:]): (_summarise, key, record) for key in blocks}
    summaries = np.array(compute({**array.dask, **tasks}, dict.fromkeys(tasks, 1), progress, "blocks"))
    summaries = summaries[summaries["count"] > 0]
    count = int(summaries["count"].sum())
    return {
        "count": count,
        "missing": int(array.size) - count,
        "min": summaries["min"].min() if count else None,
        "max": summaries["max"].max() if count else None,
        "mean": summaries["sum"].sum() / count if count else None,
    }


def _summarise(block: NDArray[Any], record: np.dtype[Any]) -> NDArray[Any]:
    values = np.ma.compressed(block)
    if values.dtype.kind == "f" and (undefined := np.isnan(values)).any():
        values = values[~undefined]
    summary = np.zeros((), record)
    if values.size:
        summary[...] = values.size, values.min(), values.max(), values.sum(dtype=np.float64)
    return summary
