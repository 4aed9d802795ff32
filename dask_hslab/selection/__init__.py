"""Which elements are wanted, and how they lie on storage chunks. It is arithmetic alone, with no I/O.

The way in is `selection.Selection`, into which any chain of indexing and transposing folds. It has an
`axis.Axis` for each stored axis: an ascending set of indices from `patterns`, and the order in which the user
sees them. Readers fetch the patterns into a `destination`, by the tables that `chunks` makes for the kernel.
`blocks` chooses dask's blocks, and `sharing` tells which of those need the same chunk. `box` is a quicker
selection for loops of small reads. `regions` and `hyperslabs` translate from and to HDF5's own selections.
"""
