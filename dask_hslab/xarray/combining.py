"""Joining datasets through xarray, after `preprocess` or by options that only xarray has.

xarray keeps the first file's attributes and encoding whatever the others say, so they are reconciled first.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..archive.arranging import ConcatSpec, Extent, Placement, arrange, groups_of
from ..archive.encodings import STORAGE, attribute_key, check_meaning, differs_in, promoted
from ..archive.labels import UnalignedError, precision_of, unified
from ..archive.metadata import DECIDING
from ..cf.attributes import CELL_BOUNDS, VALID_RANGE, Kind, differing, linked_variables, same_meaning
from ..errors import where

_CAREFUL = {"data_vars": None, "coords": "minimal", "compat": "no_conflicts", "join": "exact"}


def combine_datasets(
    datasets: list[xr.Dataset],
    files: Sequence[tuple[str, tuple[int, ...]]],
    spec: ConcatSpec,
    concat_dim: Any,
    combine: str | None,
    options: dict[str, Any],
) -> xr.Dataset:
    """`files` has the path of each dataset and its place in the nested lists. `options` are those given."""
    paths = [path for path, _ in files]
    for name in dict.fromkeys(name for dataset in datasets for name in dataset.variables):
        _reconcile(name, datasets, paths)
    labels = _unified_labels(datasets, spec)
    options = ({"join": "exact"} if combine else _CAREFUL) | options
    if combine == "by_coords":
        return xr.combine_by_coords(datasets, **options)  # type: ignore[return-value]
    if spec.nested:
        dimensions = list(concat_dim) if isinstance(concat_dim, list | tuple) else [concat_dim]
        nested = _nested(list(zip((position for _, position in files), datasets, strict=True)), 0)
        combined: xr.Dataset = xr.combine_nested(nested, dimensions, **options)
        return combined
    extents = [_extent(*each) for each in zip(datasets, files, labels, strict=True)]
    try:
        layout = arrange(extents, spec)
    except UnalignedError:
        if options["join"] in ("exact", "override"):
            raise
        return xr.combine_by_coords(datasets, **options)  # type: ignore[return-value]
    joined = [_concatenated(datasets, group, layout, options) for group in groups_of(extents, layout)]
    if len(joined) == 1:
        return joined[0]
    if options["join"] == "exact":  # a variable is missing in the years for which it has no file
        others = {name for dataset in joined for name in dataset.dims} - layout.keys()
        joined = list(xr.align(*joined, join="outer", exclude=others, copy=False))
    return xr.merge(joined, **{key: options[key] for key in ("compat", "join", "combine_attrs")})


def _nested(placed: Sequence[tuple[tuple[int, ...], xr.Dataset]], depth: int) -> Any:
    if len(placed[0][0]) == depth:
        return placed[0][1]
    return [
        _nested(list(row), depth + 1) for _, row in itertools.groupby(placed, lambda each: each[0][depth])
    ]


def _concatenated(
    datasets: Sequence[xr.Dataset], group: list[int], layout: Mapping[str, Placement], options: dict[str, Any]
) -> xr.Dataset:
    names = [name for name, along in layout.items() if group[0] in along.starts]
    placed = {tuple(layout[name].starts[number] for name in names): datasets[number] for number in group}
    for name in names:
        rows = defaultdict(list)
        for place in sorted(placed):
            rows[place[1:]].append(placed[place])
        # Scalar coordinates that differ between stacked files lie along the new dimension.
        stacks = layout[name].new and options["coords"] == "minimal" and options["compat"] != "override"
        chosen = options | {"coords": "different"} if stacks else options
        placed = {place: xr.concat(row, name, **chosen) for place, row in rows.items()}
    return placed[()]


def _extent(dataset: xr.Dataset, file: tuple[str, tuple[int, ...]], labels: Mapping[str, Any]) -> Extent:
    variables: Mapping[Any, Any] = dataset.variables
    bounds = {
        name
        for each in variables.values()
        for name in linked_variables(each.encoding | each.attrs, *CELL_BOUNDS)
    }
    others = {*dataset.coords, *bounds, *labels}
    fields = {name: each.dims for name, each in variables.items() if name not in others}
    sizes: Mapping[Any, int] = dataset.sizes
    return Extent(*file, sizes, dataset.encoding.get("unlimited_dims") or (), fields, labels)


def _unified_labels(datasets: list[xr.Dataset], spec: ConcatSpec) -> list[dict[str, Any]]:
    """Return each dataset's labels, and give it those of an earlier one if they differ only by round-off."""
    found: dict[Any, dict[int, Any]] = defaultdict(dict)
    for number, dataset in enumerate(datasets):
        for name in {*dataset.coords, *spec.dimensions} & dataset.variables.keys():
            if (variable := dataset.variables[name]).dims in ((), (name,)):
                found[name][number] = variable.values
    labels: list[dict[str, Any]] = [{} for _ in datasets]
    for name, arrays in found.items():
        precision = precision_of(*{array.dtype for array in arrays.values()})
        for (number, own), array in zip(arrays.items(), unified([*arrays.values()], precision), strict=True):
            labels[number][name] = array
            if array.dtype.kind == "f" and array.tobytes() != own.tobytes():
                dataset = datasets[number]
                datasets[number] = dataset.assign_coords({name: dataset.variables[name].copy(data=array)})
    return labels


def _reconcile(name: Hashable, datasets: list[xr.Dataset], paths: Sequence[str]) -> None:
    """Refuse a variable that means something else in some file. Leave out what holds only for some."""
    variables = {n: each.variables[name] for n, each in enumerate(datasets) if name in each.variables}
    kinds: dict[Hashable, tuple[str, xr.Variable]] = {}
    for number, variable in variables.items():
        # Decoded times have no units.
        stored = {key: value for key, value in variable.encoding.items() if key != "units"}
        kind = variable.dtype, attribute_key(variable.attrs, DECIDING), attribute_key(stored, DECIDING)
        kinds.setdefault(kind, (where(paths[number], f"/{name}"), variable))
    (subject, first), *others = kinds.values()
    for other_subject, other in others:
        subjects = subject, other_subject
        ours, theirs = ({"calendar": _calendar(each)} | each.attrs for each in (first, other))
        check_meaning(subjects, ours, theirs)
        for differs in [
            *differing(ours, theirs, Kind.STORAGE),
            *["units"] * (not same_meaning("units", ours, theirs)),
        ]:
            raise differs_in(differs, subjects, ours, theirs)  # of undecoded values
    if not others:
        return
    stored_alike = all(
        attribute_key(first.encoding, (*STORAGE, "dtype"))
        == attribute_key(other.encoding, (*STORAGE, "dtype"))
        for _, other in others
    )
    said = [each.encoding | each.attrs for _, each in kinds.values()]
    same_range = all(same_meaning(key, said[0], each) for key in VALID_RANGE for each in said)
    numbers = all(each.dtype.kind in "biuf" for _, each in kinds.values())
    dtype = np.result_type(*(each.dtype for _, each in kinds.values())) if numbers else None
    for number, variable in variables.items():
        for key in () if stored_alike else (*STORAGE, *VALID_RANGE, "dtype"):
            variable.encoding.pop(key, None)
        for key in () if same_range else VALID_RANGE:
            variable.encoding.pop(key, None), variable.attrs.pop(key, None)
        if dtype is not None and variable.dtype.kind in "iu" and variable.dtype != dtype:
            has_default = not variable.encoding.keys() & set(STORAGE)
            promote = partial(
                promoted, dtype=dtype, subject=where(paths[number], f"/{name}"), has_default=has_default
            )
            data = (
                variable.data.map_blocks(promote, meta=np.empty(0, dtype))
                if variable.chunks
                else promote(variable.values)
            )
            datasets[number] = datasets[number].assign({name: variable.copy(data=data)})


def _calendar(variable: xr.Variable) -> Any:
    """NumPy's dates are all of one calendar. cftime's are of that in their file."""
    return variable.encoding.get("calendar") if variable.dtype.hasobject else None
