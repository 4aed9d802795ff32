"""Joining files that have become datasets: for `preprocess`, or for xarray to reindex them.

Each dataset goes back into the model, with its decoded values, and then through the one join.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import xarray as xr
from numpy.typing import NDArray

from ..archive.arranging import families_of
from ..archive.forms import STORAGE
from ..archive.inputs import InputFile
from ..archive.joining import before_aligning, join_files
from ..archive.labels import precision_of, same_labels
from ..archive.spec import ConcatSpec
from ..archive.tree import Archive, Recipe
from ..cf.attributes import CELL_BOUNDS, as_netcdf_shows
from ..cf.conversion import Conversion
from ..errors import where
from ..hints import Settings
from ..manifest.derived import Values
from ..manifest.model import Dimension, Group, Variable
from ..manifest.mosaic import Source
from ..read.graph import view_of_array
from ..read.joining import whole_view
from ..read.shown import Shown
from ..storage.file import File
from .arrays import lazy_data, view_of
from .attributes import combine_attributes
from .computed import Computed, as_blocks

# What decoding moves into `encoding`, and the join must see.
_MOVED = (*CELL_BOUNDS, "grid_mapping")


class FileDataset(NamedTuple):
    dataset: xr.Dataset
    file: File
    position: tuple[int, ...]


class Combiner:
    """`archives` gains each join that is made. Without `combine_attrs`, attributes are the first file's."""

    def __init__(self, settings: Settings, combine_attrs: Any) -> None:
        self._settings = settings
        self._combine_attrs = combine_attrs
        self.archives: list[Archive] = []

    def joined(self, files: Sequence[FileDataset], spec: ConcatSpec) -> xr.Dataset:
        archive = join_files([_as_input(file) for file in files], spec, self._settings)
        self.archives.append(archive)
        dataset = _as_dataset(archive, [file.dataset for file in files], self._settings)
        if self._combine_attrs:
            combine_attributes(dataset, archive, self._combine_attrs)
        return dataset

    def reindexed(self, files: Sequence[FileDataset], spec: ConcatSpec) -> xr.Dataset:
        """Join the files that continue each other, and then merge those. xarray aligns before either."""
        rows = _rows(files, spec)
        joined: dict[str, None] = {}  # the dimensions along which rows were joined, in order
        results = {}
        single_files_last = sorted(range(len(rows)), key=lambda number: len(rows[number]) == 1)
        for number in single_files_last:
            row = rows[number]
            own = spec._replace(dimensions=tuple(filter(None, spec.dimensions)))
            if len(row) == 1 and not (own.dimensions or own.nested):  # it goes along what the others do
                own = own._replace(dimensions=tuple(name for name in joined if name in row[0].dataset.dims))
            dimensions, order = before_aligning([_as_input(file) for file in row], own, self._settings)
            row = [row[place] for place in order]  # "left" and "right" are the ends of this order
            aligned = _aligned(row, spec.join, excluded=dimensions, exact=dimensions)
            dataset = self.joined(aligned, own)
            archive = self.archives[-1]
            results[number] = FileDataset(dataset, row[archive.order[0]].file, (number,))
            joined |= dict.fromkeys(archive.joined)

        merged = [results[number] for number in range(len(rows))]
        if len(merged) == 1:
            return merged[0].dataset
        compat = "no_conflicts" if spec.compat == "equals" else spec.compat  # reindexing has left gaps
        merging = ConcatSpec(spec.group, dimensions=(None,), nested=True, compat=compat)
        return self.joined(_aligned(merged, spec.join, excluded=(), exact=joined), merging)


def _rows(files: Sequence[FileDataset], spec: ConcatSpec) -> list[list[FileDataset]]:
    """Return the lists of files that are concatenated, and not merged."""
    rows: dict[Hashable, list[FileDataset]] = defaultdict(list)
    if not spec.nested:
        kinds = [frozenset(file.dataset.data_vars) for file in files]
        if spec.join == "outer":  # a file that lacks a variable leaves a gap, as in the join itself
            kinds = families_of(kinds)
        for kind, file in zip(kinds, files, strict=True):
            rows[kind].append(file)
        return list(rows.values())
    for file in files:
        if len(file.position) != len(spec.dimensions):
            return [list(files)]  # which the join refuses
        places = list(zip(file.position, spec.dimensions, strict=True))
        along = tuple(place for place, name in places if name)
        across = tuple(place for place, name in places if not name)
        rows[across].append(file._replace(position=along))
    return list(rows.values())


def _aligned(
    files: Sequence[FileDataset], join: Any, excluded: Sequence[str], exact: Collection[str]
) -> list[FileDataset]:
    """Reindex all but the `excluded` dimensions. Round-off is no difference, but along `exact` ones."""
    datasets = [file.dataset for file in files]
    firsts: dict[Hashable, NDArray[Any]] = {}
    for number, dataset in enumerate(datasets):
        for name in dataset.xindexes.keys() & dataset.sizes.keys() - set(exact):
            variable = dataset.variables[name]
            own = variable.values
            first = firsts.setdefault(name, own)
            if own.dtype.kind == "f" and same_labels(first, own, precision_of([first.dtype, own.dtype])):
                datasets[number] = datasets[number].assign_coords({name: variable.copy(data=first)})
    aligned = xr.align(*datasets, join=join, exclude=excluded, copy=False)
    for old, new in zip(datasets, aligned, strict=True):
        _keep_missing_storable(old, new)
    return [file._replace(dataset=dataset) for file, dataset in zip(files, aligned, strict=True)]


def _keep_missing_storable(old: xr.Dataset, new: xr.Dataset) -> None:
    """Integers that reindexing has made floats cannot be stored as they were."""
    for name, variable in new.variables.items():
        if variable.dtype != old.variables[name].dtype:
            variable.encoding = {key: value for key, value in variable.encoding.items() if key != "dtype"}


def _as_input(file: FileDataset) -> InputFile:
    """Return a file's dataset as a group of the model."""
    dataset = file.dataset
    path = file.file.path
    for name in *dataset.variables, *dataset.sizes:
        if not isinstance(name, str):
            raise TypeError(f"{path!r}: preprocess gave the name {name!r}, and only a str can be joined")
    unlimited = dataset.encoding.get("unlimited_dims") or ()
    dims = {name: Dimension(str(name), size, name in unlimited) for name, size in dataset.sizes.items()}
    variables = {}
    values = {}
    for name, variable in dataset.variables.items():
        source = _source(variable)
        if isinstance(source, Values):
            values[str(name)] = source.array
        encoding = variable.encoding
        variables[str(name)] = Variable(
            dims=tuple([dims[dimension] for dimension in variable.dims]),
            source=source,
            attrs={key: encoding[key] for key in _moved(variable) if key in encoding} | variable.attrs,
            encoding=encoding,
            subject=where(path, f"/{name}"),
            is_netcdf=source.dtype.kind in "iu" and encoding.keys().isdisjoint(STORAGE),
        )
    group = Group("/", dataset.attrs, variables, subject=where(path, "/"))
    return InputFile(group, file.file, file.position, values, frozenset(map(str, dataset.coords)), True)


def _moved(variable: xr.Variable) -> tuple[str, ...]:
    """NumPy's dates are all of one calendar. cftime's are of that in their file."""
    return (*_MOVED, "calendar") if variable.dtype.kind == "O" else _MOVED


def _source(variable: xr.Variable) -> Source:
    if view := view_of(variable):
        return Shown(view)
    if variable.chunks is None:
        return Values(np.asarray(variable.values))
    view = view_of_array(variable.data)
    return Shown(view) if view else Computed(variable.data)


def _as_dataset(archive: Archive, datasets: Sequence[xr.Dataset], settings: Settings) -> xr.Dataset:
    variables = {}
    coordinates = []
    for name, variable in archive.root.variables.items():
        recipe = archive.recipes[name]
        attrs = dict(variable.attrs)
        encoding = dict(variable.encoding)
        if recipe.parts:
            first = datasets[recipe.owner].variables[name]
            attrs = _as_in(first, attrs, recipe)
        if not recipe.parts or recipe.form.change != "store":
            attrs = as_netcdf_shows(attrs)
        variables[name] = xr.Variable(variable.dim_names, _data(variable, recipe, settings), attrs, encoding)
        if recipe.is_coordinate:
            coordinates.append(name)
    first_dataset = datasets[archive.order[0]]
    dataset = xr.Dataset(variables, attrs=first_dataset.attrs).set_coords(coordinates)
    dataset.encoding = dict(first_dataset.encoding)
    return _with_indexes_of(first_dataset, dataset)


def _as_in(first: xr.Variable, attrs: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Leave out of the joined attributes what is in xarray's `encoding`, or needless beside its NaN."""
    is_undecoded = any(not part.attrs.keys().isdisjoint(STORAGE) for part in recipe.parts.values())
    is_undecoded |= recipe.form.change == "recount"
    return {
        key: value
        for key, value in attrs.items()
        if key in first.attrs or (key == "_FillValue" and is_undecoded)
    }


def _data(variable: Variable, recipe: Recipe, settings: Settings) -> Any:
    if isinstance(recipe.content, Values):
        return recipe.content.array
    if any(isinstance(part.source, Computed) for part in recipe.parts.values()):
        return as_blocks(recipe.content.mosaic(recipe.form), variable.subject, settings)
    unchanged = Conversion.unchanged(variable.source.dtype)
    return lazy_data(whole_view(variable.source, variable.subject, unchanged, settings))


def _with_indexes_of(first: xr.Dataset, dataset: xr.Dataset) -> xr.Dataset:
    """Give the result the indexes that `preprocess` has made, as by `stack` or `set_xindex`."""
    for index, coordinates in first.xindexes.group_by_index():
        names = [name for name in coordinates if name not in first.dims]
        if names and isinstance(index, xr.indexes.PandasIndex):
            if isinstance(index.index, pd.MultiIndex):
                dataset = dataset.drop_vars([index.dim])
            dataset = dataset.set_xindex(names)
    return dataset
