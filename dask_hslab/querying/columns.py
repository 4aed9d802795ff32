"""The datasets that an expression names: finding them, and reading some of their samples."""

from __future__ import annotations

import functools
import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..cf.options import Member, ValueOptions
from ..errors import near_matches, where
from ..formats.trees import locate
from ..hints import resolve_hints
from ..manifest.tree import GroupInfo, Location
from ..manifest.types import enum_members, is_text, native, text_of, variable_item
from ..parsers.anndata import describe_column
from ..parsers.hdf5.held import group_of
from ..read.anndata import JoinedColumn, join_columns
from ..read.fields import dataset_of_fields
from ..read.joining import describe_all, make_view
from ..read.view import View
from ..selection.chunks import touched
from ..selection.patterns import Indices, Runs
from ..selection.selection import Selection
from .nodes import RAGGED, Kind, Node
from .parsing import Mistake, UnknownNameError
from .vectors import Values, bounds_of

# Guesses at the bytes of a variable-length element, to put terms in order.
_STRING_COST, _SEQUENCE_COST = 32, 256
_decoded = np.frompyfunc(text_of, 1, 1)
_VALUE_OPTIONS = ("mask", "placeholder", "scale", "dtype")
_OTHER_OPTIONS = ("axis", "stack", "missing_sources", "hints", "storage_options")


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(Node):
    """A dataset, or one field of it.

    The view converts whole elements; for the items of a sequence, `inner` does that.
    `missing` marks elements as missing where a format keeps that apart from the values.
    """

    view: View
    inner: Conversion | None = None
    missing: View | None = None

    @cached_property
    def key(self) -> str:
        return f"{self.view.token}{self.inner and self.inner.token!a}{self.missing and self.missing.token}"

    @cached_property
    def cost(self) -> int:
        """The bytes decoded for a sample. Of a compressed chunk, that is all or nothing."""
        source = self.view.source
        filtered = any(leaf.filters for leaf in source.leaves)
        cost: int = source.dtype.itemsize
        if source.dtype.hasobject:
            cost = _STRING_COST if is_text(source.dtype) else _SEQUENCE_COST
        for axis, pattern in enumerate(self.view.selection.patterns[1:], 1):
            if filtered and pattern.length:
                grid = source.grid(axis).chunks
                chunks = touched(pattern, grid).numbers
                cost *= len(chunks) * grid if isinstance(grid, int) else int(np.diff(grid)[chunks].sum())
            else:
                cost *= pattern.length
        return cost

    @cached_property
    def reads(self) -> Mapping[str, int]:
        return {self.key: self.cost}

    def indexed(self, key: tuple[Any, ...]) -> Column:
        shape = self.view.shape[1:]
        selection = Selection.everything(shape).index(key)  # so that errors count axes within a sample
        whole = (slice(None), *key)
        return replace(
            self,
            view=self.view.index(whole),
            missing=self.missing and self.missing.index(whole),
            shape=selection.shape + self.shape[len(shape) :],
        )

    def read(self, rows: Indices) -> Values:
        """Read the samples at ascending `rows`, of which there is at least one."""
        first, last = int(rows[0]), int(rows[-1])
        key = slice(first, last + 1) if last - first < len(rows) else rows
        block, bounds = self.view.index(key).read_block(), None
        if self.shape == RAGGED:
            sequences = block.tolist()
            bounds = bounds_of(list(map(len, sequences)))
            block = np.concatenate(sequences)
            block = block.astype(native(block.dtype), copy=False)
        else:
            block = block.reshape((len(rows), math.prod(self.shape)) if self.shape else len(rows))
        data, mask = np.ma.getdata(block), np.ma.getmask(block)
        if self.missing:
            mask = mask | self.missing.index(key).read_block().reshape(data.shape)
        missing = mask if isinstance(mask, np.ndarray) else None
        if self.inner:
            data, missing = _convert(self.inner, data, rows, bounds)
        if data.dtype.kind == "S":
            data = _decoded(data)
        return Values(data, missing, bounds)


def _convert(
    conversion: Conversion, data: NDArray[Any], rows: Indices, bounds: Indices | None
) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
    if conversion.borders is not None:
        borders = rows.searchsorted(conversion.borders)
        conversion = replace(conversion, borders=borders if bounds is None else bounds[borders])
    return conversion.apply(np.ascontiguousarray(data), [Runs(0, len(data))])


class Catalog:
    """The files of a query. It opens each dataset once, and checks that all have the same samples."""

    def __init__(self, source: Any, group: str, options: Mapping[str, Any]) -> None:
        known = (*_VALUE_OPTIONS, *_OTHER_OPTIONS)
        for name in options:
            if name not in known:
                raise TypeError(f"query() has no option {name!r}{near_matches(name, known)}")
        if not isinstance(group, str):
            raise TypeError(f"group is a str, not {type(group).__name__}")
        self.settings = resolve_hints(options.get("hints"))
        self._options = ValueOptions(**{name: options[name] for name in _VALUE_OPTIONS if name in options})
        self._axis, self._stack = options.get("axis", 0), options.get("stack", False)
        self._missing_sources = options.get("missing_sources", "raise")
        self._groups = self._locate(source, group, options.get("storage_options"))
        others = len(self._groups) - 1
        self.subject = repr(self._groups[0].tree.file.path) + f" and {others} more" * bool(others)
        self._open = functools.cache(self._open_everywhere)
        self._lengths: tuple[str, list[int]] | None = None
        self.columns: dict[tuple[str, ...], Column] = {}

    def _locate(self, source: Any, group: str, storage_options: Any) -> list[Location]:
        if isinstance(source, list | tuple) and source:
            return [place for item in source for place in self._locate(item, group, storage_options)]
        # The default must not lead from an open group back to the root.
        own = group_of(source)
        source, group = (source, group) if own is None else (own, "" if group == "/" else group)
        return locate(source, group, self.settings, storage_options, self._missing_sources)

    def find(self, names: Sequence[tuple[str, int]]) -> tuple[Column, int]:
        """Follow dotted names, each with its position, to a column. Also return how many that took."""
        path, used, start = "", 0, names[0][1]
        while True:
            name, at = names[used]
            path, used = posixpath.join(path, name), used + 1
            try:
                members, opened = self._open(path)
                if opened and (used == len(names) or names[used][0] not in members):
                    break
            except KeyError as error:
                tree, top = self._groups[0]
                problem = error.args[0].removeprefix(f"{where(tree.file.path, posixpath.join(top, path))}: ")
                raise Mistake(at, problem, UnknownNameError) from None
            if used == len(names):
                raise Mistake(at, f"{path!r} is a group; name a dataset in it after a dot")
        datasets = opened.values
        if not (datasets[0].source.shape or self._stack):
            raise Mistake(start, f"{path!r} is a scalar, so it has no axis of samples")
        key: tuple[str, ...] = (path,)
        while known := datasets[0].source.dtype.names:
            if used == len(names):
                raise Mistake(start, f"{path!r} holds records; name a field{near_matches('', known)}")
            name, at = names[used]
            if name not in known:
                raise Mistake(
                    at, f"{path!r} has no field {name!r}{near_matches(name, known)}", UnknownNameError
                )
            datasets = [dataset_of_fields(each, name, self._options.relied_on) for each in datasets]
            key, used = (*key, name), used + 1
        if key not in self.columns:
            self.columns[key] = self._column(start, path, opened._replace(values=datasets))
        return replace(self.columns[key], at=start), used

    def _open_everywhere(self, path: str) -> tuple[Sequence[str], JoinedColumn | None]:
        """Return the members of `path` if it is a group, and its values in each file if it has any."""
        locations = [Location(tree, posixpath.join(group, path)) for tree, group in self._groups]
        (info,) = locations[0].tree.describe([locations[0].name], ())
        members = info.members if isinstance(info, GroupInfo) else ()
        if first := describe_column(locations[0]):
            columns = [first, *map(describe_column, locations[1:])]
            for (tree, name), column in zip(locations, columns, strict=True):
                if type(column) is not type(first):
                    kind = type(first).__name__.lower()
                    raise ValueError(f"{where(tree.file.path, name)}: it is not {kind}, as in the first file")
            return members, join_columns(list(filter(None, columns)), self.settings)
        return members, None if isinstance(info, GroupInfo) else JoinedColumn(describe_all(locations), [])

    def _column(self, at: int, path: str, opened: JoinedColumn) -> Column:
        datasets, marks, categories = opened
        dtype = datasets[0].source.dtype
        item = None if is_text(dtype) else variable_item(dtype)
        element = dtype if item is None else native(np.dtype(item))
        text = item is None and (element.kind == "S" or is_text(element))
        if not (text or element.kind in "biuf"):
            raise Mistake(at, f"{path!r} holds {element}; a query works on real numbers and strings")
        sample_shape = datasets[0].source.shape[0 if self._stack else 1 :]
        classes = (
            None if text else _classes(element, sample_shape if item is None else (), datasets[0].attributes)
        )
        if categories is not None:  # they are stored as numbers, but the numbers mean nothing
            text, classes = True, dict(enumerate(categories))
        options = self._applicable(text, bool(classes)) if categories is None else ValueOptions()

        bare = [dataset._replace(attributes={}) for dataset in datasets]  # `inner` heeds them instead
        whole = (datasets, options) if item is None else (bare, ValueOptions())
        view = make_view(*whole, self.settings, self._axis, self._stack)
        end_to_end = not self._stack and self._axis % len(view.shape) == 0
        lengths = [dataset.source.shape[0] for dataset in datasets] if end_to_end else [view.shape[0]]
        self._check_lengths(at, path, lengths)
        inner = None
        if item is not None:
            members = [
                Member(each.subject, each.attributes, False, each.source.shape[0] if end_to_end else 1)
                for each in datasets
            ]
            inner = options.conversion(element, members)
            if inner.borders is not None and self._axis % len(view.shape):
                raise Mistake(at, f"the files of {path!r} differ in their attributes, so join them on axis 0")

        result = inner.dtype if inner else view.dtype
        if not text and result.kind not in "biuf":
            raise Mistake(at, f"a query works on real numbers and strings, not on dtype={result}")
        kind: Kind = "text" if text else "truth" if result.kind == "b" else "number"
        return Column(
            at=at,
            kind=kind,
            shape=view.shape[1:] if item is None else view.shape[1:] + RAGGED,
            classes=classes,
            precision=result if result.kind == "f" and result.itemsize < 8 else None,
            view=view,
            inner=inner,
            missing=make_view(marks, ValueOptions(dtype=bool), self.settings, self._axis, self._stack)
            if marks
            else None,
        )

    def _applicable(self, text: bool, labels: bool) -> ValueOptions:
        """Return the options without those that are meant for datasets of another kind."""
        options = self._options
        if (given := options.placeholder) is not None:
            several = isinstance(given, list | tuple | set | frozenset | range)
            items = list(given) if several else list(given.flat) if isinstance(given, np.ndarray) else [given]
            fitting = [item for item in items if isinstance(item, str | bytes) == text]
            placeholder = fitting if fitting or not items else None
            options = replace(options, placeholder=placeholder, mask=options.mask or True)
        if text or labels:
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


def _classes(
    element: np.dtype[Any], shape: tuple[int, ...], attributes: Mapping[str, Any]
) -> dict[int, str] | None:
    if members := enum_members(element):
        return {int(label): text_of(name) for name, label in members.items()}
    names = [text_of(name) for name in np.ravel(attributes.get("class_names", ())).tolist()]
    if element.kind in "bf" and len(names) > 1 and shape[-1:] == (len(names),):
        return None  # a flag or a score for each class: the names are those of positions, not of values
    return dict(enumerate(names)) if names and all(isinstance(name, str) for name in names) else None
