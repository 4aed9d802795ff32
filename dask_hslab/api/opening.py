"""`open_array` and `from_hdf`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from ..cf.conversion import Mask
from ..cf.options import ValueOptions
from ..engine.joining import describe_all, make_view
from ..errors import warn
from ..formats.trees import locate
from ..hints import settle
from ..model.tree import BARE_DIMENSION, NOT_A_COORDINATE
from .slab import Slab


def open_array(
    source: Any,
    name: str | None = None,
    *,
    mask: Mask = False,
    placeholder: Any = None,
    scale: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    stack: bool = False,
    missing_sources: Literal["raise", "fill"] = "raise",
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Slab:
    """Open a dataset, or the same dataset in several files, as a lazy `Slab`.

    Parameters
    ----------
    source
        A path, glob or fsspec URL, a list of them, an open h5py object or an open fsspec file.
    name
        The dataset's path in the file. An h5py dataset needs none.
    mask
        `True` gives masked arrays, and `"nan"` floats with NaN, where the attributes say data is missing.
    placeholder
        A value or values to mask in place of those in the attributes. Implies `mask=True`.
    scale
        Apply `_Unsigned`, `scale_factor` and `add_offset`, each file with its own.
    dtype
        Cast after masking. `str` decodes fixed-length strings.
    axis, stack
        Join several files along this stored axis or, with `stack`, along a new one there.
    missing_sources
        What a read does that touches a missing source of a virtual dataset: `"raise"` or `"fill"`.
    hints
        I/O hints; see `Hints`.
    storage_options
        Passed to fsspec.
    """
    settings = settle(hints)
    options = ValueOptions(mask, placeholder, scale, dtype)
    datasets = describe_all(locate(source, name, settings, storage_options, missing_sources))
    if BARE_DIMENSION in str(datasets[0].attributes.get("NAME")):
        warn(
            f"{datasets[0].subject}: this is a netCDF dimension without values, so it reads as zeros; "
            f"a variable of the same name is stored with the prefix {NOT_A_COORDINATE!r}"
        )
    return Slab(make_view(datasets, options, settings, axis, stack), datasets[0].attributes)


def from_hdf(
    source: Any,
    name: str | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    **options: Any,
) -> da.Array:
    """Open a dataset as a dask array: `open_array(source, name, **options)`, transposed, then indexed.

    Parameters
    ----------
    chunks
        Whatever dask accepts. `"auto"` gives blocks of whole storage chunks, enough to keep the cores busy.
    select
        For each axis an integer, a slice, a `MultiBlockSlice`, integers, a boolean vector or `...`.
        Axes are indexed independently.
    transpose
        `True` reverses the axes; a tuple permutes them.
    """
    slab = open_array(source, name, **options)
    if isinstance(transpose, bool | np.bool):
        slab = slab.T if transpose else slab
    elif isinstance(transpose, Iterable) and not isinstance(transpose, str):
        slab = slab.transpose(transpose)
    else:
        raise ValueError(f"{slab}: transpose is True, False or a tuple of axes, not {transpose!r}")
    return slab[select].to_dask(chunks)
