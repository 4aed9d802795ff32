"""All that is asked of libhdf5, through h5py."""
