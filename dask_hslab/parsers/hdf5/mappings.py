"""The mappings of a virtual dataset, as its object in the global heap lists them (section III.F)."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...manifest.mosaic import everything
from ...manifest.types import decode
from ...selection.patterns import Pattern, Runs, runs
from ...selection.regions import Product, Region, from_boxes
from ._image import Cursor, Damage
from .reader import Place

ENDLESS = 2**61  # the length given to an unlimited selection; above that of any axis

_STRUCTURE = "list of virtual mappings"
_NONE, _HYPERSLABS, _ALL = 0, 2, 3  # the kinds of selection
_SHARES_FILE, _SHARES_NAME, _IS_OWN_FILE = 1, 2, 4
_MOST_AXES = 32
_MOST_LISTED = 2**27  # indices that are listed to find the pattern in an irregular selection


class VirtualMapping(NamedTuple):
    file: str
    name: str
    target: Region
    selection: Region | None  # None for all of the source


class _StoredSelection(NamedTuple):
    """Start, stride, count and block along each axis, or else the first and last corners of boxes."""

    kind: int
    regular: list[tuple[int, int, int | None, int | None]] | None = None
    boxes: np.ndarray[tuple[int, ...], np.dtype[np.int64]] | None = None


def read_mappings(place: Place, element_shape: tuple[int, ...]) -> list[VirtualMapping]:
    """Each region also has the axes of an element that is an array."""
    shape, element = place.header.shape or (), everything(element_shape)
    mappings = []
    for file, name, source, target in _entries(place):
        if target.kind == _NONE:
            continue
        region = _region(target, element) or Product(everything(shape) + element)
        _check_target(region, shape + element_shape)
        mappings.append(VirtualMapping(os.fsdecode(file), decode(name), region, _region(source, element)))
    return mappings


def _check_target(target: Region, shape: tuple[int, ...]) -> None:
    if len(target.patterns) != len(shape):
        raise Damage(f"the {_STRUCTURE} is damaged: a mapping has another rank than its dataset")
    if sum(pattern.length == ENDLESS for pattern in target.patterns) > 1:
        raise Damage(f"the {_STRUCTURE} is damaged: a mapping is unlimited along two axes")


def _entries(place: Place) -> Iterator[tuple[bytes, bytes, _StoredSelection, _StoredSelection]]:
    listed, image = place.header.mappings, place.reader.image
    if not isinstance(listed, bytes):  # libhdf5 has listed them
        for file, name, *selections in listed:
            source, target = (_read_selection(Cursor(stored, _STRUCTURE, 8, 8)) for stored in selections)
            yield file, name, source, target
        return
    if not listed or image is None:
        return
    cursor = Cursor(listed, _STRUCTURE, image.address_size, image.length_size).verified()
    version = cursor.number(1)
    if version > 1:
        raise cursor.damage("it has an unknown version")
    files: list[bytes] = []
    names: list[bytes] = []
    for _ in range(cursor.length()):
        flags = cursor.number(1) if version else 0
        files.append(b"." if flags & _IS_OWN_FILE else _text(cursor, files, bool(flags & _SHARES_FILE)))
        names.append(_text(cursor, names, bool(flags & _SHARES_NAME)))
        source = _read_selection(cursor)
        yield files[-1], names[-1], source, _read_selection(cursor)


def _text(cursor: Cursor, earlier: list[bytes], is_shared: bool) -> bytes:
    if not is_shared:
        return cursor.terminated()
    number = cursor.length()
    if number >= len(earlier):
        raise cursor.damage("a mapping takes its name from a later one")
    return earlier[number]


def _read_selection(cursor: Cursor) -> _StoredSelection:
    kind, version = cursor.number(4), cursor.number(4)
    if kind in (_NONE, _ALL):
        cursor.skip(8)
        return _StoredSelection(kind)
    if kind != _HYPERSLABS or not 1 <= version <= 3:
        raise cursor.damage("a selection in it is of an unknown kind")
    is_regular = version > 1 and cursor.number(1) & 1
    if version == 3:
        width = cursor.number(1)
    else:
        cursor.skip(8 if version == 1 else 4)
        width = 4 if version == 1 else 8
    rank = cursor.number(4)
    if width not in (2, 4, 8) or not 0 < rank <= _MOST_AXES:
        raise cursor.damage("a selection in it has an impossible rank or width")
    if is_regular:
        return _StoredSelection(kind, regular=[_read_axis(cursor, width) for _ in range(rank)])

    count = cursor.number(width)
    stored = cursor.take(min(count * 2 * rank * width, cursor.left() + 1))
    boxes = np.frombuffer(stored, f"<u{width}").reshape(count, 2, rank)
    if (boxes >= 2**60).any() or (boxes[:, 0] > boxes[:, 1]).any():
        raise cursor.damage("a selection in it has an impossible box")
    return _StoredSelection(kind, boxes=boxes.astype(np.int64)) if count else _StoredSelection(_NONE)


def _read_axis(cursor: Cursor, width: int) -> tuple[int, int, int | None, int | None]:
    unlimited = 2 ** (8 * width) - 1
    start, stride, *lengths = (cursor.number(width) for _ in range(4))
    count, block = (None if length == unlimited else length for length in lengths)
    reach = start + stride * ((count or 1) - 1) + (block or 1)
    overlaps = count != 1 and (block is None or stride < block)
    if 0 in (stride, count, block) or overlaps or max(reach, stride) >= 2**60:
        raise cursor.damage("a selection in it has an impossible hyperslab")
    return start, stride, count, block


def _region(selection: _StoredSelection, element: tuple[Pattern, ...]) -> Region | None:
    """Return None for all of a dataset."""
    if selection.regular:
        return Product((*(_pattern(*axis) for axis in selection.regular), *element))
    if selection.boxes is None:
        return None if selection.kind == _ALL else Product((Runs(0, 0), *element))
    starts, stops = selection.boxes[:, 0], selection.boxes[:, 1] + 1
    if len(starts) == 1:
        return Product((*map(runs, starts[0].tolist(), (stops - starts)[0].tolist()), *element))
    lengths = (stops - starts).astype(float)
    if max(lengths.max(axis=0)) > _MOST_LISTED or math.prod(stops.max(axis=0).tolist()) >= 2**62:
        raise Damage(
            f"the {_STRUCTURE} has an irregular selection of over {_MOST_LISTED} steps along an axis"
        )
    inner = np.tile(np.array([pattern.length for pattern in element], np.int64), (len(starts), 1))
    return from_boxes(np.hstack([starts, 0 * inner]), np.hstack([stops, inner]))


def _pattern(start: int, stride: int, count: int | None, block: int | None) -> Pattern:
    if block is None:
        return runs(start, ENDLESS)
    if count is None:
        # Not simplified, since a block may stand for one source.
        return Runs(start, ENDLESS, stride, block)
    return runs(start, count * block, stride, block) if count > 1 else runs(start, block)
