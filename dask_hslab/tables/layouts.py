"""The ways in which a table is stored: as records, as a group of columns, or as AnnData or pandas has it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..cf.attributes import PLACEHOLDERS, as_h5py_shows, items_of, text_in
from ..cf.records import INDEX_FIELDS, INDEX_NAMES, MARK, attributes_by_field
from ..errors import RefusedError
from ..hints import Settings
from ..manifest.model import Group, Unreadable, Variable
from ..manifest.tree import Location
from ..manifest.types import text_of
from ..parsers.anndata import ENCODING, Categorical, Nullable, describe_column
from ..read.joining import has_netcdf_fill
from .columns import Column, Elements, StoredTable, column_subject, view_of
from .describing import column_of
from .meanings import Categories
from .pandas_format import pandas_table
from .pytables import meanings_of_fields, with_whole_booleans


def describe_table(location: Location, found: Variable | Group) -> StoredTable:
    """Describe the table that was `found` at a location."""
    if isinstance(found, Variable):
        return _table_of_records(found, location.tree.settings)
    if "pandas_type" in found.attrs:
        return pandas_table(location, found)
    if text_in(found.attrs, ENCODING) == "dataframe":
        return _table_of_anndata(location, found)
    return _table_of_datasets(location, found)


def _table_of_records(records: Variable, settings: Settings) -> StoredTable:
    dtype, shape = records.source.dtype, records.source.shape
    if not dtype.names:
        raise ValueError(
            f"{records.subject}: its elements are {dtype}, and not records; "
            "give the group that holds the columns, or open it with from_hdf"
        )
    if len(shape) != 1:
        raise ValueError(f"{records.subject}: a table has one axis of records, and their shape is {shape}")
    view = view_of(with_whole_booleans(records), settings)
    attributes = as_h5py_shows(records.attrs)
    by_field = attributes_by_field(attributes)
    known_meanings = meanings_of_fields(records)

    def describe(name: str) -> Column:
        return column_of(
            name,
            column_subject(name, records.subject),
            Elements(view, name),
            _placeholders_of_field(attributes, name) | by_field.get(name, {}),
            nan_is_missing=MARK in attributes,
            known_meaning=known_meanings.get(name),
        )

    columns: dict[Hashable, Callable[[], Column]] = {name: partial(describe, name) for name in dtype.names}
    fields = map(text_of, items_of(attributes.get(INDEX_FIELDS)))
    levels = map(text_of, items_of(attributes.get(INDEX_NAMES)))
    # A copy of some of the fields has all of the attributes.
    index = {name: level or None for name, level in zip(fields, levels, strict=False) if name in columns}
    return StoredTable(records.subject, columns, index)


def _placeholders_of_field(attributes: Mapping[str, Any], field: str) -> dict[str, Any]:
    """The fill value of records is a record."""
    placeholders = {}
    for name in PLACEHOLDERS:
        value = np.asarray(attributes.get(name))
        if field in (value.dtype.names or ()):
            placeholders[name] = value[field]
    return placeholders


def _table_of_datasets(location: Location, group: Group) -> StoredTable:
    """Each dataset that has rows is a column."""
    if any(variable.is_netcdf for variable in group.variables.values()):
        group = location.tree.netcdf_group(location.name)
    columns: dict[Hashable, Callable[[], Column]] = {}
    for name, member in group.members.items():
        if isinstance(member, Variable) and member.source.shape:
            columns[name] = partial(_column_of_dataset, name, member, location.tree.settings)
        elif isinstance(member, Unreadable):
            columns[name] = partial(_refuse, column_subject(name, group.subject), member.cause)
    if not columns:
        raise ValueError(f"{group.subject}: this group has no dataset with rows, so it is no table")
    return StoredTable(group.subject, columns)


def _refuse(subject: str, cause: str) -> Column:
    raise RefusedError(f"{subject}: {cause}; with columns= you can leave it out")


def _column_of_dataset(
    name: str, dataset: Variable, settings: Settings, nan_is_missing: bool = False
) -> Column:
    if not dataset.source.shape:
        raise RefusedError(f"{dataset.subject}: this is a single value, and not a column")
    return column_of(
        name,
        dataset.subject,
        Elements(view_of(dataset, settings)),
        as_h5py_shows(dataset.attrs),
        is_netcdf=has_netcdf_fill(dataset),
        nan_is_missing=nan_is_missing,
    )


def _table_of_anndata(location: Location, group: Group) -> StoredTable:
    """The names of the rows are the first column. Their numbers are what ties them to the matrix."""
    names = [text_in(group.attrs, "_index"), *map(text_of, items_of(group.attrs.get("column-order")))]
    columns: dict[Hashable, Callable[[], Column]] = {}
    for name in filter(None, names):
        place = Location(location.tree, posixpath.join(location.name, name))
        columns[name] = partial(_column_of_anndata, name, place)
    return StoredTable(group.subject, columns)


def _column_of_anndata(name: str, location: Location) -> Column:
    settings = location.tree.settings
    parts = describe_column(location)
    if isinstance(parts, Categorical):
        labels = _column_of_dataset(name, parts.categories, settings).read_whole()
        # Up to AnnData 0.7 the mark is on the categories.
        ordered = location.describe().attrs.get("ordered", parts.categories.attrs.get("ordered"))
        codes = Elements(view_of(parts.codes, settings))
        return Column(name, parts.codes.subject, codes, Categories(labels, bool(ordered)))
    if isinstance(parts, Nullable):
        column = _column_of_dataset(name, parts.values, settings)
        return replace(column, mask=Elements(view_of(parts.mask, settings)), is_nullable=True)
    return _column_of_dataset(name, location.variable(), settings, nan_is_missing=True)
