"""Filling arrays from sources: with the Cython kernel where that is provably right, else with h5py."""
