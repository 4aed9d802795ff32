"""Finding a dimension for each axis of the datasets in one group, where the file's scales give none."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...manifest.model import Dimension

AxisNames: TypeAlias = Sequence[str | None]


class Axes(NamedTuple):
    """What a dataset says about its own axes."""

    name: str
    shape: tuple[int, ...]
    claimed: Sequence[Dimension | None]  # by scales or by netCDF's ids, for each axis
    is_scale: bool
    named: AxisNames = ()  # by a convention that needs no scales: NeXus or HDF-EOS


def fits(dimension: Dimension | None, size: int) -> bool:
    """Only an unlimited dimension may be longer than an axis on it."""
    if dimension is None:
        return False
    return size == dimension.size or (dimension.unlimited and size < dimension.size)


class Numbering:
    """Numbers phony dimensions through a file, as h5netcdf does; netCDF counts the real ones too."""

    def __init__(self, count_real: bool) -> None:
        self._count_real, self._next = count_real, 0

    def pass_over(self, real: int) -> None:
        if self._count_real:
            self._next += real

    def phony_name(self) -> str:
        self._next += 1
        return f"phony_dim_{self._next - 1}"


class DimensionScope:
    """The dimensions of one group. `parent` gives the scope above, and is called only if need be."""

    def __init__(
        self,
        path: str,
        scales: dict[str, Dimension],
        parent: Callable[[], DimensionScope | None],
        numbering: Numbering,
    ) -> None:
        self.path, self.own, self._parent, self._numbering = path, scales, parent, numbering
        self._phony: set[str] = set()
        self._named: set[str] = set()  # the dimensions that only a convention names
        numbering.pass_over(len(scales))

    def visible(self, name: str) -> Dimension | None:
        """Return the group's own dimension of this name, or the nearest above."""
        if name in self.own:
            return self.own[name]
        parent = self._parent()
        return parent.visible(name) if parent else None

    def provide_for(self, datasets: Iterable[Axes]) -> None:
        """Add phony dimensions until each axis of each dataset without scales finds one of its size."""
        needed: Counter[int] = Counter()
        for axes in datasets:
            if not axes.is_scale and not any(axes.claimed):
                unnamed = [size for size, name in itertools.zip_longest(axes.shape, axes.named) if not name]
                needed |= Counter(unnamed)
        real = Counter(dimension.size for dimension in self.own.values() if not dimension.unlimited)
        for size, count in needed.items():
            for _ in range(real[size], count):
                self._add_phony(size)

    def _add_phony(self, size: int) -> Dimension:
        above = self._parent()
        while above:  # the groups above take their numbers first
            above = above._parent()
        name = self._numbering.phony_name()
        while self.visible(name):
            name = self._numbering.phony_name()
        self.own[name] = Dimension(name, size, group=self.path)
        self._phony.add(name)
        return self.own[name]

    def dimensions_of(self, axes: Axes, naming: DimensionScope) -> tuple[Dimension, ...]:
        """Return a dimension for each axis. Those that a convention names belong to the scope `naming`."""
        claimed = list(axes.claimed)
        if not any(claimed) and len(axes.shape) == 1:
            namesake = self.visible(axes.name)
            if namesake and namesake.size == axes.shape[0]:
                claimed = [namesake]
        chosen = [
            dimension if fits(dimension, size) else None
            for dimension, size in zip(claimed, axes.shape, strict=True)
        ]
        for axis, name in enumerate(axes.named):
            if name and chosen[axis] is None:
                chosen[axis] = naming._called(name, axes.shape[axis], chosen)
        # Beside a scale, an axis of the length of some other scale is a coincidence.
        sharing = not any(claimed)
        for axis, size in enumerate(axes.shape):
            if chosen[axis] is None:
                free = (dimension for dimension in self._of_size(size, sharing) if dimension not in chosen)
                chosen[axis] = next(free, None) or self._add_phony(size)
        return tuple([dimension for dimension in chosen if dimension])

    def _called(self, name: str, size: int, taken: Container[Dimension | None]) -> Dimension:
        """Return the dimension of this name, with a number after it if it has another length or is taken."""
        candidate, number = name, 1
        while dimension := self.visible(candidate):
            if dimension.size == size and dimension not in taken:
                return dimension
            number += 1
            candidate = f"{name}_{number}"
        self.own[candidate] = Dimension(candidate, size, group=self.path)
        self._named.add(candidate)
        return self.own[candidate]

    def _of_size(self, size: int, real_too: bool) -> Iterator[Dimension]:
        for name, dimension in self.own.items():
            if dimension.size == size and name not in self._named and (real_too or name in self._phony):
                yield dimension
