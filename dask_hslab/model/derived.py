"""Sources whose elements are not simply stored: they are worked out from others, or held in memory."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..indexing.blocks import Grid
from ..indexing.patterns import Pattern
from .dataset import StoredDataset


class Derived(ABC):
    """A source that reads itself. `leaves` are the datasets behind it, as if they had its type."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: NDArray[Any] | None = None  # what unwritten elements hold
    leaves: tuple[StoredDataset, ...] = ()
    virtual = None

    @property
    @abstractmethod
    def token(self) -> str: ...

    @abstractmethod
    def grid(self, axis: int) -> Grid: ...

    @abstractmethod
    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        """Return a new array of the elements at `patterns`."""


class Values(Derived):
    """Elements that are in memory, such as the coordinates of an archive."""

    def __init__(self, array: NDArray[Any], fill: NDArray[Any] | None = None) -> None:
        self.array, self.shape, self.dtype, self.fill = array, array.shape, array.dtype, fill

    @cached_property
    def token(self) -> str:
        content = ascii(self.array.tolist()).encode() if self.dtype.hasobject else self.array.tobytes()
        return f"{self.shape}{self.dtype!r}{hashlib.sha256(content).hexdigest()}"

    def grid(self, axis: int) -> Grid:
        return Grid(1)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        return self.array[np.ix_(*(each.listed() for each in patterns))] if patterns else self.array.copy()
