"""A Bioconductor dense array as an xarray dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..api.formats import open_dense_array
from ..errors import FileChangedError
from ..hints import Settings
from ..parsers.dense_array import object_file
from ..storage.urls import is_url, without_secrets
from . import SUFFIXES
from .arrays import lazy_data


def dense_dataset(
    source: Any, dropped: Iterable[str], settings: Settings, storage_options: Mapping[str, Any] | None
) -> xr.Dataset:
    view, names_along = open_dense_array(source, settings, storage_options, labelled=True)
    dtype = view.dtype
    if view.conversion.mask and dtype.kind in "bi":
        dtype = np.result_type(dtype, np.float32)
    names = [f"dim_{axis}" for axis in range(len(view.shape))]
    data = xr.Variable(names, lazy_data(view, dtype))
    data.encoding["preferred_chunks"] = dict(zip(names, view.blocks("auto"), strict=True))
    labels = {names[axis]: labels.read() for axis, labels in sorted(names_along.items())}
    dataset = xr.Dataset({"data": data}, xr.Coordinates(labels, indexes={}))
    path = without_secrets(os.fsdecode(source)) if is_url(source) else os.path.abspath(source)
    dataset.encoding["source"] = path
    return dataset.drop_vars(dropped, errors="ignore")


def is_directory(source: Any, error: OSError, settings: Settings, options: Mapping[str, Any] | None) -> bool:
    """Tell whether `source` failed to open as a file because it is a directory, as a dense array is."""
    if isinstance(error, IsADirectoryError):
        return True
    # A web server may answer anything for a directory: a listing, a refusal, or nothing.
    if (
        not is_url(source)
        or isinstance(error, FileChangedError)
        or source.partition("?")[0].endswith(SUFFIXES)
    ):
        return False
    try:
        object_file(source, settings, options)
    except OSError:
        return False
    return True
