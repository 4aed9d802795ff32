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
from .columns import Column, item_conversions
from .nodes import RAGGED
from .parsing import Mistake, UnknownNameError

_VALUE_OPTIONS = ("mask", "placeholder", "scale", "dtype")
_OPTIONS = (*_VALUE_OPTIONS, "axis", "stack", "missing_sources", "hints", "storage_options")
_GLIMPSE = 2**16  # the elements that are read to tell one-hot rows from labels


class Catalog:
    """The files of a query. It opens each dataset once, and checks that all have the same samples."""

    def __init__(self, source: Any, group: str, options: Mapping[str, Any]) -> None:
        for name in options.keys() - _OPTIONS:
            raise TypeError(f"query() has no option {name!r}{near_matches(name, _OPTIONS)}")
        if not isinstance(group, str):
            raise TypeError(f"group is a str, not {type(group).__name__}")
        self.settings = resolve_hints(options.get("hints"))
        given = {name: options[name] for name in _VALUE_OPTIONS if options.get(name) is not None}
        self._options = replace(ValueOptions(mask=True, scale=True), **given)
        self._axis, self._stack = options.get("axis", 0), options.get("stack", False)
        self._missing_sources = options.get("missing_sources", "raise")
        self._groups = self._locate(source, group, options.get("storage_options"))
        others = len(self._groups) - 1
        self.subject = repr(self._groups[0].tree.file.path) + f" and {others} more" * bool(others)
        self._open = functools.cache(self._open_everywhere)
        self._lengths: tuple[str, list[int]] | None = None
        self._held: dict[int, ValueError | None] = {}  # for each placeholder, why no dataset so far holds it
        self.columns: dict[str, Column] = {}

    def _locate(self, source: Any, group: str, storage_options: Any) -> list[Location]:
        if isinstance(source, list | tuple) and source:
            return [place for item in source for place in self._locate(item, group, storage_options)]
        # The default must not lead from an open group back to the root.
        own = group_of(source)
        source, group = (source, group) if own is None else (own, "" if group == "/" else group)
        return locate(source, group, self.settings, storage_options, self._missing_sources)

    def find(self, names: Sequence[tuple[str, int]]) -> tuple[Column, int]:
        """Follow dotted names, each with its position, to a column. Also return how many that took."""
        path, start = "", names[0][1]
        for used, (name, at) in enumerate(names, 1):
            path = posixpath.join(path, name)
            try:
                members, opened = self._open(path)
            except KeyError as error:
                tree, top = self._groups[0]
                problem = error.args[0].removeprefix(f"{where(tree.file.path, posixpath.join(top, path))}: ")
                raise Mistake(at, problem, UnknownNameError) from None
            if opened and (used == len(names) or names[used][0] not in members):
                break
        else:
            raise Mistake(at, f"{path!r} is a group; name a dataset in it after a dot")
        datasets, key = opened.values, path
        if not (datasets[0].source.shape or self._stack):
            raise Mistake(start, f"{path!r} is a scalar, so it has no axis of samples")
        while known := datasets[0].source.dtype.names:
            if used == len(names):
                raise Mistake(start, f"{path!r} holds records; name a field{near_matches('', known)}")
            name, at = names[used]
            if name not in known:
                problem = f"{path!r} has no field {name!r}{near_matches(name, known)}"
                raise Mistake(at, problem, UnknownNameError)
            datasets = [dataset_of_fields(each, name, self._options.relied_on) for each in datasets]
            key, used = f"{key}\0{name}", used + 1
        if key not in self.columns:
            self.columns[key] = self._column(start, path, opened._replace(values=datasets))
        return replace(self.columns[key], at=start), used

    def check_placeholders(self) -> None:
        """Refuse a placeholder that was offered to datasets, none of which can hold it."""
        for error in filter(None, self._held.values()):
            raise error

    def _open_everywhere(self, path: str) -> tuple[Sequence[str], JoinedColumn | None]:
        """Return the members of `path` if it is a group, and its values in each file if it has any."""
        locations = [Location(tree, posixpath.join(group, path)) for tree, group in self._groups]
        (info,) = locations[0].tree.describe([locations[0].name])
        members = list(info.members) if isinstance(info, Group) else ()
        if first := describe_column(locations[0]):
            columns = [first, *map(describe_column, locations[1:])]
            for (tree, name), column in zip(locations, columns, strict=True):
                if type(column) is not type(first):
                    kind = type(first).__name__.lower()
                    raise ValueError(f"{where(tree.file.path, name)}: it is not {kind}, as in the first file")
            return members, join_columns(list(filter(None, columns)), self.settings)
        return members, None if isinstance(info, Group) else JoinedColumn(describe_all(locations), [])

    def _column(self, at: int, path: str, opened: JoinedColumn) -> Column:
        datasets, masks, categories = opened
        first, stored = datasets[0], datasets[0].source.dtype
        item = None if is_text(stored) else variable_item(stored)  # of a sequence of variable length
        element = stored if item is None else native(np.dtype(item))
        text = item is None and is_string(element)
        if not (text or element.kind in "biuf"):
            raise Mistake(at, f"{path!r} holds {element}; a query works on real numbers and strings")
        if categories is None:
            classes = None if text else self._classes(first, element)
            options = self._applicable(first, element, plain=not (text or classes))
        else:  # they are stored as numbers, but the numbers mean nothing
            text, classes, options = True, dict(enumerate(categories)), ValueOptions()

        if item is None:
            view = self._join(datasets, options)
        else:
            heeded = [*PACKING] if options.scale else []  # by `inner`
            heeded += [*PLACEHOLDERS, *VALID_RANGE] if options.mask else []
            view = self._join([_without(dataset, heeded) for dataset in datasets], ValueOptions())
        end_to_end = not self._stack and self._axis % len(view.shape) == 0
        lengths = [dataset.source.shape[0] if end_to_end else 1 for dataset in datasets]
        self._check_lengths(at, path, lengths if end_to_end else [view.shape[0]])
        inner, shape = None, view.shape[1:]
        if item is not None:
            inner, shape = item_conversions(datasets, lengths, element, options), shape + RAGGED
            if len(inner.conversions) > 1 and self._axis % len(view.shape):
                raise Mistake(at, f"the files of {path!r} differ in their attributes, so join them on axis 0")

        dtype = (inner or view).dtype
        if not text and dtype.kind not in "biuf":
            raise Mistake(at, f"a query works on real numbers and strings, not on dtype={dtype}")
        return Column(
            at=at,
            kind="text" if text else "truth" if dtype.kind == "b" else "number",
            shape=shape,
            classes=classes,
            precision=dtype if dtype.kind == "f" and dtype.itemsize < 8 else None,
            clock=None if text or classes else _clock(first, options),
            view=view,
            inner=inner,
            missing=self._join(masks, ValueOptions(dtype=bool)) if masks else None,
        )

    def _join(self, datasets: list[Variable], options: ValueOptions) -> View:
        return join_datasets(datasets, options, self.settings, self._axis, self._stack)

    def _classes(self, dataset: Variable, element: np.dtype[Any]) -> dict[int, str] | None:
        """Return the name of each label, if the dataset holds labels."""
        if members := enum_members(element):
            return {int(label): text_of(name) for name, label in members.items()}
        names = [text_of(name) for name in np.ravel(dataset.attrs.get("class_names", ())).tolist()]
        if not names or not all(isinstance(name, str) for name in names):
            return None
        # With a flag or a score for each class, the names are those of positions, and not of values.
        source = dataset.source
        per_class = len(names) > 1 and source.shape[0 if self._stack else 1 :][-1:] == (len(names),)
        if per_class and not source.dtype.hasobject:
            count = 1 + _GLIMPSE // max(math.prod(source.shape[1:]), 1)
            first = make_view([dataset], ValueOptions(), self.settings).index(slice(count))
            if element.kind in "bf" or np.isin(first.read(), (0, 1)).all():
                return None
        return dict(enumerate(names))

    def _applicable(self, dataset: Variable, element: np.dtype[Any], plain: bool) -> ValueOptions:
        """Leave out the options that are meant for other datasets. `plain` are numbers without names."""
        options = self._options
        if options.placeholder is not None:
            items, fitting = items_of(options.placeholder), []
            for number, item in enumerate(items):
                if isinstance(item, str | bytes) == is_string(element):
                    try:
                        read_encoding(
                            dataset.subject,
                            element,
                            as_h5py_shows(dataset.attrs),
                            scale=False,
                            placeholder=item,
                        )
                    except ValueError as error:
                        self._held.setdefault(number, error)
                    else:
                        self._held[number] = None
                        fitting.append(item)
            options = replace(
                options, placeholder=fitting if fitting or not items else None, mask=options.mask or True
            )
        if not plain:
            return replace(options, mask=bool(options.mask), dtype=None)
        decodes = options.dtype is not None and np.dtype(options.dtype).kind in "SUT"
        return replace(options, dtype=None) if decodes else options

    def _check_lengths(self, at: int, path: str, lengths: list[int]) -> None:
        """Compare file by file: equal totals would still pair the wrong samples."""
        first, expected = self._lengths = self._lengths or (path, lengths)
        for place, ours, theirs in zip(self._groups, lengths, expected, strict=False):
            if ours != theirs:
                within = f" in {place.tree.file.path!r}" * (len(lengths) > 1)
                counts = f"{path!r} has {ours} samples, and {first!r} has {theirs}"
                raise Mistake(at, f"the first axes differ in length{within}: {counts}")


def _without(dataset: Variable, names: Sequence[str]) -> Variable:
    return dataset._replace(attrs={name: value for name, value in dataset.attrs.items() if name not in names})


def _clock(dataset: Variable, options: ValueOptions) -> Clock | None:
    """Return which dates the values stand for, if they are times and not left packed."""
    if not options.scale and any(name in dataset.attrs for name in SCALING):
        return None
    clock = clock_of(dataset.attrs)
    return clock if clock and clock.calendar else None
