"""Records that have only some of the fields of others. Fields are matched by name, as in HDF5."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_part_of(part: np.dtype[Any], whole: np.dtype[Any]) -> bool:
    """Tell whether `part` is the same type as `whole`, but for fields that it may lack, at any depth."""
    if part == whole:
        return True
    names, known = part.base.names, whole.base.names or ()
    if not names or part.shape != whole.shape:
        return False
    return all(name in known and is_part_of(part.base[name], whole.base[name]) for name in names)


def assign(out: NDArray[Any], values: NDArray[Any]) -> None:
    """Copy values into an array that may have only some of their fields. NumPy would go by position."""
    if out.dtype.names is None or out.dtype == values.dtype:
        out[...] = values
        return
    for name in out.dtype.names:
        assign(out[name], values[name])
