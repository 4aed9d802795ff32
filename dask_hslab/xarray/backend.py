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

    Pass `engine="hslab"` to xarray's `open_dataset`, `open_dataarray`, `open_mfdataset`, `open_groups` or
    `open_datatree`. They hand it these arguments. Any other option of a built-in engine is a `TypeError`.

    Parameters
    ----------
    filename_or_obj
        A path, an fsspec URL, an open h5py file or group, an open file, bytes, or the directory of a
        Bioconductor dense array.
    group
        The group to open, or the root of the tree.
    drop_variables
        As for any engine. So are `decode_cf`, `mask_and_scale`, `decode_times` and the like.
    phony_dims
        How to name an axis that has no dimension scale. `"hdfeos"`, the default, takes the names of NeXus
        and HDF-EOS, and numbers the rest. `"access"` numbers all, counting along the path to the group.
        `"sort"` counts through the whole file, so a group's names are the same however it is opened.
    hints, missing_sources, storage_options
        As in `dask_hslab.open_array`.
    lock, auto_complex
        Accepted, and without effect. `auto_complex=False` is an error.

    Examples
    --------
    >>> hs.to_netcdf(xr.Dataset({"sst": ("day", [20.5, 21.5])}), "sst.nc")
    >>> xr.open_dataset("sst.nc", engine="hslab")["sst"].values
    array([20.5, 21.5])
    """

    description = "Open netCDF and HDF5 files with dask_hslab, decoding chunks on every core"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", *DECODING_OPTIONS)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Tell by its suffix whether a path is one to offer for."""
        named = isinstance(filename_or_obj, str | os.PathLike)
        return named and os.fsdecode(filename_or_obj).lower().endswith(SUFFIXES)

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        """Open one group, whose values are read when they are needed. The class lists the options."""
        from .opening import open_groups

        (dataset,) = open_groups(filename_or_obj, nested=False, **options).values()
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        """Open a group and all below it, and return the datasets by their paths."""
        from .opening import open_groups

        return open_groups(filename_or_obj, nested=True, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        """Open a group and all below it as a tree."""
        from .protection import closable

        @closable
        def open_tree() -> xr.DataTree:
            return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

        return open_tree()
