"""`hs.open_mfdataset` stands in for xarray's."""

import pytest
import xarray as xr
from xarray.tests import test_backends

import dask_hslab as hs

from .selection import FIXTURES, MANY_FILES

globals().update(FIXTURES | MANY_FILES)


@pytest.fixture(autouse=True)
def our_open_mfdataset(monkeypatch):
    monkeypatch.setattr(xr, "open_mfdataset", hs.open_mfdataset)
    monkeypatch.setattr(test_backends, "open_mfdataset", hs.open_mfdataset)
