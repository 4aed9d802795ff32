"""A source with a selection and a conversion: what every front end plans and reads."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..cf.encoding import Encoding
from ..errors import message_of
from ..hints import Settings
from ..kernel.filters import filter_fallback_reason
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Mosaic, Source
from ..selection.axis import Axis, from_indices
from ..selection.blocks import SMALLEST_SHARE, Budget, Grid, Sizes, auto_sizes, read_request, spans_of
from ..selection.destination import Destination, view_key
from ..selection.patterns import Pattern, Runs
from ..selection.selection import Selection
from ..storage.threads import fan_out
from .claims import Claim
from .datasets import reason_for_h5py
from .fields import Fields, names_fields, with_fields
from .points import Points, group_by_chunk
from .sources import read, read_into
from .threads import CORES, core_count

OBJECT_SIZE = 128  # a guess at the bytes behind an element of an object array
_TINY = 32 * 2**10  # reading a dataset of so few bytes is mostly Python, which a second thread only slows


def _is_tiny(stored: StoredDataset) -> bool:
    return math.prod(stored.shape) * stored.stored_itemsize <= _TINY


def _size_in_memory(dtype: np.dtype[Any]) -> int:
    return OBJECT_SIZE if dtype.hasobject else dtype.itemsize


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class View:
    """It is immutable and holds nothing open. Indexing and transposing give another, and read nothing."""

    source: Source
    selection: Selection
    conversion: Conversion
    settings: Settings
    subject: str  # names the dataset and its files, for people
    claim: Claim | None = None  # on the source's files; views of the same files pass it on

    def __post_init__(self) -> None:
        if self.claim is None:
            object.__setattr__(self, "claim", Claim(self.source))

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
        """Select on each axis independently. A name, or a list of names, selects fields of records."""
        try:
            if names_fields(key):
                return self._fields(key)
            selection = self.selection.index(key)
            return View(self.source, selection, self.conversion, self.settings, self.subject, self.claim)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise type(error)(f"{self.subject}: {message_of(error)}") from None

    def _fields(self, names: str | Sequence[str]) -> View:
        fields = with_fields(self.source, names)
        is_masked = any(encoding.placeholders for encoding in self.conversion.encodings)
        if is_masked or self.dtype != self.source.dtype:
            raise ValueError(f"these records are masked or cast whole; use from_hdf(..., select={names!r})")
        selection = self.selection.with_axes(fields.shape[len(self.source.shape) :])
        unchanged = Conversion(fields.dtype, self.conversion.mask, Encoding(fields.dtype))
        return View(fields, selection, unchanged, self.settings, self.subject, self.claim)

    def points(self, key: Any) -> View:
        """Select as dask's `vindex` does: the arrays in `key` name points, whose axes come first."""
        try:
            rest, axes, coordinates = self.selection.points(key)
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"{self.subject}: {error}") from None
        leading = [Axis(Runs(0, length)) for length in coordinates.shape[1:]]
        if coordinates.ndim == 2 and coordinates.size:
            # Sorted, so that the points of one chunk stay together when they are shared out.
            order, _ = group_by_chunk(self.source, axes, coordinates)
            coordinates = coordinates[:, order]
            leading = [from_indices(order.argsort())]
        points = Points(self.source, axes, coordinates)
        selection = rest.replacing(axes, leading)
        return View(points, selection, self.conversion, self.settings, self.subject, self.claim)

    def transpose(self, order: Iterable[int] | None = None) -> View:
        try:
            return replace(self, selection=self.selection.transpose(order))
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def reason_for_h5py(self) -> str | None:
        """Return why h5py reads some of the source, or None if the kernel reads it all."""
        for leaf in self.source.leaves:
            if reason := reason_for_h5py(leaf, self.source.dtype, self.settings):
                return reason
        return None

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
        grids = [self.source.grid(axis) if size else Grid(1) for axis, size in enumerate(self.source.shape)]
        return auto_sizes(axes, grids, self.budget(limit), fixed)

    def budget(self, limit: int | None) -> Budget:
        """Return what a block should cost. A `limit` in bytes is strict, and the hint is not."""
        filtered = any(leaf.filters for leaf in self.source.leaves)
        return Budget(
            block_size=limit or self.settings.block_size,
            cores=core_count(),
            itemsize=self.element_cost(),
            whole_chunks=filtered,
            leeway=1 if limit else 2,
        )

    def element_cost(self) -> int:
        """Return the bytes that are held or decoded for one element, whichever are more."""
        source = self.source
        cost = max(_size_in_memory(self.dtype), _size_in_memory(source.dtype))
        if isinstance(source, Points):
            return cost * source.decoded_per_point()
        if isinstance(source, Fields) and source.shape == source.source.shape:
            return max(cost, source.source.dtype.itemsize)
        return cost

    def read_block(self) -> NDArray[Any]:
        """Read in this thread alone."""
        patterns = self.selection.patterns
        if self.conversion.mask is True or self.conversion.decoder:
            return self.present(*self._read_and_convert(patterns))
        out = np.empty([pattern.length for pattern in patterns], self.dtype)
        self.fill(Destination(patterns, out))
        return self.present(out, None)

    def read(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Read into one array, on the cores that other reads leave idle. `out` is like the result."""
        patterns = self.selection.patterns
        values = None
        if out is not None:
            values = self.selection.as_fetched(np.asarray(out))
        if values is None:
            values = np.empty([pattern.length for pattern in patterns], self.dtype)
        whole = Destination(patterns, values)
        mask = self._fill_together(whole) if self._is_worth_sharing(patterns) else self.fill(whole)
        result = self.present(values, mask)
        if out is None:
            return result
        if np.ma.isMaskedArray(out) or not np.may_share_memory(out, values):
            out[...] = result
        return out

    def fill(self, destination: Destination) -> NDArray[np.bool] | None:
        """Write the converted elements of a destination, and return their mask, if any."""
        source = self.source
        conversion = self.conversion
        if conversion.keeps(source.dtype):
            read_into(source, destination, self.settings)
            return None
        if destination.patterns and (unpacker := conversion.unpacker(source.dtype)):
            read_into(source, destination, self.settings, unpacker)
            if not conversion.may_have_overflowed(source.dtype, destination.out):
                return None
        patterns, out = destination
        stored = out if source.dtype == out.dtype else np.empty(out.shape, source.dtype)
        read_into(source, Destination(patterns, stored), self.settings)
        out[...], mask = conversion.apply(stored)
        return mask

    def _is_worth_sharing(self, patterns: Sequence[Pattern]) -> bool:
        """Tell whether other threads may speed up a read."""
        source = self.source
        if not isinstance(source, StoredDataset):
            return True
        spanned = source.dtype.itemsize
        for pattern in patterns:
            spanned *= pattern.last + 1 - pattern.first
        if spanned <= SMALLEST_SHARE:
            return False
        if source.file.remote or not self.conversion.keeps(source.dtype):
            return True
        # HDF5 applies filters on one core, so shares would gain nothing, and each would open the file.
        return filter_fallback_reason(source.filters) is None

    def _read_and_convert(self, patterns: Sequence[Pattern]) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
        return self.conversion.apply(read(self.source, patterns, self.settings))

    def _fill_together(self, whole: Destination) -> NDArray[np.bool] | None:
        """Like `fill`, in shares that other threads help with."""
        with CORES.reserve() as helpers:
            if isinstance(self.source, Mosaic) and all(map(_is_tiny, self.source.leaves)):
                helpers = 0
            if not helpers and whole.out.nbytes <= self.settings.block_size:
                return self.fill(whole)
            mask = np.zeros(whole.out.shape, bool) if self.conversion.mask is True else None

            def fill(spans: tuple[tuple[int, int], ...]) -> None:
                missing = self.fill(whole.cut(spans))
                if mask is not None and missing is not None:
                    mask[view_key(itertools.starmap(slice, spans))] = missing

            sizes = self._auto_sizes(tuple(map(Axis, whole.patterns)), {}, self.settings.block_size)
            shares = itertools.product(*map(spans_of, sizes))
            fan_out(fill, shares, helpers + 1, helpers)
        return mask

    def present(self, values: NDArray[Any], mask: NDArray[np.bool] | None) -> NDArray[Any]:
        """Turn the converted elements at the selection's patterns into the result."""
        values = self.selection.arrange(values)
        if self.conversion.mask is not True:
            return values
        if mask is not None:
            mask = self.selection.arrange(mask)
        return self.conversion.masked_array(values, mask)
