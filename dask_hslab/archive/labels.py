"""Comparing coordinates, and putting the stretches of one that many files hold in their order."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError, where

_ULPS = 4
AS_GIVEN = 'to join the files in the order given, pass combine="nested" and concat_dim={!r}'


class UnalignedError(RefusedError):
    """The files' coordinates differ in a way that only reindexing can join."""


class ConflictError(RefusedError):
    """Two files hold values for one place, and they are not known to be the same."""


def digest_of(values: NDArray[Any], context: Any = None) -> str:
    content = ascii(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    return hashlib.sha256(ascii([values.shape, values.dtype.str, context]).encode() + content).hexdigest()[
        :32
    ]


def precision_of(*dtypes: np.dtype[Any]) -> float:
    """Return the relative spacing of the narrowest floating type among these, and at least a double's."""
    return max(float(np.finfo(dtype).eps) for dtype in (*dtypes, np.dtype(float)) if dtype.kind == "f")


def same_values(ours: NDArray[Any], theirs: NDArray[Any], precision: float, is_axis: bool = False) -> bool:
    """Tell whether two arrays differ by no more than round-off. Missing elements equal each other."""
    if ours is theirs or ours.shape != theirs.shape:
        return ours is theirs
    if (
        not {ours.dtype.kind, theirs.dtype.kind} <= set("iuf")
        or "f" not in ours.dtype.kind + theirs.dtype.kind
    ):
        if ours.dtype.hasobject or theirs.dtype.hasobject:
            return ascii(ours.tolist()) == ascii(theirs.tolist())
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind in "cmM")
    relative, absolute = _ULPS * precision, 0.0
    if is_axis and ours.size > 1 and np.isfinite(ours).all():
        # A double often holds what was once a single. No tolerance comes near the next label, though.
        rounding = _ULPS * precision_of(np.dtype(np.float32)) * np.abs(ours).max()
        relative, absolute = 0, min(rounding, np.abs(np.diff(ours.astype(float))).min() / 100)
    return np.allclose(ours, theirs, relative, absolute, equal_nan=True)


def unified(arrays: Sequence[NDArray[Any]], precision: float) -> list[NDArray[Any]]:
    """Return the labels of each file, where those that differ only by round-off are one object: the first."""
    exact: dict[Any, NDArray[Any]] = {}
    same = {
        key: exact.setdefault(digest_of(array), array)
        for key, array in {id(array): array for array in arrays}.items()
    }
    candidates = [array for array in exact.values() if array.dtype.kind in "iuf" and array.size]
    order = sorted(range(len(candidates)), key=lambda n: (candidates[n].size, candidates[n].flat[0]))
    runs = [[number] for number in order[:1]]
    for number in order[1:]:
        leader, array = candidates[runs[-1][0]], candidates[number]
        is_near = abs(float(leader.flat[0]) - float(array.flat[0])) <= 1e-5 * float(np.abs(array).max())
        if is_near and same_values(leader, array, precision, is_axis=True):
            runs[-1].append(number)
        else:
            runs.append([number])
    rounded = {id(candidates[number]): candidates[min(run)] for run in runs for number in run}
    return [rounded.get(id(first := same[id(array)]), first) for array in arrays]


def line_up(
    name: str, labels: Mapping[int, NDArray[Any]], paths: Sequence[str], advice: Callable[[int, int], str]
) -> tuple[int, dict[int, int]]:
    """Return the length of a dimension, and where the labels of each file start in it. They are `unified`.

    Stretches may repeat each other, as where one variable has a file a year and another a file a decade.
    `advice` says what to do about two files that do not fit.
    """
    files = {id(array): number for number, array in [*labels.items()][::-1]}
    stretches = {number: labels[number].ravel().tolist() for number in sorted(files.values())}
    for number in stretches:
        if (labels[number] != labels[number]).any():
            raise RefusedError(
                f"{where(paths[number], f'/{name}')}: a value of this coordinate is missing, so the files "
                f"have no order; {AS_GIVEN.format(name)}"
            )
    filled = {number: stretch for number, stretch in stretches.items() if stretch}
    order, runs_one_way = _sorted(filled)
    line: list[Any] = []
    places: dict[Any, tuple[int, int]] = {}  # of each label in the line, and the file that brought it
    starts, previous = {}, 0
    for number in order:
        stretch = filled[number]
        start, other = places.get(stretch[0], (len(line), previous))
        shared, new = stretch[: len(line) - start], stretch[len(line) - start :]
        turns = line and new and runs_one_way and (new[0] > line[-1]) != (runs_one_way > 0)
        if shared != line[start : start + len(shared)] or turns or any(label in places for label in new):
            ours, theirs = (where(paths[each], f"/{name}") for each in (number, other))
            fact = f"{ours}: its values differ from those of {theirs}, and it overlaps them"
            raise UnalignedError(f"{fact}; {advice(number, other)}")
        for place, label in enumerate(new, len(line)):
            places.setdefault(label, (place, number))
        line += new
        starts[number], previous = start, number
    return len(line), {number: starts.get(files[id(array)], len(line)) for number, array in labels.items()}


def _sorted(stretches: Mapping[int, list[Any]]) -> tuple[list[int], int]:
    """Return the order of the files, and 1 if the labels rise, -1 if they fall, or 0 if they only name."""
    if any(isinstance(stretch[0], str | bytes) for stretch in stretches.values()):
        return list(stretches), 0
    ranges = {number: (min(stretch), max(stretch)) for number, stretch in stretches.items()}
    falling = [stretch[0] > stretch[-1] for stretch in stretches.values() if stretch[0] != stretch[-1]]
    falls = 2 * sum(falling) > len(falling)
    order = sorted(stretches, key=lambda n: ranges[n][::-1] if falls else ranges[n], reverse=falls)
    if all(stretch == sorted(stretch, reverse=falls) for stretch in stretches.values()):
        return order, -1 if falls else 1
    # A step out of order within a file is no reason to leave the files unsorted. Numbers of stations are.
    apart = all(low[1] <= high[0] for low, high in itertools.pairwise(sorted(ranges.values())))
    return order if apart else list(stretches), 0
