"""One file as the join takes it."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Container, Hashable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..cf.attributes import CELL_BOUNDS, linked_variables
from ..cf.clock import clock_of
from ..cf.netcdf import check_readable
from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.model import Group, Variable
from ..manifest.mosaic import Source, everything
from ..manifest.tree import Tree
from ..read.direct import fallback_reason
from ..read.sources import read
from ..storage.file import File
from .labels import Interned
from .spec import ConcatSpec

# xarray reads some of every variable of times as it opens a dataset. So the short ones are kept in memory.
SHORT_TIMES = 4096
_SHORT_BYTES = 2**16
_FEW_CHUNKS = 8


class InputFile(NamedTuple):
    """A file's group, with those below it. Variables are known by their paths, such as "ocean/sst"."""

    group: Group
    file: File
    position: tuple[int, ...] = ()  # in the user's nested lists
    values: Mapping[str, NDArray[Any]] = {}  # as stored, of the variables that have been read
    coordinates: frozenset[str] = frozenset()  # besides those that attributes name
    is_altered: bool = False  # if so, the file's version does not vouch for its variables


def read_group(tree: Tree, spec: ConcatSpec) -> Group:
    with tree.file.opening():
        group = tree.netcdf_group(spec.group)
    check_readable(group, tree.file.path, spec.dropped, strict=True)
    return group


class InputReader:
    """Describes files, and while each is at hand reads the short variables that the join will ask for."""

    def __init__(self, spec: ConcatSpec) -> None:
        self._spec = spec
        self._values = ValueReader()

    def __call__(self, tree: Tree) -> InputFile:
        with tree.file.opening():
            group = read_group(tree, self._spec)
            variables = group.variables
            named = {*self._spec.dimensions, *linked_variables(group.attrs, "coordinates")}
            times, bounds = set(), {}
            for name, variable in variables.items():
                attrs = variable.attrs
                if "coordinates" in attrs:
                    named.update(linked_variables(attrs, "coordinates"))
                if math.prod(variable.source.shape) <= SHORT_TIMES and clock_of(attrs):
                    times.add(name)
                if "bounds" in attrs or "climatology" in attrs:
                    bounds.update(dict.fromkeys(bounds_of_time(attrs), name))
            values = {}
            for name, variable in variables.items():
                if name in self._spec.dropped:
                    continue
                if name in times or name in bounds or holds_labels(name, variable, named):
                    values[name] = self._values(variable.source, tree.settings)
        if self._spec.dropped:
            group = _without(group, self._spec.dropped, bounds)
        return InputFile(group, tree.file, values=values)


def _without(group: Group, dropped: Container[str], bounds: Mapping[str, str]) -> Group:
    """Leave out variables. Bounds whose time is left out get its units."""
    variables = group.variables
    for name, time in bounds.items():
        if time in dropped and name in variables:
            variables[name] = with_clock_of(variables[time], variables[name])
    return group._replace(members={name: kept for name, kept in variables.items() if name not in dropped})


def bounds_of_time(attrs: Mapping[str, Any]) -> list[str]:
    """Return the bounds that a variable names, if it is a time."""
    return linked_variables(attrs, *CELL_BOUNDS) if clock_of(attrs) else []


def with_clock_of(time: Variable, bounds: Variable) -> Variable:
    """Bounds have the units and the calendar of their time, unless they give their own."""
    clock = {name: time.attrs[name] for name in ("units", "calendar") if name in time.attrs}
    return bounds._replace(attrs={**clock, **bounds.attrs})


def holds_labels(name: str, variable: Variable, named: Container[str | None]) -> bool:
    """Tell whether a variable is the coordinate of its dimension, or a scalar that is `named`."""
    dims = variable.dims
    if dims and variable.source.dtype == "S1" and dims[-1].name != name:
        dims = dims[:-1]  # its characters make strings
    if not dims:
        return name in named
    return len(dims) == 1 and dims[0].name == name


def resolve(attrs: Mapping[str, Any], owner: str, paths: Container[str], *links: str) -> list[str]:
    """Return the paths of the variables that these attributes of the variable at `owner` name."""
    found = (find(name, owner, paths) for name in linked_variables(attrs, *links))
    return [path for path in found if path]


def find(name: str, owner: str, paths: Container[str]) -> str | None:
    """Follow a name as CF does: a path from the root or from the owner's group, or else upwards from that."""
    group = posixpath.dirname(owner)
    if "/" in name:
        path = posixpath.normpath(posixpath.join("/", group, name)).lstrip("/")
        return path if path in paths else None
    while group:
        if f"{group}/{name}" in paths:
            return f"{group}/{name}"
        group = posixpath.dirname(group)
    return name if name in paths else None


class ValueReader:
    """Reads short variables of many files. Those with the same values get the same array.

    Most files repeat most coordinates, so they are told by their stored bytes, before these are decoded.
    """

    def __init__(self) -> None:
        self._by_bytes: dict[Hashable, NDArray[Any]] = {}
        self._interned = Interned()

    def __call__(self, source: Source, settings: Settings) -> NDArray[Any]:
        key = _stored_form(source, settings) if isinstance(source, StoredDataset) else None
        values = self._by_bytes.get(key)
        if values is None:
            values = self._interned(read(source, everything(source.shape), settings))
            if key:
                self._by_bytes[key] = values
        return values


def _stored_form(stored: StoredDataset, settings: Settings) -> Hashable:
    """Return all that decides the values of a short dataset, or None if that is not at hand."""
    size = math.prod(stored.shape) * stored.stored_itemsize
    if size > _SHORT_BYTES or stored.record_stride or stored.heap or fallback_reason(stored):
        return None
    if stored.address is not None:
        rows = [[0, stored.address, size, 0]]
    elif stored.chunks and math.prod(stored.chunk_counts) <= _FEW_CHUNKS:
        index = stored.tree.chunk_index(stored)
        if index is None:
            return None
        rows = index.rows.tolist()
    else:
        return None
    pieces = []
    for position, address, length, skipped in rows:
        if address < 0 or length > _SHORT_BYTES:
            return None
        content = stored.file.read_range(address, address + length, stored.name, settings)
        pieces.append((position, skipped, content))
    dtype = stored.stored_dtype
    return dtype, str(dtype.metadata), stored.shape, stored.chunks, stored.filters, stored.fill, *pieces
