"""The boxes that files fill along the joined dimensions, and whether they overlap or leave holes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..cf.refusals import ConflictError, UnalignedError, WayOut
from .labels import as_given

Box: TypeAlias = tuple[tuple[int, int], ...]  # a start and a length along each of some dimensions


class Places:
    """Where the files that have a variable lie along its joined dimensions, which have these `sizes`."""

    def __init__(self, boxes: Mapping[int, Box], sizes: Sequence[int]) -> None:
        self.files: dict[Box, list[int]] = {}  # all that fill each box, of which the first is shown
        for number, box in boxes.items():
            if not _is_empty(box):
                self.files.setdefault(box, []).append(number)
        self.shown = {numbers[0]: box for box, numbers in self.files.items()}
        self.repeats = {first: others for first, *others in self.files.values() if others}
        self.overlap = find_overlap(self.shown)
        spans = np.array(list(self.files), np.int64).reshape(len(self.files), len(sizes), 2)
        self.starts, self.lengths = spans[:, :, 0], spans[:, :, 1]
        self.has_gaps = self._count_filled(sizes) < math.prod(sizes)

    def _count_filled(self, sizes: Sequence[int]) -> int:
        if not self.overlap:
            return int(self.lengths.prod(axis=1).sum())
        filled = np.zeros(sizes, bool)
        for box in self.files:
            filled[tuple(slice(start, start + length) for start, length in box)] = True
        return int(filled.sum())


def _is_empty(box: Box) -> bool:
    return not all(length for _, length in box)


def _cells(boxes: Mapping[int, Box]) -> dict[int, list[range]]:
    """Number the borders along each dimension, so that a box is a few cells however long it is."""
    filled = {number: box for number, box in boxes.items() if not _is_empty(box)}
    cells: dict[int, list[range]] = {number: [] for number in filled}
    for spans in zip(*filled.values(), strict=True):
        borders = sorted({end for start, length in spans for end in (start, start + length)})
        rank = {border: place for place, border in enumerate(borders)}
        for number, (start, length) in zip(filled, spans, strict=True):
            cells[number].append(range(rank[start], rank[start + length]))
    return cells


def find_overlap(boxes: Mapping[int, Box]) -> tuple[int, int] | None:
    """Return the numbers of two files whose boxes overlap, the later one first."""
    owners: dict[tuple[int, ...], int] = {}
    for number, spans in _cells(boxes).items():
        for cell in itertools.product(*spans):
            other = owners.setdefault(cell, number)
            if other != number:
                return number, other
    return None


def overlap_error(path: str, other_path: str, names: Sequence[str]) -> ConflictError:
    fact = f"{path!r}: some of what it holds along {_listed(names)} is also in {other_path!r}"
    return ConflictError(fact, WayOut("leave one out", {}), as_given(names[0]))


def check_cover(boxes: Mapping[int, Box], paths: Sequence[str], names: Sequence[str]) -> None:
    """Raise unless the boxes fill all combinations of what they span."""
    cells = _cells(boxes)
    if len(names) < 2 or not cells:
        return
    spanned = [len(set().union(*spans)) for spans in zip(*cells.values(), strict=True)]
    if sum(math.prod(map(len, spans)) for spans in cells.values()) >= math.prod(spanned):
        return
    first = next(iter(cells))
    odd = max(reversed(cells), key=lambda number: sum(map(tuple.__ne__, boxes[number], boxes[first])))
    raise UnalignedError(
        f"{paths[odd]!r}: its values differ from those of {paths[first]!r} in {_listed(names)}, but the "
        "files do not cover all combinations of those",
        WayOut("add the missing files", {}),
        WayOut("leave the holes as missing values", {"join": "outer"}),
    )


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(repr, names))
