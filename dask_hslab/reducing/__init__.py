"""Statistics of dask arrays, by one compiled loop.

A `Statistic` says what to keep for each cell of its result, and a `Tally` keeps that while pieces of the
array are added. `planning` shares the pieces out between tasks, and `graph` makes the dask array. The order
of all additions is fixed by then, so no result depends on the scheduler. Nothing here knows of xarray.
"""
