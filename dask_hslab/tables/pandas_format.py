"""pandas' `format="table"`: a group with records, in whose fields lie the index and blocks of columns."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..cf.attributes import text_in
from ..cf.encoding import Encoding
from ..errors import RefusedError
from ..manifest.model import Group
from ..manifest.tree import Location
from .columns import Column, Elements, StoredTable, blaming, column_subject, view_of
from .describing import meaning_of, text_in_encoding
from .meanings import Categories, Meaning, Numbers
from .pandas_attributes import FieldNotes, column_names, names_in, notes_by_field
from .pytables import with_whole_booleans
from .times import Times

_INDEX = "index"  # the field
_PICKLED_NONE = "N."
_TIME_TYPE = re.compile(r"(datetime64|timedelta64)(?:\[(s|ms|us|ns)\b.*)?")
_TABLE_TYPES = ("appendable_frame", "appendable_series", "appendable_multiframe", "appendable_multiseries")


def pandas_table(location: Location, group: Group) -> StoredTable:
    table_type = text_in(group.attrs, "table_type")
    if not table_type:
        raise RefusedError(
            f'{group.subject}: pandas saved this with format="fixed", which keeps no rows; '
            'read it with pandas.read_hdf, and save it with format="table"'
        )
    if table_type not in _TABLE_TYPES:
        raise RefusedError(f"{group.subject}: pandas' table type {table_type!r} is no frame or series")
    return _PandasTable(location, group).describe()


class _PandasTable:
    def __init__(self, location: Location, group: Group) -> None:
        self._location, self._group = location, group
        self._records = self._below("table").variable()
        self._view = view_of(with_whole_booleans(self._records), location.tree.settings)
        self._notes = notes_by_field(group)
        has_levels = "multi" in text_in(group.attrs, "table_type")
        self._level_names = names_in(group, "levels") if has_levels else []
        if _INDEX not in (self._view.dtype.names or ()) or len(self._view.shape) != 1:
            raise RefusedError(f"{self._records.subject}: these are not the records that pandas writes")

    def _below(self, *names: str) -> Location:
        return Location(self._location.tree, posixpath.join(self._location.name, *names))

    def describe(self) -> StoredTable:
        subject = self._group.subject
        places = self._places()
        names = column_names(self._group)
        if len(set(names)) < len(names):
            raise RefusedError(f"{subject}: some columns have the same name")
        columns: dict[Hashable, Callable[[], Column]] = {}
        for name in names:
            if name not in places:
                raise RefusedError(f"{column_subject(name, subject)}: no field of the records holds it")
            columns[name] = partial(self._column, name, places[name])

        if self._level_names:
            return StoredTable(subject, columns, self._levels(names))
        level = self._notes.get(_INDEX, FieldNotes()).index_name
        name = _INDEX if level is None else level
        while name in columns:
            name = f"_{name}"
        index = partial(self._column, name, Elements(self._view, _INDEX))
        return StoredTable(subject, {name: index, **columns}, {name: level})

    def _levels(self, names: list[Hashable]) -> dict[Hashable, Hashable]:
        """The levels of a MultiIndex are stored as columns, and those without a name get a number."""
        levels: dict[Hashable, Hashable] = {}
        for number, name in enumerate(self._level_names):
            if name not in names:
                raise RefusedError(f"{self._group.subject}: no column holds the level {name!r} of the index")
            levels[name] = None if name == f"level_{number}" else name
        return levels

    def _places(self) -> dict[Hashable, Elements]:
        places = {}
        dtype = self._view.dtype
        for field in dtype.names or ():
            if field == _INDEX:
                continue
            names = names_in(self._records, f"{field}_kind")
            shape = dtype[field].shape
            if (len(names),) != (shape or (1,)):
                raise RefusedError(f"{self._records.subject}: the field {field!r} does not fit its names")
            for item, name in enumerate(names):
                places[name] = Elements(self._view, field, item if shape else None)
        return places

    def _column(self, name: Hashable, values: Elements) -> Column:
        field = str(values.field)
        subject = column_subject(name, self._group.subject)
        stored = self._view.dtype[field].base
        with blaming(subject):
            meaning = self._meaning(field, stored)
        encoding = None
        if stored.kind == "S" and (placeholder := self._missing_text(field)) is not None:
            encoding = Encoding(stored, (placeholder.encode(self._text_encoding(), "replace"),))
        return Column(name, subject, values, meaning, encoding)

    def _missing_text(self, field: str) -> str | None:
        """Return what stands for a missing string. From pandas 3.1 on, a field that needs it has its own."""
        group = self._group
        if f"{field}_nan_rep" in self._records.attrs:
            return text_in(self._records.attrs, f"{field}_nan_rep") or None
        if field == _INDEX or "nan_rep" not in group.attrs:
            return "nan"
        if "mi_level_nan_rep" in {*group.attrs, *group.unreadable_attrs} and field in self._level_names:
            return None
        shared = text_in(group.attrs, "nan_rep")
        return None if shared == _PICKLED_NONE else shared

    def _text_encoding(self) -> str:
        encoding = text_in(self._group.attrs, "encoding")
        return "utf-8" if encoding in ("", _PICKLED_NONE) else encoding

    def _meaning(self, field: str, stored: np.dtype[np.generic]) -> Meaning:
        attributes = self._records.attrs
        notes = self._notes.get(field, FieldNotes())
        kind = text_in(attributes, "index_kind" if field == _INDEX else f"{field}_dtype")
        if text_in(attributes, f"{field}_meta") == "category" and stored.kind == "i":
            return Categories(self._categories(field), notes.ordered)
        if (time := _TIME_TYPE.fullmatch(kind)) and stored.kind == "i":
            return Times.of_numpy(np.dtype(f"{time[1]}[{time[2] or 'ns'}]"), notes.zone)
        if notes.has_frequency or kind in ("date", "object") or kind.startswith("period"):
            raise RefusedError(
                f"{self._group.subject}: the field {field!r} holds periods or Python's objects, which are "
                f"not read; {self._below('table').name!r} opens as a table of the stored numbers"
            )
        if kind == "bool":
            return Numbers(np.dtype(bool))
        if stored.kind == "S":
            return text_in_encoding(self._text_encoding(), text_in(self._group.attrs, "errors"))
        meaning = meaning_of(stored)
        if isinstance(meaning, Numbers):
            return replace(meaning, nan_is_missing=True)
        return meaning

    def _categories(self, field: str) -> pa.Array:
        """They are a series of their own, unless there are none."""
        location = self._below("meta", field, "meta")
        try:
            group = location.describe()
        except KeyError:
            return pa.array([], pa.float64())
        if not isinstance(group, Group) or "meta" in group.members:
            raise ValueError("its categories are not as pandas writes them")
        series = _PandasTable(location, group)
        # A category that is spelt "nan" is not missing.
        column = replace(series._column("values", Elements(series._view, "values")), encoding=None)
        return column.read_whole()
