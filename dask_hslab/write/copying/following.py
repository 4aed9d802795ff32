"""What depends on a cut or a join follows it, or else the copy is refused."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable

import numpy as np

from ...cf.refusals import JoinError, WayOut
from ...hints import Settings
from ...manifest.model import Dimension, Group, Variable
from .cutting import DimensionCuts, is_phony
from .geotransform import moved_transforms
from .hdfeos import restated_lengths
from .paths import lineage, replacing
from .ragged import RaggedArrays
from .relations import Bins, Relations
from .revising import revised


def follow(root: Group, cuts: DimensionCuts, joined: Collection[Dimension], settings: Settings) -> Group:
    """Cut the dimensions that go with those in `cuts`, and return the tree as it must be to fit them all.

    The files were joined along the dimensions `joined`. The variables that are returned are not yet cut.
    """
    if not (cuts or joined):
        return root
    relations = Relations(root)
    _refuse_joined_places(relations, joined)
    _cut_twins(relations, cuts)
    for histogram in relations.bins():
        _cut_bins_with_edges(relations, cuts, histogram)
    _cut_twins(relations, cuts)
    changed = RaggedArrays(relations, cuts, settings).follow()
    _refuse_cut_places(relations, cuts)
    for path, variable in relations.variables.items():
        if cuts.touch(variable) or any(dimension in joined for dimension in variable.dims):
            _refuse_stale_index(relations, path)
            changed[path] = _without_old_extent(changed.get(path, variable), cuts)
    changed |= restated_lengths(relations, cuts, settings)
    changed |= moved_transforms(relations, cuts, joined, settings)
    return replacing(root, changed)


def _without_old_extent(variable: Variable, cuts: DimensionCuts) -> Variable:
    variable = revised(variable, actual_range=None)
    rows = variable.attrs.get("NROWS")
    if rows is not None and rows.shape == () and rows.dtype.kind in "iu":  # of a table, in PyTables
        length = cuts.axis(variable.dims[0]).length
        variable = revised(variable, NROWS=np.full(rows.shape, length, rows.dtype))
    return variable


def _refuse_joined_places(relations: Relations, joined: Collection[Dimension]) -> None:
    """Each file counts places from its own start, so they would be wrong in all but the first."""
    counted = list(relations.counted_along())
    for path, variable in relations.variables.items():
        if samples := relations.linked_dimensions(path, "sample_dimension"):
            counted += [(path, dimension) for dimension in (*samples, *variable.dims)]
        counted += [
            (path, own) for own in relations.linked_dimensions(path, "instance_dimension", "compress")
        ]
    for path, dimension in counted:
        if dimension in joined:
            raise JoinError(
                f"{relations.variables[path].subject}: it counts places along {dimension.name!r} in each "
                "file alone, so the files cannot be joined along that; copy them one by one"
            )


def _refuse_cut_places(relations: Relations, cuts: DimensionCuts) -> None:
    for path, dimension in relations.counted_along():
        if dimension in cuts:
            raise JoinError(
                f"{relations.variables[path].subject}: it counts places along {dimension.name!r}, and would "
                "point at others after a cut; copy all of that dimension, or cut it with a tool for such data"
            )


def _refuse_stale_index(relations: Relations, path: str) -> None:
    """Refuse to cut one part of a structure whose other parts say where its elements are."""
    folder, name = posixpath.split(path)
    subject = relations.variables[path].subject
    is_index = any(posixpath.basename(above).startswith("_i_") for above in lineage(folder))
    if is_index or posixpath.join(folder, f"_i_{name}") in relations.members:
        raise JoinError(
            f"{subject}: a PyTables index would no longer fit its table",
            WayOut("copy the table alone, without its index", {"variables": ...}),
        )
    for parts in ("data", "indices", "indptr"), ("data", "ir", "jc"):
        if name in parts and all(posixpath.join(folder, part) in relations.variables for part in parts):
            raise JoinError(
                f"{subject}: it is a part of a sparse matrix; select rows of that with from_sparse"
            )


def _cut_twins(relations: Relations, cuts: DimensionCuts) -> None:
    """Links give one dataset several paths, and in each group it has that group's dimensions."""
    twins: dict[Hashable, list[Variable]] = defaultdict(list)
    for variable in relations.variables.values():
        if variable.identity is not None:
            twins[variable.identity].append(variable)
    axes = [
        (variables[0], dimensions)
        for variables in twins.values()
        if len(variables) > 1
        for dimensions in zip(*(variable.dims for variable in variables), strict=True)
    ]
    passed_on: set[Dimension] = set()
    count = None
    while count != len(passed_on):
        count = len(passed_on)
        for variable, dimensions in axes:
            passed_on |= _cut_alike(cuts, dimensions, variable.subject)
    tied = {(variable.identity, own) for variable, dimensions in axes for own in dimensions}
    for variable in relations.variables.values():
        for dimension in filter(is_phony, passed_on.intersection(variable.dims)):
            if (variable.identity, dimension) not in tied:
                raise JoinError(
                    f"{variable.subject}: a dataset beside it is cut by another of its names, and the file "
                    f"does not say whether they share {dimension.name!r}",
                    WayOut(f"cut it too, give the same positions for {dimension.name!r}", {"isel": ...}),
                    WayOut("leave it out", {"variables": ...}),
                )


def _cut_alike(cuts: DimensionCuts, dimensions: Collection[Dimension], subject: str) -> set[Dimension]:
    """Give all these dimensions the cut that any of them has, and return those that had none."""
    first = next((dimension for dimension in dimensions if dimension in cuts), None)
    if first is None:
        return set()
    indices, uncut = cuts.indices(first), set()
    for dimension in dimensions:
        if dimension not in cuts and dimension.size == first.size:
            cuts.keep(dimension, indices)
            uncut.add(dimension)
        elif not np.array_equal(cuts.indices(dimension), indices):
            raise ValueError(
                f"{subject}: by its several names, one of its axes is both {first.name!r} and "
                f"{dimension.name!r}, and these are selected differently"
            )
    return uncut


def _cut_bins_with_edges(relations: Relations, cuts: DimensionCuts, histogram: Bins) -> None:
    path, bins, edges = histogram
    if bins not in cuts and edges not in cuts:
        return
    if bins in cuts:
        kept_bins = cuts.indices(bins)
        kept_edges = np.arange(kept_bins.min(), kept_bins.max() + 2)
        if kept_bins[0] > kept_bins[-1]:
            kept_edges = kept_edges[::-1]
    else:
        kept_edges = cuts.indices(edges)
        kept_bins = np.minimum(kept_edges[:-1], kept_edges[1:])
    steps = set(np.diff(kept_edges).tolist())
    are_neighbours = steps in ({1}, {-1}) and np.array_equal(
        kept_bins, np.minimum(kept_edges[:-1], kept_edges[1:])
    )
    if not are_neighbours or (edges in cuts and not np.array_equal(cuts.indices(edges), kept_edges)):
        raise ValueError(
            f"{relations.variables[path].subject}: it has the edges of the bins along {bins.name!r}, and "
            "would no longer fit them; select one run of bins, or one of two or more edges"
        )
    cuts.keep(bins, kept_bins)
    cuts.keep(edges, kept_edges)
