import os
import subprocess
import sys
import textwrap

import h5py
import hdf5plugin
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, Phase, settings

from dask_hslab.manifest.chunks import ABSENT, POSITION
from dask_hslab.read import datasets
from dask_hslab.read.decoder import ChunkDecoder
from dask_hslab.storage.file import ADDRESS
from dask_hslab.write import writer

from .servers import Bucket, WebServer, WebStore, s3_client, s3_server

# In place of netCDF's plugins: h5py cannot write with those of the wheel, and conda's Blosc crashes on noise.
hdf5plugin.register(force=True)

# Seeded and quick. HYPOTHESIS_EXAMPLES=5000 searches longer, and from a new seed.
settings.register_profile(
    "hslab",
    derandomize="HYPOTHESIS_EXAMPLES" not in os.environ,
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", 150)),
    database=None,
    deadline=None,
    phases=[phase for phase in Phase if phase is not Phase.explain],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("hslab")

# Compiling scanpy's functions would take half a minute. numba reads this when any library first imports it.
os.environ["NUMBA_DISABLE_JIT"] = "1"

# Set before any cluster starts, so that its workers inherit them.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_EC2_METADATA_DISABLED="true"
)


@pytest.fixture
def write(tmp_path):
    """Return a function that stores data as `/x` in a new file, and returns the path."""

    def write(data, file="data.h5", attrs=None, **options):
        path = tmp_path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as handle:
            handle.create_dataset("x", data=data, **options).attrs.update(attrs or {})
        return path

    return write


@pytest.fixture
def decoded(monkeypatch):
    """A list that gains (path, dataset, chunk coordinates) for each chunk that goes to the kernel."""
    chunks = []
    decode = ChunkDecoder.decode

    def record(self, rows, origin):
        for position in rows[rows[:, ADDRESS] != ABSENT, POSITION]:
            chunks.append((self.stored.file.path, self.stored.name, tuple(self.chunks[position].tolist())))
        decode(self, rows, origin)

    monkeypatch.setattr(ChunkDecoder, "decode", record)
    return chunks


@pytest.fixture
def only_direct(monkeypatch):
    """Fail any read in this process that goes through h5py."""

    def refuse(stored, boxes, settings):
        raise AssertionError(f"{stored.where} left the fast path")

    monkeypatch.setattr(datasets, "read_through_h5py", refuse)


@pytest.fixture
def direct_but_for_edges(monkeypatch):
    """Let h5py read only partial edge chunks, which may be unfiltered if they are stored at full size."""
    read = datasets.read_through_h5py

    def checked(stored, boxes, settings):
        whole = np.floor_divide(stored.shape, stored.chunks) * stored.chunks
        assert stored.filters
        assert all(any(p.first >= end for p, end in zip(box.patterns, whole, strict=True)) for box in boxes)
        read(stored, boxes, settings)

    monkeypatch.setattr(datasets, "read_through_h5py", checked)


@pytest.fixture
def only_encoded(monkeypatch):
    """Fail any write in this process whose chunks the kernel does not encode."""

    def refuse(dataset, corner, data):
        raise AssertionError(f"{dataset.name} left the fast path")

    monkeypatch.setattr(writer, "_put_values", refuse)


@pytest.fixture(scope="session")
def s3():
    with s3_server() as options:
        yield options, s3_client(options)


@pytest.fixture
def bucket(tmp_path, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3[0]["endpoint_url"])  # for a client that loses its options
    return Bucket(tmp_path, *s3)


@pytest.fixture
def server(tmp_path):
    with WebServer(tmp_path) as server:
        yield server


@pytest.fixture
def web(server):
    return WebStore(server)


@pytest.fixture(params=["web", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


def start_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="session")
def cluster():
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """A client of two worker processes, which is the default scheduler during the test."""
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def in_new_process(code, folder=None):
    """Run code in a new interpreter that has imported `dask_hslab as hs`, and return what it prints."""
    command = [sys.executable, "-c", f"import dask_hslab as hs\n{textwrap.dedent(code)}"]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=120)
