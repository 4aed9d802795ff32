"""Letting xarray and netCDF4 lay a file out, so that it is the one they would write."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...cf.attributes import VALID_RANGE, Kind, kind_of
from ...cf.packing import Packing
from ...errors import where
from ...manifest.types import enum_members
from ..layouts import Layout, storable
from ..outputs import Output
from .encoding import Context, stored_variables, writable
from .library import Store, laying_out, opened, put

_SMALL = 64 * 2**10  # bytes that netCDF4 writes sooner than a task starts
_STEP = 2**16


class Node(NamedTuple):
    """One group to write."""

    path: str
    dataset: xr.Dataset
    encoding: Mapping[Hashable, Mapping[str, Any]]
    unlimited: set[Hashable]
    growing: Hashable | None = None  # the dimension that later calls append along
    present: Mapping[Hashable, xr.Variable] = MappingProxyType({})  # what the file has already, undecoded


class Array(NamedTuple):
    """The stored elements of a variable, which are yet to be written: from `start` on, along `axis`."""

    group: str
    name: str
    values: Any
    axis: int = 0
    start: int = 0


def lay_out(output: Output, nodes: Sequence[Node], options: Mapping[str, Any]) -> tuple[Layout, list[Array]]:
    """netCDF4 writes to a new file, or a copy of the old. Return what it changed, and what it left."""
    target, adds = output.target, output.adds()
    with target.temporary() as path, target.explaining():
        if adds:
            target.download(path)
        before = list(map(_digest, _steps(path)))
        with opened(path, target.path, "a" if adds else "w", **options) as root:
            arrays = define(root, target.path, nodes)
        patch = tuple(
            (number * _STEP, data)
            for number, data in enumerate(_steps(path))
            if number >= len(before) or _digest(data) != before[number]
        )
    return Layout((), patch), arrays


def _steps(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, _STEP), b"")


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()


def define(root: Store, shown: str, nodes: Sequence[Node]) -> list[Array]:
    """Create what the file lacks, and write what is small. Return the rest."""
    arrays: list[Array] = []
    with laying_out:
        for node in nodes:
            store = root if node.path == "/" else root.get_child_store(node.path)
            node.dataset.dump_to_store(
                store,
                writer=_Collector(shown, node, arrays),
                encoder=partial(_encode, shown, node, store),
                encoding=node.encoding,
                unlimited_dims=node.unlimited - set(store.ds.dimensions),
            )
    return arrays


def _encode(
    shown: str, node: Node, store: Store, variables: dict[Hashable, xr.Variable], attributes: Any
) -> tuple[Any, Any]:
    for name in node.present.keys() & variables.keys():
        # Its new values are stored by the attributes that it has.
        kept = {*VALID_RANGE, "calendar", "dtype", *{"units"} & node.present[name].attrs.keys()}
        store.ds.variables[name].setncatts(
            {
                key: value
                for key, value in writable(variables[name].attrs).items()
                if key not in kept and kind_of(key) not in (Kind.STORAGE, Kind.PAST_LOSS)
            }
        )
    context = Context(
        lambda name: where(shown, posixpath.join(node.path, str(name))),
        node.dataset.variables,
        node.encoding,
        node.present,
        node.growing,
        classic=store.format != "NETCDF4",
    )
    return stored_variables(variables, context), writable(attributes)


class _Collector(NamedTuple):
    """In the place of xarray's writer of arrays."""

    shown: str
    node: Node
    arrays: list[Array]

    def add(self, values: Any, target: Any) -> None:
        name, group, variable = target.variable_name, self.node.path, target.get_array()
        if values.dtype.names or (values.dtype == object and variable.dtype is not str):
            put(variable, ..., values)
        elif isinstance(values, np.ndarray) and values.dtype.kind in "OU":
            subject = where(self.shown, posixpath.join(group, name))
            put(variable, ..., Packing(subject, storable(str)).pack(values))
        elif not (
            isinstance(values, np.ndarray) and values.nbytes <= _SMALL and _try_to_put(variable, values)
        ):
            self.arrays.append(Array(group, name, values))


def _try_to_put(variable: Any, values: Any) -> bool:
    """Let netCDF4 write what it can write rightly.

    It refuses the fill value of an enum and chunks that Blosc cannot shrink, counts no rows that have no
    elements, and rounds `missing_value`.
    """
    if (
        enum_members(values.dtype)
        or (variable.filters() or {}).get("blosc")
        or (any(values.shape) and not values.size)
    ):
        return False
    put(variable, ..., values)
    return not variable.quantization() or np.array_equal(variable[...], values, equal_nan=True)
