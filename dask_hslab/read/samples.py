"""Reading a view one index of its first axis at a time, as a loop over samples does.

Planning such a read costs several times as much as decoding it. But neighbours along an axis differ only in
the chunks that hold them, so one plan serves them all.
"""

from __future__ import annotations

import contextlib
import math
import threading
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import HslabError
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import StoredDataset
from ..manifest.versions import current
from ..selection.axis import checked_index
from ..selection.blocks import SMALLEST_SHARE
from ..selection.destination import Destination
from ..selection.patterns import Runs
from ..storage.cache import CACHE
from ..storage.local import LocalFile
from .direct import make_decoder
from .view import View

# The bytes of a sample and its neighbours in the same chunks. Unfiltered neighbours are not nearly free.
_MOST_KEPT, _MOST_KEPT_UNFILTERED = 4 * 2**20, 32 * 2**10
_WORKING_MEMORY = 2**19  # of the kernel and a codec, beside three chunks


class Samples:
    """The first axis of a view. Each thread has its own reader, which counts towards the cache's limit."""

    def __init__(self, view: View) -> None:
        self.view, self._stored_axis = view, view.selection.shown[0]
        self._axis = view.selection.axes[self._stored_axis]
        self._length, self._repeated = self._axis.length, False

    def __getitem__(self, position: int) -> Sample:
        try:
            return Sample(self, checked_index(position, self._length, 0))
        except IndexError as error:
            raise IndexError(f"{self.view.subject}: {error}") from None

    def read(self, position: int) -> NDArray[Any] | None:
        """Return a sample, or None if it takes a plan of its own, which also explains any failure."""
        repeated, self._repeated = self._repeated, True
        if not repeated or self._token is None:
            return None
        key = "samples", self._token, threading.get_ident()
        reader: _Reader | None = CACHE.get(key)
        if reader is None:
            if (reader := self._make_reader()) is None:
                return None
            CACHE.put(key, reader, reader.size, self.view.settings.index_cache_size)
        try:
            return reader.read(self._axis.index_at(position))
        except (HslabError, OSError):
            return None

    @cached_property
    def _token(self) -> str | None:
        """The view's token, or None if its samples cannot share a plan."""
        view, stored, axis = self.view, self.view.source, self._stored_axis
        if not isinstance(stored, StoredDataset) or not isinstance(stored.file, LocalFile):
            return None
        if stored.heap or view.conversion.decoder or view.reason_for_h5py() or 0 in view.shape:
            return None
        if not stored.chunks and (axis != 0 or stored.address is None):
            return None
        others = [pattern for number, pattern in enumerate(view.selection.patterns) if number != axis]
        if math.prod(each.last + 1 - each.first for each in others) * stored.dtype.itemsize > SMALLEST_SHARE:
            return None  # better shared out among the cores
        together = stored.chunks[axis] if stored.chunks else 1
        kept = together * math.prod(each.length for each in others) * stored.dtype.itemsize
        if together > 1 and kept > (_MOST_KEPT if stored.filters else _MOST_KEPT_UNFILTERED):
            return None
        return view.token

    def _make_reader(self) -> _Reader | None:
        stored = self.view.source
        assert isinstance(stored, StoredDataset)
        with contextlib.suppress(HslabError, OSError):
            if current(stored, self.view.settings) is stored:
                index = stored.tree.chunk_index(stored, 1) if stored.chunks else None
                if index or not stored.chunks:
                    return _Reader(self.view.index(0), stored, self._stored_axis, index)
        return None


class Sample:
    """One of `Samples`. Its view is made only on demand, since that costs about as much as reading it."""

    __slots__ = ("_position", "_samples")

    def __init__(self, samples: Samples, position: int) -> None:
        self._samples, self._position = samples, position

    @property
    def view(self) -> View:
        return self._samples.view.index(self._position)

    def read(self, out: NDArray[Any] | None) -> NDArray[Any]:
        values = self._samples.read(self._position)
        if values is None:
            return self.view.read(out)
        if out is None:
            return values
        out[...] = values
        return out


class _Reader:
    """Decodes the samples that share chunks together, and keeps them until another is asked for.

    `example` is the view of any one sample. `index` is None for contiguous data.
    """

    def __init__(self, example: View, stored: StoredDataset, axis: int, index: ChunkIndex | None) -> None:
        self._example, self._stored, self._axis, self._index = example, stored, axis, index
        self._converts = not example.conversion.keeps(stored.dtype)
        chunk_shape = stored.chunks or (1, *stored.shape[1:])
        self._together = chunk_shape[axis]
        patterns = list(example.selection.patterns)
        patterns[axis] = Runs(0, self._together)
        # Zeros, since a read does not write the gaps in records.
        self._kept = np.zeros([pattern.length for pattern in patterns], stored.dtype)
        self._kept_number = -1
        self._before = (slice(None),) * axis
        self._decoder = make_decoder(stored, chunk_shape, Destination(patterns, self._kept), example.settings)
        self.size = self._kept.nbytes + _WORKING_MEMORY
        if index:
            self.size += 3 * self._decoder.chunk_bytes + index.rows.nbytes + index.numbers.nbytes

    def read(self, index: int) -> NDArray[Any] | None:
        """Return the sample at a stored index, or None if only HDF5 can decide it."""
        number, within = divmod(index, self._together)
        if number == self._kept_number:
            assert isinstance(self._stored.file, LocalFile)
            self._stored.file.check_stamps(self._stored.name)
        elif not self._decode(number):
            return None
        values, mask = self._kept[(*self._before, slice(within, within + 1))].copy(), None
        if self._converts:
            values, mask = self._example.conversion.apply(values, ())
        return self._example.present(values, mask)

    def _decode(self, number: int) -> bool:
        stored, decoder = self._stored, self._decoder
        self._kept_number = -1
        decoder.undecided.clear()
        if self._index:
            decoder.chunks[:, self._axis] = number
            decoder.fetch(self._index.look_up(decoder.chunks))
        else:
            assert stored.address is not None
            address = stored.address + number * (stored.record_stride or decoder.chunk_bytes)
            decoder.fetch(np.array([[0, address, decoder.chunk_bytes, 0]]))
        if not decoder.undecided:
            self._kept_number = number
        return not decoder.undecided
