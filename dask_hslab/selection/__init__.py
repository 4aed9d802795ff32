"""Pure index arithmetic: no I/O and no dask graph."""
