"""`dask-hslab info`."""

from __future__ import annotations

import contextlib
import json
import math
import posixpath
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cftime
import numpy as np

from ..api.slab import Slab, summary
from ..cf.attributes import calendar_of, text_in
from ..cf.conversion import NOT_A_TIME
from ..cf.options import ValueOptions
from ..cf.units import time_units
from ..errors import message_of, printable
from ..hints import Settings, resolve_hints
from ..kernel.filters import filter_name
from ..locating import locate
from ..manifest.model import HIDDEN, Variable
from ..manifest.tree import Location
from ..manifest.types import is_null, text_of
from ..read.joining import make_view

_HEADER = ("name", "shape", "type", "chunks", "filters", "reader")
_WIDEST_TYPE, _WIDEST_ATTRIBUTE = 40, 100
_MOST_TIMES = 2**24  # that are read to find their range


class _Entry(NamedTuple):
    """A group, a dataset or something unreadable: what JSON says of it, and the table beside its path."""

    path: str
    attributes: Mapping[str, Any]
    facts: Mapping[str, Any] = {"kind": "group"}
    cells: Sequence[str] = ("-", "group", "-", "-", "-")


def describe_files(
    source: str,
    name: str,
    with_attributes: bool,
    as_json: bool,
    hints: Mapping[str, Any],
    storage_options: Mapping[str, Any] | None,
) -> Iterator[str]:
    """Describe the dataset `name`, or all in the group `name`, for each file."""
    locations, objects = locate(source, name, resolve_hints(hints), storage_options), []
    for location in locations:
        file = location.tree.file.path
        entries = sorted(_entries(location, with_attributes), key=lambda each: each.path.split("/"))
        for path, attributes, facts, _ in entries if as_json else ():
            shown = (
                {"attributes": {key: _plain(attributes[key]) for key in attributes}}
                if with_attributes
                else {}
            )
            objects.append({"file": file, "name": path, **facts, **shown})
        if not as_json:
            yield from [f"{file}:"] * (len(locations) > 1)
            yield from _table(entries)
    if as_json:
        yield from json.dumps(objects, indent=2).splitlines()


def _entries(location: Location, with_attributes: bool) -> Iterator[_Entry]:
    tree, top = location.tree, posixpath.join("/", location.name)
    info = location.describe()

    def shown(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        return {name: attrs[name] for name in attrs if with_attributes and name not in HIDDEN}

    if isinstance(info, Variable):
        info = info._replace(attrs=info.attrs if with_attributes else {})
        yield _dataset(top, info, _variables(Location(tree, posixpath.dirname(top)), False), tree.settings)
        return
    variables = _variables(Location(tree, top), True)
    for group in info.walk():
        yield _Entry(group.path, shown(group.attrs))
        for name, member in group.variables.items():
            path, member = posixpath.join(group.path, name), member._replace(attrs=shown(member.attrs))
            try:
                yield _dataset(path, member, variables, tree.settings)
            except ValueError as error:
                yield _unreadable(path, member.attrs, message_of(error).partition(": ")[2])
        for name, unreadable in group.unreadable.items():
            yield _unreadable(posixpath.join(group.path, name), {}, unreadable.cause)


def _unreadable(path: str, attributes: Mapping[str, Any], problem: str) -> _Entry:
    return _Entry(path, attributes, {"kind": "unreadable", "reason": problem}, (*"----", f"none: {problem}"))


def _dataset(path: str, info: Variable, variables: Mapping[str, Variable], settings: Settings) -> _Entry:
    view = make_view([info], ValueOptions(), settings)
    cells, reason = summary(view), view.reason_for_h5py()
    fields = {name: str(view.dtype[name]) for name in view.dtype.names or ()}
    facts: dict[str, Any] = {
        "kind": "dataset",
        "shape": view.shape,
        "type": str(view.dtype),
        "fields": fields or None,
        "chunks": Slab(view, {}).storage_chunks,
        "filters": list(
            dict.fromkeys(filter_name(used) for leaf in view.source.leaves for used in leaf.filters)
        ),
        "reader": "h5py" if reason else "direct",
        "reason": reason,
    }
    if fields and len(cells["type"]) > _WIDEST_TYPE:
        cells["type"] = _cut(f"{len(fields)} fields: {', '.join(fields)}", _WIDEST_TYPE)
    if variable := variables.get(info.subject):
        if not all(name.startswith("phony_dim_") for name in variable.dim_names):
            facts["dimensions"] = variable.dim_names
            cells["shape"] = f"({', '.join(map('{}: {}'.format, variable.dim_names, view.shape))})"
        if times := _time_range(info._replace(attrs=variable.attrs), settings):
            facts["time_range"] = times
    return _Entry(path, info.attrs, facts, list(cells.values()))


def _variables(group: Location, nested: bool) -> dict[str, Variable]:
    """Return the datasets as the xarray engine sees them, by subject. What it leaves out is listed anyway."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        groups = group.tree.netcdf_group(group.name, nested).walk()
        return {each.subject: each for group in groups for each in group.variables.values()}
    return {}


def _time_range(dataset: Variable, settings: Settings) -> tuple[str, ...]:
    """Return the earliest and the latest time, if the dataset holds any and they can be read."""
    units = time_units(text_in(dataset.attrs, "units") or "")
    if not units or math.prod(dataset.source.shape) > _MOST_TIMES:
        return ()
    try:
        counts = np.ma.compressed(make_view([dataset], ValueOptions(mask=True, scale=True), settings).read())
        counts = counts[np.isfinite(counts) & (counts != np.int64(NOT_A_TIME))]
        ends = [counts.min().item() * units.multiple, counts.max().item() * units.multiple]
    except (OSError, TypeError, ValueError):
        return ()
    text = units.text
    if units.step == "nanoseconds":  # which cftime lacks
        ends, text = [end // 1000 for end in ends], f"microseconds since {units.origin}"
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        return tuple(map(str, cftime.num2date(ends, text, calendar_of(dataset.attrs))))
    return tuple(f"{end} {text}" for end in ends)


def _table(entries: list[_Entry]) -> Iterator[str]:
    shown = [entry for entry in entries if entry.facts["kind"] != "group" or entry.attributes]
    rows = [list(map(printable, (entry.path, *entry.cells))) for entry in shown]
    widths = [max(map(len, column)) for column in zip(_HEADER, *rows, strict=True)]
    yield "  ".join(map(str.ljust, _HEADER, widths)).rstrip()
    for (_, attributes, facts, _), row in zip(shown, rows, strict=True):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
        if "time_range" in facts:
            yield "    from {} to {}".format(*facts["time_range"])
        if facts.get("fields") and len(entries) == 1:
            yield from (f"    .{name}: {dtype}" for name, dtype in facts["fields"].items())
        for name, value in attributes.items():
            yield f"    {name} = {_cut(repr(_plain(value)), _WIDEST_ATTRIBUTE)}"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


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
