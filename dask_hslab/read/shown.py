"""What a view shows as a source of its own, so that views can be joined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..manifest.mosaic import concatenated
from ..selection.axis import Axis
from ..selection.blocks import Grid
from ..selection.chunks import touched
from ..selection.destination import Destination
from ..selection.patterns import Indices, Pattern
from ..selection.selection import Selection
from .claims import Claim
from .view import View


def joined_views(views: Sequence[View], axis: int, stack: bool) -> View:
    """Join views without masks along `axis`, which with `stack` is a new one."""
    source = concatenated([Shown(view) for view in views], axis, stack)
    whole = Selection.everything(source.shape)
    claim = Claim(source, is_released=True)  # the parts hold their own
    return View(source, whole, Conversion.unchanged(source.dtype), views[0].settings, views[0].subject, claim)


def grid_of(view: View, axis: int) -> Grid:
    """Return where a shown axis may be cut, and where its files meet."""
    stored = view.selection.shown[axis]
    taken = view.selection.axes[stored]
    if taken.order is not None or not taken.length:
        return Grid(max(taken.length, 1))
    pattern = taken.pattern
    chunks, seams = view.source.grid(stored)
    is_plain = pattern.contiguous and not taken.backwards and seams is None
    if is_plain and isinstance(chunks, int) and pattern.first % chunks == 0:
        return Grid(chunks)

    def as_shown(positions: Indices) -> Indices:
        return taken.length - positions[::-1] if taken.backwards else positions

    bounds = touched(pattern, chunks).bounds
    if len(bounds) == 2:
        return Grid(taken.length)
    if seams is not None:
        seams = as_shown(np.unique(pattern.rank(seams)))
    return Grid(as_shown(bounds), seams)


class Shown(Derived):
    """What a view shows, as a source."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.shape = view.shape
        self.dtype = view.dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self._view.source.leaves

    @property
    def token(self) -> str:
        return self._view.token

    def grid(self, axis: int) -> Grid:
        return grid_of(self._view, axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        return self._part(patterns).read_block()

    def read_into(self, destination: Destination, settings: Settings) -> None:
        part = self._part(destination.patterns)
        fetched = part.selection.as_fetched(destination.out)
        if fetched is None:
            destination.out[...] = part.read_block()
        else:
            part.fill(Destination(part.selection.patterns, fetched))

    def _part(self, patterns: Sequence[Pattern]) -> View:
        axes = list(self._view.selection.axes)
        shown = self._view.selection.shown
        for stored, pattern in zip(shown, patterns, strict=True):
            axes[stored] = axes[stored].take(Axis(pattern))
        return replace(self._view, selection=Selection(tuple(axes), shown))
