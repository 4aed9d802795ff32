"""All that relies on other libraries' private names, because they offer no public way.

`writers` guards xarray's writers, and `variables` looks into its variables. `forking` lets dask compute in a
forked child, `locking` tells whether this thread holds h5py's lock, and `s3` shows the headers of a reply.
`tests/test_private_names.py` fails when a library changes one of the names.
"""
