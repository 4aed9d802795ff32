"""Functions of libhdf5 that compiled code calls without h5py's wrappers, found with ctypes."""

import ctypes
from functools import cache

from h5py import defs


@cache
def address_of(name: str) -> int | None:
    """Return the address of a function in the very library that h5py uses, if it can be found."""
    try:
        # Symbols are also looked up in what a module links to. In some builds only this one links to HDF5.
        function = ctypes.CDLL(defs.__file__)[name]
    except (AttributeError, OSError):
        return None
    return ctypes.cast(function, ctypes.c_void_p).value
