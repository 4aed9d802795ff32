"""The values of AnnData's categorical and nullable columns, as sources."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError, RefusedError
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived, Values
from ..manifest.model import Variable
from ..manifest.mosaic import Source, everything
from ..manifest.types import is_string, text_of
from ..parsers.anndata import Categorical, Nullable
from ..selection.blocks import Grid
from ..selection.patterns import Pattern
from .sources import read


class JoinedColumn(NamedTuple):
    """A column in each file. Where its categories are strings, the values are indices into `names`."""

    values: list[Variable]
    masks: list[Variable]
    names: list[str] | None = None


def join_columns(columns: Sequence[Categorical | Nullable], settings: Settings) -> JoinedColumn:
    """All columns are of one kind. Each file may number its categories in its own way."""
    nullable = [column for column in columns if isinstance(column, Nullable)]
    if nullable:
        return JoinedColumn(
            values=[column.values for column in nullable], masks=[column.mask for column in nullable]
        )
    tables = [_read_categories(categories, settings) for _, categories in columns]
    names = None
    if any(table.dtype.hasobject for table in tables):
        names, tables = _numbered_alike(tables)
    dtype = np.result_type(*tables)
    joined = JoinedColumn(values=[], masks=[], names=names)
    for (codes, _), table in zip(columns, tables, strict=True):
        values, missing = _with_missing_item(table, dtype)
        joined.values.append(_looked_up(codes, values))
        joined.masks.append(_looked_up(codes, missing))
    return joined


def _numbered_alike(tables: Sequence[NDArray[Any]]) -> tuple[list[str], list[NDArray[Any]]]:
    """Return the names of all the categories, and each table as indices into those."""
    numbers: dict[str, int] = {}
    numbered = []
    for table in tables:
        indices = [numbers.setdefault(str(name), len(numbers)) for name in table]
        numbered.append(np.array(indices, np.int32))
    return list(numbers), numbered


def _with_missing_item(table: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[np.bool]]:
    """Add an item at the end for -1, the code of a missing value. Also return the flags that mark it."""
    missing = np.zeros(len(table) + 1, bool)
    missing[-1] = True
    return np.append(table, np.zeros(1, dtype)), missing


def with_nan(column: Categorical | Nullable, settings: Settings) -> Variable:
    """Return the values as floats or objects, with NaN for those that are missing."""
    subject = column[0].subject
    if isinstance(column, Categorical):
        table = _read_categories(column.categories, settings)
        values, missing = _with_missing_item(table, table.dtype)
        return _looked_up(column.codes, _nan_where(subject, values, missing))
    source = _Calculated(partial(_nan_where, subject), "NaN", [column.values.source, column.mask.source])
    return Variable((), source, {}, subject=subject)


def _read_categories(categories: Variable, settings: Settings) -> NDArray[Any]:
    table = read(categories.source, everything(categories.source.shape), settings)
    if is_string(table.dtype):
        return np.array([text_of(name) for name in table.tolist()], object)
    return table


def _nan_where(subject: str, values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "biuf":
        shown = values.astype(np.result_type(values.dtype, np.float32))
    else:
        shown = values.astype(object)
    shown[mask != 0] = np.nan
    if values.dtype.kind in "iu" and (np.abs(shown) >= 2**53).any():
        raise RefusedError(f"{subject}: float64 cannot hold its integers; open the stored ones with from_hdf")
    return shown


def _looked_up(codes: Variable, table: NDArray[Any]) -> Variable:
    """The last item of the table is for -1, the code of a missing value."""
    source = _Calculated(partial(_look_up, codes.subject, table), Values(table).token, [codes.source])
    return Variable((), source, {}, subject=codes.subject)


def _look_up(subject: str, table: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    count = len(table) - 1
    if codes.size:
        for code in codes.min(), codes.max():
            if not -1 <= code < count:
                raise CorruptChunkError(f"{subject}: the code {code} is none of the {count} categories")
    return np.asarray(table[codes])


class _Calculated(Derived):
    """A function of the elements of some sources. `name` tells it from other functions."""

    def __init__(self, function: Callable[..., NDArray[Any]], name: str, inputs: Sequence[Source]) -> None:
        self._function = function
        self._name = name
        self.inputs = inputs
        self.shape = inputs[0].shape
        empty = [np.empty(0, source.dtype) for source in inputs]
        self.dtype = function(*empty).dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self.inputs[0].leaves)

    @property
    def token(self) -> str:
        return self._name + "".join(source.token for source in self.inputs)

    def grid(self, axis: int) -> Grid:
        return self.inputs[0].grid(axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        operands = [read(source, patterns, settings) for source in self.inputs]
        return self._function(*operands)
