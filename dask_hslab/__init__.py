"""HDF5 and netCDF-4 data as lazy dask arrays and xarray datasets, decoded on every core."""

from h5py import MultiBlockSlice

from .api.opening import from_hdf, open_array
from .api.plan import Plan
from .api.slab import Slab
from .errors import (
    CorruptChunkError,
    FileChangedError,
    HslabError,
    MissingSourceError,
    UnsupportedFilterError,
)
from .formats.dense_array import from_dense_array
from .formats.matlab import from_mat
from .hints import Hints
from .querying import query

__version__ = "0.1.0"

__all__ = [
    "CorruptChunkError",
    "FileChangedError",
    "Hints",
    "HslabError",
    "MissingSourceError",
    "MultiBlockSlice",
    "Plan",
    "Slab",
    "UnsupportedFilterError",
    "from_dense_array",
    "from_hdf",
    "from_mat",
    "open_array",
    "query",
]
