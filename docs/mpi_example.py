"""Average a stack of frames on a dask cluster made of MPI ranks.

    mpiexec -n 4 python mpi_example.py [INTERFACE]

INTERFACE is the network between the ranks, such as ib0. The default, lo, serves one machine.
The sample file is written to the working directory, which every rank must see.
"""

import sys

import dask_mpi
import h5py
import numpy as np
from distributed import Client
from mpi4py import MPI

import dask_hslab as hs


def average_frames():
    frames = np.random.default_rng(0).poisson(100, (64, 128, 128)).astype("u2")
    with h5py.File("frames.h5", "w") as file:
        file.create_dataset("frames", data=frames, chunks=(1, 128, 128), compression="gzip", shuffle=True)

    info = MPI.Info.Create({"block_size": "256KiB"})
    x = hs.from_hdf("frames.h5", "frames", hints=info)
    info.Free()

    workers = MPI.COMM_WORLD.Get_size() - 2
    with Client() as client:
        client.wait_for_workers(workers)
        mean = x.mean(axis=0).compute()

    np.testing.assert_allclose(mean, frames.mean(axis=0))
    print(f"{x.npartitions} blocks on {workers} workers: mean {mean.mean():.1f}")


# Rank 1 returns at once, as the client. Rank 0 schedules and the others work, until the cluster is closed.
is_client = dask_mpi.initialize(
    interface=sys.argv[1] if len(sys.argv) > 1 else "lo",
    dashboard=False,
    # Even without a dashboard, the scheduler serves its status over HTTP, by default to every network.
    dashboard_address="127.0.0.1:0",
    worker_options={"dashboard_address": "127.0.0.1:0"},
    # By default the cluster is closed as Python exits. That needs a new thread, which 3.12.1 refuses then.
    exit=False,
)
if is_client:
    try:
        average_frames()
    finally:
        dask_mpi.send_close_signal()
