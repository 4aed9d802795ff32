"""The fingerprint of a file: a quick way to tell that it is laid out like one that was described in full."""

from __future__ import annotations

from collections.abc import Container, Hashable
from typing import Any, NamedTuple

from h5py import h5a, h5d, h5g, h5l, h5o, h5s

from ...hints import Settings
from ...manifest.types import decode, is_null, is_text
from ._headers import Header, attribute_sizes, scale_addresses
from .attributes import attribute_names, holds_references, read_attribute
from .contents import HIDDEN
from .links import OpenObject
from .listing import list_few_chunks

# Their sizes tell a dimension from a variable, and netCDF from plain HDF5.
_MARKS = ("CLASS", "NAME", "DIMENSION_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_FILE_MARKS = (b"_NCProperties", b"_nc3_strict")
_NAMING = ("coordinates",)  # the attributes that give other variables a role


class Particulars(NamedTuple):
    """What may differ for a dataset between files with one fingerprint. `marks` stands for `attributes`."""

    address: int | None
    few_chunks: bytes | None
    attributes: dict[str, Any]
    marks: Hashable


class LayoutFingerprint(NamedTuple):
    """Root groups with an equal `key` have the same variables, stored alike and on the same dimensions."""

    key: Hashable
    datasets: dict[str, Particulars]
    attributes: dict[str, Any]  # the group's; unless all are wanted, only those that name variables


class _Unusual(Exception):
    """Something in the file needs a full description."""


def read_fingerprint(
    root: OpenObject, wanted: Container[str] | None, settings: Settings
) -> LayoutFingerprint | None:
    """Return the fingerprint with all or the `wanted` attributes, or None if the file has more to it."""
    try:
        return None if root.file.fallback_reason else _fingerprint(root, wanted, settings)
    except (_Unusual, KeyError, OSError, RuntimeError, TypeError, ValueError):
        return None


def _fingerprint(root: OpenObject, wanted: Container[str] | None, settings: Settings) -> LayoutFingerprint:
    links: list[tuple[bytes, int, int]] = []
    root.id.links.iterate(lambda name, link: links.append((name, link.type, link.u)), info=True)
    names = {address: name for name, _, address in links}
    if len(names) < len(links) or any(kind != h5l.TYPE_HARD for _, kind, _ in links):
        raise _Unusual
    names_of_own = (
        attribute_names(root.id)
        if wanted is None
        else [name for name in _NAMING if h5a.exists(root.id, name.encode())]
    )
    own = {name: read_attribute(root.id, name) for name in names_of_own if name not in HIDDEN}
    if any(holds_references(value.dtype) for value in own.values()):
        raise _Unusual
    key: list[Hashable] = [any(h5a.exists(root.id, name) for name in _FILE_MARKS)]
    key += [_mark(own[name]) for name in _NAMING if name in own]
    datasets, grows, has_groups = {}, False, False
    for name in names.values():
        member = h5o.open(root.id, name)
        try:
            if not isinstance(member, h5d.DatasetID):
                has_groups |= isinstance(member, h5g.GroupID)
                continue
            header = Header(member.id)
            sizes = attribute_sizes(member.id, wanted is None and header.orders_attributes)
            scales = scale_addresses(member.id) if "DIMENSION_LIST" in sizes else ()
            by_number = len(header.shape or ()) > 1 if "CLASS" in sizes else header.shape and not scales
            if header.layout == h5d.VIRTUAL or (by_number and "_Netcdf4Coordinates" in sizes):
                raise _Unusual
            chosen = (each for each in sizes if (each not in HIDDEN if wanted is None else each in wanted))
            attributes = {each: read_attribute(member, each) for each in chosen}
            marks = {each: _mark(value) for each, value in attributes.items()}
            key += name, header.form(), *map(sizes.get, _MARKS), *map(marks.get, _NAMING)
            key.append(tuple([scale and names[scale] for scale in scales]))
            chunks = list_few_chunks(root._replace(id=member), header, settings)
            datasets[decode(name)] = Particulars(header.address, chunks, attributes, tuple(marks.items()))
            grows |= h5s.UNLIMITED in (header.limits or ())
        finally:
            member.close()
    if grows and has_groups:  # a variable in a group may make the dimension longer
        raise _Unusual
    return LayoutFingerprint(tuple(key), datasets, own)


def _mark(value: Any) -> Hashable:
    if is_null(value) or (value.dtype.hasobject and not is_text(value.dtype)):
        raise _Unusual
    return value.dtype.str, value.shape, repr(value.tolist()) if value.dtype.hasobject else value.tobytes()
