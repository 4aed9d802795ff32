"""The other readers, each by its fastest route to a dask array and to all of a dataset."""

import dask.array as da
import h5py
import hidefix
import numpy as np
import pyfive
import xarray as xr

BLOCKS = (16, -1, -1)


class Hidefix:
    """hidefix takes only slices of step 1, and drops axes of length 1."""

    def __init__(self, path):
        self.dataset = hidefix.Index(str(path)).dataset("x")
        self.shape = tuple(map(int, self.dataset.shape()))
        self.ndim, self.dtype = len(self.shape), np.asarray(self.dataset[(slice(0, 1),) * 3]).dtype

    def __getitem__(self, key):
        picked = [range(size)[item] for item, size in zip(key, self.shape, strict=True)]
        slices = [slice(p.start, p.stop) if isinstance(p, range) else slice(p, p + 1) for p in picked]
        return np.reshape(self.dataset[tuple(slices)], [len(p) for p in picked if isinstance(p, range)])


def _xarray(engine, **options):
    return lambda path: (
        xr.open_dataset(path, engine=engine, decode_cf=False, cache=False, **options)["x"].variable
    )


PEERS = {
    "h5py": lambda path: h5py.File(path)["x"],
    "hidefix": Hidefix,
    "pyfive": lambda path: pyfive.File(str(path))["x"],
    "netCDF4": _xarray("netcdf4"),
    "h5netcdf": _xarray("h5netcdf", phony_dims="access"),
}


def as_dask(peer, path):
    opened = PEERS[peer](path)
    if isinstance(opened, xr.Variable):
        return opened.chunk(dict(zip(opened.dims, BLOCKS, strict=True))).data
    return da.from_array(opened, BLOCKS, name=False, meta=np.empty((0, 0, 0), opened.dtype))


def as_numpy(peer, path):
    return np.asarray(PEERS[peer](path)[:, :, :])
