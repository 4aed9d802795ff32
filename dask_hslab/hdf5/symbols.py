"""Functions of libhdf5 that h5py does not offer, found with ctypes."""

import ctypes
from functools import cache

from h5py import h5d


@cache
def libhdf5() -> ctypes.CDLL:
    # Symbols are also looked up in what a module links to: the very library that h5py uses.
    return ctypes.CDLL(h5d.__file__)
