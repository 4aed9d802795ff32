"""The columns of AnnData's data frames that are stored in two datasets: categorical and nullable ones."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from ..cf.attributes import text_in
from ..errors import CorruptChunkError, RefusedError
from ..manifest.model import Group, Variable
from ..manifest.tree import Location

ENCODING = "encoding-type"
_OLD_CATEGORIES = "__categories"  # up to AnnData 0.7, a group beside the datasets of codes


class Categorical(NamedTuple):
    codes: Variable  # -1 where a value is missing
    categories: Variable


class Nullable(NamedTuple):
    values: Variable
    mask: Variable


def describe_column(location: Location) -> Categorical | Nullable | None:
    """Return None for a plain dataset, and for a group of another kind."""
    tree, path = location
    (info,) = tree.describe([path])

    def member(name: str) -> Variable:
        return Location(tree, posixpath.join(path, name)).variable()

    if isinstance(info, Variable):
        categories = _old_categories(location) if info.source.dtype.kind == "i" else None
        return categories and _checked(Categorical(info, categories))
    encoding = text_in(info.attrs, ENCODING)
    if encoding == "categorical":
        # Categories that are strings may be nullable themselves, though none is ever missing.
        nested = isinstance(tree.describe([posixpath.join(path, "categories")])[0], Group)
        return _checked(Categorical(member("codes"), member("categories/values" if nested else "categories")))
    if not encoding.startswith("nullable-"):
        return None
    values, mask = member("values"), member("mask")
    if values.source.shape != mask.source.shape:
        raise CorruptChunkError(f"{mask.subject}: its shape is not {values.source.shape}, that of the values")
    return Nullable(values, mask)


def _old_categories(codes: Location) -> Variable | None:
    path, name = posixpath.split(codes.name)
    for member in _OLD_CATEGORIES, name:
        (group,) = codes.tree.describe([path or "/"])
        if not isinstance(group, Group) or member not in group.members:
            return None
        path = posixpath.join(path, member)
    return Location(codes.tree, path).variable()


def _checked(column: Categorical) -> Categorical:
    if column.codes.source.dtype.kind not in "iu" or len(column.categories.source.shape) != 1:
        raise RefusedError(
            f"{column.codes.subject}: the codes are not integers, or the categories not a vector"
        )
    return column
