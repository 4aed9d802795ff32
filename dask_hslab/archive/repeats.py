"""Variables that several files repeat, such as a land mask: they are kept once, if they are the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.refusals import ConflictError, WayOut, leaving_out
from ..hints import Settings
from ..manifest.derived import Elementwise
from ..manifest.model import Variable
from ..manifest.mosaic import Source
from ..read.sources import read
from ..selection.patterns import Pattern
from ..storage.threads import fan_out
from .labels import precision_of, same_values


class Comparison(NamedTuple):
    """How the values that files repeat must agree."""

    name: str
    compat: str
    option: str  # "data_vars" or "coords", if that could give the variable a joined dimension

    def agree(
        self, ours: NDArray[Any], theirs: NDArray[Any], fill: NDArray[Any] | None, precision: float
    ) -> bool:
        """With "no_conflicts", what is missing in ours is taken from theirs."""
        if self.compat == "no_conflicts" and ours.shape == theirs.shape:
            np.copyto(ours, theirs, where=_is_missing(ours, fill))
            theirs = np.where(_is_missing(theirs, fill), ours, theirs)
        return same_values(ours, theirs, precision)

    def error(self, other: Variable, first: Variable) -> ConflictError:
        ways_out = [WayOut("keep the first", {"compat": "override"}), leaving_out(self.name)]
        if self.option:
            ways_out.insert(0, WayOut("keep that of each file", {self.option: "different"}))
        return ConflictError(differs_from(other, first), *ways_out)


def differs_from(other: Variable, first: Variable) -> str:
    return f"{other.subject}: its values differ from those of {first.subject}"


def _is_missing(values: NDArray[Any], fill: NDArray[Any] | None) -> NDArray[np.bool]:
    if values.dtype.kind not in "iufcMm":
        return np.zeros(values.shape, bool)
    missing = np.asarray(values != values)
    return missing if fill is None else missing | (values == fill)


class Compared(Elementwise):
    """The first of some sources in one form. A read compares what it takes with the others."""

    def __init__(
        self, sources: Sequence[tuple[Source, Variable]], comparison: Comparison, fill: NDArray[Any] | None
    ) -> None:
        (source, self._part), *self._others = sources
        super().__init__(source, source.dtype)
        self._comparison, self._missing = comparison, fill

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = read(self.source, patterns, settings)

        def compare(other: tuple[Source, Variable]) -> None:
            source, part = other
            precision = precision_of([self._part.source.dtype, part.source.dtype])
            if not self._comparison.agree(values, read(source, patterns, settings), self._missing, precision):
                raise self._comparison.error(part, self._part)

        changes_values = self._comparison.compat == "no_conflicts"
        fan_out(compare, self._others, 1 if changes_values else settings.concurrency)
        return values
