"""HDF5 files as the model."""
