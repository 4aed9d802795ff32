"""`dask-hslab check`."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import NDArray

from ..cf.options import ValueOptions
from ..errors import HslabError, message_of, where
from ..hints import Settings, resolve_hints
from ..locating import locate_one
from ..parsers.libhdf5.oracle import OracleError, dataset_shape, differing, is_hdf5, link_names, read_box
from ..read.joining import make_view
from ..read.view import View
from ..storage.expanding import expand
from ..storage.urls import is_url

# The outcomes for a dataset.
_DIRECT = "direct"
_THROUGH_H5PY = "through h5py"
_DIFFERENT = "different"
_SKIPPED = "skipped"


def check(paths: Iterable[str], limit: int, hints: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each finding, then a summary. Raise if anything differs, or nothing was compared."""
    checker = _Checker(limit, resolve_hints(hints))
    for path in hdf5_files(paths):
        yield from checker.check_file(path)
    tally = checker.tally
    for reason, count in checker.reasons.most_common():
        yield f"{count} through h5py, because {reason}"
    compared = tally[_DIRECT] + tally[_THROUGH_H5PY] + tally[_DIFFERENT]
    counts = ", ".join(f"{tally[outcome]} {outcome}" for outcome in (_DIRECT, _THROUGH_H5PY, _DIFFERENT))
    if tally[_SKIPPED]:
        counts += f"; {tally[_SKIPPED]} skipped"
    yield f"{compared} datasets: {counts}"
    if tally[_DIFFERENT]:
        raise HslabError(f"{tally[_DIFFERENT]} of {compared} datasets do not read as they do in h5py")
    if not compared:
        raise HslabError("there was no dataset to compare")


def hdf5_files(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Return the files that are named, and the HDF5 files in and below the folders."""
    files: list[str] = []
    for path in map(os.fsdecode, paths):
        if is_url(path):
            raise ValueError("check compares local files, since h5py reads no URL")
        if os.path.isdir(path):
            files += _hdf5_files_below(path)
        else:
            files += [file.path for file in expand([path], "/", Settings(), {})]
    return files


def _hdf5_files_below(folder: str) -> Iterator[str]:
    for path in sorted(Path(folder).rglob("*")):
        # A file that may not be read is kept, so that it is reported.
        if path.is_file() and (not os.access(path, os.R_OK) or is_hdf5(str(path))):
            yield str(path)


class _Checker:
    """Compares datasets with h5py's, and counts the outcomes and the reasons for reading through h5py."""

    def __init__(self, limit: int, settings: Settings) -> None:
        self._limit = limit
        self._settings = settings
        self.tally: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()

    def check_file(self, path: str) -> Iterator[str]:
        try:
            names = link_names(path)
        except OracleError as error:
            yield self._count(_SKIPPED, f"{path!r}: h5py cannot open it: {message_of(error)}")
            return
        for name in names:
            subject = where(path, name)
            try:
                yield from self._check_dataset(path, name)
            except OracleError as error:
                yield self._count(_SKIPPED, f"{subject}: h5py cannot read it: {message_of(error)}")
            except Exception as error:  # whatever goes wrong where h5py reads is what this command looks for
                cause = message_of(error).removeprefix(f"{subject}: ")
                yield self._count(_DIFFERENT, f"{subject}: {cause}")

    def _count(self, outcome: str, finding: str) -> str:
        self.tally[outcome] += 1
        return f"{outcome}: {finding}"

    def _check_dataset(self, path: str, name: str) -> Iterator[str]:
        shape = dataset_shape(path, name)
        if shape is None:
            return
        # h5py goes first, since an error of ours is no difference where it fails too.
        read_box(path, name, tuple(slice(0, min(size, 1)) for size in shape))
        dataset = locate_one(path, name, self._settings, None, missing_sources="fill").variable()
        view = make_view(dataset, ValueOptions(), self._settings)
        if view.shape != shape:
            raise ValueError(f"its shape is {view.shape}, and in h5py {shape}")
        most_elements = self._limit // max(view.dtype.itemsize, 1)
        part = view.index(_corner(shape, most_elements))
        for box in _boxes(part):
            _compare(view.index(box), read_box(path, name, box), [along.start for along in box])
        if part.shape != shape:
            yield (
                f"in part: {where(path, name)}: only the first {part.shape} of {shape} were compared, "
                f"as --limit is {format_bytes(self._limit)}"
            )
        if reason := view.reason_for_h5py():
            self.reasons[reason] += 1
            self.tally[_THROUGH_H5PY] += 1
        else:
            self.tally[_DIRECT] += 1


def _corner(shape: tuple[int, ...], room: int) -> tuple[slice, ...]:
    """Select the first elements, at least one and otherwise no more than `room`."""
    if 0 in shape:
        return (slice(None),) * len(shape)
    key = []
    for size in reversed(shape):
        key.append(slice(max(room, 1)))
        room //= size
    return tuple(reversed(key))


def _boxes(view: View) -> Iterator[tuple[slice, ...]]:
    """Yield the index of each block of a view."""
    slices_by_axis = []
    for sizes in view.blocks("auto"):
        borders = itertools.accumulate(sizes, initial=0)
        slices_by_axis.append([slice(start, stop) for start, stop in itertools.pairwise(borders)])
    return itertools.product(*slices_by_axis)


def _compare(block: View, expected: NDArray[Any], corner: list[int]) -> None:
    """Compare a block whole, and then in steps, which takes other ways through the kernel."""
    if block.dtype != expected.dtype:
        raise ValueError(f"its type is {block.dtype}, and in h5py {expected.dtype}")
    steps = [slice(None, None, -2) if axis % 2 else slice(1, None, 3) for axis in range(expected.ndim)]
    whole = [slice(None)] * expected.ndim
    for key in whole, steps:
        ours = block.index(tuple(key)).read()
        theirs = expected[(*key, ...)]
        marks = differing(ours, theirs)
        if marks.any():
            at = np.unravel_index(marks.argmax(), marks.shape)
            along = zip(corner, expected.shape, key, at, strict=True)
            index = tuple(range(start, start + size)[part][place] for start, size, part, place in along)
            raise ValueError(f"the element at {index} is {ours[at]!s:.80}, and in h5py {theirs[at]!s:.80}")
