"""All that relies on other libraries' private names, because they offer no public way.

`writers` guards xarray's writers, `forking` lets dask compute in a forked child, and `locking` tells whether
this thread holds h5py's lock. `tests/test_private_names.py` fails when a library changes one of the names.
"""
