"""Which indices of each dimension a copy is to have, by `sel` and `isel`."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...cf.conversion import Conversion
from ...cf.refusals import JoinError, WayOut
from ...errors import message_of
from ...hints import Settings
from ...manifest.model import Dimension, Variable
from ...read.joining import whole_view
from ...read.view import View
from ...selection.axis import Axis, from_indices, parse_axis
from ...selection.patterns import Indices, Runs
from .labels import indices_of
from .paths import matching, named, visible
from .relations import Relations

_PHONY = "phony_dim_"


class DimensionCuts:
    """What stays of each dimension. A cut that leaves all of one, in its order, is none."""

    def __init__(self) -> None:
        self._axes: dict[Dimension, Axis] = {}

    def __bool__(self) -> bool:
        return bool(self._axes)

    def __contains__(self, dimension: Dimension) -> bool:
        return dimension in self._axes

    def axis(self, dimension: Dimension) -> Axis:
        return self._axes.get(dimension) or Axis(Runs(0, dimension.size))

    def indices(self, dimension: Dimension) -> Indices:
        return self.axis(dimension).listed()

    def touch(self, variable: Variable) -> bool:
        return any(dimension in self._axes for dimension in variable.dims)

    def view(self, variable: Variable, settings: Settings) -> View:
        """Return the view of what stays of a variable, as it is stored."""
        whole = stored_view(variable, settings)
        if not self.touch(variable):
            return whole
        axes = tuple(self.axis(dimension) for dimension in variable.dims)
        return replace(whole, selection=replace(whole.selection, axes=axes))

    def keep(self, dimension: Dimension, indices: Indices) -> None:
        """Keep these indices of the whole dimension."""
        self._put(dimension, from_indices(indices))

    def narrow(self, dimension: Dimension, positions: Axis) -> None:
        """Keep these positions among those that have been left."""
        self._put(dimension, self.axis(dimension).take(positions))

    def _put(self, dimension: Dimension, axis: Axis) -> None:
        is_reordered = axis.order is not None or (axis.backwards and axis.length > 1)
        if axis.length == dimension.size and not is_reordered:
            self._axes.pop(dimension, None)
        else:
            self._axes[dimension] = axis


def stored_view(variable: Variable, settings: Settings) -> View:
    """Return the view of all of a variable's elements, as they are stored."""
    return whole_view(
        variable.source, variable.subject, Conversion.unchanged(variable.source.dtype), settings
    )


def is_phony(dimension: Dimension) -> bool:
    """Tell whether the file does not name a dimension, so that axes share it only by their length."""
    return dimension.name.startswith(_PHONY)


def cut_by_labels(
    cuts: DimensionCuts,
    relations: Relations,
    kept: set[str],
    sel: Mapping[str, Any],
    subject: str,
    settings: Settings,
) -> None:
    """Cut the dimensions of the `kept` variables where their coordinates have the labels."""
    for name, wanted in sel.items():
        for dimension, paths in _coordinates(relations, kept, name, subject).items():
            found = [_labelled(cuts, path, relations.variables[path], wanted, settings) for path in paths]
            for path, positions in zip(paths, found, strict=True):
                if not np.array_equal(positions, found[0]):
                    raise ValueError(
                        f"{subject}: {paths[0]!r} and {path!r} have these labels at other places of the "
                        f"dimension {dimension.name!r}; give the whole path of one, in place of {name!r}"
                    )
            cuts.narrow(dimension, from_indices(found[0]))


def cut_by_positions(
    cuts: DimensionCuts, relations: Relations, kept: set[str], isel: Mapping[str, Any], subject: str
) -> None:
    """Cut dimensions at positions among those that are left. Each stays, if only with the length 1."""
    used = relations.dimensions_of(kept)
    for name, wanted in isel.items():
        paths = named(name, relations.dimensions, "dimension", subject)
        needed = [
            path for path in paths if relations.dimensions[path] in used or posixpath.dirname(path) in kept
        ]
        for path in needed or paths:
            dimension = relations.dimensions[path]
            size = cuts.axis(dimension).length
            try:
                positions, _ = parse_axis(wanted if isinstance(wanted, slice) else np.ravel(wanted), size, 0)
                if not positions.length:
                    raise ValueError(f"{wanted} selects nothing")
            except (IndexError, TypeError, ValueError) as error:
                cause = f"the dimension {name!r} has the length {size}: {message_of(error)}"
                raise ValueError(f"{subject}: {cause}") from None
            cuts.narrow(dimension, positions)


def _labelled(
    cuts: DimensionCuts, path: str, coordinate: Variable, wanted: Any, settings: Settings
) -> Indices:
    view = cuts.view(coordinate, settings)
    try:
        return indices_of(posixpath.basename(path), view, coordinate.attrs, wanted)
    except ValueError as error:
        raise ValueError(f"{coordinate.subject}: {error}") from None


def _has_labels(variable: Variable) -> bool:
    dtype = variable.source.dtype
    return dtype.kind in "iufOS" and len(variable.dims) == (2 if dtype == "S1" else 1)


def _coordinates(relations: Relations, kept: set[str], name: str, subject: str) -> dict[Dimension, list[str]]:
    """Return the coordinates that a user's name stands for, along each dimension that is to be cut."""
    usable = {path: variable for path, variable in relations.variables.items() if _has_labels(variable)}
    if not matching(name, usable) and matching(name, [*relations.dimensions, *relations.variables]):
        names = ", ".join(sorted({dimension.name for dimension in relations.dimensions.values()}))
        raise JoinError(
            f"{subject}: {name!r} has no labels along one dimension",
            WayOut(f"select positions along one of {names}", {"isel": ...}),
        )
    candidates = {path: usable[path].dims[0] for path in named(name, usable, "coordinate", subject)}
    used = relations.dimensions_of(kept)
    anywhere: dict[Dimension, list[str]] = defaultdict(list)
    for path, dimension in candidates.items():
        if dimension in used:
            anywhere[dimension].append(path)
    if not anywhere:
        # As in NCO, that is no mistake, and the labels are still checked.
        path, dimension = next(iter(candidates.items()))
        _check_shared_by_name(relations, kept, path, is_used=False)
        return {dimension: [path]}

    seen: dict[Dimension, set[str]] = defaultdict(set)
    for path in kept & relations.variables.keys():
        nearest = visible(posixpath.basename(name), path, candidates)
        # A coordinate that has only come along has no say against those of the data.
        if nearest and nearest != path and candidates[nearest] in relations.variables[path].dims:
            seen[candidates[nearest]].add(nearest)
    for paths in anywhere.values():
        _check_shared_by_name(relations, kept, paths[0], is_used=True)
    return {dimension: sorted(seen[dimension]) or paths for dimension, paths in anywhere.items()}


def _check_shared_by_name(relations: Relations, kept: set[str], path: str, is_used: bool) -> None:
    """Refuse a coordinate if only a length ties it to the data, and that leaves a doubt."""
    coordinate = relations.variables[path]
    dimension = coordinate.dims[0]
    if not is_phony(dimension):
        return
    by_position = WayOut("select positions along the dimensions that `dask-hslab info` shows", {"isel": ...})
    if not is_used:
        raise JoinError(f"{coordinate.subject}: the file does not say which axes it belongs to", by_position)
    for other in sorted(kept & relations.variables.keys()):
        dims = relations.variables[other].dims
        if dimension in dims and sum(is_phony(own) and own.size == dimension.size for own in dims) > 1:
            raise JoinError(
                f"{coordinate.subject}: the file does not say which axis of {other!r} it belongs to",
                by_position,
            )
