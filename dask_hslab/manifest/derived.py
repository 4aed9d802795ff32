"""Mapped sources: their elements are worked out from others, or held in memory.

The other two kinds of source are stored (`StoredDataset`) and tiled (`Mosaic`).
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..selection.blocks import Grid
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from .dataset import StoredDataset

if TYPE_CHECKING:
    from .mosaic import Source


class Derived(ABC):
    """A source that reads itself."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: NDArray[Any] | None = None  # what unwritten elements hold
    inputs: Sequence[Source] = ()  # of the same shape; a read takes the same elements from each
    virtual = None

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        """The datasets behind it, as if they had its type."""
        return ()

    @property
    @abstractmethod
    def token(self) -> str: ...

    @abstractmethod
    def grid(self, axis: int) -> Grid: ...

    @abstractmethod
    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        """Return a new array of the elements at `patterns`."""

    def read_into(self, destination: Destination, settings: Settings) -> None:
        destination.out[...] = self.read(destination.patterns, settings)


class Elementwise(Derived):
    """A source whose elements come one for one from those of another, in the type `dtype`."""

    def __init__(self, source: Source, dtype: np.dtype[Any]) -> None:
        self.source = source
        self.shape = source.shape
        self.dtype = dtype
        self.inputs = (source,)

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self.source.leaves)

    @property
    def token(self) -> str:
        return self.source.token

    def grid(self, axis: int) -> Grid:
        return self.source.grid(axis)


class Values(Derived):
    """Elements that are in memory, such as the coordinates of an archive, and the datasets they came from.

    Times that were rounded, when they were counted from another origin, have their exact `dates` too.
    """

    def __init__(
        self, array: NDArray[Any], origins: Sequence[StoredDataset] = (), dates: NDArray[Any] | None = None
    ) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.dates = dates
        self.origins = tuple(origins)

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self.origins)

    @cached_property
    def token(self) -> str:
        content = ascii(self.array.tolist()).encode() if self.dtype.hasobject else self.array.tobytes()
        return f"{self.shape}{self.dtype!r}{hashlib.sha256(content).hexdigest()}"

    def grid(self, axis: int) -> Grid:
        return Grid(1)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        if not patterns:
            return self.array.copy()
        indices = [pattern.listed() for pattern in patterns]
        return self.array[np.ix_(*indices)]
