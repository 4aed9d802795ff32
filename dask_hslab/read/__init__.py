"""A view and its read, and the dask graphs over it."""
