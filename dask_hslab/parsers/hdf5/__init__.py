"""HDF5 files as the model. The way in is `HDF5Tree` in tree.py.

The compiled modules parse the structures of the format from byte ranges, and `reader.py` puts them behind
one small interface, which `library.py` also serves through libhdf5. Above that, `visit.py` follows links and
makes the model as h5py shows it, and `netcdf.py` as netCDF does.
"""
