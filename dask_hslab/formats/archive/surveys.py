"""What one file of an archive holds, and the rule by which the files are joined."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ...cf import netcdf
from ...cf.attributes import as_netcdf_shows
from ...cf.times import clock_of
from ...errors import RefusedError
from ...manifest.dataset import StoredDataset
from ...manifest.mosaic import everything
from ...manifest.tree import DatasetInfo, Location, Tree
from ...parsers.hdf5.fingerprints import LayoutFingerprint
from ...parsers.hdf5.tree import HDF5Tree
from ...read.sources import read
from ...storage.file import File
from .forms import DECIDING, comparable

# Marks the attributes of bounds that have taken the units and the calendar of their time.
INHERITED = "inherited units"
# xarray reads some of every variable of times as it opens a dataset. So the short ones are kept in memory.
_SHORT = 4096


class Scheme(NamedTuple):
    """Files are joined along `dimension`, which with `stacked` they lack. A lone file needs none."""

    group: str
    dropped: frozenset[str]
    dimension: str | None = None
    stacked: bool = False


class Entry(NamedTuple):
    """A variable in one file. Its `part` has only the attributes that decide values."""

    dimensions: tuple[str, ...]
    part: DatasetInfo
    kept_once: bool  # whether it is to be the same in all files, and not joined
    values: NDArray[Any] | None = None  # as stored, if they are kept in memory
    digest: str = ""  # of the values, if they are kept once and have been read
    table: tuple[bytes, int] | None = None  # for a saved index: the packed chunk table, and its rows


class Details(NamedTuple):
    """All the attributes of a file. They are needed only of the first file that has each variable."""

    group: Mapping[str, Any]
    variables: Mapping[str, Mapping[str, Any]]
    unlimited: frozenset[str]


class Survey(NamedTuple):
    file: File
    entries: dict[str, Entry]
    details: Details | None = None


class _Model(NamedTuple):
    """A file's variables, each with its dimensions and its own attributes that decide values."""

    variables: dict[str, tuple[tuple[str, ...], DatasetInfo]]
    coordinates: set[str]


class Surveyor:
    """Describes files and reads their coordinates. With `thorough`, also all that is not joined, to check it.

    Most files of an archive are laid out like an earlier one, and then only what differs is looked up.
    """

    def __init__(self, scheme: Scheme, thorough: bool = False) -> None:
        self._scheme, self._thorough = scheme, thorough
        self._models: dict[Hashable, _Model] = {}
        self._attributes: dict[Hashable, dict[str, Any]] = {}
        self._digests: dict[str, tuple[NDArray[Any], Mapping[str, Any], str]] = {}  # the latest, by variable

    def __call__(self, tree: Tree, detailed: bool = False) -> Survey:
        with tree.file.opening():
            model, details = self._in_full(tree, None) if detailed else (self._briefly(tree), None)
            entries = {
                name: self._entry(
                    name, model.variables[name][0], part, name in model.coordinates, tree, detailed
                )
                for name, part in _with_inherited_units(model).items()
                if name not in self._scheme.dropped
            }
        return Survey(tree.file, entries, details)

    def _in_full(self, tree: Tree, only: Container[str] | None) -> tuple[_Model, Details]:
        options = netcdf.GroupOptions(dropped=self._scheme.dropped, attributes=only, strict=True)
        (group,) = netcdf.read_groups(Location(tree, self._scheme.group), options).values()
        variables = {}
        for name, each in group.variables.items():
            deciding = {key: value for key, value in each.attributes.items() if key in DECIDING}
            variables[name] = (
                each.dimensions,
                DatasetInfo(each.source, each.subject, deciding, each.is_netcdf),
            )
        attributes = {name: each.attributes for name, each in group.variables.items()}
        return _Model(variables, _coordinates(group)), Details(
            group.attributes, attributes, frozenset(group.unlimited)
        )

    def _briefly(self, tree: Tree) -> _Model:
        fingerprint = (
            tree.fingerprint(DECIDING) if isinstance(tree, HDF5Tree) and self._scheme.group == "/" else None
        )
        if fingerprint and (model := self._models.get(fingerprint.key)):
            variables = {
                name: (dimensions, self._like(part, tree, fingerprint))
                for name, (dimensions, part) in model.variables.items()
            }
            return _Model(variables, model.coordinates)
        model, _ = self._in_full(tree, DECIDING)
        sources = (part.source for _, part in model.variables.values())
        # Padding, external storage and the heap of strings have more to them than a fingerprint shows.
        if fingerprint and all(
            type(each) is StoredDataset and not (each.raw_folder or each.dtype.hasobject) for each in sources
        ):
            self._models[fingerprint.key] = model
        return model

    def _like(self, model: DatasetInfo, tree: Tree, fingerprint: LayoutFingerprint) -> DatasetInfo:
        assert isinstance(model.source, StoredDataset)
        address, few_chunks, attributes, marks = fingerprint.datasets[model.source.name[1:]]
        if marks not in self._attributes:
            self._attributes[marks] = as_netcdf_shows(attributes)
        stored = replace(model.source, tree=tree, file=tree.file, address=address, few_chunks=few_chunks)
        return DatasetInfo(stored, stored.where, self._attributes[marks], model.is_netcdf)

    def _entry(
        self,
        name: str,
        dimensions: tuple[str, ...],
        part: DatasetInfo,
        is_coordinate: bool,
        tree: Tree,
        detailed: bool,
    ) -> Entry:
        source, joined = part.source, self._scheme.dimension
        kept_once = name != joined and (is_coordinate if self._scheme.stacked else joined not in dimensions)
        in_memory = (
            dimensions == (name,)
            or (not dimensions and (is_coordinate or name == joined))
            or (math.prod(source.shape) <= _SHORT and clock_of(part.attributes) is not None)
        )
        if not (in_memory or (self._thorough and kept_once)):
            return Entry(dimensions, part, kept_once)
        values = read(source, everything(source.shape), tree.settings)
        needed = in_memory and (detailed or not kept_once or not dimensions)
        return Entry(
            dimensions,
            part,
            kept_once,
            values if needed else None,
            self._digest(name, values, part) if kept_once else "",
        )

    def _digest(self, name: str, values: NDArray[Any], part: DatasetInfo) -> str:
        latest, attributes, known = self._digests.get(name, (values, None, ""))
        alike = attributes is part.attributes and (latest.dtype, latest.shape) == (values.dtype, values.shape)
        if not (alike and not values.dtype.hasobject and latest.tobytes() == values.tobytes()):
            known = digest(values, part)
            self._digests[name] = values, part.attributes, known
        return known


def digest(stored: NDArray[Any], part: DatasetInfo) -> str:
    """Return text that is the same for the same values, however a file stores them."""
    values = comparable(stored, part)
    content = ascii(values.tolist()).encode() if values.dtype.kind in "OSV" else values.tobytes()
    return hashlib.sha256(repr(values.shape).encode() + content).hexdigest()[:32]


def _with_inherited_units(model: _Model) -> dict[str, DatasetInfo]:
    parts = {name: part for name, (_, part) in model.variables.items()}
    for own in [part.attributes for part in parts.values()]:
        for name in (str(own[key]) for key in ("bounds", "climatology") if key in own):
            if name in parts and "since" in str(own.get("units")):
                bounds = parts[name].attributes
                if lacking := {
                    key: own[key] for key in ("units", "calendar") if key in own and key not in bounds
                }:
                    parts[name] = parts[name]._replace(attributes={**bounds, **lacking, INHERITED: "yes"})
    return parts


def _coordinates(group: netcdf.Group) -> set[str]:
    owners = group.attributes, *(variable.attributes for variable in group.variables.values())
    listed = {name for attributes in owners for name in str(attributes.get("coordinates", "")).split()}
    return listed | {name for name, variable in group.variables.items() if variable.dimensions == (name,)}


def choose_scheme(trees: Sequence[Tree], wished: Scheme) -> Scheme:
    """Decide by the first and the last file. Any other is then checked against that."""
    survey, given = Surveyor(wished._replace(dimension=None)), wished.dimension
    first = survey(trees[0], detailed=True)
    known = {dimension for entry in first.entries.values() for dimension in entry.dimensions}
    unlimited = sorted(known & first.details.unlimited) if first.details else []
    if given is None and len(unlimited) == 1:
        given = unlimited[0]
    elif given is None and len(trees) > 1:
        given = _differing_coordinate(first, survey(trees[-1]), unlimited)
    stacked = given is not None and given not in known
    if stacked and given in first.entries and first.entries[given].dimensions:
        raise ValueError(
            f"{first.entries[given].part.subject}: concat_dim names a dimension or a scalar, and this "
            f"variable is on {first.entries[given].dimensions}"
        )
    return wished._replace(dimension=given, stacked=stacked)


def _differing_coordinate(first: Survey, last: Survey, unlimited: Sequence[str]) -> str:
    read = [
        name for name, entry in first.entries.items() if entry.values is not None and name in last.entries
    ]
    differing = [name for name in read if first.entries[name].digest != last.entries[name].digest]
    on_axes = [name for name in differing if first.entries[name].dimensions == (name,)]
    scalars = [name for name in differing if not first.entries[name].dimensions]
    candidates = [name for name in on_axes if name in unlimited] or on_axes or scalars
    if len(candidates) == 1:
        return candidates[0]
    found = f"{' and '.join(map(repr, candidates))} all differ" if candidates else "no coordinate differs"
    raise RefusedError(
        f"{last.file.path!r}: {found} between this file and {first.file.path!r}, and there is not one "
        "unlimited dimension; name the dimension to join along, or a new one, with concat_dim"
    )
