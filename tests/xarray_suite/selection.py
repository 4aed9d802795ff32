"""Which of xarray's tests each mode takes. A mode adds them to its own names, where pytest finds them."""

import pytest
from xarray.tests import conftest, test_backends, test_backends_datatree


def named(module, *prefixes):
    return {name: item for name, item in vars(module).items() if name.startswith(prefixes)}


@pytest.fixture(params=["scipy", "netcdf4", "h5netcdf"])
def readengine(request):
    """xarray's own also lists zarr."""
    return request.param


FIXTURES = {
    "readengine": readengine,
    **named(conftest, "simple_datatree", "create_test_datatree", "time_unit", "use_dask"),
    **named(test_backends, "nfiles", "file_cache_maxsize", "parallel", "chunks", "default_zarr_format"),
}

ONE_FILE = named(
    test_backends,
    "TestNetCDF4Data",
    "TestNetCDF4ViaDaskData",
    "TestNetCDF3ViaNetCDF4Data",
    "TestNetCDF4ClassicViaNetCDF4Data",
    "TestDataArrayToNetCDF",
    "TestValidateAttrs",
    "test_use_cftime",
    "test_source_encoding",
    "test_write_file_from_np_str",
) | named(test_backends_datatree, "TestNetCDF4Data")

MANY_FILES = named(
    test_backends, "TestDask", "TestOpenMFDataset", "test_open_mfdataset_", "test_pickle_open_mfdataset"
)
