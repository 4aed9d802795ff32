"""A source with a selection and a conversion: what every front end plans and reads."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..hints import Settings
from ..indexing.axis import Axis
from ..indexing.blocks import SMALLEST_SHARE, Budget, Grid, Sizes, auto_sizes, read_request
from ..indexing.destination import Destination, view_key
from ..indexing.selection import Selection
from ..model.mosaic import Source
from .sources import read, read_into, reason_for_h5py
from .threads import POOL, core_count

_OBJECT_SIZE = 128  # a guess at the bytes behind an element of an object array


@dataclass(frozen=True, slots=True, eq=False)
class View:
    source: Source
    selection: Selection
    conversion: Conversion
    settings: Settings
    subject: str  # names the dataset and its files, for people

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.conversion.dtype

    @property
    def token(self) -> str:
        """A digest of everything that decides the values, and of how they are read."""
        text = f"{self.source.token!a}{self.selection}{self.conversion.token!a}{self.settings!a}"
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def index(self, key: Any) -> View:
        try:
            return replace(self, selection=self.selection.index(key))
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"{self.subject}: {error}") from None

    def transpose(self, order: Any = None) -> View:
        try:
            return replace(self, selection=self.selection.transpose(order))
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def reason_for_h5py(self) -> str | None:
        """Return why h5py reads some of the source, or None if the kernel reads it all."""
        reasons = (reason_for_h5py(leaf, self.source.dtype, self.settings) for leaf in self.source.leaves)
        return next(filter(None, reasons), None)

    def blocks(self, chunks: Any) -> tuple[Sizes, ...]:
        """Return the block sizes along each shown axis, for any `chunks` that dask accepts."""
        try:
            fixed, limit = read_request(chunks, self.selection)
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None
        if len(fixed) < len(self.selection.shown):
            fixed = dict(enumerate(self._auto_sizes(self.selection.axes, fixed, limit)))
        return tuple(fixed[stored] for stored in self.selection.shown)

    def _auto_sizes(self, axes: tuple[Axis, ...], fixed: dict[int, Sizes], limit: int | None) -> list[Sizes]:
        itemsize = max(_OBJECT_SIZE if d.hasobject else d.itemsize for d in (self.dtype, self.source.dtype))
        filtered = any(leaf.filters for leaf in self.source.leaves)
        budget = Budget(limit or self.settings.block_size, core_count(), itemsize, filtered)
        grids = [self.source.grid(axis) if size else Grid(1) for axis, size in enumerate(self.source.shape)]
        return auto_sizes(axes, grids, budget, fixed)

    def read_block(self) -> NDArray[Any]:
        """Read in this thread alone."""
        patterns = self.selection.patterns
        return self._present(*self.conversion.apply(read(self.source, patterns, self.settings), patterns))

    def read(self) -> NDArray[Any]:
        """Read into one array, on all cores."""
        patterns = self.selection.patterns
        whole = Destination(patterns, np.empty([pattern.length for pattern in patterns], self.dtype))
        mask = np.zeros(whole.out.shape, bool) if self.conversion.mask is True else None
        in_place = self.conversion.keeps(self.source.dtype)

        def fill(spans: tuple[tuple[int, int], ...]) -> None:
            destination = whole.cut(spans)
            if in_place:
                read_into(self.source, destination, self.settings)
                return
            destination.out[...], missing = self.conversion.apply(
                read(self.source, destination.patterns, self.settings), destination.patterns
            )
            if mask is not None and missing is not None:
                mask[view_key(itertools.starmap(slice, spans))] = missing

        with POOL.reserve() as helpers:
            POOL.run(fill, list(self._shares()), helpers)
        return self._present(whole.out, mask)

    def _shares(self) -> Iterator[tuple[tuple[int, int], ...]]:
        patterns = self.selection.patterns
        spanned = math.prod(pattern.last + 1 - pattern.first for pattern in patterns)
        if spanned * self.source.dtype.itemsize <= SMALLEST_SHARE:
            sizes: list[Sizes] = [(pattern.length,) for pattern in patterns]
        else:
            sizes = self._auto_sizes(tuple(map(Axis, patterns)), {}, None)
        return itertools.product(*(itertools.pairwise((0, *itertools.accumulate(along))) for along in sizes))

    def _present(self, values: NDArray[Any], mask: NDArray[np.bool] | None) -> NDArray[Any]:
        values = self.selection.arrange(values)
        if self.conversion.mask is not True:
            return values
        return self.conversion.masked_array(values, None if mask is None else self.selection.arrange(mask))
