"""Finding the dimensions along which files are joined, and the place of each file along them.

A dimension is known by its name, which in a group below the top one has that group's path before it.
"""

from __future__ import annotations

import math
import posixpath
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from ..cf.refusals import JoinError, UnalignedError, WayOut
from .labels import are_apart, are_near, as_given, line_up, same_labels
from .places import Box, find_overlap, overlap_error
from .spec import ConcatSpec

BOTH_LABELS = WayOut("keep the labels of both", {"join": "outer"})
FIRST_LABELS = WayOut("take the labels of the first file for all", {"join": "override"})


class Extent(NamedTuple):
    """What decides the place of a file."""

    path: str
    position: tuple[int, ...]  # in the user's nested lists
    sizes: Mapping[str, int]
    unlimited: Collection[str]
    fields: Mapping[str, tuple[str, ...]]  # the dimensions of each variable that is no coordinate or bound
    labels: Mapping[str, NDArray[Any]]  # of dimensions, and scalar coordinates; equal ones are one object


class JoinedDimension(NamedTuple):
    """A joined dimension. `starts` has the files that lie along it, which are all if it is `new`."""

    size: int
    starts: Mapping[int, int]
    new: bool


Layout: TypeAlias = dict[str, JoinedDimension]


def box_of(number: int, file: Extent, layout: Layout, names: Iterable[str]) -> Box:
    return tuple([(layout[name].starts[number], file.sizes.get(name, 1)) for name in names])


def in_order(count: int, layout: Layout) -> list[int]:
    """Return the numbers of the files by their places."""
    starts = [along.starts for along in layout.values()]
    return sorted(range(count), key=lambda number: [along.get(number, math.inf) for along in starts])


def families_of(kinds: Sequence[frozenset[Any]]) -> list[frozenset[Any]]:
    """Return for each file's set of variables the largest that some file has, and that includes it."""
    by_size = sorted(dict.fromkeys(kinds), key=len, reverse=True)
    widest = {kind: next(other for other in by_size if kind <= other) for kind in by_size}
    return [widest[kind] for kind in kinds]


class Arranger:
    """Places files. `precisions` has the round-off that the stored types of each coordinate explain."""

    def __init__(self, files: Sequence[Extent], precisions: Mapping[str, float], spec: ConcatSpec) -> None:
        self.files, self._precisions, self._spec = files, precisions, spec
        self._families = families_of([frozenset(file.fields) for file in files])
        self._dimensions = dict.fromkeys(name for file in files for name in file.sizes)
        self._labelled = dict.fromkeys(name for file in files for name in file.labels)
        self._layout: Layout = {}
        self._users: dict[int, dict[str, list[str]]] = {}

    def arrange(self) -> Layout:
        """Return the dimensions along which the files are joined."""
        self.place_by_labels()
        if not (self._spec.dimensions or self._spec.nested):
            self._separate_crowds()
        self._follow_in_other_groups()
        if not self._spec.nested:
            self._check_overlaps()
        return self._layout

    def place_by_labels(self) -> Layout:
        """Take the first step: along the dimensions that were named, or whose labels differ."""
        if self._spec.nested:
            self._place_as_listed()
            return self._layout
        names = self._chosen()
        labelled = [name for name in names if name in self._labelled]
        for name in labelled or names[:1]:
            self._place(name)
        self._follow([name for name in names if name not in self._layout])
        return self._layout

    def _chosen(self) -> list[str]:
        """Return the dimensions that were named, or else those whose labels differ."""
        if self._spec.dimensions:
            return [name for given in self._spec.dimensions if given for name in self._called(given)]
        names = [name for name in self._dimensions if name in self._labelled and self._differs(name)]
        if self._spec.join == "exact":
            return names
        # Labels that overlap are to be aligned, unless nothing else tells the files apart.
        return [name for name in names if self._separates(name)] or names

    def _called(self, given: str) -> list[str]:
        """Return the dimensions of that name in all groups, or else a new one."""
        given = given.lstrip("/")
        found = [name for name in self._dimensions if given in (name, posixpath.basename(name))]
        return found or [given]

    def _differs(self, name: str) -> bool:
        """Tell whether the labels of a dimension differ for some variable, or differ and are unlimited."""
        files = {
            number: file
            for number, file in enumerate(self.files)
            if name in file.labels and name in file.sizes
        }
        if len({id(file.labels[name]) for file in files.values()}) < 2:
            return False
        firsts: dict[str, NDArray[Any]] = {}
        compared = set()
        for number, file in files.items():
            labels, users = file.labels[name], self._fields_on(name, number)
            if name in file.unlimited or not users:
                users = [*users, ""]
            for user in users:
                first = firsts.setdefault(user, labels)
                pair = id(first), id(labels)
                if pair not in compared and not same_labels(first, labels, self._precisions[name]):
                    return True
                compared.add(pair)
        return False

    def _fields_on(self, name: str, number: int) -> list[str]:
        if number not in self._users:
            self._users[number] = defaultdict(list)
            for field, dimensions in self.files[number].fields.items():
                for dimension in dimensions:
                    self._users[number][dimension].append(field)
        return self._users[number][name]

    def _separates(self, name: str) -> bool:
        """Tell whether the files of each family have the same labels, or else labels that lie apart."""
        stretches: dict[frozenset[str], dict[int, NDArray[Any]]] = defaultdict(dict)
        for file, family in zip(self.files, self._families, strict=True):
            if name in file.labels:
                stretches[family][id(file.labels[name])] = file.labels[name]
        return all(are_apart(arrays.values()) for arrays in stretches.values())

    def _separate_crowds(self) -> None:
        """Files that still share a place may follow each other without labels, or differ in a scalar."""
        crowds = self._crowds()
        if not crowds:
            return
        scalars = [name for name in self._labelled if name not in self._dimensions]
        for candidates in self._unlabelled_and_unlimited()[:1], scalars:
            for name in candidates:
                if any(self._tells_apart(name, crowd) for crowd in crowds):
                    self._place(name)
            crowds = self._crowds()

    def _unlabelled_and_unlimited(self) -> list[str]:
        unlimited = {name for file in self.files for name in file.unlimited}
        names = unlimited.intersection(self._dimensions).difference(self._labelled, self._layout)
        return sorted(names, key=lambda name: (name.count("/"), name))

    def _crowds(self) -> list[list[int]]:
        """Return the lists of files that are of one family and in one place."""
        places = defaultdict(list)
        for number in range(len(self.files)):
            places[self._row(number)].append(number)
        return [crowd for crowd in places.values() if len(crowd) > 1]

    def _row(self, number: int) -> Hashable:
        return self._families[number], *[along.starts.get(number) for along in self._layout.values()]

    def _tells_apart(self, name: str, crowd: Sequence[int]) -> bool:
        files = [self.files[number] for number in crowd]
        labels = [file.labels[name] for file in files if name in file.labels]
        if not labels:
            return sum(name in file.sizes for file in files) > 1
        return not all(same_labels(labels[0], other, self._precisions[name]) for other in labels)

    def _place(self, name: str) -> None:
        """Place the files by their labels, or else in the order given."""
        files = self.files
        new = name not in self._dimensions
        if name not in self._labelled:
            numbers = [number for number, file in enumerate(files) if new or name in file.sizes]
            self._place_in_rows(name, {number: self._row(number) for number in numbers})
            return
        labels = {number: file.labels[name] for number, file in enumerate(files) if name in file.labels}
        for file in files:
            if name in file.sizes and name not in file.labels:
                raise JoinError(
                    f"{file.path!r}: it lacks the coordinate {name!r} of {files[min(labels)].path!r}"
                )
        size, starts = line_up(name, labels, [file.path for file in files], partial(self._ways_out, name))
        self._layout[name] = JoinedDimension(size, starts, new)

    def _place_in_rows(self, name: str, rows: Mapping[int, Hashable]) -> None:
        """Let the files of each row follow each other. All rows must come out equally long."""
        starts = {}
        ends: dict[Hashable, int] = defaultdict(int)
        for number, row in rows.items():
            starts[number] = ends[row]
            ends[row] += self.files[number].sizes.get(name, 1)
        lengths = sorted(set(ends.values()))
        if len(lengths) > 1:
            raise JoinError(
                f"{self.files[0].path!r} and the other files: their variables add up to the lengths "
                f"{lengths} along {name!r}, and no coordinate says which steps belong together"
            )
        self._layout[name] = JoinedDimension(lengths[0], starts, name not in self._dimensions)

    def _follow(self, names: Sequence[str]) -> None:
        """Place the files along dimensions without labels in the order that other dimensions give them."""
        order = in_order(len(self.files), self._layout) if names else []
        for name in names:
            numbers = [number for number in order if name in self.files[number].sizes]
            self._place_in_rows(name, {number: self._families[number] for number in numbers})

    def _follow_in_other_groups(self) -> None:
        """A group with no variable on a joined dimension goes along its own unlimited one."""
        candidates = self._unlabelled_and_unlimited()
        if not (candidates and self._layout) or any(along.new for along in self._layout.values()):
            return
        joined_groups = {
            posixpath.dirname(field)
            for file in self.files
            for field, dimensions in file.fields.items()
            if not self._layout.keys().isdisjoint(dimensions)
        }
        joined_groups.update(map(posixpath.dirname, self._layout))
        firsts = {posixpath.dirname(name): name for name in reversed(candidates)}
        self._follow([name for group, name in reversed(firsts.items()) if group not in joined_groups])

    def _ways_out(self, name: str, number: int, other: int) -> list[WayOut]:
        """Advise on two files whose labels do not line up."""
        ours, theirs = self.files[number], self.files[other]
        if ours.fields.keys().isdisjoint(theirs.fields):
            return [BOTH_LABELS]
        others = [key for key in ours.labels if key != name and key in theirs.labels]
        if all(same_labels(ours.labels[key], theirs.labels[key], self._precisions[key]) for key in others):
            return [as_given(name)]
        if name in ours.unlimited:  # it is the other dimension that should not differ
            return [as_given(name)]
        return ways_to_align(ours.labels[name], theirs.labels[name])

    def _place_as_listed(self) -> None:
        dimensions = self._spec.dimensions
        positions = {file.position for file in self.files}
        depths = set(map(len, positions))
        if depths != {len(dimensions)}:
            raise ValueError(
                f"concat_dim has {len(dimensions)} items, but the paths are nested {max(depths)} deep"
            )
        if len(positions) != math.prod(len(set(along)) for along in zip(*positions, strict=True)):
            raise ValueError("the nested lists of paths do not form a hypercube: their lengths differ")
        names = [name for name in dimensions if name]
        if len(names) > len(set(names)):
            raise ValueError(f"concat_dim names a dimension twice: {names}")
        for depth, given in enumerate(dimensions):
            if not given:
                continue
            for name in self._called(given):
                self._layout[name] = self._by_position(name, depth)

    def _by_position(self, name: str, depth: int) -> JoinedDimension:
        new = name not in self._dimensions
        along = {number: file for number, file in enumerate(self.files) if new or name in file.sizes}
        firsts: dict[int, Extent] = {}
        for file in along.values():
            first = firsts.setdefault(file.position[depth], file)
            if file.sizes.get(name) != first.sizes.get(name):
                raise UnalignedError(
                    f"{file.path!r}: the dimension {name!r} has the length {file.sizes[name]}, and "
                    f"{first.sizes[name]} in {first.path!r}, which is in the same place of its list"
                )
        size = 0
        starts_of_places = {}
        for place in sorted(firsts):
            starts_of_places[place] = size
            size += firsts[place].sizes.get(name, 1)
        starts = {number: starts_of_places[file.position[depth]] for number, file in along.items()}
        return JoinedDimension(size, starts, new)

    def _check_overlaps(self) -> None:
        """Files with the same variables must not repeat each other."""
        files = self.files
        kinds = defaultdict(list)
        for number, file in enumerate(files):
            names = tuple([name for name, along in self._layout.items() if number in along.starts])
            kinds[frozenset(file.fields), names].append(number)
        for (_, names), numbers in kinds.items():
            if not names and len(numbers) > 1:
                raise JoinError(
                    f"{files[numbers[1]].path!r}: it has the variables of {files[numbers[0]].path!r}, and no "
                    "coordinate differs",
                    WayOut("name the dimension to join along, or a new one", {"concat_dim": ...}),
                )
            boxes = {number: box_of(number, files[number], self._layout, names) for number in numbers}
            pair = find_overlap(boxes)
            if pair:
                raise overlap_error(files[pair[0]].path, files[pair[1]].path, names)


def ways_to_align(ours: NDArray[Any], theirs: NDArray[Any]) -> list[WayOut]:
    """The first file's labels may stand for another's only where no value would move to another label."""
    ways = [BOTH_LABELS, WayOut("sort or regrid each file", {"preprocess": ...})]
    return [FIRST_LABELS, *ways] if are_near(ours, theirs) else ways
