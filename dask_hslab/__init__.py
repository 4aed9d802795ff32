"""HDF5 and netCDF data as lazy dask arrays and xarray datasets, read and written on every core.

Users import this package as `hs`. Its public names are listed in `__init__.pyi`, and each is imported on
first use: dask takes a second to import, and xarray, pandas and SciPy are extras. `docs/architecture.md` says
how the packages below fit together.
"""

import lazy_loader

from ._compat.forking import renew_dask_pools_after_a_fork

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

renew_dask_pools_after_a_fork()
