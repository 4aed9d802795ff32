"""Counts and indices that follow a cut."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import PLACEHOLDERS, items_of
from ...cf.encoding import default_fill
from ...hints import Settings
from ...manifest.derived import Values
from ...manifest.model import Dimension, Variable
from ...selection.patterns import Indices
from .cutting import DimensionCuts, stored_view
from .relations import Relations
from .revising import revised


class RaggedArrays:
    """Ragged arrays and gathering, as in sections 9.3 and 8.2 of the CF conventions.

    A sample stays only if its place does: its station, its profile or its cell of a grid.
    """

    def __init__(self, relations: Relations, cuts: DimensionCuts, settings: Settings) -> None:
        self._relations, self._cuts, self._settings = relations, cuts, settings

    def follow(self) -> dict[str, Variable]:
        """Cut the samples, and return the indices and the counts that change."""
        relations, cuts = self._relations, self._cuts
        indexing, counting = {}, {}
        for path, variable in relations.variables.items():
            places = relations.linked_dimensions(path, "instance_dimension", "compress")
            if places and len(variable.dims) == 1:
                indexing[path] = places
            if len(variable.dims) <= 1:
                for samples in relations.linked_dimensions(path, "sample_dimension"):
                    counting[path] = samples
        changed = {}
        # Stations have profiles by an index, and profiles have samples by a count. So indices go first.
        for path, places in indexing.items():
            if any(dimension in cuts for dimension in places):
                changed[path] = self._renumbered(relations.variables[path], places)
        for path, samples in counting.items():
            variable = relations.variables[path]
            if samples in cuts or cuts.touch(variable):
                changed[path] = self._recounted(variable, samples)
        return changed

    def _renumbered(self, index: Variable, places: list[Dimension]) -> Variable:
        cuts, (samples,) = self._cuts, index.dims
        values, is_known = self._read(index)
        sizes = [dimension.size for dimension in places]
        if (values[is_known] >= math.prod(sizes)).any():
            raise ValueError(f"{index.subject}: it points beyond its dimensions, so they cannot be cut")
        old_places = np.unravel_index(values[is_known].astype(np.int64), sizes)
        new_places = np.array(
            [self._positions(own, index.subject)[old] for own, old in zip(places, old_places, strict=True)]
        )
        is_kept = (new_places >= 0).all(axis=0)
        holders = np.flatnonzero(is_known)[is_kept]
        lengths = [cuts.axis(dimension).length for dimension in places]
        values[holders] = np.ravel_multi_index(tuple(new_places[:, is_kept]), lengths)
        kept = cuts.indices(samples)
        kept = kept[np.isin(kept, holders)]
        if "compress" in index.attrs and samples not in cuts:  # it is a coordinate, which stays in order
            kept = kept[np.argsort(values[kept], kind="stable")]
        self._keep(samples, kept, index.subject)
        return _holding(index, values)

    def _recounted(self, count: Variable, samples: Dimension) -> Variable:
        values, is_known = self._read(count)
        counts = np.where(is_known, values, 0).astype(np.int64).ravel()
        if counts.max(initial=0) > samples.size or counts.sum() > samples.size:
            raise ValueError(f"{count.subject}: it counts more than the {samples.size} of {samples.name!r}")
        kept = self._cuts.indices(samples)
        kept = kept[kept < counts.sum()]
        owners = np.cumsum(counts).searchsorted(kept, "right")
        positions = self._positions(count.dims[0], count.subject)[owners] if count.dims else owners
        # The samples of each feature lie together, in the order that the features now have.
        order = np.argsort(positions, kind="stable")
        order = order[positions[order] >= 0]
        self._keep(samples, kept[order], count.subject)
        new_counts = np.bincount(owners[order], minlength=len(counts)).reshape(values.shape)
        if new_counts.max() > np.iinfo(values.dtype).max:
            raise ValueError(f"{count.subject}: its type {values.dtype} cannot hold the new counts")
        return _holding(count, np.where(is_known, new_counts, values).astype(values.dtype))

    def _read(self, variable: Variable) -> tuple[NDArray[Any], NDArray[np.bool]]:
        """Return the values, and which of them are not missing."""
        dtype = variable.source.dtype
        if dtype.kind not in "iu":
            raise ValueError(f"{variable.subject}: counts and indices can follow a cut only as integers")
        values = np.array(stored_view(variable, self._settings).read())
        marks = [mark for name in PLACEHOLDERS for mark in items_of(variable.attrs.get(name))]
        if "_FillValue" not in variable.attrs and dtype.itemsize > 1:
            marks.append(default_fill(dtype))
        return values, (values >= 0) & ~np.isin(values, marks)

    def _positions(self, dimension: Dimension, subject: str) -> Indices:
        """Return where each index of a dimension is in the copy, or -1."""
        indices = self._cuts.indices(dimension)
        positions = np.full(dimension.size, -1)
        positions[indices] = np.arange(len(indices))
        if (positions >= 0).sum() < len(indices):
            raise ValueError(
                f"{subject}: it cannot follow a selection that repeats some of {dimension.name!r}"
            )
        return positions

    def _keep(self, samples: Dimension, indices: Indices, subject: str) -> None:
        if not indices.size:
            raise ValueError(f"{subject}: the selection leaves nothing along {samples.name!r}")
        self._cuts.keep(samples, indices)


def _holding(variable: Variable, values: NDArray[Any]) -> Variable:
    """Return the variable with other values, of which `actual_range` knows nothing."""
    return revised(variable, actual_range=None)._replace(source=Values(values, variable.source.leaves))
