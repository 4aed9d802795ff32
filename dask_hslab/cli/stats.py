"""`dask-hslab stats`."""

from typing import Any

import dask.array as da

from ..api.opening import from_hdf
from ..reducing.summary import summarise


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
    summary = summarise(array, progress)
    return {
        "count": summary.present,
        "missing": summary.missing,
        "min": summary.min,
        "max": summary.max,
        "mean": summary.mean,
    }
