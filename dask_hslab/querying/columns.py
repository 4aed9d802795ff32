"""The datasets that an expression names: finding them, and reading some of their samples."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..cf.options import Member, ValueOptions
from ..engine.joining import describe_all, make_view
from ..engine.view import View
from ..errors import near_matches, where
from ..formats.trees import locate
from ..hints import settle
from ..indexing.chunks import touched
from ..indexing.patterns import Indices, Runs
from ..indexing.selection import Selection
from ..model.tree import DatasetInfo, GroupInfo, Location
from ..model.types import enum_members, is_text, native, text_of, variable_item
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

    The view converts whole elements; for a field or the items of a sequence, `inner` does that.
    If the field is an array, `picked` has the places of its elements in a flattened sample.
    """

    view: View
    fields: tuple[str, ...] = ()
    inner: Conversion | None = None
    picked: Indices | None = None

    @cached_property
    def key(self) -> str:
        picked = None if self.picked is None else self.picked.tolist()
        return f"{self.view.token}{self.fields!a}{self.inner and self.inner.token!a}{picked}"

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
        shape = self.shape if self.picked is not None else self.view.shape[1:]
        selection = Selection.everything(shape).index(key)  # also so that errors count axes within a sample
        if self.picked is not None:
            picked = self.picked[np.ix_(*(pattern.listed() for pattern in selection.patterns))]
            return replace(self, picked=selection.arrange(picked), shape=selection.shape)
        shape = selection.shape + self.shape[len(shape) :]
        return replace(self, view=self.view.index((slice(None), *key)), shape=shape)

    def read(self, rows: Indices) -> Values:
        """Read the samples at ascending `rows`, of which there is at least one."""
        first, last = int(rows[0]), int(rows[-1])
        block = self.view.index(slice(first, last + 1) if last - first < len(rows) else rows).read_block()
        for field in self.fields:
            block = block[field]
        if self.picked is not None:
            block = block.reshape(len(rows), -1)[:, self.picked.ravel()]
        bounds = None
        if self.shape == RAGGED:
            sequences = block.tolist()
            bounds = bounds_of(list(map(len, sequences)))
            block = np.concatenate(sequences)
            block = block.astype(native(block.dtype), copy=False)
        else:
            block = block.reshape((len(rows), math.prod(self.shape)) if self.shape else len(rows))
        data, mask = np.ma.getdata(block), np.ma.getmask(block)
        missing = mask if isinstance(mask, np.ndarray) else None
        if self.fields and data.dtype.hasobject:
            data = _decoded(data)  # in a record, even variable-length strings are bytes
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
        self.settings = settle(options.get("hints"))
        self._options = ValueOptions(**{name: options[name] for name in _VALUE_OPTIONS if name in options})
        self._axis, self._stack = options.get("axis", 0), options.get("stack", False)
        self._missing_sources = options.get("missing_sources", "raise")
        self._groups = self._locate(source, group, options.get("storage_options"))
        others = len(self._groups) - 1
        self.subject = repr(self._groups[0].tree.file.path) + f" and {others} more" * bool(others)
        self._opened: dict[str, list[DatasetInfo] | None] = {}
        self._lengths: tuple[str, list[int]] | None = None
        self.columns: dict[tuple[str, ...], Column] = {}

    def _locate(self, source: Any, group: str, storage_options: Any) -> list[Location]:
        if isinstance(source, list | tuple) and source:
            return [place for item in source for place in self._locate(item, group, storage_options)]
        if isinstance(source, h5py.Dataset) and source:
            source = source.parent
        # The default must not lead from an open group back to the root.
        own = isinstance(source, h5py.Group) and group == "/"
        return locate(source, "" if own else group, self.settings, storage_options, self._missing_sources)

    def find(self, names: Sequence[tuple[str, int]]) -> tuple[Column, int]:
        """Follow dotted names, each with its position, to a column. Also return how many that took."""
        path, datasets, used = "", None, 0
        while datasets is None:
            if used == len(names):
                raise Mistake(names[-1][1], f"{path!r} is a group; name a dataset in it after a dot")
            name, at = names[used]
            path, used = posixpath.join(path, name), used + 1
            try:
                datasets = self._open(path)
            except KeyError as error:
                tree, group = self._groups[0]
                problem = error.args[0].removeprefix(
                    f"{where(tree.file.path, posixpath.join(group, path))}: "
                )
                raise Mistake(at, problem, UnknownNameError) from None
        dtype, start = datasets[0].source.dtype, names[0][1]
        fields: tuple[str, ...] = ()
        while known := dtype.base.names:
            if used == len(names):
                raise Mistake(start, f"{path!r} holds records; name a field{near_matches('', known)}")
            name, at = names[used]
            if name not in known:
                raise Mistake(
                    at, f"{path!r} has no field {name!r}{near_matches(name, known)}", UnknownNameError
                )
            field = dtype.base[name]
            dtype = np.dtype((field.base, dtype.shape + field.shape)) if dtype.shape else field
            fields, used = (*fields, name), used + 1
        if (path, *fields) not in self.columns:
            self.columns[path, *fields] = self._column(start, path, datasets, fields, dtype)
        return replace(self.columns[path, *fields], at=start), used

    def _open(self, path: str) -> list[DatasetInfo] | None:
        """Return the dataset at `path` in each file, or None for a group."""
        if path not in self._opened:
            locations = [Location(tree, posixpath.join(group, path)) for tree, group in self._groups]
            (first,) = locations[0].tree.describe([locations[0].name], ())
            self._opened[path] = None if isinstance(first, GroupInfo) else describe_all(locations)
        return self._opened[path]

    def _column(
        self, at: int, path: str, datasets: list[DatasetInfo], fields: tuple[str, ...], dtype: np.dtype[Any]
    ) -> Column:
        if not (datasets[0].source.shape or self._stack):
            raise Mistake(at, f"{path!r} is a scalar, so it has no axis of samples")
        item = None if is_text(dtype.base) else variable_item(dtype.base)
        element = dtype.base if item is None else native(np.dtype(item))
        text = item is None and (element.kind == "S" or is_text(element))
        if not (text or element.kind in "biuf") or (item is not None and dtype.shape):
            raise Mistake(at, f"{path!r} holds {element}; a query works on real numbers and strings")
        sample_shape = datasets[0].source.shape[0 if self._stack else 1 :] + dtype.shape
        classes = (
            None if text else _classes(element, sample_shape if item is None else (), datasets[0].attributes)
        )
        options = self._applicable(text, bool(classes))
        nested = bool(fields) or item is not None
        bare = [dataset._replace(attributes={}) for dataset in datasets]  # `inner` heeds them instead
        whole = (bare, ValueOptions()) if nested else (datasets, options)
        view = make_view(*whole, self.settings, self._axis, self._stack)
        end_to_end = not self._stack and self._axis % len(view.shape) == 0
        lengths = [dataset.source.shape[0] for dataset in datasets] if end_to_end else [view.shape[0]]
        self._check_lengths(at, path, lengths)
        inner = None
        if nested:
            members = [
                Member(subject, _of_field(attributes, fields), None, source.shape[0] if end_to_end else 1)
                for source, subject, attributes in datasets
            ]
            inner = options.conversion(element, members)
            if inner.borders is not None and self._axis % len(view.shape):
                raise Mistake(at, f"the files of {path!r} differ in their attributes, so join them on axis 0")
        result = inner.dtype if inner else view.dtype
        if not text and result.kind not in "biuf":
            raise Mistake(at, f"a query works on real numbers and strings, not on dtype={result}")
        kind: Kind = "text" if text else "truth" if result.kind == "b" else "number"
        shape = view.shape[1:] + dtype.shape
        return Column(
            at=at,
            kind=kind,
            shape=shape if item is None else shape + RAGGED,
            classes=classes,
            precision=result if result.kind == "f" and result.itemsize < 8 else None,
            view=view,
            fields=fields,
            inner=inner,
            picked=np.arange(math.prod(shape)).reshape(shape) if dtype.shape else None,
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


def _of_field(attributes: Mapping[str, Any], fields: tuple[str, ...]) -> Mapping[str, Any]:
    """Narrow the attributes that are records, such as a `_FillValue`, to one field."""
    for field in fields:
        attributes = {
            name: value[field] if field in (np.asarray(value).dtype.names or ()) else value
            for name, value in attributes.items()
        }
    return attributes
