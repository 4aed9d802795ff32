"""The columns of AnnData's data frames that are stored in two datasets: categorical and nullable ones."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError, RefusedError
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived, Values
from ..manifest.mosaic import everything
from ..manifest.tree import DatasetInfo, GroupInfo, Location
from ..manifest.types import is_string, text_of
from ..read.joining import describe_all
from ..read.sources import read
from ..selection.blocks import Grid
from ..selection.patterns import Pattern

ENCODING = "encoding-type"
_OLD_CATEGORIES = "__categories"  # up to AnnData 0.7, a group beside the datasets of codes


def is_column(group: GroupInfo) -> bool:
    return _encoding(group) == "categorical" or _encoding(group).startswith("nullable-")


def _encoding(info: DatasetInfo | GroupInfo) -> str:
    return str(text_of(info.attributes.get(ENCODING)))


def open_column(
    locations: Sequence[Location], first: DatasetInfo | GroupInfo
) -> tuple[list[DatasetInfo], list[DatasetInfo]] | None:
    """Return the values in each file, and the marks of the missing ones; or None for a plain dataset.

    Categories that are strings become class names, with one numbering for all the files.
    """

    def part(path: str) -> list[DatasetInfo]:
        return describe_all([Location(tree, posixpath.join(name, path)) for tree, name in locations])

    if isinstance(first, DatasetInfo):
        if first.source.dtype.kind != "i" or not _has_old_categories(locations[0]):
            return None
        return _categorical(
            describe_all(locations), describe_all(list(map(_old_categories, locations))), locations
        )
    if _encoding(first) == "categorical":
        return _categorical(part("codes"), part("categories"), locations)
    values, marks = part("values"), part("mask")
    for own, mask in zip(values, marks, strict=True):
        if own.source.shape != mask.source.shape:
            raise CorruptChunkError(
                f"{mask.subject}: its shape is not {own.source.shape}, that of the values"
            )
    return values, marks


def _old_categories(codes: Location) -> Location:
    group, name = posixpath.split(codes.name)
    return Location(codes.tree, posixpath.join(group, _OLD_CATEGORIES, name))


def _has_old_categories(codes: Location) -> bool:
    group, name = posixpath.split(codes.name)
    for path, member in (group or "/", _OLD_CATEGORIES), (posixpath.join(group, _OLD_CATEGORIES), name):
        (info,) = codes.tree.describe([path], ())
        if not isinstance(info, GroupInfo) or member not in info.members:
            return False
    return True


def _categorical(
    codes: Sequence[DatasetInfo], categories: Sequence[DatasetInfo], locations: Sequence[Location]
) -> tuple[list[DatasetInfo], list[DatasetInfo]]:
    for own, named in zip(codes, categories, strict=True):
        if own.source.dtype.kind not in "iu" or len(named.source.shape) != 1:
            raise RefusedError(f"{own.subject}: the codes are not integers, or the categories not a vector")
    settings = locations[0].tree.settings
    tables = [read(each.source, everything(each.source.shape), settings) for each in categories]
    attributes = {}
    if any(is_string(each.source.dtype) for each in categories):
        labels: dict[str, int] = {}
        tables = [
            np.array(
                [labels.setdefault(str(text_of(name)), len(labels)) for name in table.tolist()], np.int32
            )
            for table in tables
        ]
        attributes["class_names"] = np.array(list(labels), object)
    dtype = np.result_type(*tables)
    values, marks = [], []
    for own, table in zip(codes, tables, strict=True):
        looked_up = _LookedUp(own, np.append(table, 0).astype(dtype))
        values.append(DatasetInfo(looked_up, own.subject, attributes))
        marks.append(DatasetInfo(_LookedUp(own, np.arange(len(table) + 1) == len(table)), own.subject, {}))
    return values, marks


class _LookedUp(Derived):
    """The items of a table at some codes. The last is for -1, the code of a missing value."""

    def __init__(self, codes: DatasetInfo, table: NDArray[Any]) -> None:
        self._codes, self._subject, self._table = codes.source, codes.subject, table
        self.shape, self.dtype, self.inputs = codes.source.shape, table.dtype, (codes.source,)

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self._codes.leaves)

    @property
    def token(self) -> str:
        return self._codes.token + Values(self._table).token

    def grid(self, axis: int) -> Grid:
        return self._codes.grid(axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        codes, count = read(self._codes, patterns, settings), len(self._table) - 1
        for code in (codes.min(), codes.max()) if codes.size else ():
            if not -1 <= code < count:
                raise CorruptChunkError(f"{self._subject}: the code {code} is none of the {count} categories")
        return np.asarray(self._table[codes])
