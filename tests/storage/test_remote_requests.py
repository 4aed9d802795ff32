"""What travels: which ranges, how often, and how many at once."""

import threading
from itertools import pairwise

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.storage.pages import FetchedPages

from ..oracle import assert_same, outer
from ..servers import WebServer, s3_options

MIB = 2**20
ROWS = np.arange(2**19, dtype="f8").reshape(512, 1024)  # a row takes 8 KiB


@pytest.fixture
def server(tmp_path, monkeypatch):
    with WebServer(tmp_path) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)  # for a client that loses its options
        yield server


def warm(server, **hints):
    """Open the file and have its index listed, so that later requests are for data alone."""
    slab = hs.open_array(f"{server.url}/data.h5", "x", hints=hints)
    slab[(0,) * slab.ndim].read()
    server.forget()
    return slab


def in_one_block(slab):
    return slab.to_dask(-1).compute()


def gather(server, count, when):
    """Hold back the first `count` requests that satisfy `when` until all of them have come."""
    barrier, turns = threading.Barrier(count, timeout=10), iter(range(count))

    def hold(request):
        if when(request) and next(turns, None) is not None:
            barrier.wait()

    server.fault = hold
    return barrier


def test_metadata_is_fetched_once_and_a_chunk_alone(server, write, only_direct):
    with h5py.File(write(ROWS, chunks=(1, 1024), compression="gzip")) as file:
        chunk = file["x"].id.get_chunk_info(300)
    warm(server)
    assert_same(hs.open_array(f"{server.url}/data.h5", "x")[300].read(), ROWS[300])
    spans = [request.span for request in server.requests]
    assert spans == [(0, 2**16), (chunk.byte_offset, chunk.byte_offset + chunk.size)]


@pytest.mark.parametrize(("max_gap", "requests"), [(0, 8), (8192, 8), (8193, 1)])
def test_ranges_merge_across_gaps_under_max_gap(server, write, only_direct, max_gap, requests):
    write(ROWS[:16], chunks=(1, 1024))
    assert_same(in_one_block(warm(server, max_gap=max_gap)[::2]), ROWS[:16:2])
    assert len(server.spans) == requests


@pytest.mark.parametrize("chunks", [None, ROWS.shape, (8, 1024)])
def test_long_ranges_are_split_and_nothing_travels_twice(server, write, only_direct, chunks):
    write(ROWS, chunks=chunks)
    assert_same(in_one_block(warm(server)), ROWS)
    assert [stop - start for start, stop in server.spans] == [MIB] * 4
    assert all(before[1] <= after[0] for before, after in pairwise(sorted(server.spans)))


def test_of_contiguous_data_only_the_selected_stretches_travel(server, write, only_direct):
    write(ROWS)
    assert_same(warm(server)[[3, 400], 5:9].read(), ROWS[[3, 400], 5:9])
    assert sum(server.sent) <= 2 * 2**16


@pytest.mark.parametrize("client", ["http", "s3"])
def test_requests_run_together_outside_the_lock_of_hdf5(server, write, only_direct, client):
    write(ROWS, "bucket/data.h5", chunks=(1, 1024))
    url, options = (
        (f"{server.url}/bucket", {}) if client == "http" else ("s3://bucket", s3_options(server.url))
    )
    slab = hs.open_array(f"{url}/data.h5", "x", storage_options=options, hints={"retries": 0})[::16]
    slab[0].read()
    barrier = gather(server, 32, lambda request: request.span)
    hold = server.fault

    def use_hdf5(request):
        h5py.h5s.create_simple((1,))
        hold(request)

    server.fault = use_hdf5
    assert_same(in_one_block(slab), ROWS[::16])
    assert not barrier.broken


def test_fetching_keeps_only_so_far_ahead_of_decoding(server, write, decoded):
    write(ROWS, chunks=(1, 1024))
    slab = warm(server, concurrency=3)[::16]
    decoded.clear()
    leads = []
    server.fault = lambda request: leads.append(len(server.requests) - len(decoded))
    assert_same(in_one_block(slab), ROWS[::16])
    assert len(leads) == 32
    assert max(leads) <= 3


@pytest.mark.parametrize("userblock_size", [0, 512])
def test_the_nodes_of_an_index_are_fetched_together(server, only_direct, userblock_size):
    with h5py.File(server.folder / "data.h5", "w", userblock_size=userblock_size) as file:
        file.create_dataset("x", data=ROWS, chunks=(1, 1024))
    slab = hs.open_array(f"{server.url}/data.h5", "x", hints={"retries": 0})
    server.forget()
    barrier = gather(server, 6, lambda request: len(server.requests) > 1)
    assert_same(slab[7].read(), ROWS[7])
    assert not barrier.broken
    assert sum(server.sent) < 2**17


def test_the_blocks_of_an_extensible_array_are_fetched_together(server, only_direct, monkeypatch):
    monkeypatch.setattr("dask_hslab.storage.remote._SMALL_FILE", 0)
    with h5py.File(server.folder / "data.h5", "w", libver="latest", meta_block_size=1) as file:
        file.create_dataset("x", data=ROWS[:240], chunks=(1, 1024), maxshape=(None, 1024))
    slab = hs.open_array(f"{server.url}/data.h5", "x", hints={"retries": 0})
    server.forget()
    barrier = gather(server, 4, lambda request: len(server.requests) > 1)
    assert_same(slab[7].read(), ROWS[7])
    assert not barrier.broken


def test_data_that_looks_like_a_node_is_only_data(server, write):
    rows = np.random.default_rng(0).integers(2**19, size=(256, 262)).view("u1")
    for number, start in enumerate([b"TREE\1\1\xff\xff", b"EAIB", b"\x89HDF\r\n\x1a\n", b"EASB"]):
        rows[number::4, : len(start)] = list(start)
    write(rows, chunks=(1, 2096))
    assert_same(in_one_block(hs.open_array(f"{server.url}/data.h5", "x", hints={"reader": "h5py"})), rows)


def test_a_few_chunks_of_very_many_need_few_nodes(server, write, only_direct):
    data = ROWS.reshape(-1, 16)
    path = write(data, chunks=(1, 16))
    assert_same(hs.open_array(f"{server.url}/data.h5", "x")[20_000].read(), data[20_000])
    assert len(server.spans) <= 5
    assert sum(server.sent) < path.stat().st_size / 20
    assert_same(hs.open_array(f"{server.url}/data.h5", "x").read(), data)


def test_reads_through_h5py_fetch_further_ahead_as_they_run_on(server, write):
    size = write(ROWS).stat().st_size
    slab = hs.open_array(f"{server.url}/data.h5", "x", hints={"reader": "h5py"})
    assert_same(in_one_block(slab[::2]), ROWS[::2])
    assert len(server.spans) < 10
    assert sum(server.sent) <= size


@pytest.mark.parametrize("source", ["glob", "list"])
def test_many_files_are_opened_together(server, write, source):
    urls = [f"{server.url}/{write(ROWS[number, :9], f'{number}.h5').name}" for number in range(12)]
    barrier = gather(server, 12, lambda request: request.path[1:2].isdigit())
    slab = hs.open_array(urls if source == "list" else f"{server.url}/*.h5", "x", stack=True)
    assert not barrier.broken
    assert len([request for request in server.requests if request.path[1:2].isdigit()]) == 12
    assert_same(slab.read(), ROWS[:12, :9])


def test_any_selection_survives_any_cutting_of_requests(server, monkeypatch):
    for constant, size in {
        "manifest.dataset._CONTIGUOUS_CHUNK": 200,
        "storage.ranges._SHORTEST_REQUEST": 1500,
        "storage.pages._LONGEST_METADATA": 4000,
        "storage.remote._SMALL_FILE": 0,
        "storage.remote.METADATA_BLOCK": 512,
        "storage.pages.PAGE": 128,
        "storage.pages._FEW_MISSES": 2,
    }.items():
        monkeypatch.setattr(f"dask_hslab.{constant}", size)
    data = np.random.default_rng(0).integers(1000, size=(9, 10, 11)).astype(">i4")
    with h5py.File(server.folder / "data.h5", "w") as file:
        file["contiguous"] = data
        file.create_dataset("large", data=data, chunks=(9, 10, 6))
        small = file.create_dataset("small", data.shape, data.dtype, chunks=(1, 3, 4), compression="gzip")
        for row in 4, 0, 8, 2, 7, 1, 5, 3, 6:
            small[row] = data[row]

    @settings(max_examples=settings.default.max_examples // 3)
    @given(
        name=st.sampled_from(["contiguous", "large", "small"]),
        key=st.tuples(*(st.slices(n) | st.lists(st.integers(0, n - 1), min_size=1) for n in data.shape)),
        reader=st.sampled_from(["direct", "h5py"]),
        max_gap=st.integers(0, 2000),
        concurrency=st.integers(1, 4),
        index_cache_size=st.sampled_from([0, 20_000, MIB]),
    )
    def check(name, key, **hints):
        slab = hs.open_array(f"{server.url}/data.h5", name, hints=hints)
        assert_same(slab[key].read(), outer(data, key).astype("i4"))

    check()


@pytest.fixture
def rounds(monkeypatch):
    """A list that gains an item for each round of requests after the first bytes."""
    made, fetch = [], FetchedPages._fetch
    monkeypatch.setattr(FetchedPages, "_fetch", lambda pages: made.append(1) or fetch(pages))
    monkeypatch.setattr("dask_hslab.storage.remote._SMALL_FILE", 0)
    return made


def test_many_variables_are_described_in_few_rounds(server, rounds):
    notes = {f"note{number}": "some words" for number in range(12)}
    variables = {f"v{number}": (("t", "x"), ROWS[:4], notes) for number in range(60)}
    xr.Dataset(variables).to_netcdf(server.folder / "a.nc", engine="netcdf4", unlimited_dims=["t"])
    dataset = xr.open_dataset(f"{server.url}/a.nc", engine="hslab")
    assert list(dataset) == list(variables) and dataset["v59"].attrs == notes
    assert 0 < len(rounds) < 10


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_many_datasets_are_described_in_few_rounds(server, rounds, libver):
    with h5py.File(server.folder / "a.h5", "w", libver=libver) as file:
        for number in range(1000):
            file[f"runs/r{number}"] = ROWS[number % 512]
    assert hs.open_array(f"{server.url}/a.h5", "runs/r*", stack=True).shape == (1000, 1024)
    assert 0 < len(rounds) < 10
