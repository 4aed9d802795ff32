"""What a file holds and where its chunks lie: a parser for each format.

The way into `hdf5` and `netcdf3` is their `Tree`, which gives the model in `manifest`. `libhdf5` is what is
asked of h5py. The modules beside them know the conventions by which other programs lay arrays out in HDF5.
"""
