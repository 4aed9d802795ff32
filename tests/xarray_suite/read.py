"""netCDF4 writes, and `engine="hslab"` reads wherever xarray would read with netcdf4."""

import pytest
import xarray as xr
from xarray.backends import plugins
from xarray.tests import test_backends

from .selection import FIXTURES, MANY_FILES, ONE_FILE, named

globals().update(FIXTURES | ONE_FILE | MANY_FILES | named(test_backends, "TestNetCDF4InMemory"))


@pytest.fixture(autouse=True)
def our_engine(monkeypatch):
    find = plugins.get_backend
    monkeypatch.setattr(plugins, "get_backend", lambda name: find("hslab" if name == "netcdf4" else name))


def test_the_engine_is_ours(tmp_path):
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "a.nc")
    assert xr.load_dataset(tmp_path / "a.nc", engine="netcdf4", hints={}).a == 1
