"""All that relies on other libraries' private names, because they offer no public way.

For xarray, `writers` guards its writers and `variables` looks into its variables. For dask, `forking` lets it
compute in a forked child, `finalizing` serves the assembly of a result, and `workers` counts a worker's
threads. `locking` has h5py's lock, and `s3` shows the headers of a reply. `tests/test_private_names.py` fails
when a library changes one of the names.
"""
