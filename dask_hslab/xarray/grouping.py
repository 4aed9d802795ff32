"""Statistics of groups, and anomalies.

xarray's own lazy result has tasks for each group, and takes longer to make than ours to compute. So here the
result is put together from that of a plain statistic and the labels of the groups.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import Array
from dask.delayed import delayed
from numpy.typing import NDArray

from ..reducing.anomalies import subtract_by_group
from ..reducing.graph import reduce
from ..reducing.tally import Reduction
from ..selection.patterns import Indices
from .groups import Groups, groups_of
from .labelled import Labelled, variables_of, with_data
from .reductions import are_known, dask_arrays, loaded_like, statistic_of

if TYPE_CHECKING:
    from xarray.core.types import Dims

_SMALL_VARIABLE = 32 * 2**20  # bytes that one task may load


@dataclass(frozen=True)
class _Call:
    """A user's call of a statistic."""

    name: str
    dims: list[Hashable]
    options: dict[str, Any]

    def on(self, data: Any) -> Any:
        return getattr(data, self.name)(self.dims, **self.options)


class Grouping(Generic[Labelled]):
    """`theirs` is what xarray's `groupby` or `resample` made of the data, given the `options`."""

    def __init__(self, data: Labelled, theirs: Any, options: dict[str, Any], is_resampled: bool) -> None:
        self._data: Labelled = data
        self._theirs = theirs
        self._is_resampled = is_resampled
        self._groups = None if options.get("restore_coord_dims") else groups_of(theirs, data)

    def reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        groups = self._groups
        if groups is not None and are_known(name, options):
            call = _Call(name, self._listed(dim, groups), options)
            if groups.dimension in call.dims and (arrays := _arrays_along(self._data, groups)):
                result = _reduce(self._data, arrays, groups, call)
                return loaded_like(self._data, self._completed(result, groups))
        theirs: Labelled = getattr(self._theirs, name)(dim, **options)
        return theirs

    def anomaly(self) -> Labelled:
        groups = self._groups
        if groups is not None and (arrays := _arrays_along(self._data, groups)):
            return loaded_like(self._data, _anomaly(self._data, arrays, groups))
        theirs: Labelled = self._theirs - self._theirs.mean()
        return theirs

    def _listed(self, dim: Dims, groups: Groups) -> list[Hashable]:
        if dim is None:
            return [groups.dimension]
        if dim is ...:
            return list(self._data.dims)
        if isinstance(dim, str) or not isinstance(dim, Iterable):
            return [dim]
        return list(dim)

    def _completed(self, result: Labelled, groups: Groups) -> Labelled:
        """Add the empty groups, and name and order the dimensions as xarray does."""
        if groups.count < len(groups.all_labels):
            result = result.reindex({groups.name: groups.all_labels})
        if isinstance(result, xr.Dataset):
            variables = variables_of(result).items()
            result = result.assign(
                {name: variable.transpose(groups.name, ...) for name, variable in variables}
            )
            result = _in_like_blocks(result, groups.name)
        if self._is_resampled:
            result = result.rename({groups.name: groups.dimension})
        return result


def _arrays_along(data: Labelled, groups: Groups) -> dict[Hashable, Array]:
    """Return the arrays that have the grouped dimension, and that our loop can take."""
    if isinstance(data, xr.DataArray):
        return dask_arrays(data)
    variables = variables_of(data).items()
    others = [
        name for name, variable in variables if name == groups.name or groups.dimension not in variable.dims
    ]
    return dask_arrays(data.drop_vars(others))


def _reduce(data: Labelled, arrays: dict[Hashable, Array], groups: Groups, call: _Call) -> Labelled:
    """Return the statistic of each group that is not empty."""
    plain = call.on(with_data(data, arrays)).drop_vars([groups.name], errors="ignore")
    given = variables_of(data)
    variables = {}
    for name, like in variables_of(plain).items():
        if name in arrays:
            variables[name] = _by_our_loop(given[name].dims, arrays[name], like, groups, call)
        elif groups.dimension in given[name].dims:
            variables[name] = _by_xarray(given[name], like, groups, call)
        else:
            variables[name] = like.set_dims({groups.name: groups.count, **like.sizes}).copy()

    if isinstance(data, xr.DataArray):
        return xr.DataArray(variables[data.name], plain.coords).rename(data.name).assign_coords(groups.labels)
    return xr.Dataset(variables, plain.coords, plain.attrs).assign_coords(groups.labels)


def _by_our_loop(
    dims: tuple[Hashable, ...], array: Array, like: xr.Variable, groups: Groups, call: _Call
) -> xr.Variable:
    """`like` is the plain statistic of the variable."""
    reduction = Reduction(
        statistic_of(call.name, array.dtype, like.dtype, call.options),
        axes=tuple(axis for axis, dim in enumerate(dims) if dim not in like.dims),
        grouped_axis=dims.index(groups.dimension),
    )
    kept = [dim for dim in dims if dim in like.dims or dim == groups.dimension]
    kept[kept.index(groups.dimension)] = groups.name
    return xr.Variable(kept, reduce(array, reduction, groups.codes), like.attrs)


def _by_xarray(variable: xr.Variable, like: xr.Variable, groups: Groups, call: _Call) -> xr.Variable:
    """Reduce group by group. For the bounds of the times, tasks for each would take longer than all else."""
    own_call = _Call(call.name, [dim for dim in variable.dims if dim not in like.dims], call.options)
    by_group = partial(_group_by_group, variable.dims, groups.dimension, groups.codes, own_call)
    dims = (groups.name, *like.dims)
    if not isinstance(variable.data, Array) or variable.nbytes > _SMALL_VARIABLE:
        return xr.Variable(dims, by_group(variable.data), like.attrs)

    result = delayed(by_group, pure=True)(variable.data)
    array = da.from_delayed(result, (groups.count, *like.shape), like.dtype)
    return xr.Variable(dims, _rechunked(xr.Variable(dims, array), like.chunksizes), like.attrs)


def _group_by_group(
    dims: tuple[Hashable, ...], dimension: Hashable, codes: Indices, call: _Call, values: Any
) -> NDArray[Any]:
    variable = xr.Variable(dims, values)
    order = np.argsort(codes, kind="stable")
    starts = codes[order].searchsorted(np.arange(codes.max() + 1))
    _, *steps_by_group = np.split(order, starts)  # the first are in no group
    return np.stack([call.on(variable.isel({dimension: steps})).data for steps in steps_by_group])


def _anomaly(data: Labelled, arrays: dict[Hashable, Array], groups: Groups) -> Labelled:
    data = with_data(data, arrays)
    means = _reduce(data, arrays, groups, _Call("mean", [groups.dimension], {}))
    numbers = groups.numbers
    drops_steps = groups.codes.min() < 0  # as xarray does with those that are in no group
    if drops_steps:
        grouped_steps = {groups.dimension: groups.codes >= 0}
        data = data.isel(grouped_steps)
        numbers = numbers.isel(grouped_steps)
        arrays = _arrays_along(data, groups)

    given = variables_of(data)
    # Indexed by a list, dask would make a task for every few steps.
    blocks = given[next(iter(arrays))].chunksizes[groups.dimension]
    codes = da.from_array(numbers.to_numpy(), (blocks,))
    variables = {}
    for name, mean in variables_of(means).items():
        variable = given[name]
        if name in arrays:
            axis = variable.dims.index(groups.dimension)
            anomalies = subtract_by_group(arrays[name], mean.data, axis, numbers.to_numpy())
            variables[name] = xr.Variable(variable.dims, anomalies, mean.attrs)
            continue
        variables[name] = variable - _by_step(mean, codes, groups)
        if groups.dimension not in variable.dims and not drops_steps:
            variables[name] = variables[name].transpose(groups.dimension, ...)

    coords = _coordinates_of_difference(data.coords, means.coords, numbers, groups)
    if isinstance(data, xr.DataArray):
        return xr.DataArray(variables[data.name], coords).rename(data.name)
    return xr.Dataset(variables, coords, means.attrs)


def _by_step(means: xr.Variable, codes: Array, groups: Groups) -> xr.Variable:
    """Give each step the mean of its group. The groups are the first dimension."""
    dims = (groups.dimension, *means.dims[1:])
    return xr.Variable(dims, da.asarray(means.data)[codes], means.attrs)


def _coordinates_of_difference(
    given: xr.Coordinates, of_means: xr.Coordinates, numbers: xr.DataArray, groups: Groups
) -> xr.Coordinates:
    """xarray gives each step its group's coordinates, even the scalar ones."""
    sizes = {groups.name: groups.count}
    scalars = {name: coord.variable.set_dims(sizes) for name, coord in of_means.items() if not coord.dims}
    by_step = of_means.to_dataset().assign_coords(scalars).isel({groups.name: numbers})
    return (given.to_dataset() - by_step).coords


def _in_like_blocks(data: xr.Dataset, dimension: Hashable) -> xr.Dataset:
    """xarray refuses much to a Dataset whose variables differ in their blocks."""
    lazy = {name: variable for name, variable in variables_of(data).items() if variable.chunks is not None}
    largest = max(lazy.values(), key=lambda variable: variable.size)
    blocks = {dimension: largest.chunksizes[dimension]}
    return with_data(data, {name: _rechunked(variable, blocks) for name, variable in lazy.items()})


def _rechunked(variable: xr.Variable, blocks: Mapping[Hashable, tuple[int, ...]]) -> Any:
    """xarray's `chunk` would compute a variable of objects, to see whether they are dates."""
    return variable.data.rechunk({variable.get_axis_num(dim): sizes for dim, sizes in blocks.items()})
