"""`Slab` and the dask array as objects, and on each scheduler."""

import gc
import os
import pickle
import signal
import time

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client

import dask_hslab as hs

from ..conftest import in_new_process, start_cluster
from ..oracle import assert_same

VALUES = np.arange(24 * 10 * 12, dtype="i2").reshape(24, 10, 12) % 101
MASKED = np.ma.masked_equal(VALUES, 7)


@pytest.fixture
def path(write):
    return write(VALUES, attrs={"_FillValue": 7, "units": "K"}, chunks=(2, 5, 6), compression="gzip")


@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
def test_local_schedulers(path, scheduler):
    array = hs.from_hdf(path, "x", mask=True, transpose=(1, 2, 0), select=(..., [5, 1, 20]), chunks=5)
    assert isinstance(array, da.Array)
    assert_same(array.compute(scheduler=scheduler), MASKED.transpose(1, 2, 0)[..., [5, 1, 20]])


def test_a_cluster_with_a_local_function(path, client):
    def doubled(block):
        return block * 2

    array = hs.from_hdf(path, "x", mask=True, transpose=True, chunks=6)
    assert_same(array.map_blocks(doubled).compute(), MASKED.T * 2)


@pytest.mark.slow
def test_killing_a_worker_mid_compute_still_gives_the_answer(path, tmp_path):
    def die_once(block, block_id=None):
        if block_id == (5, 0, 0) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    with start_cluster() as cluster, Client(cluster):
        array = hs.from_hdf(path, "x", chunks=(2, -1, -1))
        assert_same(array.map_blocks(die_once, dtype=array.dtype).compute(), VALUES)
    assert (tmp_path / "died").exists()


@pytest.mark.slow
def test_a_worker_is_level_after_a_thousand_computes(write, client):
    def usage():
        gc.collect()
        return psutil.Process().num_fds(), psutil.Process().memory_info().rss

    path = write(np.ones((50, 256, 256), "f4"), chunks=(1, 256, 256), compression="gzip")
    worker, _ = client.nthreads()

    def compute(count):
        for start in range(0, count, 50):
            reader = "h5py" if start % 200 == 0 else "direct"
            slab = hs.open_array(path, "x", hints={"reader": reader})
            sums = [slab[frame].to_dask().sum() for frame in range(50)]
            futures = [client.compute(total, workers=worker) for total in sums]
            assert client.gather(futures) == [256 * 256] * 50
            client.cancel(futures)
            while client.who_has():  # so that the next round is read again
                time.sleep(0.01)
        return client.run(usage, workers=[worker])[worker]

    descriptors, memory = compute(100)
    descriptors_after, memory_after = compute(1000)
    assert descriptors_after <= descriptors + 4  # dask's own connections come and go
    assert memory_after - memory < 25 * 2**20  # a tenth of what was read


def test_names_are_the_same_in_every_process(path):
    there = in_new_process(
        "print(hs.from_hdf('data.h5', 'x', mask=True, select=[3, 1, 8]).name)", path.parent
    )
    assert there.strip() == hs.from_hdf(path, "x", mask=True, select=[3, 1, 8]).name


def test_names_differ_when_values_or_blocks_do(path, write):
    options = [
        {},
        {"chunks": 5},
        {"mask": True},
        {"mask": "nan"},
        {"placeholder": 8},
        {"dtype": "f4"},
        {"transpose": True},
        {"select": 1},
        {"select": slice(1, 2)},
        {"select": slice(None, None, -1)},
        {"select": [1, 2, 9]},
        {"select": [1, 3, 9]},
        {"select": [3, 1, 9]},
        {"select": [1, 9, 3]},
    ]
    names = {hs.from_hdf(path, "x", **each).name for each in options}
    names.add(hs.from_hdf(write(VALUES + 1, chunks=(2, 5, 6), compression="gzip"), "x").name)
    assert len(names) == len(options) + 1


@pytest.mark.parametrize(
    "chunks", [5, -1, (12, 5, 6), {0: 7}, ((20, 4), -1, (1, 11)), (24, None, 3), [3, 4, 5]]
)
def test_chunks_mean_what_they_do_in_dask(path, chunks):
    assert hs.from_hdf(path, "x", chunks=chunks).chunks == da.from_array(VALUES, chunks=chunks).chunks


def test_the_graph_stays_small_with_many_blocks(write):
    array = hs.from_hdf(write(None, shape=(1000, 1000), dtype="f4", chunks=(1, 10)), "x", chunks=(1, 10))
    assert array.npartitions == 100_000
    assert len(pickle.dumps(array)) < 30_000


def test_a_slab_is_an_immutable_value(path):
    slab = pickle.loads(pickle.dumps(hs.open_array(path, "x")[2:9].T))
    assert (slab.shape, slab.ndim, slab.dtype, len(slab)) == ((12, 10, 7), 3, "i2", 12)
    assert slab.attrs == {"_FillValue": 7, "units": "K"}
    assert_same(np.asarray(slab), VALUES[2:9].T)
    assert_same(slab.transpose(1, 0, 2).read(), VALUES[2:9].T.transpose(1, 0, 2))
    with pytest.raises(TypeError):
        slab.attrs["units"] = "C"
    with pytest.raises(AttributeError):
        slab.shape = ()


def test_a_slab_keeps_its_own_copy_of_an_index(path):
    rows = np.array([1, 2, 9])
    slab = hs.open_array(path, "x")[rows]
    rows[:] = 0
    assert_same(slab.read(), VALUES[[1, 2, 9]])


def test_the_notebook_table_shows_names_as_text(write):
    table = hs.open_array(write(VALUES, "<b>.h5", chunks=(2, 5, 6), compression="gzip"), "x")._repr_html_()
    assert "<b>" not in table
    for text in "&lt;b&gt;.h5", "(24, 10, 12)", "int16", "(2, 5, 6)", "gzip", "direct":
        assert text in table
