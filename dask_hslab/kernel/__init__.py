"""From the stored bytes of chunks to the elements of an array, and back, in compiled code without the GIL.

The kernel is handed tables of chunks, and knows nothing of groups, URLs or dask. There are three ways in:

- `_kernel.read_chunks` reads chunks. A `Pipeline` undoes their filters, a `Placement` says where the selected
  elements go in the output, and a `Transfer` (see `transfer.py`) picks fields, swaps bytes and unpacks.
- `encoding.encode_chunks` cuts a block into chunks, and sends those through a `Pipeline` the other way.
- `_heap.Strings` reads strings of variable length.

`filters.py` lists the filters, and makes a stage of a pipeline from each one's parameters. A new filter
starts there. The compressors are not linked: `compressors.py` finds them in other packages at run time.
"""
