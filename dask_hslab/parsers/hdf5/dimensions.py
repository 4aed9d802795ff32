"""Naming the axes of netCDF-4 variables and of plain HDF5 datasets."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Container, Iterable, Iterator

from ..libhdf5.listed import Axes, Dimension


class Numbering:
    """Numbers phony dimensions through a file, as h5netcdf does; netCDF counts the real ones too."""

    def __init__(self, count_real: bool) -> None:
        self._count_real, self._next = count_real, 0

    def pass_over(self, real: int) -> None:
        self._next += real if self._count_real else 0

    def phony(self, size: int) -> Dimension:
        self._next += 1
        return Dimension(f"phony_dim_{self._next - 1}", size)


class Scope:
    """The dimensions of one group, and those that it inherits."""

    def __init__(self, parent: Scope | None, numbering: Numbering, scales: Iterable[Dimension]) -> None:
        self.own = {dimension.name: dimension for dimension in scales}
        self._visible: ChainMap[str, Dimension] = ChainMap(
            self.own, *(parent._visible.maps if parent else ())
        )
        self._numbering = numbering
        self._named: set[str] = set()  # the dimensions that only a convention names
        numbering.pass_over(len(self.own))

    def provide_for(self, datasets: Iterable[Axes]) -> None:
        """Add phony dimensions until each axis of each dataset without scales finds one of its size."""
        needed: Counter[int] = Counter()
        for axes in datasets:
            if not axes.is_scale and not any(axes.attached) and not any(self._by_number(axes)):
                needed |= Counter(n for n, name in itertools.zip_longest(axes.shape, axes.named) if not name)
        real = Counter(dimension.size for dimension in self.own.values() if not dimension.unlimited)
        for size, count in needed.items():
            for _ in range(real[size], count):
                self._add_phony(size)

    def _add_phony(self, size: int) -> Dimension:
        candidates = map(self._numbering.phony, itertools.repeat(size))
        dimension = next(candidate for candidate in candidates if candidate.name not in self._visible)
        self.own[dimension.name] = dimension
        return dimension

    def dimensions_of(self, axes: Axes) -> list[Dimension]:
        """Return a dimension for each axis. Only an unlimited one may be longer than its axis."""
        claimed = self._claimed(axes)
        chosen = [self._if_fitting(name, size) for name, size in zip(claimed, axes.shape, strict=True)]
        for axis, name in enumerate(axes.named):
            if name and chosen[axis] is None:
                chosen[axis] = self._called(name, axes.shape[axis], chosen)
        # Beside a scale, an axis of the length of some other scale is a coincidence.
        sharing = not any(claimed)
        for axis, size in enumerate(axes.shape):
            if chosen[axis] is None:
                free = (each for each in self._of_size(size, sharing) if each not in chosen)
                chosen[axis] = next(free, None) or self._add_phony(size)
        return [dimension for dimension in chosen if dimension]

    def _called(self, name: str, size: int, taken: Container[Dimension | None]) -> Dimension:
        """Return the dimension of this name, with a number after it if it has another length or is taken."""
        for candidate in itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2))):
            if candidate not in self._visible:
                self.own[candidate] = Dimension(candidate, size, identity=candidate)
                self._named.add(candidate)
            if self._visible[candidate].size == size and self._visible[candidate] not in taken:
                break
        return self._visible[candidate]

    def _of_size(self, size: int, real_too: bool) -> Iterator[Dimension]:
        fitting = (each for each in self.own.values() if each.size == size and each.name not in self._named)
        return (each for each in fitting if real_too or not each.identity)

    def _by_number(self, axes: Axes) -> list[str | None]:
        if axes.numbers is None:
            return []
        names = {dimension.number: name for name, dimension in self._visible.items()}
        return [names.get(number) for number in axes.numbers]

    def _claimed(self, axes: Axes) -> list[str | None]:
        claimed = list(axes.attached)
        if axes.numbers is not None:
            claimed = self._by_number(axes)
        elif not any(claimed) and axes.name in self._visible:
            known = self._visible[axes.name]
            if axes.is_scale or axes.shape == (known.size,):
                claimed = [axes.name]
        return [*claimed, *[None] * len(axes.shape)][: len(axes.shape)]

    def _if_fitting(self, name: str | None, size: int) -> Dimension | None:
        if name is None:
            return None
        if name not in self._visible:
            # The scale is in a group that is no ancestor.
            self.own[name] = Dimension(name, size, identity=name)
        dimension = self._visible[name]
        return (
            dimension if size == dimension.size or (dimension.unlimited and size < dimension.size) else None
        )
