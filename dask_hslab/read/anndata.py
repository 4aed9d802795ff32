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
    if nullable := [column for column in columns if isinstance(column, Nullable)]:
        return JoinedColumn([column.values for column in nullable], [column.mask for column in nullable])
    tables, names = [_read_categories(categories, settings) for _, categories in columns], None
    if any(table.dtype.hasobject for table in tables):
        names = list(dict.fromkeys(str(name) for table in tables for name in table))
        numbers = {name: number for number, name in enumerate(names)}
        tables = [np.array([numbers[str(name)] for name in table], np.int32) for table in tables]
    joined, dtype = JoinedColumn([], [], names), np.result_type(*tables)
    for (codes, _), table in zip(columns, tables, strict=True):
        joined.values.append(_looked_up(codes, np.append(table, np.zeros(1, dtype))))
        joined.masks.append(_looked_up(codes, np.arange(len(table) + 1) == len(table)))
    return joined


def with_nan(column: Categorical | Nullable, settings: Settings) -> Variable:
    """Return the values as floats or objects, with NaN for those that are missing."""
    subject = column[0].subject
    if isinstance(column, Categorical):
        table = _read_categories(column.categories, settings)
        missing = np.arange(len(table) + 1) == len(table)
        return _looked_up(
            column.codes, _nan_where(subject, np.append(table, np.zeros(1, table.dtype)), missing)
        )
    inputs = column.values.source, column.mask.source
    return Variable((), _Elementwise(partial(_nan_where, subject), "NaN", inputs), {}, subject=subject)


def _read_categories(categories: Variable, settings: Settings) -> NDArray[Any]:
    table = read(categories.source, everything(categories.source.shape), settings)
    return np.array(list(map(text_of, table.tolist())), object) if is_string(table.dtype) else table


def _nan_where(subject: str, values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    shown = values.astype(np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else object)
    shown[mask != 0] = np.nan
    if values.dtype.kind in "iu" and (np.abs(shown) >= 2**53).any():
        raise RefusedError(f"{subject}: float64 cannot hold its integers; open the stored ones with from_hdf")
    return shown


def _looked_up(codes: Variable, table: NDArray[Any]) -> Variable:
    """The last item of the table is for -1, the code of a missing value."""
    source = _Elementwise(partial(_look_up, codes.subject, table), Values(table).token, [codes.source])
    return Variable((), source, {}, subject=codes.subject)


def _look_up(subject: str, table: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    for code in (codes.min(), codes.max()) if codes.size else ():
        if not -1 <= code < len(table) - 1:
            raise CorruptChunkError(f"{subject}: the code {code} is none of the {len(table) - 1} categories")
    return np.asarray(table[codes])


class _Elementwise(Derived):
    """A function of the elements of some sources. `name` tells it from other functions."""

    def __init__(self, function: Callable[..., NDArray[Any]], name: str, inputs: Sequence[Source]) -> None:
        self._function, self._name, self.inputs = function, name, inputs
        self.shape, self.dtype = (
            inputs[0].shape,
            function(*(np.empty(0, each.dtype) for each in inputs)).dtype,
        )

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self.inputs[0].leaves)

    @property
    def token(self) -> str:
        return self._name + "".join(each.token for each in self.inputs)

    def grid(self, axis: int) -> Grid:
        return self.inputs[0].grid(axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        return self._function(*(read(each, patterns, settings) for each in self.inputs))
