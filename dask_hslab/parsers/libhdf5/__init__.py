"""All that a read asks of libhdf5, through h5py and under its lock.

That is what our own parser and kernel leave: open handles, other drivers, files that are being written, and
rare filters and types. The ways in are `opening.open_file`, and `fallback.read_through_h5py` for values.
Importing h5py is slow, so other packages import these modules only when they need them.
"""
