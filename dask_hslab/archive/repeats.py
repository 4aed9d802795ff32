"""Variables that several files repeat, such as a land mask: they are kept once, if they are the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ..errors import RefusedError
from ..hints import Settings
from ..manifest.derived import Elementwise
from ..manifest.mosaic import Source
from ..read.sources import read
from ..selection.patterns import Pattern
from ..storage.threads import fan_out
from .labels import ConflictError, UnalignedError, precision_of, same_values
from .metadata import Part


class Compared(Elementwise):
    """The first of some sources in one encoding. A read compares what it takes with the others."""

    def __init__(self, sources: Sequence[tuple[Source, Part]]) -> None:
        (source, self._part), *self._others = sources
        super().__init__(source, source.dtype)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = read(self.source, patterns, settings)

        def compare(other: tuple[Source, Part]) -> None:
            precision = precision_of(self._part.source.dtype, other[1].source.dtype)
            if not same_values(values, read(other[0], patterns, settings), precision):
                raise differs_from(other[1], self._part)

        fan_out(compare, self._others, settings.concurrency)
        return values


def differs_from(other: Part, first: Part, is_axis: bool = False) -> RefusedError:
    fact = f"{other.subject}: its values differ from those of {first.subject}"
    if is_axis:
        return UnalignedError(
            f'{fact}; to keep the labels of both pass join="outer", or the first, "override"'
        )
    option = "coords" if first.is_coordinate else "data_vars"
    return ConflictError(
        f'{fact}; to keep the first, pass compat="override"; to keep it for each step of the same variables, '
        f'{option}="different"; or name it in drop_variables'
    )
