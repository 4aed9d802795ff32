"""Resolving a virtual dataset into a mosaic of its sources.

HDF5 is never asked to read one, since it gives the fill value for any source that it fails to open,
even for want of a file descriptor.
"""

from __future__ import annotations

import contextlib
import copy
import hashlib
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from ...cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE
from ...errors import (
    DamagedFileError,
    MissingSourceError,
    NotHDF5Error,
    RefusedError,
    message_of,
    warn,
    where,
)
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.mosaic import Missing, Mosaic, Reshaped, Source, Tile, everything
from ...manifest.tree import ChunkLocator
from ...manifest.versions import attribute_text
from ...selection.patterns import Pattern
from ...selection.regions import Product, Region
from ...storage.file import DatasetAccess, File
from ...storage.rounds import between_rounds, in_rounds, map_in_one_round
from ...storage.threads import fan_out
from ._image import Damage
from .datasets import describe_dataset, fill_element, prefix_for
from .mappings import ENDLESS, VirtualMapping, read_mappings
from .reader import Place
from .visit import Visit, folders_in, visit

_T = TypeVar("_T")

_MOST_NESTED = 16
_FEWEST_TOGETHER = 8
_FIRST_MISSING = 0  # a view of a virtual dataset that ends where any source does
_LOOK_AHEAD = 8  # numbered sources that are tried past a missing one on a server, which may list no folder
_DECODING = frozenset((*PLACEHOLDERS, *VALID_RANGE, *PACKING, "units", "calendar"))

_Attributes: TypeAlias = dict[tuple[str, str], str]  # for each name and value, a source that has it


class _Holder(NamedTuple):
    """A virtual dataset, and how it was opened. As in HDF5, its sources do not inherit that."""

    visit: Visit
    file: File
    where: str
    access: DatasetAccess
    source_attributes: _Attributes

    @property
    def prefixes(self) -> list[str]:
        own = prefix_for(self.file, "HDF5_VDS_PREFIX", self.access.virtual_prefix)
        return [*folders_in("HDF5_VDS_PREFIX"), own]


class Resolver:
    """Turns datasets into sources, and remembers the sources of virtual ones."""

    def __init__(
        self, tree_of: Callable[[File], ChunkLocator], settings: Settings, fill_missing: bool
    ) -> None:
        self._tree_of = tree_of
        self._settings = settings
        self._fill_missing = fill_missing
        self._known: dict[tuple[str, bytes, str, str], tuple[Source | Missing, _Attributes]] = {}
        self._mosaics: dict[tuple[str, str], Mosaic] = {}
        self._under_way: list[tuple[str, str]] = []
        self._resolved = 0

    def resolve(self, visiting: Visit, place: Place) -> Source:
        self._resolved += 1
        file = place.reader.file
        if place.header.layout != "virtual":
            return describe_dataset(place, self._tree_of(file), self._settings)
        key = file.path, place.name
        if key in self._mosaics:
            return self._mosaics[key]
        if key in self._under_way or len(self._under_way) == _MOST_NESTED:
            chain = " -> ".join(where(*link) for link in (*self._under_way, key))
            raise RefusedError(f"virtual datasets form a cycle, or nest over {_MOST_NESTED} deep: {chain}")
        self._under_way.append(key)
        try:
            self._mosaics[key] = self._mosaic(visiting, place)
        finally:
            self._under_way.pop()
        return self._mosaics[key]

    def _mosaic(self, visiting: Visit, place: Place) -> Mosaic:
        file = place.reader.file
        virtual, mappings = _describe_virtual(place, self._tree_of(file), self._settings)
        fill = fill_element(place, virtual)
        if fill is None:
            raise RefusedError(f"{place.where}: its fill value cannot be read")
        holder = _Holder(visiting, file.with_access(None), place.where, file.access or DatasetAccess(), {})
        self._look_up_together(holder, [(mapping, 0) for mapping in mappings])

        def tiles_of(mapping: VirtualMapping) -> list[Tile]:
            axis = _endless_axis(mapping.target)
            if axis is None:
                return self._tiles(self._source(holder, mapping, 0), mapping.target, mapping.selection)
            return list(self._endless_tiles(holder, mapping, axis))

        tiles = list(itertools.chain.from_iterable(map_in_one_round(tiles_of, mappings)))
        endless = [_endless_axis(mapping.target) for mapping in mappings]
        growing = {axis for axis in endless if axis is not None}
        lengths = list(virtual.shape)
        for axis in growing:
            lengths[axis] = _reach([tile.target[axis] for tile in tiles], holder.access)
        if growing:
            tiles = [_cut_to(tile, lengths) if isinstance(tile.source, Missing) else tile for tile in tiles]
        virtual = replace(virtual, source_attributes=tuple(holder.source_attributes.items()))
        return Mosaic(tuple(lengths), fill, tiles, virtual, self._fill_missing)

    def _look_up_together(self, holder: _Holder, numbered: Iterable[tuple[VirtualMapping, int]]) -> None:
        """Leave this run to describe many sources at once, if that gains more than starting again loses."""
        keys = {}
        for mapping, number in numbered:
            if mapping.file != ".":
                keys[_key(holder, mapping, number)] = mapping, number
        unknown = [wanted for key, wanted in keys.items() if key not in self._known]
        file, under_way = holder.file, list(self._under_way)

        def look_up(wanted: tuple[VirtualMapping, int]) -> None:
            own = copy.copy(self)  # it shares what is known
            own._under_way, own._resolved = list(under_way), 0
            in_rounds(lambda: own._source(holder, *wanted))

        if len(unknown) >= max(_FEWEST_TOGETHER, self._resolved // 4) and not file.fallback_reason:
            request = partial(fan_out, look_up, unknown, self._settings.concurrency)
            between_rounds((file.path, holder.where, frozenset(keys)), request)

    def _endless_tiles(self, holder: _Holder, mapping: VirtualMapping, axis: int) -> Iterator[Tile]:
        """Yield the tiles of an unlimited mapping, as far as its sources reach."""
        target, selection = mapping.target, mapping.selection
        source_axis = None if selection is None else _endless_axis(selection)
        if selection is not None and source_axis is not None:
            source = self._source(holder, mapping, 0)
            if not isinstance(source, Missing) and len(source.shape) == len(selection.patterns):
                length = selection.patterns[source_axis].rank(source.shape[source_axis])
                yield _in_place(_misfit(source), _window(target, axis, length, ENDLESS).patterns)
                target = _window(target, axis, 0, length)
                selection = _window(selection, source_axis, 0, length)
            elif isinstance(source, Missing):
                self._refuse_unknown_length(holder, source)
            yield from self._tiles(source, target, selection)
        else:
            yield from self._numbered_tiles(holder, mapping, axis)

    def _refuse_unknown_length(self, holder: _Holder, source: Missing) -> None:
        if not self._fill_missing:
            raise MissingSourceError(
                f"{holder.where}: its length depends on a source that is missing: {source.token}; "
                'missing_sources="fill" opens it as far as the others reach'
            )

    def _numbered_tiles(self, holder: _Holder, mapping: VirtualMapping, axis: int) -> Iterator[Tile]:
        """Yield a tile for each block of the target. Its source has the block's number in its name."""
        block = getattr(mapping.target.patterns[axis], "block", 1)
        numbers = self._numbers(holder, mapping)
        if not numbers and isinstance(first := self._source(holder, mapping, 0), Missing):
            self._refuse_unknown_length(holder, first)
        # One tile stands for each gap, and one for all that lies past the last source.
        starts = sorted({0, *numbers, *(number + 1 for number in numbers)})
        for number, stop in zip(starts, [*(start * block for start in starts[1:]), ENDLESS], strict=True):
            target = _window(mapping.target, axis, number * block, stop)
            yield from self._tiles(self._source(holder, mapping, number), target, mapping.selection)

    def _numbers(self, holder: _Holder, mapping: VirtualMapping) -> list[int]:
        """Return the numbers of the sources that exist. HDF5 would stop at the first that does not."""

        def exists(number: int) -> bool:
            return not isinstance(self._source(holder, mapping, number), Missing)

        reference, name = _numbered(mapping.file, "\0"), _numbered(mapping.name, "\0")
        if "\0" not in reference + name:
            return list(filter(exists, [0]))
        if holder.access.virtual_view == _FIRST_MISSING:
            return list(itertools.takewhile(exists, itertools.count()))
        listed = sorted(self._listed_numbers(holder, reference, name))
        self._look_up_together(holder, [(mapping, number) for number in listed])
        ahead = holder.access.virtual_printf_gap
        if holder.file.remote:
            ahead = max(ahead, _LOOK_AHEAD)
        end = 0
        while (number := next(filter(exists, range(end, end + ahead + 1)), None)) is not None:
            end = number + 1
        return list(filter(exists, {*range(end), *listed}))

    def _listed_numbers(self, holder: _Holder, reference: str, name: str) -> Iterator[int]:
        """Yield the numbers in the names of files, or of datasets, that fit one with NUL for its number."""
        before, _, after = (reference if "\0" in reference else name).partition("\0")
        folder, start = os.path.split(before)
        names: list[str] = []
        if "\0" not in reference:
            with contextlib.suppress(KeyError, NotHDF5Error):
                names = self._ask(holder, reference, folder, _member_names)
        elif not holder.file.remote:
            for place in *holder.prefixes, os.path.dirname(holder.file.path), os.curdir:
                for path in {place, os.path.join(place, folder)}:
                    with contextlib.suppress(OSError):
                        names += os.listdir(path)
        end = r"\d+".join(map(re.escape, after.partition("/")[0].split("\0")))
        pattern = re.compile(rf"{re.escape(start)}(\d{{1,12}}){end}", re.ASCII)
        return (int(match[1]) for match in map(pattern.fullmatch, names) if match)

    def _tiles(self, source: Source | Missing, target: Region, selection: Region | None) -> list[Tile]:
        if isinstance(source, Missing):
            return [_in_place(source, target.patterns)]
        selection = selection or _as_when_mapped(source.shape, target)
        if len(selection.patterns) == len(source.shape) and selection.size == target.size:
            return _fitting_tiles(source, target, selection)
        misfit = _misfit(source)
        if self._fill_missing:
            warn(f"{misfit.token}, so none of it is read")
        return [_in_place(misfit, target.patterns)]

    def _source(self, holder: _Holder, mapping: VirtualMapping, number: int) -> Source | Missing:
        key = _key(holder, mapping, number)
        if key not in self._known:
            *_, reference, name = key
            try:
                self._known[key] = self._ask(holder, reference, name, self._describe_source)
            except (KeyError, NotHDF5Error) as error:
                self._known[key] = Missing(message_of(error)), {}
        source, attributes = self._known[key]
        holder.source_attributes.update(attributes)
        return source

    def _ask(self, holder: _Holder, reference: str, name: str, question: Callable[[Visit, Place], _T]) -> _T:
        """Return what `question` makes of the object `name` in the file that a mapping refers to."""

        def in_file(visiting: Visit, root: Place) -> _T:
            place = visiting.follow(root, name)
            try:
                return question(visiting, place)
            except Damage as damage:
                raise DamagedFileError(f"{place.where}: {damage}") from None

        if reference == ".":
            return in_file(holder.visit, holder.visit.root_of(holder.file, name))
        file = holder.file.find(reference, holder.prefixes, name, self._settings)
        if file is None:
            raise KeyError(f"{where(reference, name)}: the file is missing")
        try:
            return visit(file, name, self._settings, in_file)
        except NotHDF5Error as error:
            # An empty file is what a writer leaves that has not begun. Any other may hold data.
            if self._fill_missing and file.size:
                warn(f"{error}; it is read as a missing source")
            raise

    def _describe_source(self, visiting: Visit, place: Place) -> tuple[Source, _Attributes]:
        if place.header.kind != "dataset":
            raise KeyError(f"{place.where}: this is not a dataset")
        source, own = self.resolve(visiting, place), place.attributes.values
        attributes = {(name, attribute_text(own[name])): place.where for name in own if name in _DECODING}
        if not isinstance(source, StoredDataset) and source.virtual:
            attributes.update(source.virtual.source_attributes)
        return source, attributes


def _member_names(visiting: Visit, group: Place) -> list[str]:
    return list(group.reader.links(group.header)) if group.header.kind == "group" else []


def _key(holder: _Holder, mapping: VirtualMapping, number: int) -> tuple[str, bytes, str, str]:
    reference, name = _numbered(mapping.file, str(number)), _numbered(mapping.name, str(number))
    return holder.file.token, holder.access.virtual_prefix, reference, name


def _numbered(text: str, number: str) -> str:
    return re.sub("%[%b]", lambda match: "%" if match[0] == "%%" else number, text)


def describe_alone(place: Place, tree: ChunkLocator, settings: Settings) -> StoredDataset:
    """Describe a dataset of any layout, and open none of its sources."""
    if place.header.kind != "dataset":
        raise ValueError(f"{place.where}: this is not a dataset")
    if place.header.layout == "virtual":
        return _describe_virtual(place, tree, settings)[0]
    return describe_dataset(place, tree, settings)


def _describe_virtual(
    place: Place, tree: ChunkLocator, settings: Settings
) -> tuple[StoredDataset, list[VirtualMapping]]:
    virtual = describe_dataset(place, tree, settings)
    mappings = read_mappings(place, virtual.shape[virtual.rank :])
    return replace(virtual, mappings=hashlib.sha256(ascii(mappings).encode()).hexdigest()), mappings


def _endless_axis(region: Region) -> int | None:
    for axis, pattern in enumerate(region.patterns):
        if pattern.length == ENDLESS:
            return axis
    return None


def _window(region: Region, axis: int, start: int, stop: int) -> Product:
    patterns = list(region.patterns)
    patterns[axis] = patterns[axis].window(start, stop)
    return Product(tuple(patterns))


def _reach(targets: list[Pattern], access: DatasetAccess) -> int:
    """Return the length of an axis that grows. Each unlimited mapping ends in an endless, missing tile."""
    if access.virtual_view == _FIRST_MISSING:
        gaps = [target.first for target in targets if target.length >= ENDLESS // 2]
        if gaps:
            return min(gaps)
    return max((target.last + 1 for target in targets if 0 < target.length < ENDLESS // 2), default=0)


def _in_place(source: Missing | Reshaped, target: tuple[Pattern, ...]) -> Tile:
    return Tile(source, target, target, tuple(range(len(target))))


def _cut_to(tile: Tile, shape: list[int]) -> Tile:
    target = tuple(held.window(0, held.rank(size)) for held, size in zip(tile.target, shape, strict=True))
    return tile._replace(target=target, selection=target)


def _misfit(source: Source) -> Missing:
    origin = source if isinstance(source, StoredDataset) else source.virtual
    return Missing(f"{origin and origin.where}: its shape {source.shape} does not fit what is mapped")


def _as_when_mapped(shape: tuple[int, ...], target: Region) -> Product:
    """Return what "all of the source" meant. The file does not say, and the source may have been resized.

    A source that differs from its target in the length of one axis is taken to have been like it.
    """
    whole = Product(everything(shape))
    if whole.size == target.size:
        return whole
    if len(shape) == 1:
        return Product(everything([target.size]))
    alike = []
    for axis in range(len(shape)):
        others = math.prod(shape[:axis] + shape[axis + 1 :])
        former = Product(everything([*shape[:axis], target.size // max(others, 1), *shape[axis + 1 :]]))
        if _pair_axes(target, former) is not None:
            alike.append(former)
    if len(alike) > 1:  # they differ only in where their axes of length 1 are
        lengths = tuple(pattern.length for pattern in target.patterns[-len(shape) :])
        alike = [former for former in alike if former.lengths == lengths]
    return alike[0] if len(alike) == 1 else whole


def _fitting_tiles(source: Source, target: Region, selection: Region) -> list[Tile]:
    """Return the tile of one mapping, and tiles for the parts of it that the source is too small for."""
    misfit = _misfit(source)
    available = [taken.rank(size) for taken, size in zip(selection.patterns, source.shape, strict=True)]

    axes = _pair_axes(target, selection)
    if axes is None or 0 in available:
        if available != [taken.length for taken in selection.patterns]:
            return [_in_place(misfit, target.patterns)]
        return [_in_place(Reshaped(source, target, selection), target.patterns)]
    tiles = []
    for axis, partner in enumerate(axes):
        length = target.patterns[axis].length
        if partner is not None and available[partner] < length:
            tiles.append(_in_place(misfit, _window(target, axis, available[partner], length).patterns))
            target = _window(target, axis, 0, available[partner])
            selection = _window(selection, partner, 0, available[partner])
    return [*tiles, Tile(source, target.patterns, selection.patterns, axes)]


def _pair_axes(target: Region, selection: Region) -> tuple[int | None, ...] | None:
    """Return the source axis for each axis of the target, if they have the same lengths but for ones."""
    if not (isinstance(target, Product) and isinstance(selection, Product)):
        return None
    if [n for n in target.lengths if n != 1] != [n for n in selection.lengths if n != 1]:
        return None
    partners = (axis for axis, length in enumerate(selection.lengths) if length != 1)
    return tuple(None if length == 1 else next(partners) for length in target.lengths)
