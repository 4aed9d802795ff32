"""The MPI-IO driver. These checks need an h5py built with MPI: `make test-mpio` runs them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

# Left to itself, MPICH listens on every network that it finds. Importing this h5py starts it.
os.environ.update(MPIR_CVAR_CH4_NETMOD="ucx", UCX_TLS="self,sm", MPIEXEC_TIMEOUT="60")

import h5py
import numpy as np
import pytest
from mpi4py import MPI

import dask_hslab as hs
from dask_hslab.hints import resolve_hints
from dask_hslab.parsers.libhdf5.drivers import open_with_driver

DATA = np.arange(60 * 50, dtype="f8").reshape(60, 50)
MPIO = {"driver": "mpio", "romio_ds_read": "disable", "ind_rd_buffer_size": "65536"}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "data.h5"
    with h5py.File(path, "w") as file:
        file["contiguous"] = DATA
        file.create_dataset("gzip", data=DATA, chunks=(7, 8), compression="gzip")
        layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        layout[...] = h5py.VirtualSource("data.h5", "gzip", DATA.shape)
        file.create_virtual_dataset("virtual", layout)
    return path


def on_ranks(count, code, folder):
    """Run code on several ranks, and return what they print."""
    # MPICH's other launcher, hydra, listens on every address whatever it is told.
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    imports = "import h5py, dask_hslab as hs; from mpi4py import MPI; rank = MPI.COMM_WORLD.rank"
    command = [launcher, "-n", str(count), sys.executable, "-c", f"{imports}\n{code}"]
    return subprocess.check_output(command, cwd=folder, text=True)


@pytest.mark.parametrize("name", ["contiguous", "gzip", "virtual"])
def test_values_are_right_on_threads(path, name):
    info = MPI.Info.Create(MPIO)
    slab = hs.open_array(path, name, hints=info)
    info.Free()
    assert "mpio driver" in str(slab.plan())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(slab)).to_dask(9).compute(), DATA)
    np.testing.assert_array_equal(slab.T[::3, [9, 1]].read(), DATA.T[::3, [9, 1]])


def test_only_keys_that_are_not_ours_reach_mpi_io(path):
    handle = open_with_driver(str(path), "mpio", resolve_hints(MPIO | {"block_size": 4096}))
    communicator, info = handle.get_access_plist().get_fapl_mpio()
    assert MPI.Comm.Compare(communicator, MPI.COMM_SELF) == MPI.CONGRUENT
    assert (info["romio_ds_read"], info["ind_rd_buffer_size"]) == ("disable", "65536")
    assert not {"driver", "block_size"} & set(info)
    handle.close()


def test_errors_name_the_file(path):
    with pytest.raises(FileNotFoundError, match=r"gone\.h5"):
        hs.open_array(path.with_name("gone.h5"), "gzip", hints=MPIO)
    slab = hs.open_array(path, "gzip", hints=MPIO)
    path.write_bytes(b"no longer HDF5")
    with pytest.raises(hs.FileChangedError, match=r"data\.h5"):
        slab.read()
    with pytest.raises(hs.HslabError, match=r"data\.h5.*signature"):
        hs.open_array(path, "gzip", hints=MPIO)


def test_one_rank_reads_while_the_others_do_not(path):
    code = f"""
if rank == 1:
    print(hs.from_hdf("data.h5", "gzip", chunks=20, hints={MPIO}).sum().compute())
MPI.COMM_WORLD.Barrier()
"""
    assert float(on_ranks(3, code, path.parent)) == DATA.sum()


def test_a_handle_that_all_ranks_opened_is_read_by_one(path):
    code = """
with h5py.File("data.h5", driver="mpio", comm=MPI.COMM_WORLD) as file:
    x = hs.from_hdf(file["gzip"], chunks=20)
    if rank == 1:
        print(x.sum().compute())
"""
    assert float(on_ranks(2, code, path.parent)) == DATA.sum()


def test_one_rank_fails_to_open_a_file_beside_a_handle_of_all(path):
    path.with_name("other.h5").write_text("not HDF5")
    code = """
with h5py.File("data.h5", driver="mpio", comm=MPI.COMM_WORLD):
    try:
        if rank == 1:
            hs.open_array("other.h5", "x")
    except hs.HslabError as error:
        print(error)
"""
    assert "not an HDF5" in on_ranks(2, code, path.parent)


def test_the_workers_of_the_example_read_through_mpi_io(tmp_path):
    example = Path(__file__).parents[1] / "docs/mpi_example.py"
    code = f"""
import dask, runpy
dask.config.set({{"hslab.driver": "mpio"}})
runpy.run_path({str(example)!r})
print(hs.open_array("frames.h5", "frames").plan())
"""
    output = on_ranks(4, code, tmp_path)
    assert "8 blocks on 2 workers: mean 100.0" in output
    assert "mpio driver" in output
