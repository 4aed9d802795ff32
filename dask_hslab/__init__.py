"""HDF5 and netCDF data as lazy dask arrays and xarray datasets, read and written on every core."""

import importlib
from typing import TYPE_CHECKING, Any

from ._compat.forking import renew_dask_pools_after_a_fork
from .counting import counters
from .errors import (
    CorruptChunkError,
    FileChangedError,
    HslabError,
    MissingSourceError,
    UnsupportedFilterError,
)

if TYPE_CHECKING:
    from h5py import MultiBlockSlice

    from .api.formats import from_dense_array, from_mat, from_sparse
    from .api.groups import Group, open_group
    from .api.indexing import save_index
    from .api.opening import from_hdf, open_array
    from .api.plan import Plan
    from .api.slab import Slab
    from .hints import Hints
    from .querying import query
    from .tables import from_table, open_table
    from .write.copying.copying import copy
    from .write.hdf import to_hdf
    from .write.netcdf.saving import to_netcdf
    from .xarray.archives import open_mfdataset

renew_dask_pools_after_a_fork()

__version__ = "0.2.0"

# Imported on first use: dask takes a second to import, and xarray and SciPy are extras.
_MODULES = {
    "Group": ".api.groups",
    "Hints": ".hints",
    "MultiBlockSlice": "h5py",
    "Plan": ".api.plan",
    "Slab": ".api.slab",
    "copy": ".write.copying.copying",
    "from_dense_array": ".api.formats",
    "from_hdf": ".api.opening",
    "from_mat": ".api.formats",
    "from_sparse": ".api.formats",
    "from_table": ".tables",
    "open_array": ".api.opening",
    "open_group": ".api.groups",
    "open_mfdataset": ".xarray.archives",
    "open_table": ".tables",
    "query": ".querying",
    "save_index": ".api.indexing",
    "to_hdf": ".write.hdf",
    "to_netcdf": ".write.netcdf.saving",
}

__all__ = [
    "CorruptChunkError",
    "FileChangedError",
    "Group",
    "Hints",
    "HslabError",
    "MissingSourceError",
    "MultiBlockSlice",
    "Plan",
    "Slab",
    "UnsupportedFilterError",
    "copy",
    "counters",
    "from_dense_array",
    "from_hdf",
    "from_mat",
    "from_sparse",
    "from_table",
    "open_array",
    "open_group",
    "open_mfdataset",
    "open_table",
    "query",
    "save_index",
    "to_hdf",
    "to_netcdf",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_MODULES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
