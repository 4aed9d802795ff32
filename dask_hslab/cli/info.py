"""`dask-hslab info`."""

from __future__ import annotations

import contextlib
import json
import math
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..api.slab import summary
from ..cf import netcdf
from ..cf.attributes import calendar_of, text_in
from ..cf.conversion import NOT_A_TIME
from ..cf.options import ATTRIBUTES, ValueOptions
from ..cf.units import time_units
from ..errors import message_of
from ..hints import Settings, resolve_hints
from ..kernel.filters import filter_name
from ..locating import locate
from ..manifest.tree import DatasetInfo, Location, walk
from ..manifest.types import is_null, text_of
from ..read.joining import make_view
from ..read.view import View
from .text import printable

_HEADER = ("name", "shape", "type", "chunks", "filters", "reader")
_WIDEST_TYPE, _WIDEST_ATTRIBUTE = 40, 100
_MOST_TIMES = 2**24  # that are read to find their range


class _Entry(NamedTuple):
    """A dataset has a `view`, what cannot be read has a `problem`, and a group has neither."""

    path: str
    attributes: Mapping[str, Any]
    view: View | None = None
    problem: str | None = None
    dimensions: tuple[str, ...] = ()
    time_range: tuple[str, ...] = ()


def describe_files(
    source: str,
    name: str,
    with_attributes: bool,
    as_json: bool,
    hints: Mapping[str, Any],
    storage_options: Mapping[str, Any] | None,
) -> Iterator[str]:
    """Describe the dataset `name`, or all in the group `name`, for each file."""
    settings = resolve_hints(hints)
    locations = locate(source, name, settings, storage_options)
    objects = []
    for location in locations:
        path = location.tree.file.path
        entries = sorted(_entries(location, with_attributes, settings), key=lambda each: each.path.split("/"))
        if as_json:
            objects += [{"file": path} | _as_object(entry, with_attributes) for entry in entries]
            continue
        if len(locations) > 1:
            yield f"{path}:"
        yield from _table(entries)
    if as_json:
        yield from json.dumps(objects, indent=2).splitlines()


def _entries(location: Location, with_attributes: bool, settings: Settings) -> Iterator[_Entry]:
    tree, top = location.tree, posixpath.join("/", location.name)
    (info,) = tree.describe([location.name], None if with_attributes else ())
    is_group = not isinstance(info, DatasetInfo)
    variables = _variables(Location(tree, top if is_group else posixpath.dirname(top)), is_group)

    def entry(path: str, dataset: DatasetInfo) -> _Entry:
        plain = _Entry(path, dataset.attributes, make_view([dataset], ValueOptions(), settings))
        if (variable := variables.get(dataset.subject)) is None:
            return plain
        named = not all(name.startswith("phony_dim_") for name in variable.dimensions)
        times = _time_range(dataset._replace(attributes=variable.attributes), settings)
        return plain._replace(dimensions=variable.dimensions * named, time_range=times)

    if isinstance(info, DatasetInfo):
        yield entry(top, info)
        return
    for group, contents in walk(tree, top, with_attributes):
        yield _Entry(group, contents.attributes)
        for name, member in contents.datasets.items():
            path = posixpath.join(group, name)
            try:
                yield entry(path, member.info)
            except ValueError as error:
                yield _Entry(path, member.info.attributes, problem=message_of(error).partition(": ")[2])
        for name, attribute, cause in contents.unreadable:
            problem = cause if attribute is None else f"its attribute {attribute!r}: {cause}"
            yield _Entry(posixpath.join(group, name) if name else group, {}, problem=problem)


def _variables(group: Location, nested: bool) -> dict[str, netcdf.Variable]:
    """Return the datasets as the xarray engine sees them, by subject. What it leaves out is listed anyway."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        groups = netcdf.read_groups(group, netcdf.GroupOptions(nested=nested, attributes=ATTRIBUTES))
        return {each.subject: each for group in groups.values() for each in group.variables.values()}
    return {}


def _time_range(dataset: DatasetInfo, settings: Settings) -> tuple[str, ...]:
    """Return the earliest and the latest time, if the dataset holds any and they can be read."""
    units = time_units(text_in(dataset.attributes, "units") or "")
    if not units or math.prod(dataset.source.shape) > _MOST_TIMES:
        return ()
    try:
        counts = np.ma.compressed(make_view([dataset], ValueOptions(mask=True, scale=True), settings).read())
        counts = counts[np.isfinite(counts) & (counts != np.int64(NOT_A_TIME))]
        ends = [counts.min().item() * units.multiple, counts.max().item() * units.multiple]
    except (OSError, TypeError, ValueError):
        return ()
    try:
        import cftime

        text, calendar = units.text, calendar_of(dataset.attributes)
        if units.step == "nanoseconds":  # which cftime lacks
            ends, text = [end // 1000 for end in ends], f"microseconds since {units.origin}"
        return tuple(map(str, cftime.num2date(ends, text, calendar)))
    except (ImportError, OverflowError, TypeError, ValueError):
        return tuple(f"{end} {units.text}" for end in ends)


def _table(entries: list[_Entry]) -> Iterator[str]:
    shown = [entry for entry in entries if entry.view or entry.problem or entry.attributes]
    rows = [[printable(cell) for cell in _row(entry)] for entry in shown]
    widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
    yield "  ".join(map(str.ljust, _HEADER, widths)).rstrip()
    for entry, row in zip(shown, rows, strict=True):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
        if entry.time_range:
            yield "    from {} to {}".format(*entry.time_range)
        if entry.view and len(entries) == 1:
            yield from (f"    .{name}: {dtype}" for name, dtype in _fields(entry.view.dtype).items())
        for name, value in entry.attributes.items():
            yield f"    {name} = {_cut(repr(_plain(value)), _WIDEST_ATTRIBUTE)}"


def _row(entry: _Entry) -> list[str]:
    if entry.problem:
        return [entry.path, "-", "-", "-", "-", f"none: {entry.problem}"]
    if not entry.view:
        return [entry.path, "-", "group", "-", "-", "-"]
    cells, fields = summary(entry.view), _fields(entry.view.dtype)
    if entry.dimensions:
        cells["shape"] = f"({', '.join(map('{}: {}'.format, entry.dimensions, entry.view.shape))})"
    if fields and len(cells["type"]) > _WIDEST_TYPE:
        cells["type"] = _cut(f"{len(fields)} fields: {', '.join(fields)}", _WIDEST_TYPE)
    return [entry.path, *(cells[key] for key in ("shape", "type", "storage chunks", "filters", "reader"))]


def _fields(dtype: np.dtype[Any]) -> dict[str, str]:
    return {name: str(dtype[name]) for name in dtype.names or ()}


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _as_object(entry: _Entry, with_attributes: bool) -> dict[str, Any]:
    described: dict[str, Any] = {"name": entry.path, "kind": "group"}
    if entry.problem:
        described |= {"kind": "unreadable", "reason": entry.problem}
    elif view := entry.view:
        leaves, reason = view.source.leaves, view.reason_for_h5py()
        chunks = {leaf.chunks for leaf in leaves}
        described |= {
            "kind": "dataset",
            "shape": view.shape,
            "type": str(view.dtype),
            "fields": _fields(view.dtype) or None,
            "chunks": chunks.pop() if len(chunks) == 1 else None,
            "filters": list(dict.fromkeys(filter_name(used) for leaf in leaves for used in leaf.filters)),
            "reader": "h5py" if reason else "direct",
            "reason": reason,
        }
    described |= {key: value for key in ("dimensions", "time_range") if (value := getattr(entry, key))}
    if with_attributes:
        described["attributes"] = {name: _plain(value) for name, value in entry.attributes.items()}
    return described


def _plain(value: Any) -> Any:
    """Return an attribute in the types of JSON. A vector of one item is that item, as in netCDF."""
    if is_null(value):
        return None
    if isinstance(value, np.ndarray):
        return _plain(value.flat[0]) if value.size == 1 else [_plain(item) for item in value]
    if isinstance(value, np.void):
        names = value.dtype.names
        return {name: _plain(value[name]) for name in names} if names else value.tobytes().hex()
    if isinstance(value, float | np.floating):
        # By way of its text, float32's 0.01 does not become 0.009999999776482582.
        return float(str(value)) if math.isfinite(value) else str(value)
    if isinstance(value, np.bool | np.integer):
        return value.item()
    return str(text_of(value))
