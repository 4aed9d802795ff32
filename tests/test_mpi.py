"""Hints in an `MPI.Info`, and the manual's example under MPICH. For MPI-IO, see check_mpio.py."""

import importlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dask_hslab as hs

from .oracle import assert_same

DATA = np.arange(64 * 64).reshape(64, 64)
EXAMPLE = Path(__file__).parents[1] / "docs/mpi_example.py"
# Left to itself, MPICH listens on every network that it finds.
SHARED_MEMORY_ONLY = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
# The sockets are listed when the example closes its cluster, so it cannot leave that to an exit hook.
RUN_AND_LIST_SOCKETS = """
import json, runpy, sys, dask_mpi, psutil

def list_sockets_and_close(close=dask_mpi.send_close_signal):
    launcher = psutil.Process().parent()
    processes = [launcher, *launcher.children(recursive=True)]
    print(json.dumps([socket.laddr.ip for process in processes for socket in process.net_connections()]))
    close()

dask_mpi.send_close_signal = list_sockets_and_close
runpy.run_path(sys.argv.pop())
"""


@pytest.fixture
def mpi(monkeypatch):
    for variable, value in SHARED_MEMORY_ONLY.items():
        monkeypatch.setenv(variable, value)
    return importlib.import_module("mpi4py.MPI")


def test_an_info_is_copied(mpi, write, only_direct):
    path = write(DATA, chunks=(8, 64))
    info = mpi.Info.Create({"block_size": "8KiB", "check_unchanged": "false", "reader": "direct"})
    hints, slab = hs.Hints(info), hs.open_array(path, "x", hints=info)
    info["block_size"] = "1MiB"
    info.Free()
    assert hints == {"block_size": 8192, "check_unchanged": False, "reader": "direct"}
    array = pickle.loads(pickle.dumps(slab)).to_dask()
    assert array.chunks == ((16,) * 4, (64,))
    assert_same(array.compute(), DATA)


def test_a_null_or_empty_info_means_no_hints(mpi, write):
    path, empty = write(DATA), mpi.Info.Create()
    for info in mpi.INFO_NULL, empty:
        assert hs.Hints(info) == {}
        assert hs.from_hdf(path, "x", hints=info).name == hs.from_hdf(path, "x").name
    empty.Free()


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"reader": "h5py", "block_size": "3MiB", "swmr": True, "locking": None, "driver": None, "retries": 0},
        {"timeout": 1e-5, "max_chunk_size": 2**59 + 1, "locking": False},
        {"timeout": "2m", "driver": "mpio", "romio_ds_read": "Disable", "ind_rd_buffer_size": 4096},
    ],
)
def test_hints_come_back_from_an_info(mpi, given):
    hints = hs.Hints(given)
    info = hints.to_mpi()
    assert isinstance(info, mpi.Info)
    assert set(info) == set(given)
    assert hs.Hints(info) == hints
    info.Free()


def test_keys_for_mpi_io_need_its_driver(mpi):
    info = mpi.Info.Create({"romio_ds_read": "disable"})
    with pytest.raises(ValueError, match="unknown hint 'romio_ds_read'"):
        hs.Hints(info)
    info["driver"] = "mpio"
    assert hs.Hints(info)["romio_ds_read"] == "disable"
    info.Free()


def test_a_serial_h5py_says_what_to_install(write):
    with pytest.raises(ValueError, match=r"data\.h5.*needs an h5py built with MPI.*conda install"):
        hs.open_array(write(DATA), "x", hints={"driver": "mpio"})


@pytest.mark.slow
def test_the_example_computes_on_loopback(tmp_path):
    # MPICH's other launcher, hydra, listens on every address whatever it is told.
    launcher = Path(sys.executable).with_name("mpiexec.gforker")
    finished = subprocess.run(
        [launcher, "-n", "4", sys.executable, "-c", RUN_AND_LIST_SOCKETS, EXAMPLE],
        cwd=tmp_path,
        env=os.environ | SHARED_MEMORY_ONLY | {"MPIEXEC_TIMEOUT": "180"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    result, addresses = finished.stdout.splitlines()
    assert result == "8 blocks on 2 workers: mean 100.0"
    assert set(json.loads(addresses)) == {"127.0.0.1"}
