"""`hs.to_netcdf` writes what xarray would write with netcdf4, and netCDF4 reads it."""

import pytest
import xarray as xr
from xarray.tests import test_backends

import dask_hslab as hs

from .selection import FIXTURES, ONE_FILE

globals().update(FIXTURES | ONE_FILE)


@pytest.fixture(autouse=True)
def our_writer(monkeypatch):
    def to_netcdf(self, path=None, mode=None, **options):
        return hs.to_netcdf(self, options.pop("filepath", path), mode=mode, **options)

    for kind in xr.Dataset, xr.DataArray, xr.DataTree:
        monkeypatch.setattr(kind, "to_netcdf", to_netcdf)


@pytest.mark.filterwarnings("ignore:variable .* dask array with dtype=object")
class TestSavedInBlocks(test_backends.TestNetCDF4Data):
    """xarray's data is small, and would never reach our tasks."""

    def save(self, dataset, path, **options):
        blocks = {name: size // 2 + 1 for name, size in dataset.sizes.items()}
        return super().save(dataset.chunk(blocks), path, **options)


def test_the_writer_is_ours(tmp_path):
    xr.Dataset({"a": ("x", [1])}).to_netcdf(tmp_path / "a.nc", append_dim="x")
    assert xr.load_dataset(tmp_path / "a.nc").encoding["unlimited_dims"] == {"x"}
