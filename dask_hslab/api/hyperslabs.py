"""h5py's class for a hyperslab, which users find among our names. Importing h5py is slow, so it is apart."""

from h5py import MultiBlockSlice

__all__ = ["MultiBlockSlice"]
