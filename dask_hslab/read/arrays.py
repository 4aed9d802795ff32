"""The dask array of one file's variable, before `preprocess`."""

import dask.array as da

from .graph import to_dask
from .view import View


def manifest_array(view: View) -> da.Array:
    return to_dask(view, "auto")
