"""What there is to copy: the groups, dimensions and variables of one file or of many joined, by path."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...manifest.dataset import StoredDataset
from ...manifest.types import encode
from ...parsers.hdf5.tree import HDF5Tree
from ...read.view import View


class Dimension(NamedTuple):
    size: int
    unlimited: bool


class Variable(NamedTuple):
    """`view` has the stored elements, and `model` says how the first file stores them, if that is known."""

    dimensions: tuple[str, ...]  # their paths
    view: View
    attributes: dict[str, Any]
    model: StoredDataset | None


@dataclass
class Catalog:
    """Attributes are arrays of the type in the file. `plain` is the file, if it is HDF5 but not netCDF."""

    subject: str  # names the files in messages
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)  # the attributes of each
    dimensions: dict[str, Dimension] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    plain: HDF5Tree | None = None
    whole: frozenset[str] = frozenset("/")  # groups that are copied with what else a plain file has in them


def lineage(path: str) -> Iterator[str]:
    """Yield a path, and then each group above it."""
    yield path
    while path != "/":
        yield (path := posixpath.dirname(path))


def visible(name: str, group: str, paths: Collection[str]) -> str | None:
    """Return the path that a name stands for in a group: its own member, or the nearest one above."""
    candidates = (posixpath.normpath(posixpath.join(above, name)) for above in lineage(group))
    return next((path for path in candidates if path in paths), None)


def as_array(value: Any) -> Any:
    """Return an attribute as netCDF would store it: one text as characters, and several as strings."""
    if isinstance(value, list):
        return np.array(value, np.dtype(object, metadata={"vlen": str}))
    if isinstance(value, str | bytes):
        return np.array(encode(value) if isinstance(value, str) else value)
    return np.atleast_1d(value)
