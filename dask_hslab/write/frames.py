"""The columns of a DataFrame as plain arrays, and the attributes by which `from_table` restores them.

pandas is imported only where it is certain to be installed: once one of its frames has been given.
"""

from __future__ import annotations

import datetime
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import text_in
from ..cf.conversion import NOT_A_TIME
from ..cf.records import (
    CATEGORIES,
    INDEX_FIELDS,
    INDEX_NAMES,
    MARK,
    ORDERED,
    ZONE,
    attributes_by_field,
    field_attribute,
)

_FILL = "_FillValue"
_MISSING_TEXT = "\uffff"  # Unicode sets it aside for such use, so no real text has it
_MOST_CATEGORIES = 4000  # an attribute holds 64 kB, and a string takes 16 bytes there
_STEPS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SINCE = " since 1970-01-01"


class OldRecords(NamedTuple):
    """The dataset that a frame is appended to."""

    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]


def attributes_of_fields(dtype: np.dtype[Any]) -> tuple[str, ...]:
    """Return the names of the attributes that `OldRecords` needs."""
    names = (_FILL, "units", "dtype", CATEGORIES, ORDERED, ZONE)
    return tuple(field_attribute(field, name) for field in dtype.names or () for name in names)


def is_data_frame(given: Any) -> bool:
    modules = [sys.modules.get("pandas"), sys.modules.get("dask.dataframe")]
    return any(isinstance(given, module.DataFrame) for module in modules if module)


def columns_by_name(subject: str, table: Any) -> dict[str, Any]:
    if len(set(map(str, table.columns))) < len(table.columns):
        raise ValueError(f"{subject}: some columns have the same name")
    return {str(name): table[name] for name in table.columns}


def plain_columns(subject: str, frame: Any, old: OldRecords | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields of the records, and the attributes to set. Those that are None are to be removed."""
    attributes: dict[str, Any] = {MARK: 1}
    index = frame.index
    if any(index.names) or not _counts_rows(index):
        frame = frame.reset_index()
        attributes[INDEX_FIELDS] = [str(name) for name in frame.columns[: index.nlevels]]
        attributes[INDEX_NAMES] = ["" if name is None else str(name) for name in index.names]
    if old:
        attributes = {}

    known = attributes_by_field(old.attributes) if old else {}
    columns = {}
    for name, series in columns_by_name(subject, frame).items():
        stored = old.dtype[name] if old and name in (old.dtype.names or ()) else None
        field = _FieldEncoder(f"the column {name!r} of {subject}", stored, known.get(name, {}))
        columns[name] = field.encode(series)
        for key, value in field.changes.items():
            attributes[field_attribute(name, key)] = value
    return columns, attributes


def _counts_rows(index: Any) -> bool:
    if not len(index):
        return bool(index.nlevels == 1 and index.dtype.kind in "iuO")
    return index.dtype.kind in "iuf" and np.array_equal(index, np.arange(len(index)))


class _FieldEncoder:
    """`stored` and `known` are the type and the attributes of the field, if it exists already."""

    def __init__(self, subject: str, stored: np.dtype[Any] | None, known: Mapping[str, Any]) -> None:
        self._subject, self._stored, self._known = subject, stored, known
        self.changes: dict[str, Any] = {}

    def encode(self, series: Any) -> Any:
        import pandas as pd  # type: ignore[import-untyped]

        if not isinstance(series.dtype, pd.CategoricalDtype):
            values = self._plain(series)
            self._extend_categories(series.dropna())
            return values
        categories = pd.Series(series.cat.categories)
        if categories.dtype.kind in "biu":
            categories = categories.convert_dtypes()
        codes = series.cat.codes.to_numpy()
        values = self._plain(pd.Series(categories.array.take(codes, allow_fill=True)))
        if self._stored is None and len(categories) <= _MOST_CATEGORIES:
            self.changes[CATEGORIES] = self._as_labels(categories)
            self.changes[ORDERED] = np.int8(series.cat.ordered)
        self._extend_categories(categories)
        return values

    def _as_labels(self, categories: Any) -> NDArray[Any]:
        """Return values, of which none is missing, as they are stored."""
        encoder = _FieldEncoder(self._subject, self._stored, {**self._known, **self.changes})
        labels = np.asarray(encoder._plain(categories))
        if labels.dtype.kind == "O":
            return labels.astype(np.dtype(object, metadata={"vlen": str}))
        return labels

    def _extend_categories(self, values: Any) -> None:
        if CATEGORIES not in self._known:
            return
        known = np.ravel(self._known[CATEGORIES])
        given = self._as_labels(values.drop_duplicates())
        added = given[~np.isin(given, known)]
        if not added.size:
            return
        if self._known.get(ORDERED):
            raise ValueError(f"{self._subject}: {added[0]!r} has no place among the ordered categories")
        joined = np.concatenate([known, added]).astype(added.dtype if added.dtype.hasobject else known.dtype)
        self.changes[CATEGORIES] = joined if len(joined) <= _MOST_CATEGORIES else None

    def _plain(self, series: Any) -> Any:
        import pandas as pd

        kind = series.dtype.kind
        if kind in "Mm":
            return self._times(pd.DatetimeIndex(series) if kind == "M" else pd.TimedeltaIndex(series))
        if "dtype" in self._known and "units" in self._known:
            raise TypeError(f"{self._subject}: its type is {series.dtype}, and the field holds times")
        is_nullable = hasattr(series.dtype, "numpy_dtype")
        if is_nullable and kind in "biuf" and self._stored is None:
            self.changes["dtype"] = str(pd.array(np.zeros(0, _numpy_type(series))).dtype)
        if kind in "biu" and (is_nullable or _FILL in self._known):
            return self._integers(series)
        if kind == "f" and is_nullable:
            return series.to_numpy(_numpy_type(series), na_value=np.nan)
        if kind in "OU" and pd.api.types.infer_dtype(series.dropna()) in ("string", "bytes", "empty"):
            return self._text(series)
        return series

    def _times(self, times: Any) -> NDArray[np.int64]:
        import pandas as pd

        suffix = _SINCE if times.dtype.kind == "M" else ""
        zone = getattr(times, "tz", None)
        if self._stored is None:
            unit = times.unit
            self.changes |= {"units": _STEPS[unit] + suffix, _FILL: np.int64(NOT_A_TIME)}
            self.changes["dtype"] = str(np.dtype(f"{times.dtype.kind}8[{unit}]"))
            if suffix:
                self.changes["calendar"] = "proleptic_gregorian"
            if zone is not None:
                self.changes[ZONE] = self._zone_name(zone)
        else:
            units = {step + suffix: unit for unit, step in _STEPS.items()}
            unit = units.get(text_in(self._known, "units"), "")
            if not unit or (zone is not None) != (ZONE in self._known):
                raise TypeError(f"{self._subject}: its type, {times.dtype}, is not that of the rows there")
        try:
            return np.asarray(pd.Index(times.array.as_unit(unit, round_ok=False)).asi8)
        except ValueError:
            raise ValueError(f"{self._subject}: its times cannot be counted in {_STEPS[unit]}") from None

    def _zone_name(self, zone: datetime.tzinfo) -> str:
        """Return the name that Arrow knows it by. zoneinfo has that as `key`, and pytz as `zone`."""
        name: str | None = getattr(zone, "key", None) or getattr(zone, "zone", None)
        if name:
            return name
        offset = zone.utcoffset(None)
        if offset is None:
            raise ValueError(f"{self._subject}: its time zone has no name; give it one with dt.tz_convert")
        return str(datetime.timezone(offset)).removeprefix("UTC") or "UTC"

    def _integers(self, series: Any) -> NDArray[Any]:
        missing = series.isna().to_numpy()
        dtype = _numpy_type(series)
        values: NDArray[Any] = series.to_numpy(dtype, na_value=dtype.type(0))
        if self._stored is None:
            values, fill = _with_room_for_fill(values)
            self.changes[_FILL] = fill
        elif _FILL in self._known:
            fill = self._known[_FILL]
        elif self._stored.kind == "f":
            fill = np.nan
        elif missing.any():
            raise ValueError(f"{self._subject}: some values are missing, and the field has no fill value")
        else:
            return values
        if (values[~missing] == fill).any():
            raise ValueError(f"{self._subject}: {fill} is the fill value, and would read back as missing")
        # Python's integers hold both, whatever their types.
        if np.result_type(values, fill).kind == "f":
            return self._cast(np.where(missing, np.asarray(fill).item(), values.astype(object)))
        return np.where(missing, fill, values)

    def _cast(self, numbers: NDArray[Any]) -> NDArray[Any]:
        try:
            cast = numbers.astype(self._stored)
        except OverflowError:
            cast = None
        if cast is None or ((cast != numbers) & (cast == cast)).any():
            raise ValueError(f"{self._subject}: its values do not fit {self._stored}")
        return cast

    def _text(self, series: Any) -> NDArray[Any]:
        missing = series.isna().to_numpy()
        values: NDArray[Any] = series.to_numpy(object, copy=True)
        if not (missing.any() or _FILL in self._known):
            return values
        if (values[~missing] == _MISSING_TEXT).any():
            raise ValueError(f"{self._subject}: the string {_MISSING_TEXT!a} would read back as missing")
        values[missing] = _MISSING_TEXT
        self.changes[_FILL] = _MISSING_TEXT
        return values


def _numpy_type(series: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = getattr(series.dtype, "numpy_dtype", series.dtype)
    return dtype


def _with_room_for_fill(values: NDArray[Any]) -> tuple[NDArray[Any], Any]:
    """Return the values in a type that has an element to spare, and the furthest such element from zero."""
    if values.dtype.kind == "b":
        values = values.astype(np.int8)
    limits = np.iinfo(values.dtype)
    candidates = range(limits.min, limits.max + 1)
    if values.dtype.kind == "u":
        candidates = candidates[::-1]
    if not (values == candidates[0]).any():
        return values, values.dtype.type(candidates[0])
    taken = set(np.unique(values).tolist())
    for candidate in candidates:
        if candidate not in taken:
            return values, values.dtype.type(candidate)
    return _with_room_for_fill(values.astype(f"{values.dtype.kind}{2 * values.itemsize}"))
