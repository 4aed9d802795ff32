"""Finding the dimensions along which files are joined, and the place of each file along them."""

from __future__ import annotations

import itertools
import math
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from .labels import AS_GIVEN, ConflictError, UnalignedError, line_up

Box: TypeAlias = tuple[tuple[int, int], ...]  # a start and a length along each of some dimensions


class ConcatSpec(NamedTuple):
    """What to join, and along which `dimensions`. With none, they are found.

    If `nested`, the files go as they were listed, with a dimension for each depth of the lists, or None to
    merge. Variables that several files repeat must be the same if `compare`, and coordinates if `align`.
    """

    group: str = "/"
    dropped: frozenset[str] = frozenset()
    dimensions: tuple[str | None, ...] = ()
    nested: bool = False
    compare: bool = True
    align: bool = True
    labels: Mapping[str, NDArray[Any]] = {}  # that the user gave for dimensions

    @classmethod
    def of(
        cls,
        concat_dim: Any = None,
        group: str | None = None,
        drop_variables: str | Iterable[str] | None = None,
        combine: str | None = None,
        compat: str | None = None,
        join: str | None = None,
    ) -> ConcatSpec:
        """Check a user's arguments, which are xarray's."""
        if combine not in (None, "by_coords", "nested"):
            raise ValueError(f'combine is "by_coords" or "nested", not {combine!r}')
        if combine == "by_coords" and concat_dim is not None:
            raise ValueError('with combine="by_coords", concat_dim has no effect; pass combine="nested"')
        given = list(concat_dim) if isinstance(concat_dim, list | tuple) else [concat_dim]
        names = list(map(dimension_name, given))
        labels = {
            name: np.asarray(each) for name, each in zip(names, given, strict=True) if name and np.ndim(each)
        }
        nested = combine == "nested" or len(given) > 1 or bool(labels)
        dropped = [drop_variables] if isinstance(drop_variables, str) else drop_variables or ()
        return cls(
            posixpath.normpath("/" + (group or "").lstrip("/")),
            frozenset(dropped),
            tuple(names if nested else filter(None, names)),
            nested,
            compat != "override",
            join != "override",
            labels,
        )


def dimension_name(given: Any) -> str | None:
    """Take a name, None, or labels: a DataArray or an Index."""
    if given is None or isinstance(given, str):
        return given
    if np.ndim(given) != 1:
        raise TypeError(f"concat_dim is a name, an Index, a DataArray or a list of those, not {given!r:.60}")
    return str(given.dims[0] if hasattr(given, "dims") else getattr(given, "name", None) or "concat_dim")


class Extent(NamedTuple):
    """What decides the place of a file."""

    path: str
    position: tuple[int, ...]  # in the user's nested lists
    sizes: Mapping[str, int]
    unlimited: Collection[str]
    fields: Mapping[str, tuple[str, ...]]  # the dimensions of each variable that is no coordinate or bound
    labels: Mapping[str, NDArray[Any]]  # of dimensions, and scalar coordinates; equal ones are one object


class Placement(NamedTuple):
    """A joined dimension. `starts` has the files that lie along it, which are all if it is `new`."""

    size: int
    starts: Mapping[int, int]
    new: bool


def arrange(files: Sequence[Extent], spec: ConcatSpec) -> dict[str, Placement]:
    """Return the dimensions along which the files are joined."""
    if spec.nested:
        return _as_listed(files, spec.dimensions)
    families = _families(files)
    layout: dict[str, Placement] = {}
    names = list(filter(None, spec.dimensions or _differing(files)))
    for name in names:
        try:
            layout[name] = _place(name, files, families, layout)
        except UnalignedError:
            if spec.align or len(names) == 1:
                raise
    if not spec.dimensions:
        # Files that still share a place may follow each other without a coordinate, or differ in a scalar.
        unlimited = [name for file in files for name in sorted(file.unlimited) if name in file.sizes]
        unlabelled = [name for name in unlimited if not any(name in file.labels for file in files[:1])]
        scalars = [name for file in files for name, labels in file.labels.items() if not labels.ndim]
        for candidates in [*dict.fromkeys(unlabelled)][:1], dict.fromkeys(scalars):
            crowds = _crowds(files, families, layout)
            for name in candidates:
                if name not in layout and any(_tells_apart(name, crowd, files) for crowd in crowds):
                    layout[name] = _place(name, files, families, layout)
    _check_groups(files, layout)
    return layout


def _differing(files: Sequence[Extent]) -> list[str]:
    """Return the dimensions whose labels differ for some variable, or differ and are unlimited."""
    seen: dict[tuple[str, str], set[int]] = defaultdict(set)
    for file in files:
        for name in file.labels.keys() & file.sizes.keys():
            users = [field for field, dimensions in file.fields.items() if name in dimensions]
            for user in users + [""] * (name in file.unlimited or not file.fields):
                seen[name, user].add(id(file.labels[name]))
    differing = {name for (name, _), labels in seen.items() if len(labels) > 1}
    return [
        name for name in dict.fromkeys(name for file in files for name in file.sizes) if name in differing
    ]


def _families(files: Sequence[Extent]) -> list[frozenset[str]]:
    """Return for each file the largest set of variables that some file has, and that includes its own."""
    kinds = sorted(dict.fromkeys(frozenset(file.fields) for file in files), key=len, reverse=True)
    widest = {kind: next(other for other in kinds if kind <= other) for kind in kinds}
    return [widest[frozenset(file.fields)] for file in files]


def _crowds(
    files: Sequence[Extent], kinds: Sequence[Any], layout: Mapping[str, Placement]
) -> list[list[int]]:
    """Return the lists of files that are of one kind and in one place."""
    places = defaultdict(list)
    for number in range(len(files)):
        places[kinds[number], *(along.starts.get(number) for along in layout.values())].append(number)
    return [crowd for crowd in places.values() if len(crowd) > 1]


def _tells_apart(name: str, crowd: Sequence[int], files: Sequence[Extent]) -> bool:
    labels = {id(files[number].labels[name]) for number in crowd if name in files[number].labels}
    return len(labels) > 1 if labels else sum(name in files[number].sizes for number in crowd) > 1


def _place(
    name: str, files: Sequence[Extent], families: Sequence[frozenset[str]], layout: Mapping[str, Placement]
) -> Placement:
    """Place the files by their labels, or else in the order given."""
    new = not any(name in file.sizes for file in files)
    labels = {number: file.labels[name] for number, file in enumerate(files) if name in file.labels}
    along = [number for number, file in enumerate(files) if name in file.sizes or number in labels]
    if labels:
        for lacking in (number for number in along if number not in labels):
            raise RefusedError(
                f"{files[lacking].path!r}: it lacks the coordinate {name!r} of {files[min(labels)].path!r}"
            )
        return Placement(
            *line_up(name, labels, [file.path for file in files], partial(_advice, name, files)), new
        )
    starts, ends = {}, defaultdict[Any, int](int)
    for number in range(len(files)) if new else along:
        row = families[number], *(other.starts.get(number) for other in layout.values())
        starts[number] = ends[row]
        ends[row] += files[number].sizes.get(name, 1)
    if len(set(ends.values())) > 1:
        raise RefusedError(
            f"{files[0].path!r} and the other files: their variables add up to the lengths "
            f"{sorted(set(ends.values()))} along {name!r}, and no coordinate says which steps belong together"
        )
    return Placement(max(ends.values()), starts, new)


def _advice(name: str, files: Sequence[Extent], *numbers: int) -> str:
    ours, theirs = (files[number] for number in numbers)
    if ours.fields.keys().isdisjoint(theirs.fields):
        return 'to put their variables on the labels of both, pass join="outer"'
    if any(other != name and labels is not theirs.labels.get(other) for other, labels in ours.labels.items()):
        return 'to take the grid of the first file for all, pass join="override"; or regrid with preprocess'
    return AS_GIVEN.format(name)


def _as_listed(files: Sequence[Extent], dimensions: Sequence[str | None]) -> dict[str, Placement]:
    depths, positions = {len(file.position) for file in files}, {file.position for file in files}
    if depths != {len(dimensions)}:
        raise ValueError(
            f"concat_dim has {len(dimensions)} items, but the paths are nested {max(depths)} deep"
        )
    if len(positions) != math.prod(len(set(along)) for along in zip(*positions, strict=True)):
        raise ValueError("the nested lists of paths do not form a hypercube: their lengths differ")
    if len(names := list(filter(None, dimensions))) > len(set(names)):
        raise ValueError(f"concat_dim names a dimension twice: {names}")
    layout = {}
    for depth, name in ((depth, name) for depth, name in enumerate(dimensions) if name):
        new = not any(name in file.sizes for file in files)
        along = {number: file for number, file in enumerate(files) if new or name in file.sizes}
        firsts = {file.position[depth]: file for file in reversed(along.values())}
        for file in along.values():
            if (size := file.sizes.get(name)) != (first := firsts[file.position[depth]]).sizes.get(name):
                raise UnalignedError(
                    f"{file.path!r}: the dimension {name!r} has the length {size}, and "
                    f"{first.sizes[name]} in {first.path!r}, which is in the same place of its list"
                )
        ends = [0, *itertools.accumulate(firsts[place].sizes.get(name, 1) for place in sorted(firsts))]
        starts = dict(zip(sorted(firsts), ends, strict=False))
        layout[name] = Placement(
            ends[-1], {n: starts[each.position[depth]] for n, each in along.items()}, new
        )
    return layout


def box_of(number: int, file: Extent, layout: Mapping[str, Placement], names: Iterable[str]) -> Box:
    return tuple((layout[name].starts[number], file.sizes.get(name, 1)) for name in names)


def groups_of(files: Sequence[Extent], layout: Mapping[str, Placement]) -> list[list[int]]:
    """Return the lists of files that continue each other. Some of a list may lack variables of the others."""
    families = _families(files)
    kinds = [frozenset(file.fields) for file in files] if _crowds(files, families, layout) else families
    return list(_by_kind(kinds, layout).values())


def _by_kind(kinds: Sequence[Any], layout: Mapping[str, Placement]) -> dict[tuple[Any, ...], list[int]]:
    groups = defaultdict(list)
    for number, kind in enumerate(kinds):
        groups[kind, *(name for name, along in layout.items() if number in along.starts)].append(number)
    return groups


def _check_groups(files: Sequence[Extent], layout: Mapping[str, Placement]) -> None:
    """Files with the same variables must not repeat each other."""
    for (_, *names), numbers in _by_kind([frozenset(file.fields) for file in files], layout).items():
        if not names and len(numbers) > 1:
            raise RefusedError(
                f"{files[numbers[1]].path!r}: it has the variables of {files[numbers[0]].path!r}, and no "
                "coordinate differs; name the dimension to join along, or a new one, with concat_dim"
            )
        boxes = [box_of(number, files[number], layout, names) for number in numbers]
        check_tiling(boxes, [files[number].path for number in numbers], names)


def check_tiling(boxes: Sequence[Box], paths: Sequence[str], names: Sequence[str]) -> None:
    """Raise if two boxes overlap, or if they do not fill all combinations of what they span."""
    filled = [number for number, box in enumerate(boxes) if all(length for _, length in box)]
    if len(filled) < 2:
        return
    along = " and ".join(map(repr, names))
    ends = np.array([boxes[number] for number in filled]).cumsum(axis=2)
    # Number the borders along each dimension, so that a box is a few cells however long it is.
    cells = np.stack([np.unique(each).searchsorted(each) for each in ends.swapaxes(0, 1)], axis=1)
    spanned = [
        len({cell for span in each.tolist() for cell in range(*span)}) for each in cells.swapaxes(0, 1)
    ]
    if math.prod(spanned) > np.diff(cells).prod(axis=1).sum():
        odd = max(filled[::-1], key=lambda n: sum(map(tuple.__ne__, boxes[n], boxes[filled[0]])))
        raise UnalignedError(
            f"{paths[odd]!r}: its values differ from those of {paths[filled[0]]!r} in {along}, but the files "
            "do not cover all combinations of those; add the missing files, or name the one dimension to "
            "join along with concat_dim"
        )
    owners: dict[tuple[int, ...], int] = {}
    for number, spans in zip(filled, cells.tolist(), strict=True):
        for cell in itertools.product(*itertools.starmap(range, spans)):
            if (other := owners.setdefault(cell, number)) != number:
                raise ConflictError(
                    f"{paths[number]!r}: some of what it holds along {along} is also "
                    f"in {paths[other]!r}; leave one out, or {AS_GIVEN.format(names[0])}"
                )
