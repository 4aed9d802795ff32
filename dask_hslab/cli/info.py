"""`dask-hslab info`: the entries of files as a table or as JSON, printed while more are found."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..api.outlines import cut, named_shape
from ..errors import printable
from ..hints import resolve_hints
from ..kernel.filters import filter_name
from ..locating import locate
from ..manifest.dataset import StoredDataset
from ..manifest.tree import Location
from ..manifest.types import is_null, text_of
from .entries import Entries, Entry

_HEADER = ("name", "shape", "type", "chunks", "filters", "reader")
_WIDEST_TYPE = 40
_WIDEST_VALUE = 100
# Entries are held back only so long, to align their columns.
_MOST_HELD = 500
_LONGEST_HOLD = 1.0


def describe_files(
    source: str,
    name: str,
    depth: int | None,
    with_attributes: bool,
    as_json: bool,
    hints: Mapping[str, Any],
    storage_options: Mapping[str, Any] | None,
) -> Iterator[list[str]]:
    """Describe the dataset `name`, or all in the group `name`, for each file. Yield some lines at a time."""
    locations = locate(source, name, resolve_hints(hints), storage_options)
    if as_json:
        yield from _json(locations, depth, with_attributes)
        return
    for location in locations:
        with location.tree.file.opening():
            listing = Entries(location, depth, with_attributes)
            if len(locations) > 1:
                yield [f"{location.tree.file.path}:"]
            yield from _table(listing)


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Yield the entries that are printed together."""
    held: list[Entry] = []
    due = time.monotonic() + _LONGEST_HOLD
    try:
        for entry in entries:
            held.append(entry)
            if len(held) == _MOST_HELD or time.monotonic() > due:
                yield held
                held = []
                due = time.monotonic() + _LONGEST_HOLD
    except OSError:
        yield held  # what was found before the damage
        raise
    yield held


def _json(locations: list[Location], depth: int | None, with_attributes: bool) -> Iterator[list[str]]:
    unfinished = "["  # the last line so far, which takes a comma if another object follows
    for location in locations:
        file = location.tree.file
        with file.opening():
            for batch in filter(None, _batches(Entries(location, depth, with_attributes))):
                objects = [_json_object(file.path, entry, with_attributes) for entry in batch]
                _, *lines, last, _ = json.dumps(objects, indent=2).splitlines()
                if unfinished != "[":
                    unfinished += ","
                yield [unfinished, *lines]
                unfinished = last
    yield [unfinished, "]"]


def _json_object(file: str, entry: Entry, with_attributes: bool) -> dict[str, Any]:
    shown = {"file": file, "name": entry.path, **entry.facts}
    if "value" in shown:
        shown["value"] = _plain(shown["value"], for_json=True)
    if with_attributes:
        shown["attributes"] = {name: _plain(value, for_json=True) for name, value in entry.attributes.items()}
    return shown


def _table(listing: Entries) -> Iterator[list[str]]:
    """A column is as wide as its widest cell so far."""
    widths = [len(label) for label in _HEADER]
    header = [_HEADER]
    for batch in _batches(listing):
        batch = [entry for entry in batch if entry.path != "/" or entry.attributes]
        rows = [_cells(entry) for entry in batch]
        for number, column in enumerate(zip(*rows, strict=True)):
            widths[number] = max(widths[number], *map(len, column))
        template = "".join([f"{{:{width}}}  " for width in widths[:-1]]) + "{}"
        lines = [template.format(*row) for row in header]
        header = []
        for entry, row in zip(batch, rows, strict=True):
            lines.append(template.format(*row) + _remarks(entry.facts))
            lines += _details(entry, with_fields=listing.is_one_dataset)
        yield lines


def _cells(entry: Entry) -> tuple[str, ...]:
    path = printable(entry.path)
    facts = entry.facts
    if facts["kind"] == "group":
        return path, "-", "group", "-", "-", "-"
    if facts["kind"] == "unreadable":
        return path, "-", "-", "-", "-", f"none: {facts['reason']}"
    shape = str(facts["shape"])
    type_name = facts["type"]
    fields = facts["fields"]
    if "dimensions" in facts:
        shape = printable(named_shape(facts["dimensions"], facts["shape"]))
    if fields and len(type_name) > _WIDEST_TYPE:
        type_name = printable(cut(f"{len(fields)} fields: {', '.join(fields)}", _WIDEST_TYPE))
    chunks = _few([str(leaf.chunks or leaf.layout) for leaf in entry.leaves])
    filters = _few([_filters(leaf) for leaf in entry.leaves])
    reader = f"h5py: {facts['reason']}" if facts["reason"] else "direct"
    return path, shape, type_name, chunks, filters, reader


def _filters(stored: StoredDataset) -> str:
    return "+".join(map(filter_name, stored.filters)) or "none"


def _few(texts: list[str]) -> str:
    """Sum up what the sources of a dataset say, which may differ."""
    if len(texts) == 1:
        return texts[0]
    distinct = list(dict.fromkeys(texts)) or ["none"]
    if len(distinct) > 3:
        distinct[3:] = ["..."]
    return " or ".join(distinct)


def _remarks(facts: Mapping[str, Any]) -> str:
    """Return what follows the columns of a row."""
    remarks = ""
    if "virtual" in facts:
        remarks += "  virtual"
    if "link" in facts:
        remarks += f"  -> {facts['link']}"
    elif "same_as" in facts:
        remarks += f"  same as {facts['same_as']}"
    if "value" in facts:
        remarks += f"  = {_value_text(facts['value'])}"
    if "error" in facts:
        remarks += f"  unreadable: {facts['error']}"
    return remarks


def _details(entry: Entry, with_fields: bool) -> list[str]:
    """Return the lines below a row."""
    lines = []
    if "time_range" in entry.facts:
        lines.append("    from {} to {}".format(*entry.facts["time_range"]))
    if with_fields and entry.facts["fields"]:
        lines += [f"    .{name}: {dtype}" for name, dtype in entry.facts["fields"].items()]
    for name, value in entry.attributes.items():
        lines.append(f"    {name} = {_value_text(value)}")
    return lines


def _value_text(value: Any) -> str:
    return cut(repr(_plain(value, for_json=False)), _WIDEST_VALUE)


def _plain(value: Any, for_json: bool) -> Any:
    """Return a value in the types of JSON. A vector of one item is that item, as in netCDF."""
    if is_null(value):
        return None
    if isinstance(value, np.ndarray):
        if value.size == 1:
            return _plain(value.flat[0], for_json)
        return [_plain(item, for_json) for item in value]
    if isinstance(value, np.void):
        if not value.dtype.names:
            return value.tobytes().hex()
        return {name: _plain(value[name], for_json) for name in value.dtype.names}
    if isinstance(value, float | np.floating):
        if for_json and not math.isfinite(value):  # JSON has no such numbers
            return str(value)
        return float(str(value))  # by way of its text, float32's 0.01 does not become 0.009999999776482582
    if isinstance(value, np.bool | np.integer):
        return value.item()
    return str(text_of(value))
