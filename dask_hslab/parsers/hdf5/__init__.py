"""The one boundary round HDF5. It owns h5py's lock, and no h5py object leaves it."""
