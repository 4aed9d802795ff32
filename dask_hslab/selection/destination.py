"""Where a read puts its elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .patterns import Pattern


def view_key(items: Iterable[int | slice | None]) -> tuple[Any, ...]:
    """Return an index that gives a view, even where no axis is left."""
    return *items, ...


class Destination(NamedTuple):
    """The elements at `patterns` go to `out`."""

    patterns: Sequence[Pattern]
    out: NDArray[Any]

    def cut(self, spans: Sequence[tuple[int, int]]) -> Destination:
        """Return the part between a start and a stop position on each axis."""
        patterns = [pattern.window(*span) for pattern, span in zip(self.patterns, spans, strict=True)]
        return Destination(patterns, self.out[view_key(itertools.starmap(slice, spans))])
