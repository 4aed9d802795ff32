"""Nothing waits for a thread that cannot answer."""

import pytest

from ..conftest import in_new_process


@pytest.mark.slow
def test_computing_and_saving_where_threads_cannot_help(tmp_path):
    code = """
        import faulthandler, os, signal
        import dask.array as da, h5py, numpy as np, xarray as xr
        from distributed import Client
        faulthandler.dump_traceback_later(100, exit=True)

        values = np.arange(4000.0)
        with h5py.File("in.h5", "w") as file:
            file.create_dataset("a", data=values, chunks=(10,), compression="gzip")
            file.create_dataset("b", data=values, chunks=(10,), scaleoffset=0)  # only HDF5 decodes it

        def work(name, item, compute=True):
            array = hs.from_hdf(item, chunks=1000)
            if compute:
                assert (array + 1).sum().compute(scheduler="threads") == (values + 1).sum()
                assert hs.query(item.file, f"{name} > 3998").tolist() == [3999]
                hs.to_hdf("out.h5", f"lazy/{name}", array, append_axis=0, compute=False).compute()
            hs.to_hdf("out.h5", f"eager/{name}", values, append_axis=0, compression="gzip")
            hs.to_hdf("shards.h5", name, array, mode="w", shards=2)
            hs.to_netcdf(xr.DataArray(array, name=name), "out.nc")
            print(name, end=" ", flush=True)

        da.ones(8, chunks=1).sum().compute()  # dask's pool now has its threads
        with h5py.File("in.h5") as file:
            for _ in range(2):
                if (child := os.fork()) == 0:
                    signal.alarm(100)
                    work("a", file["a"])
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
                work("a", file["a"])
            for name, item in file.items():
                work(name, item)
            file.visititems(work)
            quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
            with Client(processes=False, scheduler_kwargs=quiet, **local):
                for name, item in file.items():
                    work(name, item, compute=False)
    """
    assert in_new_process(code, tmp_path).split() == [*"aaaa", *"ab" * 3]
