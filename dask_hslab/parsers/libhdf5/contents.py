"""All that is in a group, with its dimension scales, read in one pass that opens each dataset once."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Container, Hashable, Sequence
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5r, h5s
from numpy.typing import NDArray

from ...errors import FileChangedError, HslabError, message_of
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.model import BARE_DIMENSION, HIDDEN
from ...manifest.mosaic import Source
from ...manifest.types import decode, text_of
from ._headers import scale_addresses
from .attributes import attribute_names, holds_references, read_attribute
from .describing import fill_element, header_of, mapped_shape
from .hdfeos import hdfeos_axis_names
from .links import OpenObject, follow, member_names
from .listed import Axes, Contents, DatasetInfo, Dimension, GroupMember, Unreadable
from .netcdf import BROKEN_REFERENCE, NetCDFMarks
from .nexus import nexus_axis_names
from .virtual import Resolver

_UNREADABLE = (KeyError, RuntimeError, TypeError, ValueError, HslabError)


def read_contents(
    group: OpenObject,
    resolver: Resolver,
    settings: Settings,
    inherited: Sequence[Dimension],
    attributes: Container[str] | None,
) -> Contents:
    if not group.is_group:
        raise ValueError(f"{group.where}: this is not a group")
    return _GroupReader(group, resolver, settings, attributes).read(inherited)


def _identity(opened: OpenObject) -> Hashable:
    # h5o.get_info would walk a dataset's chunk index, to measure it.
    return opened.file.path, h5g.get_objinfo(opened.id).objno[0]


class _GroupReader:
    def __init__(
        self, group: OpenObject, resolver: Resolver, settings: Settings, wanted: Container[str] | None
    ) -> None:
        self._group, self._resolver, self._settings, self._wanted = group, resolver, settings, wanted
        self._datasets: dict[str, GroupMember] = {}
        self._attached: dict[str, list[Hashable]] = {}  # the identity of the scale on each axis, or None
        self._dimensions: list[Dimension] = []
        self._unreadable: list[Unreadable] = []
        self._marks = NetCDFMarks()

    def read(self, inherited: Sequence[Dimension]) -> Contents:
        group, groups, links, types = self._group, [], set(), {}
        prefix = group.name.rstrip("/") + "/"
        own = attribute_names(group.id)
        if is_nexus := "NX_class" in own or "signal" in own:
            self._wanted = None  # its attributes name the axes
        for name in member_names(group):
            try:
                with follow(group, name, self._settings) as opened:
                    if opened.file is not group.file or opened.name != prefix + name:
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
                self._unreadable.append(
                    Unreadable(name, None, cause[2] or cause[0], isinstance(error, HslabError))
                )

        alone = prefix == "/" and not groups and not links
        dimensions = [
            self._at_full_length(each, alone) if each.unlimited else each for each in self._dimensions
        ]
        scale_names = {each.identity: each.name for each in (*inherited, *dimensions)}
        attributes = self._attributes(group, "", own)
        named = hdfeos_axis_names(group, self._settings)
        if is_nexus:
            named = nexus_axis_names(attributes, {name: each.info for name, each in self._datasets.items()})
        for name, member in self._datasets.items():
            if len(named.get(name, ())) == len(member.axes.shape) > 0:
                self._datasets[name] = member._replace(axes=member.axes._replace(named=named[name]))
        return Contents(
            subject=group.where,
            identity=_identity(group),
            attributes=attributes,
            dimensions=dimensions,
            datasets={name: self._with_scale_names(name, scale_names) for name in self._datasets},
            groups=groups,
            links=links,
            types=types,
            unreadable=self._unreadable,
        )

    def _add_dataset(self, opened: OpenObject, name: str) -> None:
        header = header_of(opened)
        source, names = self._resolver.resolve(opened, header), attribute_names(opened.id, header)

        def hidden(attribute: str) -> Any:
            return read_attribute(opened.id, attribute)[()] if attribute in names else None

        is_scale = bool(source.shape) and str(text_of(hidden("CLASS"))) == "DIMENSION_SCALE"
        if is_scale:
            number, unlimited = hidden("_Netcdf4Dimid"), (header.limits or ())[:1] == (h5s.UNLIMITED,)
            number = None if number is None else int(np.ravel(number)[0])
            self._dimensions.append(Dimension(name, source.shape[0], unlimited, number, _identity(opened)))
        is_variable = not (is_scale and BARE_DIMENSION in str(text_of(hidden("NAME"))))
        numbers = hidden("_Netcdf4Coordinates") if is_scale or "DIMENSION_LIST" not in names else None
        self._attached[name] = _attached_scales(opened) if "DIMENSION_LIST" in names else []
        attributes = self._attributes(opened, name, names if is_variable else [])
        self._datasets[name] = GroupMember(
            DatasetInfo(source, opened.where, attributes, self._marks.on(opened, names)),
            Axes(name, source.shape, (), is_scale, None if numbers is None else np.ravel(numbers).tolist()),
            _padding(opened, source),
            is_variable,
        )

    def _attributes(self, owner: OpenObject, member: str, names: list[str]) -> dict[str, Any]:
        attributes = {}
        for name in names:
            if name not in HIDDEN and (self._wanted is None or name in self._wanted):
                try:
                    value = read_attribute(owner.id, name)
                except (OSError, TypeError, ValueError) as error:
                    self._unreadable.append(Unreadable(member, name, str(error)))
                    continue
                if not holds_references(value.dtype):
                    attributes[name] = value
        return attributes

    def _with_scale_names(self, name: str, scale_names: dict[Hashable, str]) -> GroupMember:
        for axis, scale in enumerate(self._attached[name]):
            if scale and scale not in scale_names:
                # The scale is in no group above. HDF5 searches the whole file for its name.
                scale_names[scale] = ""
                with (
                    follow(self._group, name, self._settings) as opened,
                    contextlib.suppress(*BROKEN_REFERENCE),
                ):
                    reference = read_attribute(opened.id, "DIMENSION_LIST")[axis][-1]
                    scale_names[scale] = posixpath.basename(decode(h5r.get_name(reference, opened.handle)))
        attached = [scale_names[scale] or None if scale else None for scale in self._attached[name]]
        member = self._datasets[name]
        return member._replace(axes=member.axes._replace(attached=attached)) if attached else member

    def _at_full_length(self, dimension: Dimension, alone: bool) -> Dimension:
        """Return an unlimited dimension as long as the longest axis that it is on, in whatever group.

        A group is `alone` if the file has no other.
        """
        lengths = [
            length
            for name, member in self._datasets.items()
            for scale, length in zip(self._attached[name], member.axes.shape, strict=False)
            if scale == dimension.identity
        ]
        if not alone:
            lengths += self._lengths_elsewhere(dimension, len(lengths))
        for member in self._datasets.values():
            lengths += _lengths_along(dimension, member.axes.numbers or (), member.axes.shape)
        return dimension._replace(size=max([dimension.size, *lengths]))

    def _lengths_elsewhere(self, dimension: Dimension, found: int) -> list[int]:
        lengths = []
        with (
            follow(self._group, dimension.name, self._settings) as scale,
            contextlib.suppress(*BROKEN_REFERENCE),
        ):
            if not h5a.exists(scale.id, b"REFERENCE_LIST"):
                return [] if dimension.number is None else _lengths_below(self._group.id, dimension)
            users = read_attribute(scale.id, "REFERENCE_LIST")
            # Usually all of them are in this group, and need not be opened again.
            for reference, axis in users if len(users) != found else ():
                with contextlib.suppress(*BROKEN_REFERENCE):
                    user = h5r.dereference(reference, scale.handle)
                    lengths.append(mapped_shape(user)[axis])
        return lengths


def _attached_scales(dataset: OpenObject) -> list[Hashable]:
    try:
        return [
            (dataset.file.path, address) if address else None for address in scale_addresses(dataset.id.id)
        ]
    except BROKEN_REFERENCE:
        return []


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
            with contextlib.suppress(*BROKEN_REFERENCE):
                dataset = h5d.open(group, name)
                numbers = np.ravel(read_attribute(dataset, "_Netcdf4Coordinates")).tolist()
                lengths += _lengths_along(dimension, numbers, mapped_shape(dataset))
    return lengths


def _padding(opened: OpenObject, source: Source) -> NDArray[Any] | None:
    try:
        return fill_element(opened, source) if isinstance(source, StoredDataset) else source.fill
    except _UNREADABLE:
        return None
