"""Sharing out one reduced axis, such as time, between tasks.

The axis comes in *stretches*, which cannot be cut: blocks, or a few storage chunks. The groups are cut into
*bands*, which are the blocks of the result. A stretch belongs to the band of its lowest group, and the
stretches of a band are added up in *batches*, each by one task.

So for the mean of each day of the year, a task reads a few weeks of every year, and its tally stays small.
For a resampling, each band is finished as soon as its own years have been read.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..selection.patterns import Indices
from .pieces import Span

# A band may need the tallies of other bands, whose stretches reach into it. This is for the average band.
_MOST_TALLIES_PER_BAND = 3


@dataclass(frozen=True)
class Batch:
    stretches: list[Span]
    groups: Indices  # those that its steps are in


@dataclass(frozen=True)
class Band:
    groups: Indices
    batches: list[Batch]


@dataclass(frozen=True)
class BatchSize:
    """How many steps a batch should have."""

    least: float
    per_group: float  # so that making and merging its tally is a small part of the work
    most: float  # so that there is work for several cores

    def steps(self, groups: int) -> float:
        return max(self.least, min(self.per_group * groups, self.most))


def plan_whole(borders: Indices, size: BatchSize) -> list[Band]:
    """Plan an axis whose steps all go to one group."""
    only_group = np.zeros(1, np.int64)
    stretches = _stretches(borders)
    batches = [Batch(share, only_group) for share in _shares(stretches, size.steps(1))]
    return [Band(only_group, batches)]


def plan_groups(borders: Indices, codes: Indices, band_width: int, size: BatchSize) -> list[Band]:
    """`codes` has the group of each step, or -1. No group is empty. Bands have at least the given width."""
    group_count = int(codes.max()) + 1
    stretches = _stretches(borders)
    lowest = np.minimum.reduceat(np.where(codes < 0, group_count, codes), stretches[:, 0])
    lowest_by_step = lowest.repeat(stretches[:, 1] - stretches[:, 0])
    is_grouped = codes >= 0
    width = _widened(band_width, group_count, lowest_by_step[is_grouped], codes[is_grouped])

    order = np.argsort(lowest // width, kind="stable")
    order = order[lowest[order] < group_count]  # a stretch without any group is never read
    starts = range(0, group_count, width)
    stretches_by_band = np.split(stretches[order], (lowest[order] // width * width).searchsorted(starts[1:]))

    bands = []
    for start, own in zip(starts, stretches_by_band, strict=True):
        batches = []
        if len(own):
            steps = size.steps(len(_groups_in(own.tolist(), codes)))
            batches = [Batch(share, _groups_in(share, codes)) for share in _shares(own, steps)]
        bands.append(Band(np.arange(start, min(start + width, group_count)), batches))
    return bands


def _stretches(borders: Indices) -> Indices:
    """Return a row of a start and a stop for each stretch that is not empty."""
    distinct = np.unique(borders)
    return np.column_stack([distinct[:-1], distinct[1:]])


def _widened(width: int, group_count: int, lowest: Indices, codes: Indices) -> int:
    """With labels in no order, each narrow band would need the tallies of all the others."""
    while True:
        band_count = math.ceil(group_count / width)
        needs = np.unique(lowest // width * band_count + codes // width)
        if len(needs) <= _MOST_TALLIES_PER_BAND * band_count:
            return width
        width *= 2


def _shares(stretches: Indices, steps: float) -> list[list[Span]]:
    """Part stretches into about equal shares of about so many steps."""
    before = np.cumsum([0, *(stretches[:, 1] - stretches[:, 0])])
    count = max(round(before[-1] / steps), 1)
    share_numbers = before[:-1] * count // before[-1]
    shares = np.split(stretches, np.flatnonzero(np.diff(share_numbers)) + 1)
    return [[(start, stop) for start, stop in share.tolist()] for share in shares]


def _groups_in(stretches: list[Span], codes: Indices) -> Indices:
    found = np.unique(np.concatenate([codes[start:stop] for start, stop in stretches]))
    return found[found >= 0]
