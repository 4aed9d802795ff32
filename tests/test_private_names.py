"""The names that other libraries do not promise to keep. Each is used in one module, and still exists."""

import inspect
import threading
from pathlib import Path

import dask.config
import h5py
import pytest
import s3fs
import xarray as xr

import dask_hslab
from dask_hslab._compat.locking import this_thread_holds_hdf5_lock
from dask_hslab.parsers.libhdf5.lock import HDF5_LOCK
from dask_hslab.parsers.libhdf5.symbols import address_of
from dask_hslab.read import threads

PACKAGE = Path(dask_hslab.__file__).parent
NAMES = (
    "h5o.phil",
    "._is_owned",
    "import _concatenate2",
    "._call_s3",
    ".state.nthreads",
    "get_writable_netcdf_store",
    "variable._data",
)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_used_in_one_place(name):
    sources = (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx"))
    assert sum(path.read_text().count(name) for path in sources) <= 1


def test_our_lock_is_the_one_that_h5py_takes(write):
    with h5py.File(write([1])) as file:
        assert [this_thread_holds_hdf5_lock() for _ in file.items()] == [True]
        assert not this_thread_holds_hdf5_lock()
        reader = threading.Thread(target=lambda: file["x"][0])
        with HDF5_LOCK:
            reader.start()
            reader.join(0.05)
            assert reader.is_alive()
        reader.join()


def test_hdf5s_functions_are_found():
    assert address_of("H5Pget_chunk_opts")


def test_s3fs_makes_any_call():
    assert list(inspect.signature(s3fs.S3FileSystem._call_s3).parameters)[:3] == [
        "self",
        "method",
        "akwarglist",
    ]


def test_a_worker_tells_its_threads(client):
    def cores():
        with dask.config.set(num_workers=99):
            return threads._cores_of_this_process()

    assert client.submit(cores).result() in client.nthreads().values()


def test_xarray_gives_a_variables_array_without_loading_it(write):
    with xr.open_dataset(write([1]), engine="hslab", phony_dims="sort") as dataset:
        assert hasattr(dataset["x"].variable._data, "get_duck_array")
