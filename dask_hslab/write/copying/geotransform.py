"""GDAL's attribute `GeoTransform`, which places a grid by its corner and the size of its cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...cf.attributes import text_in
from ...hints import Settings
from ...manifest.model import Dimension, Variable
from ...manifest.types import is_string
from .cutting import DimensionCuts, stored_view
from .relations import Relations
from .revising import revised, text_like

_NAME = "GeoTransform"
_SIGNS = {
    "X": {"x", "lon", "longitude", "projection_x_coordinate", "grid_longitude"},
    "Y": {"y", "lat", "latitude", "projection_y_coordinate", "grid_latitude"},
}


class _GridAxis(NamedTuple):
    dimension: Dimension
    coordinate: Variable | None


def moved_transforms(
    relations: Relations, cuts: DimensionCuts, joined: Collection[Dimension], settings: Settings
) -> dict[str, Variable]:
    """Return the grid mappings whose transform changes.

    Where no transform fits what is left, it is removed if coordinates place the cells without it.
    """
    grids: dict[str, dict[tuple[Dimension, ...], list[_GridAxis]]] = defaultdict(dict)
    for path, variable in relations.variables.items():
        for target in relations.linked(path, "grid_mapping"):
            if _NAME in relations.variables[target].attrs and len(variable.dims) >= 2:
                axes = _columns_and_rows(relations, path)
                grids[target][axes[0].dimension, axes[1].dimension] = axes
    changed = {}
    for path, users in grids.items():
        mapping = relations.variables[path]
        if not any(dimension in cuts or dimension in joined for pair in users for dimension in pair):
            continue
        transforms = {_moved(mapping, axes, cuts, joined, settings) for axes in users.values()}
        transform = transforms.pop()
        if transform and not transforms:
            old = mapping.attrs[_NAME]
            new = (
                text_like(old, " ".join(map(repr, transform)))
                if is_string(old.dtype)
                else np.array(transform)
            )
            changed[path] = revised(mapping, **{_NAME: new})
        elif all(axis.coordinate for axes in users.values() for axis in axes):
            changed[path] = revised(mapping, **{_NAME: None})
        else:
            raise ValueError(
                f"{mapping.subject}: only its {_NAME} places the grid, and none fits the copy; select evenly "
                "spaced rows and columns of one file"
            )
    return changed


def _columns_and_rows(relations: Relations, path: str) -> list[_GridAxis]:
    """Return the axes that say they are X and Y, or else the last two, as GDAL takes them."""
    axes, marked = [], {}
    for dimension in relations.variables[path].dims:
        coordinates = [relations.variables[own] for own in relations.coordinates(dimension, path)]
        coordinate = next((variable for variable in coordinates if len(variable.dims) == 1), None)
        axes.append(_GridAxis(dimension, coordinate))
        attrs = coordinate.attrs if coordinate else {}
        words = {dimension.name.lower(), text_in(attrs, "axis").lower(), text_in(attrs, "standard_name")}
        for letter, signs in _SIGNS.items():
            if words & signs:
                marked[letter] = axes[-1]
    if len(marked) == 2:
        return [marked["X"], marked["Y"]]
    return [axes[-1], axes[-2]]


def _moved(
    mapping: Variable,
    axes: list[_GridAxis],
    cuts: DimensionCuts,
    joined: Collection[Dimension],
    settings: Settings,
) -> tuple[float, ...] | None:
    try:
        numbers = [float(word) for word in text_in(mapping.attrs, _NAME).replace(",", " ").split()]
        # A row for x and one for y: the corner, and the steps of a column and of a row.
        transform = np.array(numbers).reshape(2, 3)
    except ValueError:
        return None
    for number, (dimension, coordinate) in enumerate(axes):
        if dimension in joined:
            return None
        if dimension not in cuts:
            continue
        cell = transform[:, number + 1]
        indices = cuts.indices(dimension)
        if coordinate and _runs_against(coordinate, cell[number], settings):
            indices = dimension.size - 1 - indices[::-1]
        steps = set(np.diff(indices).tolist()) or {1}
        step = steps.pop()
        if steps or not step:
            return None
        transform[:, 0] += (indices[0] + (1 - step) / 2) * cell  # the first cell keeps its centre
        cell *= step
    return tuple((transform.ravel() + 0.0).tolist())


def _runs_against(coordinate: Variable, step: float, settings: Settings) -> bool:
    """GDAL stores its rows from the south, and still writes the transform from the north."""
    if coordinate.source.dtype.kind not in "iuf" or coordinate.source.shape[0] < 2:
        return False
    first, second = stored_view(coordinate, settings).index(slice(2)).read().tolist()
    return bool((second - first) * step < 0)
