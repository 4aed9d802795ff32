"""Valid HDF5 files that are easy to misread.

`CASES` maps a name to a function that writes such a file, with the dataset at `/x`. What h5py reads
from it, with hdf5plugin imported, is the right answer.
"""

from . import dataspaces, fill_values, filters, indexes, layouts, types
from .tools import CASES

__all__ = ["CASES", "dataspaces", "fill_values", "filters", "indexes", "layouts", "types"]
