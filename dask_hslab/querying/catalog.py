"""Finding the datasets that an expression names, in every file."""

from __future__ import annotations

import functools
import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..archive.positions import join_datasets
from ..cf.attributes import PACKING, PLACEHOLDERS, SCALING, VALID_RANGE, as_h5py_shows, items_of
from ..cf.clock import Clock, clock_of
from ..cf.encoding import read_encoding
from ..cf.options import ValueOptions
from ..errors import near_matches, where
from ..hints import resolve_hints
from ..locating import locate
from ..manifest.model import Group, Variable
from ..manifest.tree import Location
from ..manifest.types import enum_members, is_string, is_text, native, text_of, variable_item
from ..parsers.anndata import describe_column
from ..parsers.libhdf5.held import group_of
from ..read.anndata import JoinedColumn, join_columns
from ..read.fields import dataset_of_fields
from ..read.joining import describe_all, make_view
from ..read.view import View
from .columns import DatasetNode, item_conversions
from .nodes import RAGGED, Kind
from .parsing import Mistake, UnknownNameError

_VALUE_OPTIONS = ("mask", "placeholder", "scale", "dtype")
_OPTIONS = (*_VALUE_OPTIONS, "axis", "stack", "missing_sources", "hints", "storage_options")
_GLIMPSE = 2**16  # the elements that are read to tell one-hot rows from labels


class Catalog:
    """The files of a query. It opens each dataset once, and checks that all have the same samples."""

    def __init__(self, source: Any, group: str, options: Mapping[str, Any]) -> None:
        for name in options:
            if name not in _OPTIONS:
                raise TypeError(f"query() has no option {name!r}{near_matches(name, _OPTIONS)}")
        if not isinstance(group, str):
            raise TypeError(f"group is a str, not {type(group).__name__}")
        self.settings = resolve_hints(options.get("hints"))
        given = {name: options[name] for name in _VALUE_OPTIONS if options.get(name) is not None}
        self._options = replace(ValueOptions(mask=True, scale=True), **given)
        self._axis = options.get("axis", 0)
        self._stack = options.get("stack", False)
        self._missing_sources = options.get("missing_sources", "raise")
        self._groups = self._locate(source, group, options.get("storage_options"))

        self.subject = repr(self._groups[0].tree.file.path)
        if len(self._groups) > 1:
            self.subject += f" and {len(self._groups) - 1} more"
        self.columns: dict[str, DatasetNode] = {}  # those that were named so far
        self._open = functools.cache(self._open_everywhere)
        # The path of the first column, and its samples in each file.
        self._lengths: tuple[str, list[int]] | None = None
        # By the number of a placeholder: why no dataset so far holds it, or None once one does.
        self._misfits: dict[int, ValueError | None] = {}

    def _locate(self, source: Any, group: str, storage_options: Mapping[str, Any] | None) -> list[Location]:
        """Return the group in which names are looked up, in each file."""
        if isinstance(source, list | tuple) and source:
            locations = []
            for item in source:
                locations += self._locate(item, group, storage_options)
            return locations
        open_group = group_of(source)
        if open_group is not None:
            source = open_group
            if group == "/":  # the default must not lead from an open group back to the root
                group = ""
        return locate(source, group, self.settings, storage_options, self._missing_sources)

    def find(self, names: Sequence[tuple[str, int]]) -> tuple[DatasetNode, int]:
        """Follow dotted names, each with its position, to a column. Also return how many that took."""
        _, start = names[0]
        path, opened, used = self._follow_groups(names)
        datasets = opened.values
        if not (datasets[0].source.shape or self._stack):
            raise Mistake(start, f"{path!r} is a scalar, so it has no axis of samples")

        key = path
        while fields := datasets[0].source.dtype.names:
            if used == len(names):
                raise Mistake(start, f"{path!r} holds records; name a field{near_matches('', fields)}")
            name, at = names[used]
            if name not in fields:
                problem = f"{path!r} has no field {name!r}{near_matches(name, fields)}"
                raise Mistake(at, problem, UnknownNameError)
            datasets = [dataset_of_fields(dataset, name, self._options.relied_on) for dataset in datasets]
            key += f"\0{name}"
            used += 1

        if key not in self.columns:
            self.columns[key] = self._column(start, path, opened._replace(values=datasets))
        return replace(self.columns[key], at=start), used

    def _follow_groups(self, names: Sequence[tuple[str, int]]) -> tuple[str, JoinedColumn, int]:
        """Return the path to the values that the first names lead to, those values, and how many it took."""
        path = ""
        for used, (name, at) in enumerate(names, 1):
            path = posixpath.join(path, name)
            try:
                members, opened = self._open(path)
            except KeyError as error:
                tree, top = self._groups[0]
                subject = where(tree.file.path, posixpath.join(top, path))
                raise Mistake(at, error.args[0].removeprefix(f"{subject}: "), UnknownNameError) from None
            # One of AnnData's columns is a group too, whose members may be named.
            leads_on = used < len(names) and names[used][0] in members
            if opened and not leads_on:
                return path, opened, used
        raise Mistake(at, f"{path!r} is a group; name a dataset in it after a dot")

    def check_placeholders(self) -> None:
        """Refuse a placeholder that was offered to datasets, none of which can hold it."""
        for error in self._misfits.values():
            if error is not None:
                raise error

    def _open_everywhere(self, path: str) -> tuple[Sequence[str], JoinedColumn | None]:
        """Return the members of `path` if it is a group, and its values in each file if it has any."""
        locations = [Location(tree, posixpath.join(group, path)) for tree, group in self._groups]
        (described,) = locations[0].tree.describe([locations[0].name])
        members = list(described.members) if isinstance(described, Group) else []
        first = describe_column(locations[0])
        if first is None:
            if isinstance(described, Group):
                return members, None
            return members, JoinedColumn(describe_all(locations), masks=[])

        columns = [first]
        for location in locations[1:]:
            column = describe_column(location)
            if column is None or type(column) is not type(first):
                subject = where(location.tree.file.path, location.name)
                kind = type(first).__name__.lower()
                raise ValueError(f"{subject}: it is not {kind}, as in the first file")
            columns.append(column)
        return members, join_columns(columns, self.settings)

    def _column(self, at: int, path: str, opened: JoinedColumn) -> DatasetNode:
        """Work out what a dataset's values mean, and join its files."""
        datasets, masks, categories = opened
        first = datasets[0]
        item = _sequence_item(first.source.dtype)
        element = first.source.dtype if item is None else item
        is_textual = item is None and is_string(element)
        if not (is_textual or element.kind in "biuf"):
            raise Mistake(at, f"{path!r} holds {element}; a query works on real numbers and strings")

        classes = None
        if categories is not None:  # they are stored as numbers, but the numbers mean nothing
            is_textual = True
            classes = dict(enumerate(categories))
        elif not is_textual:
            classes = self._classes(first, element)
        is_plain = not (is_textual or classes)
        options = ValueOptions()
        if categories is None:
            options = self._applicable(first, element, is_plain)

        join = self._join if item is None else self._join_sequences
        view = join(datasets, options)
        lengths = self._count_samples(at, path, datasets, view)
        shape = view.shape[1:]
        inner = None
        if item is not None:
            inner = item_conversions(datasets, lengths, item, options)
            shape += RAGGED
            if len(inner.conversions) > 1 and self._axis % len(view.shape):
                raise Mistake(at, f"the files of {path!r} differ in their attributes, so join them on axis 0")

        dtype = (inner or view).dtype
        return DatasetNode(
            at=at,
            kind="text" if is_textual else _kind_of_numbers(dtype, at),
            shape=shape,
            classes=classes,
            precision=dtype if dtype.kind == "f" and dtype.itemsize < 8 else None,
            clock=_clock(first, options) if is_plain else None,
            view=view,
            inner=inner,
            missing=self._join(masks, ValueOptions(dtype=bool)) if masks else None,
        )

    def _join_sequences(self, datasets: list[Variable], options: ValueOptions) -> View:
        """Join sequences of variable length as stored. The options are applied to their items later."""
        applied_later: list[str] = []
        if options.scale:
            applied_later += PACKING
        if options.mask:
            applied_later += [*PLACEHOLDERS, *VALID_RANGE]
        return self._join([_without(dataset, applied_later) for dataset in datasets], ValueOptions())

    def _count_samples(self, at: int, path: str, datasets: list[Variable], view: View) -> list[int]:
        """Check the samples against the first column's, and return how many each dataset adds to the view."""
        is_end_to_end = not self._stack and self._axis % len(view.shape) == 0
        if not is_end_to_end:
            self._check_lengths(at, path, [view.shape[0]])
            return [1] * len(datasets)
        lengths = [dataset.source.shape[0] for dataset in datasets]
        self._check_lengths(at, path, lengths)
        return lengths

    def _join(self, datasets: list[Variable], options: ValueOptions) -> View:
        return join_datasets(datasets, options, self.settings, self._axis, self._stack)

    def _classes(self, dataset: Variable, element: np.dtype[Any]) -> dict[int, str] | None:
        """Return the name of each label, if the dataset holds labels."""
        if members := enum_members(element):
            return {int(label): text_of(name) for name, label in members.items()}
        names = [text_of(name) for name in np.ravel(dataset.attrs.get("class_names", ())).tolist()]
        if not names or not all(isinstance(name, str) for name in names):
            return None
        if self._has_one_for_each_class(dataset, len(names)):
            return None  # the names are those of positions, and not of values
        return dict(enumerate(names))

    def _has_one_for_each_class(self, dataset: Variable, class_count: int) -> bool:
        """Tell whether a sample has a flag or a score for each class, and not labels."""
        source = dataset.source
        sample_shape = source.shape if self._stack else source.shape[1:]
        if class_count < 2 or sample_shape[-1:] != (class_count,) or source.dtype.hasobject:
            return False
        row_count = 1 + _GLIMPSE // max(math.prod(source.shape[1:]), 1)
        first_rows = make_view(dataset, ValueOptions(), self.settings).index(slice(row_count))
        return source.dtype.kind in "bf" or bool(np.isin(first_rows.read(), (0, 1)).all())

    def _applicable(self, dataset: Variable, element: np.dtype[Any], is_plain: bool) -> ValueOptions:
        """Leave out the options that are meant for other datasets. Plain are numbers without names."""
        options = self._options
        if options.placeholder is not None:
            placeholders = self._fitting_placeholders(dataset, element)
            options = replace(options, placeholder=placeholders, mask=options.mask or True)
        if not is_plain:
            return replace(options, mask=bool(options.mask), dtype=None)
        if options.dtype is not None and np.dtype(options.dtype).kind in "SUT":
            return replace(options, dtype=None)
        return options

    def _fitting_placeholders(self, dataset: Variable, element: np.dtype[Any]) -> list[Any] | None:
        """Return the placeholders that a dataset can hold. With None, its attributes decide."""
        offered = items_of(self._options.placeholder)
        fitting = []
        for number, placeholder in enumerate(offered):
            if isinstance(placeholder, str | bytes) != is_string(element):
                continue
            try:
                attributes = as_h5py_shows(dataset.attrs)
                read_encoding(dataset.subject, element, attributes, scale=False, placeholder=placeholder)
            except ValueError as error:
                self._misfits.setdefault(number, error)
            else:
                self._misfits[number] = None
                fitting.append(placeholder)
        if offered and not fitting:
            return None
        return fitting

    def _check_lengths(self, at: int, path: str, lengths: list[int]) -> None:
        """Compare file by file: equal totals would still pair the wrong samples."""
        if self._lengths is None:
            self._lengths = path, lengths
        first, expected = self._lengths
        for place, ours, theirs in zip(self._groups, lengths, expected, strict=False):
            if ours != theirs:
                within = f" in {place.tree.file.path!r}" if len(lengths) > 1 else ""
                counts = f"{path!r} has {ours} samples, and {first!r} has {theirs}"
                raise Mistake(at, f"the first axes differ in length{within}: {counts}")


def _sequence_item(stored: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the type of the items, if the elements are sequences of variable length."""
    if is_text(stored):
        return None
    item = variable_item(stored)
    if item is None:
        return None
    return native(np.dtype(item))


def _kind_of_numbers(dtype: np.dtype[Any], at: int) -> Kind:
    if dtype.kind == "b":
        return "truth"
    if dtype.kind in "iuf":
        return "number"
    raise Mistake(at, f"a query works on real numbers and strings, not on dtype={dtype}")


def _without(dataset: Variable, names: Sequence[str]) -> Variable:
    return dataset._replace(attrs={name: value for name, value in dataset.attrs.items() if name not in names})


def _clock(dataset: Variable, options: ValueOptions) -> Clock | None:
    """Return which dates the values stand for, if they are times and not left packed."""
    if not options.scale and any(name in dataset.attrs for name in SCALING):
        return None
    clock = clock_of(dataset.attrs)
    if clock and clock.calendar:
        return clock
    return None
