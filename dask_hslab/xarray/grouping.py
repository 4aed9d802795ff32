"""Statistics of groups. xarray's groupers say which step is in which group, and what the groups are called.

xarray's own lazy result has tasks for each group, and takes longer to make than ours to compute. So here the
result is put together from that of a plain statistic and the labels of the groups.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
import xarray as xr
from dask.array.core import Array

from ..reducing.anomalies import subtract_by_group
from ..reducing.graph import reduce
from ..reducing.tally import Reduction
from ..selection.patterns import Indices
from .accessor import Labelled
from .reductions import are_known, dask_arrays, statistic_of, variables_of, with_data

if TYPE_CHECKING:
    from xarray.core.types import Dims


@dataclass(frozen=True)
class _Groups:
    """The groups along one dimension. `codes` and `labels` count only those that are not empty."""

    dimension: Hashable
    key_name: Hashable
    name: Hashable  # of the dimension that has the groups
    codes: Indices
    labels: xr.Coordinates
    all_labels: Any  # a pandas index
    places: xr.DataArray  # of each step's group in `all_labels`


def _groups_of(grouped: Any, data: xr.DataArray | xr.Dataset) -> _Groups | None:
    """Return the groups of xarray's object, unless they are of a kind that is left to xarray."""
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
    return _Groups(
        dimension=dimension,
        key_name=grouper.group.name,
        name=grouper.name,
        codes=np.where(codes < 0, -1, present.searchsorted(codes)),
        labels=encoded.coords,
        all_labels=encoded.full_index,
        places=encoded.codes,
    )


class Grouping(Generic[Labelled]):
    """`group` is the user's call of `groupby` or `resample` with `options`, as a function of the data."""

    def __init__(
        self, data: Labelled, group: Callable[[Any], Any], options: dict[str, Any], is_resampled: bool
    ) -> None:
        self._data: Labelled = data
        self._group = group
        self._is_resampled = is_resampled
        self._theirs = group(data)
        self._groups = None if options.get("restore_coord_dims") else _groups_of(self._theirs, data)

    def reduce(self, name: str, dim: Dims, options: dict[str, Any]) -> Labelled:
        groups = self._groups
        if groups is not None and are_known(name, options):
            dims = self._listed(dim, groups)
            if groups.dimension in dims and (arrays := self._arrays(self._data, groups)):
                ours = self._reduce_arrays(groups, arrays, name, dims, options)
                return self._completed(ours, groups, name, dims, options)
        theirs: Labelled = getattr(self._theirs, name)(dim, **options)
        return theirs

    def anomaly(self) -> Labelled:
        data, groups = self._data, self._groups
        if groups is None or not (arrays := self._arrays(data, groups)):
            theirs: Labelled = self._theirs - self._theirs.mean()
            return theirs
        means = self._reduce_arrays(groups, arrays, "mean", [groups.dimension], {})

        # As in xarray, the steps that are in no group are dropped.
        codes, places = groups.codes, groups.places
        drops_steps = codes.min() < 0
        if drops_steps:
            grouped_steps = {groups.dimension: codes >= 0}
            data = with_data(data, arrays).isel(grouped_steps)
            arrays = self._arrays(data, groups)
            codes, places = codes[codes >= 0], places.isel(grouped_steps)

        ours = {}
        for key, array in arrays.items():
            dims, mean = variables_of(data)[key].dims, variables_of(means)[key]
            anomalies = subtract_by_group(array, mean.data, dims.index(groups.dimension), codes)
            ours[key] = xr.Variable(dims, anomalies, mean.attrs)

        # xarray's arithmetic on all else gives the coordinates and the other variables.
        means = self._completed(means, groups, "mean", [groups.dimension], {})
        if isinstance(data, xr.DataArray):
            labels = data.coords.to_dataset() - _by_step(means.coords.to_dataset(), groups, places)
            return xr.DataArray(ours[data.name], labels.coords).rename(data.name)
        others = data.drop_vars(arrays) - _by_step(means.drop_vars(arrays), groups, places)
        for name, variable in variables_of(others).items():
            if groups.dimension not in data[name].dims and not drops_steps:
                others[name] = variable.transpose(groups.dimension, ...)
        return _joined(ours, others, groups.dimension, data)

    def _listed(self, dim: Dims, groups: _Groups) -> list[Hashable]:
        if dim is None:
            return [groups.dimension]
        if dim is ...:
            return list(self._data.dims)
        if isinstance(dim, str) or not isinstance(dim, Iterable):
            return [dim]
        return list(dim)

    def _arrays(self, data: Labelled, groups: _Groups) -> dict[Hashable, Array]:
        """Return the arrays that our loop takes. A variable that is the key is left to xarray."""
        if isinstance(data, xr.DataArray):
            return dask_arrays(data)
        others = [
            name
            for name, variable in variables_of(data).items()
            if name in (groups.name, groups.key_name) or groups.dimension not in variable.dims
        ]
        return dask_arrays(data.drop_vars(others))

    def _reduce_arrays(
        self,
        groups: _Groups,
        arrays: dict[Hashable, Array],
        name: str,
        dims: list[Hashable],
        options: dict[str, Any],
    ) -> Labelled:
        """Return the statistic of these variables alone, for the groups that are not empty."""
        data = with_data(self._data, arrays)
        if isinstance(data, xr.Dataset):
            data = data.drop_vars(data.data_vars.keys() - arrays.keys())
            # A dimension that only the other variables have may be reduced too.
            dims = [dim for dim in dims if dim in data.dims or dim not in self._data.dims]
        plain = getattr(data, name)(dims, **options)

        variables = {}
        for key, array in arrays.items():
            given, like = variables_of(data)[key], variables_of(plain)[key]
            reduction = Reduction(
                statistic_of(name, array.dtype, like.dtype, options),
                axes=tuple(axis for axis, dim in enumerate(given.dims) if dim not in like.dims),
                grouped_axis=given.dims.index(groups.dimension),
            )
            kept = [dim for dim in given.dims if dim in like.dims or dim == groups.dimension]
            kept[kept.index(groups.dimension)] = groups.name
            variables[key] = xr.Variable(kept, reduce(array, reduction, groups.codes), like.attrs)

        coords = plain.drop_vars([groups.name], errors="ignore").coords
        if isinstance(data, xr.DataArray):
            result = xr.DataArray(variables[data.name], coords).rename(data.name)
            return result.assign_coords(groups.labels)
        return xr.Dataset(variables, coords, plain.attrs).assign_coords(groups.labels)

    def _completed(
        self, ours: Labelled, groups: _Groups, name: str, dims: list[Hashable], options: dict[str, Any]
    ) -> Labelled:
        """Add the empty groups and the other variables, and name and order the dimensions as xarray does."""
        if ours.sizes[groups.name] < len(groups.all_labels):
            ours = ours.reindex({groups.name: groups.all_labels})
        dimension = groups.name
        if self._is_resampled:
            dimension = groups.dimension
            ours = ours.rename({groups.name: dimension})
        if isinstance(ours, xr.DataArray):
            return ours

        variables = {key: variable.transpose(dimension, ...) for key, variable in variables_of(ours).items()}
        result = ours.drop_vars(variables)
        others = self._data.drop_vars(variables)
        if others.data_vars.keys() - {groups.name}:
            theirs = getattr(self._group(others), name)(dims, **options)
            result = result.assign(variables_of(theirs))
        return _joined(variables, result, dimension, self._data)


def _by_step(means: xr.Dataset, groups: _Groups, places: xr.DataArray) -> xr.Dataset:
    """Give each step its group's values. xarray does so with scalar coordinates too."""
    sizes = {groups.name: means.sizes[groups.name]}
    scalars = {name: coord.variable.set_dims(sizes) for name, coord in means.coords.items() if not coord.dims}
    return means.assign_coords(scalars).isel({groups.name: places})


def _joined(
    ours: dict[Hashable, xr.Variable], others: xr.Dataset, dimension: Hashable, given: xr.Dataset
) -> xr.Dataset:
    """Put variables in the given order, and in like blocks, without which xarray refuses much."""
    largest = max(ours.values(), key=lambda variable: variable.size)
    blocks = {dimension: largest.chunksizes[dimension]}
    available = variables_of(others) | ours
    variables = {}
    for name in given.data_vars:
        if name in available:
            variable = available[name]
            variables[name] = variable.chunk(blocks) if dimension in variable.chunksizes else variable
    return xr.Dataset(variables, others.coords, others.attrs)
