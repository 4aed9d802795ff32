"""HDF5's external storage: the bytes of one dataset, in stretches of raw files."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import NamedTuple

from ..hints import Settings
from ..selection.patterns import Indices
from .file import ADDRESS, SIZE, Consumer, File, WriterProbe
from .local import system_error


class RawStretch(NamedTuple):
    """`file` is None if nothing is at `path`: the last files need not exist before they are written to."""

    path: str
    file: File | None
    offset: int
    size: int


class RawFiles(File):
    """The stretches one after another, as if they were a file. `holder` is the HDF5 file that lists them."""

    fallback_reason = None

    def __init__(self, holder: File, stretches: Sequence[RawStretch]) -> None:
        self._holder, self._stretches = holder, stretches
        self.path, self.token = holder.path, holder.token
        self.size = sum(stretch.size for stretch in stretches)

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        return self

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        return self._holder.find(reference, prefixes, name, settings)

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        for row in rows:
            start = int(row[ADDRESS])
            alone = row[None].copy()
            alone[0, ADDRESS] = 0
            consume(alone, self.read_range(start, start + int(row[SIZE]), name, settings))

    def read_range(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        parts = []
        for path, file, offset, size in self._stretches:
            low, high = max(start, 0), min(stop, size)
            if low < high:
                if file is None:
                    raise system_error(errno.ENOENT, path, name)
                # What lies past the end of a raw file was never written, and is zero as in HDF5.
                data = file.read_range(offset + low, offset + high, name, settings)
                parts.append(data.ljust(high - low, b"\0"))
            start -= size
            stop -= size
        return b"".join(parts)
