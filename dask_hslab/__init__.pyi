from .api.formats import from_dense_array, from_mat, from_sparse
from .api.groups import Group, open_group
from .api.hyperslabs import MultiBlockSlice
from .api.indexing import save_index
from .api.opening import from_hdf, open_array
from .api.plan import Plan
from .api.slab import Slab
from .counting import counters
from .errors import (
    CorruptChunkError,
    FileChangedError,
    HslabError,
    MissingSourceError,
    UnsupportedFilterError,
)
from .hints import Hints
from .querying import query
from .tables import from_table, open_table
from .write.copying.copying import copy
from .write.hdf import to_hdf
from .write.netcdf.saving import to_netcdf
from .xarray.archives import open_mfdataset

__version__: str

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
