"""The description in an index of version 1, which joined along one axis, as that of the current version.

The other members need no change. They lack what an update takes, so that reads every file again.
"""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np

from ..archive.tiles import Tiling
from .fields import tiling_record
from .records import Count, Shape


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    steps = np.array(msgspec.convert([each["length"] for each in old["files"]], list[Count]), np.int64)
    files, tilings = np.flatnonzero(steps), list[Any]()
    for variable in old["variables"]:
        if "units" in variable["form"]:  # bounds may have had other units than their time
            variable["attributes"]["units"] = variable["form"]["units"]
        if "values" in variable:
            continue
        shape, axis = msgspec.convert(variable["shape"], Shape), variable["axis"]
        numbers = (np.array([variable["owner"]]) if axis is None else files)[: None if all(shape) else 0]
        corners = np.zeros((len(numbers), len(shape)), np.int64)
        lengths = corners + np.array(shape, np.int64)
        if axis is not None:
            corners[:, axis], lengths[:, axis] = (steps.cumsum() - steps)[numbers], steps[numbers]
        variable["tiling"], stacked = len(tilings), axis is not None and old["stacked"] is True
        tiling = Tiling(numbers, corners, lengths, (0,) if stacked else ())
        tilings.append(msgspec.to_builtins(tiling_record(tiling)))
    joined = [old["dimension"]] if old["dimension"] else []
    options = {"group": old["group"], "dropped": old["dropped"], "dimensions": joined}
    return old | {"options": options, "joined": joined, "tilings": tilings}
