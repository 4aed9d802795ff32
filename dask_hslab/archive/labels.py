"""Comparing coordinates, and putting the stretches of one that many files hold in their order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.refusals import JoinError, UnalignedError, WayOut
from ..errors import where

_ULPS = 4
_DOUBLE = float(np.finfo(float).eps)


def as_given(name: str) -> WayOut:
    return WayOut("join the files in the order given", {"combine": "nested", "concat_dim": name})


def content_of(values: NDArray[Any]) -> bytes:
    return ascii(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()


class Interned:
    """Makes equal arrays one object, which saves memory and comparisons."""

    def __init__(self) -> None:
        self._known: dict[Hashable, NDArray[Any]] = {}

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        dtype = values.dtype
        if dtype.hasobject and not all(
            isinstance(item, str) or hasattr(item, "calendar") for item in values.flat
        ):
            return values  # the text of other objects need not show all of them
        key = dtype, str(dtype.metadata), values.shape, content_of(values)
        return self._known.setdefault(key, values)


def precision_of(dtypes: Iterable[np.dtype[Any]]) -> float:
    """Return the relative spacing of the narrowest floating type among these, and at least a double's."""
    return max([_DOUBLE, *(float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f")])


def same_values(ours: NDArray[Any], theirs: NDArray[Any], precision: float) -> bool:
    """Tell whether two arrays differ by no more than round-off. Missing elements equal each other."""
    if ours is theirs:
        return True
    if ours.shape != theirs.shape:
        return False
    if _may_be_rounded(ours, theirs):
        return np.allclose(ours, theirs, _ULPS * precision, 0, equal_nan=True)
    if ours.dtype.hasobject or theirs.dtype.hasobject:
        return ascii(ours.tolist()) == ascii(theirs.tolist())
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind in "cmM")


def _may_be_rounded(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    return "f" in kinds and kinds <= {"i", "u", "f"}


def same_labels(ours: NDArray[Any], theirs: NDArray[Any], precision: float) -> bool:
    """Like `same_values`, for a coordinate. No tolerance comes near the next label."""
    if ours.shape != theirs.shape or not _may_be_rounded(ours, theirs) or not np.isfinite(ours).all():
        return same_values(ours, theirs, 0)
    if ours.size < 2:
        # Nothing tells how near the next label is: one single may be a day from the next.
        as_singles = precision > _DOUBLE and _is_single_of(ours, theirs)
        return as_singles or same_values(ours, theirs, _DOUBLE)
    ours, theirs = ours.astype(float), theirs.astype(float)
    difference = np.abs(ours - theirs).max()
    if not difference <= np.abs(np.diff(ours)).min() / 100:
        return False
    if difference <= _ULPS * precision * np.abs(ours).max():
        return True
    return _is_single_of(ours, theirs) and (_was_single(ours) or _was_single(theirs))


def _is_single_of(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    """Tell whether one is what single precision makes of the other."""
    with np.errstate(over="ignore"):
        return bool((ours.astype("f4") == theirs).all() or (theirs.astype("f4") == ours).all())


def _was_single(values: NDArray[Any]) -> bool:
    """Tell whether doubles bear the marks of having been stored as singles, as 10.100000381469727 does."""
    singles = values.astype("f4")
    is_odd = (singles.astype(str).astype(float) != values) & (values % 2**-8 != 0)
    return bool((singles == values).all() and is_odd.any())


def are_near(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    """Tell whether each label is nearer to the one in its place than to any other, as on a shifted grid."""
    if ours.shape != theirs.shape or ours.size < 2 or not {ours.dtype.kind, theirs.dtype.kind} <= set("iuf"):
        return False
    ours, theirs = ours.astype(float), theirs.astype(float)
    return bool(np.abs(ours - theirs).max() < np.abs(np.diff(np.sort(ours))).min() / 2)


def are_apart(arrays: Iterable[NDArray[Any]]) -> bool:
    """Tell whether stretches of labels neither overlap nor interleave."""
    stretches = [array.ravel().tolist() for array in arrays if array.size]
    if any(_are_names(stretch) for stretch in stretches):
        return len(set().union(*stretches)) == sum(len(set(stretch)) for stretch in stretches)
    ranges = sorted((min(stretch), max(stretch)) for stretch in stretches)
    return all(low[1] < high[0] for low, high in itertools.pairwise(ranges))


def line_up(
    name: str,
    labels: Mapping[int, NDArray[Any]],
    paths: Sequence[str],
    ways_out: Callable[[int, int], Sequence[WayOut]],
) -> tuple[int, dict[int, int]]:
    """Return the length of a dimension, and where the labels of each file start in it.

    Labels count as they are, however close. Stretches may repeat each other, as where one variable has a file
    a year and another a file a decade. `ways_out` says what to do about two files that do not fit.
    """
    holders: dict[int, int] = {}  # the first file with each array
    for number, array in labels.items():
        holders.setdefault(id(array), number)
    stretches = {
        number: labels[number].ravel().tolist() for number in holders.values() if labels[number].size
    }
    for number, stretch in stretches.items():
        if any(label is None or label != label for label in stretch):
            fact = "a value of this coordinate is missing, so the files have no order"
            raise JoinError(f"{where(paths[number], f'/{name}')}: {fact}", as_given(name))

    order, direction = _sorted(stretches)
    line: list[Any] = []
    places: dict[Any, tuple[int, int]] = {}  # of each label in the line, and the file that brought it
    starts, previous = {}, 0
    for number in order:
        stretch = stretches[number]
        start, other = places.get(stretch[0], (len(line), previous))
        shared, new = stretch[: len(line) - start], stretch[len(line) - start :]
        turns = line and new and direction and (new[0] > line[-1]) != (direction > 0)
        if shared != line[start : start + len(shared)] or turns or not places.keys().isdisjoint(new):
            ours, theirs = where(paths[number], f"/{name}"), where(paths[other], f"/{name}")
            fact = f"{ours}: its values differ from those of {theirs}, and it overlaps them"
            raise UnalignedError(fact, *ways_out(number, other))
        for place, label in enumerate(new, len(line)):
            places.setdefault(label, (place, number))
        line += new
        starts[number], previous = start, number
    return len(line), {number: starts.get(holders[id(array)], len(line)) for number, array in labels.items()}


def _are_names(stretch: list[Any]) -> bool:
    return isinstance(stretch[0], str | bytes)


def _sorted(stretches: Mapping[int, list[Any]]) -> tuple[list[int], int]:
    """Return the order of the files, and 1 if the labels rise, -1 if they fall, or 0 if they only name."""
    if any(map(_are_names, stretches.values())):
        return list(stretches), 0
    ranges = {number: (min(stretch), max(stretch)) for number, stretch in stretches.items()}
    falling = [stretch[0] > stretch[-1] for stretch in stretches.values() if stretch[0] != stretch[-1]]
    falls = 2 * sum(falling) > len(falling)
    if falls:
        order = sorted(stretches, key=lambda number: ranges[number][::-1], reverse=True)
    else:
        order = sorted(stretches, key=ranges.__getitem__)
    if all(stretch == sorted(stretch, reverse=falls) for stretch in stretches.values()):
        return order, -1 if falls else 1
    # A step out of order within a file is no reason to leave the files unsorted. Numbers of stations are.
    if all(low[1] <= high[0] for low, high in itertools.pairwise(sorted(ranges.values()))):
        return order, 0
    return list(stretches), 0
