"""A joined table as a dask DataFrame."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import pyarrow as pa

from .joining import JoinedField, JoinedTable, Partition
from .meanings import COMPLEX_PART


def to_dask_frame(table: JoinedTable) -> dd.DataFrame:
    reader = _FrameReader(table.fields, table.index)
    divisions = None
    last = table.partitions[-1]
    if not table.index and len(last):
        starts = [partition.first_row for partition in table.partitions]
        divisions = (*starts, last.first_row + len(last) - 1)
    frame: dd.DataFrame = dd.from_map(
        reader,
        table.partitions,
        meta=reader.empty_frame(),
        divisions=divisions,
        label="from_table",
        enforce_metadata=False,
    )
    return frame


class _FrameReader:
    """dask passes the columns that a computation turns out to use, since the call has such a parameter."""

    def __init__(self, fields: Mapping[Hashable, JoinedField], index: Mapping[Hashable, Hashable]) -> None:
        self._fields, self._index = fields, index

    def __dask_tokenize__(self) -> str:
        """All else follows from the partitions."""
        return hashlib.sha256(ascii(list(self._fields)).encode()).hexdigest()

    def __call__(self, partition: Partition, columns: Sequence[Hashable]) -> pd.DataFrame:
        fields = {name: self._fields[name] for name in (*self._index, *columns)}
        rows = pd.RangeIndex(partition.first_row, partition.first_row + len(partition))
        return self._frame(partition.read(fields, alone=True), rows)

    def empty_frame(self) -> pd.DataFrame:
        arrays = {name: _empty_array(field) for name, field in self._fields.items()}
        return self._frame(arrays, pd.RangeIndex(0))

    def _frame(self, arrays: Mapping[Hashable, pa.Array], rows: pd.Index) -> pd.DataFrame:
        columns = {name: _to_pandas(array, self._fields[name].is_nullable) for name, array in arrays.items()}
        levels = [pd.Index(columns.pop(name), name=level, copy=False) for name, level in self._index.items()]
        if len(levels) == 1:
            rows = levels[0]
        elif levels:
            rows = pd.MultiIndex.from_arrays(levels)
        return pd.DataFrame(columns, rows, copy=False)


def _empty_array(field: JoinedField) -> pa.Array:
    if field.labels is None:
        return pa.array([], field.type)
    return pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), field.labels, ordered=field.type.ordered)


def _to_pandas(array: pa.Array, is_nullable: bool) -> Any:
    """Return an array of pandas or NumPy, whose type does not depend on the values.

    None holds Python's objects, which dask would turn into strings.
    """
    kind = array.type
    if pa.types.is_string(kind):
        return pd.arrays.ArrowStringArray(array.cast(pa.large_string()))
    if pa.types.is_dictionary(kind):
        codes = array.indices.fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, pd.Index(array.dictionary.to_pandas()), kind.ordered)
    if pa.types.is_timestamp(kind) and kind.tz:
        in_utc = pd.DatetimeIndex(array.to_numpy(zero_copy_only=False, writable=True), tz="UTC")
        return in_utc.tz_convert(kind.tz).array
    if _is_complex(kind):
        real, imaginary = (part.to_numpy(zero_copy_only=False) for part in array.flatten())
        return np.stack([real, imaginary], axis=1).view(f"c{2 * real.itemsize}")[:, 0]
    if not pa.types.is_primitive(kind):
        return pd.arrays.ArrowExtensionArray(array)
    if not is_nullable:
        return array.to_numpy(zero_copy_only=False, writable=True)
    zero = pa.scalar(0).cast(kind)
    numbers = pd.array(array.fill_null(zero).to_numpy(zero_copy_only=False))
    numbers[array.is_null().to_numpy(zero_copy_only=False)] = pd.NA
    return numbers


def _is_complex(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields and kind.field(0).metadata == COMPLEX_PART)
