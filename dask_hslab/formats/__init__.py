"""Conventions on top of HDF5, each a thin layer that yields views."""
