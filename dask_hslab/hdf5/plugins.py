"""The filters that HDF5 itself applies for us."""

import contextlib
import sys
from functools import cache

from h5py import h5z

_FIRST_PLUGIN = 256


def provide_filter(number: int) -> None:
    """Register hdf5plugin's filter if it is installed, and needed."""
    # Importing netCDF4 offers HDF5 plugins that were built for its own copy of HDF5, and that fail here.
    if number >= _FIRST_PLUGIN and ("netCDF4" in sys.modules or not h5z.filter_avail(number)):
        _register(number)


@cache
def _register(number: int) -> None:
    with contextlib.suppress(ImportError):
        import hdf5plugin

        for name, each in hdf5plugin.FILTERS.items():
            if each == number and name not in hdf5plugin.get_config().registered_filters:
                hdf5plugin.register(name, force=True)
