"""The filters that HDF5 itself applies for us."""

import contextlib
import os
from functools import cache

from h5py import h5z

_FIRST_PLUGIN = 256


def provide_filter(number: int) -> None:
    """Register hdf5plugin's filter if it is installed, and needed."""
    # Importing netCDF4 offers plugins to this process and its workers. They suit only its own copy of HDF5.
    misled = "netCDF4" in os.environ.get("HDF5_PLUGIN_PATH", "")
    if number >= _FIRST_PLUGIN and (misled or not h5z.filter_avail(number)):
        with contextlib.suppress(RuntimeError):  # HDF5 keeps a filter while an open dataset uses it
            _register(number)


@cache
def _register(number: int) -> None:
    with contextlib.suppress(ImportError):
        import hdf5plugin

        registered = hdf5plugin.get_config().registered_filters
        for name, plugin in hdf5plugin.FILTERS.items():
            # A filter that another package provides is listed with the path "unknown".
            if plugin == number and registered.get(name, "unknown") == "unknown":
                hdf5plugin.register(name, force=True)
