"""From a description of the data to its values, as a NumPy array or a dask array.

The way in is `view.View`: a source, a selection from it and a conversion of its values. `joining` makes one
from datasets, `graph` and `tasks` make a dask array of it, and `costs` tells what reading it takes.

A read goes down through `sources`, which follows joined and virtual datasets to the stored ones, to
`datasets`, which chooses the reader. That is `direct` with `decoder` for most types, `strings`, `sequences`
or `opaque` for the others, and h5py as the last resort. `fields`, `points`, `shown` and `anndata` are sources
made of other sources. `recent` and `cells` serve loops of small reads, and `pooling` many small datasets.
`sparse` and `sparse_blocks` are the counterpart of all this for sparse matrices.
"""
