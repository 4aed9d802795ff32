"""One table of many stored ones, joined by rows and cut into partitions."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..cf.attributes import Kind, differing
from ..errors import near_matches
from ..read.view import View
from ..selection.axis import Axis
from ..selection.blocks import auto_sizes
from ..selection.patterns import Runs
from .columns import Column, StoredTable, blaming
from .meanings import Categories, Labelled
from .times import TICKS


class JoinedField(NamedTuple):
    """What a column is in all of the stored tables."""

    type: pa.DataType
    is_nullable: bool
    labels: pa.Array | None  # its categories


@dataclass(frozen=True, eq=False)
class Part:
    """The chosen columns of one stored table."""

    subject: str
    columns: Mapping[Hashable, Column]
    index: Mapping[Hashable, Hashable]
    length: int

    @cached_property
    def token(self) -> str:
        tokens = [column.token for column in self.columns.values()]
        tokens += [view.token for view in self._views()]
        return hashlib.sha256(f"{tokens!a}{self.index!a}".encode()).hexdigest()

    def _views(self) -> list[View]:
        views = [elements.view for column in self.columns.values() for elements in column.inputs]
        return list(dict.fromkeys(views))

    def partition_lengths(self) -> Sequence[int]:
        """Cut as for an array whose elements are whole rows, along the chunks of the widest column."""
        if not self.length:
            return [0]
        row_costs = {view: view.element_cost() * math.prod(view.shape[1:]) for view in self._views()}
        widest = max(row_costs, key=row_costs.__getitem__)
        budget = replace(widest.budget(None), itemsize=max(sum(row_costs.values()), 1))
        return auto_sizes([Axis(Runs(0, self.length))], [widest.source.grid(0)], budget, {})[0]


@dataclass(frozen=True, eq=False)
class Partition:
    """The rows from `start` to `stop` of a part, the first of which is row `first_row` of the table."""

    part: Part
    start: int
    stop: int
    first_row: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __dask_tokenize__(self) -> tuple[str, int, int, int]:
        return self.part.token, self.start, self.stop, self.first_row

    def read(self, fields: Mapping[Hashable, JoinedField], alone: bool) -> dict[Hashable, pa.Array]:
        """Read these columns, `alone` in this thread or else on all cores that are idle."""
        columns = [self.part.columns[name] for name in fields]
        rows = self._stored_rows(columns, alone)
        arrays = {}
        for column in columns:
            with blaming(column.subject):
                arrays[column.name] = _as_joined(column.to_arrow(rows), fields[column.name])
        return arrays

    def _stored_rows(self, columns: Sequence[Column], alone: bool) -> dict[View, NDArray[Any]]:
        """The fields of one dataset are read together, so that each chunk is decoded once."""
        wanted: dict[View, set[str | None]] = {}
        for column in columns:
            for view, field, _ in column.inputs:
                wanted.setdefault(view, set()).add(field)
        rows = {}
        for view, fields in wanted.items():
            selected = view.index(slice(self.start, self.stop))
            names = view.dtype.names or ()
            if None not in fields and len(fields) < len(names):
                selected = selected.index([name for name in names if name in fields])
            rows[view] = selected.read_block() if alone else selected.read()
        return rows


@dataclass(frozen=True)
class JoinedTable:
    fields: dict[Hashable, JoinedField]
    index: Mapping[Hashable, Hashable]
    partitions: list[Partition]  # none is empty, unless it is the only one


def choose_columns(table: StoredTable, names: Sequence[Hashable] | None, with_index: bool) -> Part:
    """Describe the named columns, or else all."""
    if names is None:
        names = list(table.columns)
    for name in names:
        if name not in table.columns:
            advice = near_matches(str(name), map(str, table.columns))
            raise KeyError(f"{table.subject}: there is no column {name!r}{advice}")
    index = table.index if with_index else {}
    columns = {name: table.columns[name]() for name in dict.fromkeys([*index, *names])}
    if not columns:
        raise ValueError(f"{table.subject}: give at least one column")
    first, *others = columns.values()
    for other in others:
        if other.length != first.length:
            raise ValueError(
                f"{table.subject}: its columns are of unequal length: {first.name!r} has {first.length} "
                f"rows, and {other.name!r} has {other.length}; choose those of one length with columns="
            )
    return Part(table.subject, columns, index, first.length)


def join_parts(parts: Sequence[Part]) -> JoinedTable:
    first = parts[0]
    for other in parts[1:]:
        _check_names(first, other)
    fields = {name: _joined_field([part.columns[name] for part in parts]) for name in first.columns}
    partitions = []
    first_row = 0
    for part in parts:
        borders = itertools.accumulate(part.partition_lengths(), initial=0)
        for start, stop in itertools.pairwise(map(int, borders)):
            partitions.append(Partition(part, start, stop, first_row + start))
        first_row += part.length
    filled = [partition for partition in partitions if len(partition)]
    return JoinedTable(fields, first.index, filled or partitions[:1])


def _check_names(first: Part, other: Part) -> None:
    for has, lacks in (first, other), (other, first):
        for name in has.columns:
            if name not in lacks.columns:
                raise ValueError(
                    f"{lacks.subject}: the columns differ: it lacks {name!r}, which {has.subject} has; "
                    "choose those that all have with columns="
                )
    if list(other.index.items()) != list(first.index.items()):
        raise ValueError(
            f"{other.subject}: its index, {list(other.index)}, differs from {list(first.index)} "
            f"of {first.subject}"
        )


def _joined_field(columns: Sequence[Column]) -> JoinedField:
    first = columns[0]
    joined = first.meaning.type
    for other in columns[1:]:
        joined = _common_type(joined, other.meaning.type)
        if joined is None:
            raise ValueError(
                f"{other.subject}: the columns differ: its type is {other.meaning.type}, "
                f"and that of {first.subject} is {first.meaning.type}"
            )
        for name in differing(first.attributes, other.attributes, Kind.MEANING):
            raise ValueError(
                f"{other.subject}: the columns differ: its attribute {name} is not that of {first.subject}; "
                "open the tables apart, and convert before joining them"
            )
    is_nullable = any(column.is_nullable for column in columns)
    labels = _joined_labels(columns) if pa.types.is_dictionary(joined) else None
    return JoinedField(joined, is_nullable, labels)


def _common_type(ours: pa.DataType, theirs: pa.DataType) -> pa.DataType | None:
    if ours == theirs:
        return ours
    are_dates = pa.types.is_timestamp(ours) and pa.types.is_timestamp(theirs) and ours.tz == theirs.tz
    if are_dates or (pa.types.is_duration(ours) and pa.types.is_duration(theirs)):
        return min(ours, theirs, key=lambda time: TICKS[time.unit])
    # AnnData makes categories of strings only in a file where some repeat.
    for coded, plain in (ours, theirs), (theirs, ours):
        if pa.types.is_dictionary(coded) and coded.value_type == plain:
            return plain
    return None


def _joined_labels(columns: Sequence[Column]) -> pa.Array:
    """Return the categories of all, as they first appear."""
    first = _categories(columns[0])
    labels = [_categories(column).labels for column in columns]
    for column, own in zip(columns, labels, strict=True):
        if first.ordered and not own.equals(first.labels):
            raise ValueError(
                f"{column.subject}: the columns differ: its ordered categories are not those of "
                f"{columns[0].subject}"
            )
    return pa.concat_arrays(labels).unique().drop_null()


def _categories(column: Column) -> Categories:
    meaning = column.meaning
    if isinstance(meaning, Labelled):
        return meaning.categories
    assert isinstance(meaning, Categories)
    return meaning


def _as_joined(array: pa.Array, field: JoinedField) -> pa.Array:
    if field.labels is None:
        return array if array.type == field.type else array.cast(field.type)
    if array.dictionary.equals(field.labels):
        return array
    places = pc.index_in(array.dictionary, field.labels).take(array.indices)
    return pa.DictionaryArray.from_arrays(places, field.labels, ordered=field.type.ordered)
