"""Plain and weighted statistics of xarray's objects.

xarray's own method makes a lazy result, which costs little. That decides the coordinates, attributes, types
and errors. Then each variable that our loop can take gets our dask array in place of xarray's.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from dask.array.core import Array
from dask.array.utils import meta_from_array
from dask.base import compute

from ..read.graph import to_dask
from ..reducing.graph import reduce
from ..reducing.statistics import Statistic
from ..reducing.tally import Reduction
from .arrays import view_of
from .labelled import Labelled, variables_of, with_data

if TYPE_CHECKING:
    from xarray.core.types import Dims

_FLOATS = (np.float32, np.float64)


def reduce_plainly(data: Labelled, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
    """Return what xarray's method `name` would."""
    arrays = {}
    if are_known(name, options):
        arrays = dask_arrays(data)
    method = getattr(with_data(data, arrays), name)
    theirs: Labelled = method(dim, **options)

    given = variables_of(data)
    results = variables_of(theirs)
    ours = {}
    for key, array in arrays.items():
        if axes := _reduced_axes(given[key], results[key]):
            statistic = statistic_of(name, array.dtype, results[key].dtype, options)
            ours[key] = reduce(array, Reduction(statistic, axes))
    return loaded_like(data, with_data(theirs, ours))


def reduce_with_weights(
    data: Labelled, weights: xr.DataArray, name: str, dim: Dims, options: dict[str, Any]
) -> Labelled:
    """Return what the method `name` of `data.weighted(weights)` would."""
    result = _weighted_lazily(data, weights, name, dim, options)
    if weights.chunks is not None:
        return result
    return loaded_like(data, result)


def loaded_like(data: Labelled, result: Labelled) -> Labelled:
    """Compute the variables of a result that were no dask arrays in `data`: xarray's would be loaded."""
    given = variables_of(data)
    arrays = {}
    for name, variable in variables_of(result).items():
        if given[name].chunks is None and variable.chunks is not None:
            arrays[name] = variable.data
    if not arrays:
        return result
    # Not on a cluster, to which the values would have to be sent.
    values = compute(*arrays.values(), scheduler="threads")
    return with_data(result, dict(zip(arrays, values, strict=True)))


def _weighted_lazily(
    data: Labelled, weights: xr.DataArray, name: str, dim: Dims, options: dict[str, Any]
) -> Labelled:
    given = variables_of(data)
    arrays = {}
    for key, array in dask_arrays(data).items():
        has_their_dimensions = set(weights.dims) <= set(given[key].dims)
        if has_their_dimensions and _is_weighted_in_floats(array.dtype, weights.dtype):
            arrays[key] = array
    data = with_data(data, arrays)
    weighted = data.weighted(weights)
    theirs: Labelled = getattr(weighted, name)(dim, **options)

    # xarray's copy of lazy weights refuses NaN when it is computed.
    data, weights = xr.align(data, weighted.weights, join="inner", copy=False)
    weight_array = _dask_array(weights.variable)
    if weight_array is None:
        return theirs

    aligned = variables_of(data)
    results = variables_of(theirs)
    ours = {}
    for key in arrays:
        variable = aligned[key]
        axes = _reduced_axes(variable, results[key])
        if variable.size and axes:
            spread = xr.Variable(weights.dims, weight_array).set_dims(variable.dims)
            statistic = statistic_of(name, variable.dtype, results[key].dtype, options, is_weighted=True)
            ours[key] = reduce(variable.data, Reduction(statistic, axes), weights=spread.data)
    return with_data(theirs, ours)


def _is_weighted_in_floats(values: np.dtype[Any], weights: np.dtype[Any]) -> bool:
    """xarray multiplies and adds integers in their own type, however narrow."""
    if weights.kind not in "biuf" or (weights.kind in "iu" and weights.itemsize <= 2):
        return False
    return np.result_type(values, weights) in _FLOATS


def are_known(name: str, options: Mapping[str, Any]) -> bool:
    """Tell whether our loop can follow all options of a statistic."""
    unknown = options.keys() - {"skipna", "keep_attrs"}
    if name == "sum" and isinstance(options.get("min_count"), Integral | None):
        unknown.discard("min_count")
    # With more, NumPy and dask disagree on what too few values give.
    if name in ("std", "var") and options.get("ddof") in (0, 1):
        unknown.discard("ddof")
    return not unknown


def statistic_of(
    name: str,
    given: np.dtype[Any],
    result: np.dtype[Any],
    options: Mapping[str, Any],
    is_weighted: bool = False,
) -> Statistic:
    """Return the statistic that xarray's options ask for, of values of the type `given`."""
    skipna = options.get("skipna")
    if skipna is None:
        skipna = given.kind == "f"
    min_count = options.get("min_count") if skipna else None  # as in xarray
    return Statistic(
        name=name,
        given=given,
        result=result.newbyteorder("="),
        skipna=bool(skipna),
        min_count=int(min_count or 0),
        ddof=int(options.get("ddof", 0)),
        is_weighted=is_weighted,
    )


def dask_arrays(data: Labelled) -> dict[Hashable, Array]:
    """Return the dask array of each data variable that our loop can take."""
    arrays = {name: _dask_array(variable) for name, variable in variables_of(data).items()}
    return {name: array for name, array in arrays.items() if array is not None}


def _dask_array(variable: xr.Variable) -> Array | None:
    dtype = variable.dtype
    is_real = isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype.type in _FLOATS)
    if not (is_real and variable.ndim and variable.size):
        return None
    if view := view_of(variable):
        return to_dask(view, "auto")
    if variable.chunks is None:
        # A name that is made from the values would take longer than the statistic.
        variable = variable.chunk("auto", from_array_kwargs={"name": False})
    array = variable.data
    if isinstance(array, Array) and type(meta_from_array(array)) is np.ndarray:
        return array
    return None


def _reduced_axes(given: xr.Variable, result: xr.Variable) -> tuple[int, ...]:
    return tuple(axis for axis, dimension in enumerate(given.dims) if dimension not in result.dims)
