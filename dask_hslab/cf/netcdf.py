"""The netCDF-4 data model of an HDF5 file, read in one pass that opens each dataset once."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5g, h5r, h5s, h5t
from numpy.typing import NDArray

from ..errors import FileChangedError, HslabError, RefusedError, message_of, warn
from ..files.expanding import Location
from ..hdf5.attributes import BARE_DIMENSION, NOT_A_COORDINATE, attribute_names, read_attribute
from ..hdf5.links import OpenObject, decode, follow, member_names, open_root
from ..hdf5.virtual import Resolver, fill_element
from ..hints import Settings
from ..model.dataset import StoredDataset
from ..model.mosaic import Source, padded
from .attributes import visible_attributes
from .dimensions import Address, Axes, Dimension, Numbering, Scope
from .encoding import text_of

# Links can make a few groups appear under very many paths.
_MOST_REPEATS = 10_000
_DEEPEST = 100
_UNREADABLE = (KeyError, RuntimeError, TypeError, ValueError, HslabError)
_BROKEN_REFERENCE = (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    source: Source  # of the dimensions' shape
    unpadded: Source
    subject: str
    attributes: dict[str, Any]
    type_name: str | None  # of a user-defined type


class Group(NamedTuple):
    variables: dict[str, Variable]
    attributes: dict[str, Any]
    unlimited: set[str]


class _Attached(NamedTuple):
    """The scale attached last to an axis."""

    address: Address
    reference: h5r.Reference


class _Dataset(NamedTuple):
    """A dataset before its axes have names. `attributes` is None unless it is a wanted variable."""

    name: str
    address: Address
    source: Source
    subject: str
    attached: list[_Attached | None]
    is_scale: bool
    numbers: list[int] | None
    attributes: dict[str, Any] | None
    type: h5t.TypeID | None  # if user-defined


@dataclass
class _Node:
    """A group on the way down, with what its descendants inherit."""

    path: str
    addresses: tuple[Address, ...]
    scope: Scope | None = None
    scale_names: dict[Address, str] = field(default_factory=dict)
    types: list[tuple[str, h5t.TypeID]] = field(default_factory=list)  # the nearest first


def read_groups(
    place: Location,
    resolver: Resolver,
    settings: Settings,
    *,
    nested: bool,
    sort: bool,
    dropped: Collection[str],
) -> dict[str, Group]:
    """Return the group at `place`, and if `nested` those below it, by their paths.

    With `sort`, phony dimensions are numbered as netCDF does, which takes a walk over the whole file.
    One warning names all that cannot be read, but for the variables in `dropped`.
    """
    path = posixpath.normpath("/" + place.name.lstrip("/"))
    with open_root(place.file, path, settings) as root:
        with follow(root, path, settings) as wanted:
            if not wanted.is_group:
                raise ValueError(f"{wanted.where}: this is not a group")
        reader = _Reader(path, resolver, settings, nested, sort, dropped)
        reader.visit(root, _Node("/", (_address(root),)))
    if reader.left_out:
        warn(f"left out of {place.file.path!r}: {'; '.join(reader.left_out)}")
    return reader.groups


def _address(found: OpenObject) -> Address:
    # h5o.get_info would walk a dataset's chunk index, to measure it.
    return found.file.path, h5g.get_objinfo(found.id).objno


def _within(path: str, ancestor: str) -> bool:
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


class _Reader:
    def __init__(
        self,
        path: str,
        resolver: Resolver,
        settings: Settings,
        nested: bool,
        sort: bool,
        dropped: Collection[str],
    ) -> None:
        self._path, self._resolver, self._settings = path, resolver, settings
        self._nested, self._sort, self._dropped = nested, sort, dropped
        self._numbering = Numbering(count_real=sort)
        self._visits, self._distinct = 0, set[Address]()
        self._open_scales: dict[Address, h5d.DatasetID] = {}
        self.groups: dict[str, Group] = {}
        self.left_out: list[str] = []

    def _wants(self, path: str) -> bool:
        return path == self._path or (self._nested and _within(path, self._path))

    def visit(self, group: OpenObject, node: _Node) -> None:
        self._visits += 1
        self._distinct.add(node.addresses[-1])
        if self._visits - len(self._distinct) > _MOST_REPEATS or len(node.addresses) > _DEEPEST:
            raise RefusedError(
                f"{group.where}: groups nest over {_DEEPEST} deep, or recur over {_MOST_REPEATS} times"
            )
        wanted = self._wants(node.path)
        datasets, scales, children = self._members(group, node, wanted)
        all_axes = [self._axes(group, dataset, node) for dataset in datasets]
        node.scope = scope = Scope(node.scope, self._numbering, scales)
        scope.provide_for(all_axes)
        # Naming can add phony dimensions, so it is done in every group, for numbers that never vary.
        dimensions = [scope.dimensions_of(axes) for axes in all_axes]
        if wanted:
            self.groups[node.path] = Group(
                self._variables(group, node, zip(datasets, dimensions, strict=True)),
                visible_attributes(group, self.left_out),
                {name for name, dimension in scope.own.items() if dimension.unlimited},
            )
        for name in children:
            path = posixpath.join(node.path, name)
            on_the_way = _within(self._path, path)
            if on_the_way or self._wants(path) or (self._sort and not self.groups):
                with follow(group, name, self._settings) as child:
                    if (address := _address(child)) not in node.addresses or on_the_way:
                        lineage = (*node.addresses, address)
                        self.visit(
                            child, _Node(path, lineage, scope, dict(node.scale_names), list(node.types))
                        )
                    elif self._wants(path):
                        self.left_out.append(f"{path!r} (it links back to a group above it)")

    def _is_dropped(self, name: str) -> bool:
        return name.removeprefix(NOT_A_COORDINATE) in self._dropped

    def _leave_out(self, group: OpenObject, node: _Node, name: str, error: Exception) -> None:
        if isinstance(error, FileChangedError):
            raise error
        if self._wants(node.path) and not self._is_dropped(name):
            cause = message_of(error).partition(f"{group.file.path!r}: ")
            self.left_out.append(f"{posixpath.join(node.path, name)!r} ({cause[2] or cause[0]})")

    def _members(
        self, group: OpenObject, node: _Node, wanted: bool
    ) -> tuple[list[_Dataset], list[Dimension], list[str]]:
        datasets, scales, children, types = [], list[Dimension](), [], []
        for name in member_names(group):
            try:
                with follow(group, name, self._settings) as found:
                    if found.is_group:
                        children.append(name)
                    elif isinstance(found.id, h5d.DatasetID):
                        datasets.append(self._dataset(found, name, scales, wanted))
                    else:
                        types.append((name, found.id.copy()))
            except _UNREADABLE as error:
                self._leave_out(group, node, name, error)
        for scale in scales:
            if scale.unlimited:
                with follow(group, scale.name, self._settings) as found:
                    scale.size = max(scale.size, _longest_user(found, datasets))
        node.types[:0] = types
        node.scale_names |= {scale.address: scale.name for scale in scales if scale.address}
        return datasets, scales, children

    def _dataset(self, found: OpenObject, name: str, scales: list[Dimension], wanted: bool) -> _Dataset:
        source = self._resolver.resolve(found)
        names = attribute_names(found.id, ordered=wanted)

        def hidden(attribute: str) -> Any:
            return read_attribute(found.id, attribute)[0] if attribute in names else None

        is_scale = bool(source.shape) and "CLASS" in names and _text(hidden("CLASS")) == "DIMENSION_SCALE"
        numbers = attributes = None
        if is_scale:
            scales.append(_dimension(found, name, source, hidden("_Netcdf4Dimid")))
            numbers = hidden("_Netcdf4Coordinates")
        if wanted and not (is_scale and BARE_DIMENSION in _text(hidden("NAME"))):
            attributes = visible_attributes(found, [] if self._is_dropped(name) else self.left_out, names)
        references = hidden("DIMENSION_LIST")
        return _Dataset(
            name,
            _address(found),
            source,
            found.where,
            [self._attached(found, each) for each in references] if np.ndim(references) else [],
            is_scale,
            None if numbers is None else np.ravel(numbers).tolist(),
            attributes,
            found.id.get_type().copy() if source.dtype.names or source.dtype.metadata else None,
        )

    def _attached(self, found: OpenObject, references: Any) -> _Attached | None:
        try:
            scale = h5r.dereference(references[-1], found.handle)
            address = found.file.path, h5g.get_objinfo(scale).objno
        except _BROKEN_REFERENCE:
            return None
        # HDF5 opens a dataset twice as fast while it is open already.
        self._open_scales.setdefault(address, scale)
        return _Attached(address, references[-1])

    def _axes(self, group: OpenObject, dataset: _Dataset, node: _Node) -> Axes:
        for address, reference in filter(None, dataset.attached):
            if address not in node.scale_names:
                # The scale is in no group above. HDF5 searches the whole file for its name.
                node.scale_names[address] = ""
                with (
                    follow(group, dataset.name, self._settings) as found,
                    contextlib.suppress(*_BROKEN_REFERENCE),
                ):
                    path = decode(h5r.get_name(reference, found.handle))
                    node.scale_names[address] = posixpath.basename(path)
        names = [node.scale_names[scale.address] or None if scale else None for scale in dataset.attached]
        return Axes(dataset.name, dataset.source.shape, names, dataset.is_scale, dataset.numbers)

    def _variables(
        self, group: OpenObject, node: _Node, datasets: Iterable[tuple[_Dataset, list[Dimension]]]
    ) -> dict[str, Variable]:
        variables = {}
        for dataset, dimensions in datasets:
            if dataset.attributes is None:
                continue
            source, shape = dataset.source, tuple(dimension.size for dimension in dimensions)
            if shape != source.shape:
                try:
                    source = padded(source, shape, self._padding(group, dataset))
                except _UNREADABLE as error:
                    self._leave_out(group, node, dataset.name, error)
                    continue
            variables[dataset.name.removeprefix(NOT_A_COORDINATE)] = Variable(
                tuple(dimension.name for dimension in dimensions),
                source,
                dataset.source,
                dataset.subject,
                dataset.attributes,
                dataset.type and next((name for name, each in node.types if each.equal(dataset.type)), None),
            )
        return variables

    def _padding(self, group: OpenObject, dataset: _Dataset) -> NDArray[Any]:
        source, declared = dataset.source, (dataset.attributes or {}).get("_FillValue")
        # HDF5's own fill value is not set where netCDF's filling is off.
        if isinstance(declared, np.generic) and declared.dtype == source.dtype:
            return np.asarray(declared, source.dtype)
        if not isinstance(source, StoredDataset):
            return source.fill
        with follow(group, dataset.name, self._settings) as found:
            return fill_element(found, source)


def _text(value: Any) -> str:
    return str(text_of(value))


def _dimension(found: OpenObject, name: str, source: Source, number: Any) -> Dimension:
    limits = found.id.get_space().get_simple_extent_dims(True) if isinstance(source, StoredDataset) else ()
    number = None if number is None else int(np.ravel(number)[0])
    return Dimension(name, source.shape[0], limits[:1] == (h5s.UNLIMITED,), number, _address(found))


def _longest_user(scale: OpenObject, siblings: list[_Dataset]) -> int:
    """Return the length of the longest axis that a scale is attached to, in whatever group."""
    address = _address(scale)
    known = {
        (dataset.address, axis): length
        for dataset in siblings
        for axis, (attached, length) in enumerate(zip(dataset.attached, dataset.source.shape, strict=False))
        if attached and attached.address == address
    }
    lengths = [0, *known.values()]
    with contextlib.suppress(*_BROKEN_REFERENCE):
        users, _ = read_attribute(scale.id, "REFERENCE_LIST")
        # Usually all of them are siblings, which need not be opened again.
        for reference, axis in users if len(users) != len(known) else ():
            with contextlib.suppress(*_BROKEN_REFERENCE):
                user = h5r.dereference(reference, scale.handle)
                if not scale.file.remote or user.get_create_plist().get_layout() != h5d.VIRTUAL:
                    lengths.append(user.shape[axis])
    return max(lengths)
