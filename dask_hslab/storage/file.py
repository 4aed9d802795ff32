"""What the readers need of a file, wherever it lies."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import FileChangedError, NotHDF5Error, about_file
from ..hints import Settings
from ..selection.patterns import Indices

# Byte ranges are asked for in a table of four columns. These two are the range; the others are the caller's.
ADDRESS, SIZE = 1, 2

# Takes rows of such a table, and the file descriptor or the bytes that their addresses refer to.
Consumer: TypeAlias = Callable[[Indices, int | bytes | NDArray[np.uint8]], None]
# Tells whether a change to a file comes from a writer in this process. Only a format's library knows.
WriterProbe: TypeAlias = Callable[["File", str, Settings], bool]

_OTHER_FORMATS = {
    b"CDF": 'a netCDF-3 file, which HDF5 cannot open; give its path, with no driver and no reader="h5py"',
    b"MATLAB 5": "a MAT file from before version 7.3, not HDF5; use scipy.io.loadmat, or save with -v7.3",
    b"\x0e\x03\x13\x01": "an HDF4 file, not HDF5; use pyhdf, or convert it with h4toh5",
    b"GRIB": 'a GRIB file, not HDF5; open it with xarray\'s engine="cfgrib"',
    b"\x1f\x8b": "a gzip archive, not HDF5; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer, not HDF5; fetch the file with `git lfs pull`",
}
_SIGNATURE_LENGTH = max(map(len, _OTHER_FORMATS))


class DatasetAccess(NamedTuple):
    """How a user opened a dataset, as far as that decides which other files are read, in HDF5's words."""

    virtual_prefix: bytes = b""
    efile_prefix: bytes = b""
    virtual_view: int = 1  # up to the last element that any source has
    virtual_printf_gap: int = 0


class File(ABC):
    """One version of a file. It holds nothing open; `name` arguments serve only the error messages."""

    __slots__ = ()
    path: str  # fit to show: it has no credentials
    token: str  # changes when the file does
    size: int
    remote = False
    is_on_disk = False  # by a path at which another program may be writing it
    access: DatasetAccess | None = None  # if it stands for one dataset that the user has open
    page_size = 8 * 2**10  # metadata is read in pieces of this size

    @property
    def may_change(self) -> bool:
        """Whether it is open for writing, so that `token` does not vouch for its contents."""
        return False

    @property
    @abstractmethod
    def fallback_reason(self) -> str | None:
        """Why the bytes of the file cannot be read directly, if so."""

    @abstractmethod
    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        """Return the version to read now, or raise if the file has changed when it must not."""

    @abstractmethod
    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        """Give `consume` the bytes of every row, then check that the file is unchanged."""

    @abstractmethod
    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        """Return the file that this one refers to by `reference`, searching as HDF5 does."""

    def read_range(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        """Return the bytes in a range, or those of them that the file has. It is meant for metadata."""
        parts, length = [], min(stop, self.size) - start

        def keep(rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
            for at in rows[:, ADDRESS].tolist():
                if isinstance(origin, int):
                    parts.append(os.pread(origin, length, at))
                else:
                    parts.append(bytes(origin[at : at + length]))

        if length > 0:
            self.fetch(np.array([[0, start, length, 0]]), keep, name, settings)
        return b"".join(parts)

    def page_reader(self, name: str, settings: Settings) -> Callable[[int, int], bytes]:
        """Return the function with which a parser reads a range. It is used `in_rounds`."""
        return lambda start, stop: self.read_range(start, stop, name, settings)

    def is_at_hand(self, settings: Settings) -> bool:
        """Tell whether reading more of the metadata takes no more requests."""
        return True

    def with_access(self, access: DatasetAccess | None) -> File:
        """Return the file as it stands for a dataset that was opened so. Only an open dataset can tell."""
        return self

    def head(self, length: int, name: str, settings: Settings) -> bytes:
        """Return the first bytes, or all that there are."""
        return self.read_range(0, length, name, settings)

    def opening(self) -> AbstractContextManager[None]:
        """Mark the reads that belong to opening the file, such as those of coordinates.

        The version was seen a moment ago, so they may use bytes that were kept, without a new check.
        """
        return nullcontext()

    def confirm(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> None:
        """Raise as a read would if the file has changed, without reading it."""
        self.current(name, settings, written_here)

    def changed(self, name: str, what: str = "the file") -> FileChangedError:
        return FileChangedError(
            f"{about_file(self.path, name)}: {what} has changed since the array was made; open it again. "
            "Workers with their own copies need the hint check_unchanged=False"
        )

    def not_hdf5(self, name: str, settings: Settings) -> NotHDF5Error:
        """Return the error for a file in no format that is read here. It names the format if it can."""
        head = self.head(_SIGNATURE_LENGTH, name, settings)
        kinds = (kind for signature, kind in _OTHER_FORMATS.items() if head.startswith(signature))
        kind = next(kinds, "not an HDF5 or netCDF-4 file" if head else "an empty file, not HDF5")
        return NotHDF5Error(f"{about_file(self.path, name)}: this is {kind}")
