"""`copy`: from what we read to one file, with the stored values as they are.

`copying.copy` leads. `sources` reads the model of one file or of many joined. `subsets` narrows it: `cutting`
turns labels and positions into indices, and `following` brings along what depends on them. Then `netcdf`
describes the result for the writer, or, for a plain HDF5 file, `cloning` lays the copy out after its source.
"""
