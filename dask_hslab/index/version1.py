"""The description in an index of version 1, which joined along one axis, as that of the current version.

The other members need no change. They lack what an update takes, so that reads every file again.
"""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from ..archive.tiles import Tiling
from ..selection.patterns import Indices
from .fields import tiling_record
from .records import Count, Shape


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """Return the description in today's form. The records of its variables are changed in place."""
    stated_lengths = [file["length"] for file in old["files"]]
    file_lengths = np.array(msgspec.convert(stated_lengths, list[Count]), np.int64)
    tilings: list[Any] = []
    for variable in old["variables"]:
        if "units" in variable["form"]:  # bounds may have had other units than their time
            variable["attributes"]["units"] = variable["form"]["units"]
        if "values" in variable:
            continue
        tiling = _tiling(old, variable, file_lengths)
        variable["tiling"] = len(tilings)
        tilings.append(msgspec.to_builtins(tiling_record(tiling)))
    joined = [old["dimension"]] if old["dimension"] else []
    options = {"group": old["group"], "dropped": old["dropped"], "dimensions": joined}
    return old | {"options": options, "joined": joined, "tilings": tilings}


def _tiling(old: dict[str, Any], variable: dict[str, Any], file_lengths: Indices) -> Tiling:
    """The files follow each other along the variable's axis. One without an axis lies whole in its owner."""
    shape = msgspec.convert(variable["shape"], Shape)
    axis = variable["axis"]
    files = np.array([variable["owner"]]) if axis is None else np.flatnonzero(file_lengths)
    if 0 in shape:
        files = files[:0]
    corners = np.zeros((len(files), len(shape)), np.int64)
    lengths = corners + np.array(shape, np.int64)
    if axis is None:
        return Tiling(files, corners, lengths, new_axes=())
    starts = file_lengths.cumsum() - file_lengths
    corners[:, axis] = starts[files]
    lengths[:, axis] = file_lengths[files]
    new_axes = (0,) if old["stacked"] is True else ()
    return Tiling(files, corners, lengths, new_axes)
