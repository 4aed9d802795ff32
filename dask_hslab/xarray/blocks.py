"""Giving the variables of a dataset their dask arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..read.graph import to_dask, view_of_array
from ..read.shown import grid_of
from ..read.tasks import SharedRead, decodes_whole_chunks
from ..read.view import View
from ..selection.blocks import (
    Sizes,
    auto_sizes,
    common_grid,
    equal_sizes,
    explicit_sizes,
    is_automatic,
    read_request,
    sizes_between,
)
from ..selection.selection import Selection
from .arrays import view_of

_NEGLIGIBLE = 16  # a variable that is so many times as small as another has no say in their blocks
_LARGER_IF_AGREED = 4  # blocks may be so many times as large as they should, for variables to agree


def chunked(dataset: xr.Dataset, chunks: Any) -> xr.Dataset:
    """Return the dataset with an index for each dimension's coordinate, and dask arrays for all else."""
    dataset = indexed(dataset).copy()
    variables = [variable for name, variable in dataset.variables.items() if name not in dataset.xindexes]
    for variable, array in zip(variables, _dask_arrays(variables, chunks), strict=True):
        variable.data = array
    return dataset


def indexed(dataset: xr.Dataset) -> xr.Dataset:
    """An engine leaves it to xarray's `open_dataset` to give the coordinates of dimensions an index."""
    if all(name in dataset.xindexes for name in dataset.dims if name in dataset.variables):
        return dataset
    result = xr.Dataset(dataset.variables, attrs=dataset.attrs)
    result.encoding = dataset.encoding
    if others := dataset.coords.keys() - result.coords:
        return result.set_coords(others)
    return result


def chunks_after(before: xr.Dataset, after: xr.Dataset, chunks: Any) -> Any:
    """Return `chunks` for files that `preprocess` has changed, as it has this one.

    A size that was given for a dimension goes with it, if it is renamed.
    """
    if not isinstance(chunks, Mapping):
        return chunks
    gone = [dim for dim in chunks if dim in before.dims and dim not in after.dims]
    new = [dim for dim in after.dims if dim not in before.dims and dim not in chunks]
    renamed = {}
    for name in before.variables.keys() & after.variables.keys():
        old_dims, new_dims = before.variables[name].dims, after.variables[name].dims
        if len(old_dims) == len(new_dims):
            for old, dim in zip(old_dims, new_dims, strict=True):
                if old in gone and dim in new:
                    renamed[dim] = chunks[old]
    return {**chunks, **renamed}


def _dask_arrays(variables: Sequence[xr.Variable], chunks: Any) -> list[Any]:
    """Return an array for each variable. The largest to have a dimension decides the blocks along it."""
    members = [_Viewed(variable, _view_behind(variable)) for variable in variables]
    by_size = sorted(members, key=lambda member: member.variable.nbytes, reverse=True)
    requests = {dim: _request(chunks, dim) for variable in variables for dim in variable.dims}
    agreed: dict[Hashable, Sizes] = {}
    for dim, request in requests.items():
        if not isinstance(request, str):
            agreed[dim] = _given_sizes(request, dim, by_size)
    for member in by_size:
        dims = member.variable.dims
        if any(dim not in agreed for dim in dims):
            specs = [agreed.get(dim, requests[dim]) for dim in dims]
            for dim, sizes in zip(dims, _chosen_sizes(member, specs, by_size), strict=True):
                agreed.setdefault(dim, sizes)
    return [_dask_array(member, agreed, requests) for member in members]


class _Viewed(NamedTuple):
    """A variable, and its view if it still is one."""

    variable: xr.Variable
    view: View | None


def _view_behind(variable: xr.Variable) -> View | None:
    if variable.chunks is None:
        return view_of(variable)
    return view_of_array(variable.data)


def _request(chunks: Any, dim: Hashable) -> Any:
    """As in xarray, a mapping may name dimensions that the dataset lacks."""
    request = chunks.get(dim) if isinstance(chunks, Mapping) else chunks
    if request is None:
        return "auto"
    return request


def _given_sizes(request: Any, dim: Hashable, by_size: Sequence[_Viewed]) -> Sizes:
    """Sizes count through the whole dataset, but -1 is a block for each file."""
    members = [member for member in by_size if dim in member.variable.dims]
    length = members[0].variable.sizes[dim]
    if np.ndim(request) or request != -1:
        try:
            return explicit_sizes(request, length)
        except (TypeError, ValueError, ZeroDivisionError, OverflowError) as error:
            raise ValueError(
                f"chunks: {request!r} does not fit {dim!r} of length {length}: {error}"
            ) from None
    for variable, view in members:
        if view and view.source.leaves:
            return _file_sizes(view, variable.dims.index(dim))
    return members[0].variable.chunksizes.get(dim, (length,))


def _file_sizes(view: View, axis: int) -> Sizes:
    """Return the length of each file's part along an axis."""
    if 0 in view.shape or getattr(view.source, "virtual", None):
        return (view.shape[axis],)
    seams = grid_of(view, axis).seams
    if seams is None:
        return (view.shape[axis],)
    return sizes_between(seams)


def _chosen_sizes(member: _Viewed, specs: list[Any], by_size: Sequence[_Viewed]) -> Sequence[Sizes]:
    """Return the blocks that suit a variable. `specs` has the sizes, or the request, for each axis."""
    variable, view = member
    if view:
        return _sizes_of_view(variable, view, specs, by_size)
    if variable.chunks is not None:  # `preprocess` computes it, file by file
        lengths = list(map(max, variable.chunks))
    else:  # xarray decodes it further, as it does times
        preferred = variable.encoding.get("preferred_chunks", {})
        lengths = [int(np.max(preferred.get(dim, size))) for dim, size in variable.sizes.items()]
    return list(map(equal_sizes, variable.shape, lengths))


def _sizes_of_view(
    variable: xr.Variable, view: View, specs: list[Any], by_size: Sequence[_Viewed]
) -> Sequence[Sizes]:
    """Cut none of the chunks of the other large variables either, unless that makes blocks too large."""
    own = view.blocks(specs)
    peers = []
    for other, other_view in by_size:
        if other is variable or not other_view or set(other.dims).isdisjoint(variable.dims):
            continue
        if other.nbytes * _NEGLIGIBLE >= variable.nbytes and decodes_whole_chunks(other_view):
            peers.append((other, other_view))
    if not peers or not variable.size:
        return own
    grids = []
    for axis, dim in enumerate(variable.dims):
        along = [grid_of(view, axis)]
        for other, other_view in peers:
            if dim in other.dims:
                along.append(grid_of(other_view, other.dims.index(dim)))
        grids.append(common_grid(along, view.shape[axis]))
    whole = Selection.everything(view.shape)
    fixed, limit = read_request(specs, whole)
    common = auto_sizes(whole.axes, grids, view.budget(limit), fixed)
    if _is_too_large(view, common, own):
        return own
    return common


def _is_too_large(view: View, blocks: Sequence[Sizes], own: Sequence[Sizes]) -> bool:
    allowed = max(view.settings.block_size // view.element_cost(), math.prod(map(max, own)))
    return math.prod(map(max, blocks)) > _LARGER_IF_AGREED * allowed


def _dask_array(member: _Viewed, agreed: Mapping[Hashable, Sizes], requests: Mapping[Hashable, Any]) -> Any:
    variable, view = member
    if not view:
        return variable.chunk({dim: agreed[dim] for dim in variable.dims}).data
    blocks = tuple(agreed[dim] for dim in variable.dims)
    specs = [requests[dim] if isinstance(requests[dim], str) else agreed[dim] for dim in variable.dims]
    if variable.nbytes > view.settings.block_size and _cannot_follow(view, blocks, specs):
        return to_dask(view, specs)
    return to_dask(view, blocks, is_automatic(specs))


def _cannot_follow(view: View, blocks: tuple[Sizes, ...], specs: list[Any]) -> bool:
    """Tell whether a variable is stored so unlike the others that it needs blocks of its own."""
    if _is_too_large(view, blocks, view.blocks(specs)):
        return True
    return decodes_whole_chunks(view) and SharedRead(view, blocks).is_wasteful
