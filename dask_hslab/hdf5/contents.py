"""All that is in a group, with its dimension scales, read in one pass that opens each dataset once."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5r, h5s
from numpy.typing import NDArray

from ..errors import FileChangedError, HslabError, message_of
from ..hints import Settings
from ..model.dataset import StoredDataset
from ..model.mosaic import Source
from ..model.tree import BARE_DIMENSION, Axes, Contents, DatasetInfo, Dimension, GroupMember, Unreadable
from ..model.types import decode, text_of
from .attributes import attribute_names, holds_references, read_attribute
from .describing import fill_element
from .links import OpenObject, follow, member_names
from .virtual import Resolver

# What netCDF-4 and dimension scales keep for themselves.
HIDDEN = frozenset(
    {
        "CLASS",
        "DIMENSION_LIST",
        "NAME",
        "REFERENCE_LIST",
        "_NCProperties",
        "_Netcdf4Coordinates",
        "_Netcdf4Dimid",
        "_nc3_strict",
    }
)
_UNREADABLE = (KeyError, RuntimeError, TypeError, ValueError, HslabError)
_BROKEN_REFERENCE = (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError)


class _AttachedScale(NamedTuple):
    """The scale that was attached last to an axis."""

    identity: Hashable
    reference: h5r.Reference


def read_contents(
    group: OpenObject,
    resolver: Resolver,
    settings: Settings,
    inherited: Sequence[Dimension],
    with_attributes: bool,
) -> Contents:
    if not group.is_group:
        raise ValueError(f"{group.where}: this is not a group")
    return _GroupReader(group, resolver, settings, with_attributes).read(inherited)


def is_netcdf(dataset: OpenObject) -> bool:
    """Tell whether netCDF wrote a dataset. Before version 4.4.1 it marked only the dimensions."""
    if h5a.exists(dataset.handle, b"_NCProperties") or _has_netcdf_marks(dataset.id):
        return True
    if h5a.exists(dataset.id, b"DIMENSION_LIST"):
        with contextlib.suppress(*_BROKEN_REFERENCE):
            reference = read_attribute(dataset.id, "DIMENSION_LIST")[0][-1]
            return _has_netcdf_marks(h5r.dereference(reference, dataset.handle))
    return bool(h5a.exists(dataset.handle, b"_nc3_strict"))


def _has_netcdf_marks(dataset: h5d.DatasetID) -> bool:
    if h5a.exists(dataset, b"_Netcdf4Dimid") or h5a.exists(dataset, b"_Netcdf4Coordinates"):
        return True
    return bool(h5a.exists(dataset, b"NAME")) and BARE_DIMENSION in str(read_attribute(dataset, "NAME"))


def _identity(opened: OpenObject, identifier: Any = None) -> Hashable:
    # h5o.get_info would walk a dataset's chunk index, to measure it.
    return opened.file.path, h5g.get_objinfo(identifier or opened.id).objno


class _GroupReader:
    def __init__(
        self, group: OpenObject, resolver: Resolver, settings: Settings, with_attributes: bool
    ) -> None:
        self._group, self._resolver, self._settings = group, resolver, settings
        self._with_attributes = with_attributes
        self._datasets: dict[str, GroupMember] = {}
        self._attached: dict[str, list[_AttachedScale | None]] = {}
        self._identities: dict[str, Hashable] = {}
        self._dimensions: list[Dimension] = []
        self._open_scales: dict[Hashable, h5d.DatasetID] = {}
        self._unreadable: list[Unreadable] = []

    def read(self, inherited: Sequence[Dimension]) -> Contents:
        group, groups, links, types = self._group, [], set(), {}
        for name in member_names(group):
            try:
                with follow(group, name, self._settings) as opened:
                    if opened.file is not group.file or opened.name != posixpath.join(group.name, name):
                        links.add(name)
                    if opened.is_group:
                        groups.append(name)
                    elif isinstance(opened.id, h5d.DatasetID):
                        self._add_dataset(opened, name)
                    else:
                        with contextlib.suppress(TypeError, ValueError):
                            types[name] = opened.id.dtype
            except FileChangedError:
                raise
            except _UNREADABLE as error:
                cause = message_of(error).partition(f"{group.file.path!r}: ")
                self._unreadable.append(Unreadable(name, None, cause[2] or cause[0]))
        dimensions = [
            self._at_full_length(each, bool(groups)) if each.unlimited else each for each in self._dimensions
        ]
        scale_names = {each.identity: each.name for each in (*inherited, *dimensions)}
        return Contents(
            subject=group.where,
            identity=_identity(group),
            attributes=self._attributes(group, "", attribute_names(group.id)),
            dimensions=dimensions,
            datasets={name: self._with_scale_names(name, scale_names) for name in self._datasets},
            groups=groups,
            links=links,
            types=types,
            unreadable=self._unreadable,
        )

    def _add_dataset(self, opened: OpenObject, name: str) -> None:
        source = self._resolver.resolve(opened)
        names = attribute_names(opened.id, ordered=self._with_attributes)

        def hidden(attribute: str) -> Any:
            return read_attribute(opened.id, attribute)[()] if attribute in names else None

        is_scale = bool(source.shape) and str(text_of(hidden("CLASS"))) == "DIMENSION_SCALE"
        numbers = hidden("_Netcdf4Coordinates") if is_scale or "DIMENSION_LIST" not in names else None
        if is_scale:
            self._dimensions.append(_dimension(opened, name, source, hidden("_Netcdf4Dimid")))
        is_variable = not (is_scale and BARE_DIMENSION in str(text_of(hidden("NAME"))))
        references = hidden("DIMENSION_LIST")
        self._attached[name] = (
            [self._last_scale(opened, each) for each in references] if np.ndim(references) else []
        )
        self._identities[name] = _identity(opened)
        attributes = self._attributes(opened, name, names if is_variable else [])
        self._datasets[name] = GroupMember(
            DatasetInfo(source, opened.where, attributes, is_netcdf(opened)),
            Axes(name, source.shape, (), is_scale, None if numbers is None else np.ravel(numbers).tolist()),
            _padding(opened, source),
            is_variable,
        )

    def _attributes(self, owner: OpenObject, member: str, names: list[str]) -> dict[str, Any]:
        attributes = {}
        for name in names if self._with_attributes else ():
            if name not in HIDDEN:
                try:
                    value = read_attribute(owner.id, name)
                except (OSError, TypeError, ValueError) as error:
                    self._unreadable.append(Unreadable(member, name, str(error)))
                    continue
                if not holds_references(value.dtype):
                    attributes[name] = value
        return attributes

    def _last_scale(self, opened: OpenObject, references: Any) -> _AttachedScale | None:
        try:
            scale = h5r.dereference(references[-1], opened.handle)
            identity = _identity(opened, scale)
        except _BROKEN_REFERENCE:
            return None
        # HDF5 opens a dataset twice as fast while it is open already.
        self._open_scales.setdefault(identity, scale)
        return _AttachedScale(identity, references[-1])

    def _with_scale_names(self, name: str, scale_names: dict[Hashable, str]) -> GroupMember:
        for identity, reference in filter(None, self._attached[name]):
            if identity not in scale_names:
                # The scale is in no group above. HDF5 searches the whole file for its name.
                scale_names[identity] = ""
                with (
                    follow(self._group, name, self._settings) as opened,
                    contextlib.suppress(*_BROKEN_REFERENCE),
                ):
                    scale_names[identity] = posixpath.basename(decode(h5r.get_name(reference, opened.handle)))
        attached = [scale_names[scale.identity] or None if scale else None for scale in self._attached[name]]
        member = self._datasets[name]
        return member._replace(axes=member.axes._replace(attached=attached))

    def _at_full_length(self, dimension: Dimension, has_groups: bool) -> Dimension:
        """Return an unlimited dimension as long as the longest axis that it is on, in whatever group."""
        known = {
            (self._identities[name], axis): length
            for name, member in self._datasets.items()
            for axis, (scale, length) in enumerate(zip(self._attached[name], member.axes.shape, strict=False))
            if scale and scale.identity == dimension.identity
        }
        lengths = [dimension.size, *known.values()]
        for member in self._datasets.values():
            lengths += _lengths_along(dimension, member.axes.numbers or (), member.axes.shape)
        with (
            follow(self._group, dimension.name, self._settings) as scale,
            contextlib.suppress(*_BROKEN_REFERENCE),
        ):
            if has_groups and dimension.number is not None and not h5a.exists(scale.id, b"REFERENCE_LIST"):
                lengths += _lengths_below(self._group.id, dimension)
            users = read_attribute(scale.id, "REFERENCE_LIST")
            # Usually all of them are in this group, and need not be opened again.
            for reference, axis in users if len(users) != len(known) else ():
                with contextlib.suppress(*_BROKEN_REFERENCE):
                    user = h5r.dereference(reference, scale.handle)
                    if not scale.file.remote or user.get_create_plist().get_layout() != h5d.VIRTUAL:
                        lengths.append(user.shape[axis])
        return dimension._replace(size=max(lengths))


def _lengths_along(dimension: Dimension, numbers: Sequence[int], shape: Sequence[int]) -> list[int]:
    return [length for number, length in zip(numbers, shape, strict=False) if number == dimension.number]


def _lengths_below(group: h5g.GroupID, dimension: Dimension) -> list[int]:
    """Find the variables in and below a group that name a dimension by its id, with no scale attached."""
    names: list[bytes] = []
    group.links.visit(
        lambda name, link: names.append(name) if link.type == h5l.TYPE_HARD else None, info=True
    )
    lengths = []
    for name in names:
        if h5a.exists(group, b"_Netcdf4Coordinates", obj_name=name):
            with contextlib.suppress(*_BROKEN_REFERENCE):
                dataset = h5d.open(group, name)
                numbers = np.ravel(read_attribute(dataset, "_Netcdf4Coordinates")).tolist()
                lengths += _lengths_along(dimension, numbers, dataset.shape)
    return lengths


def _dimension(opened: OpenObject, name: str, source: Source, number: Any) -> Dimension:
    limits = opened.id.get_space().get_simple_extent_dims(True) if isinstance(source, StoredDataset) else ()
    number = None if number is None else int(np.ravel(number)[0])
    return Dimension(name, source.shape[0], limits[:1] == (h5s.UNLIMITED,), number, _identity(opened))


def _padding(opened: OpenObject, source: Source) -> NDArray[Any] | None:
    try:
        return fill_element(opened, source) if isinstance(source, StoredDataset) else source.fill
    except _UNREADABLE:
        return None
