"""The entry point of the xarray engine "hslab".

xarray imports the module of every installed engine, whichever is used, so this one imports the rest late.
"""

from __future__ import annotations

import os
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint

from . import DECODING_OPTIONS, SUFFIXES


class HslabBackendEntrypoint(BackendEntrypoint):
    """Opens netCDF and plain HDF5 files, saved indexes, and Bioconductor dense arrays.

    Beside xarray's decoding options it takes `group`, `phony_dims` ("access", "sort" or "hdfeos"), and
    `hints`, `missing_sources` and `storage_options` as in `dask_hslab.open_array`.
    """

    description = "Open netCDF and HDF5 files with dask_hslab, decoding chunks on every core"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", *DECODING_OPTIONS)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        named = isinstance(filename_or_obj, str | os.PathLike)
        return named and os.fsdecode(filename_or_obj).lower().endswith(SUFFIXES)

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        from .opening import open_groups

        (dataset,) = open_groups(filename_or_obj, nested=False, **options).values()
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        from .opening import open_groups

        return open_groups(filename_or_obj, nested=True, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        from .protection import closable

        @closable
        def open_tree() -> xr.DataTree:
            return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

        return open_tree()
