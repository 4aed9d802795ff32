"""What a query reads, how much it holds, and where it runs."""

import itertools
import re
import tracemalloc

import dask
import h5py
import numpy as np
import pytest
from dask.callbacks import Callback

import dask_hslab as hs
from dask_hslab import query

CONDITION = "images.mean > 127 and labels == 'cat'"
IMAGES = np.random.default_rng(0).integers(256, size=(200, 8, 8), dtype="u1")
CATS = np.isin(np.arange(200), [3, 4, 7, 150, 151, 152, 153, 199])
EXPECTED = np.flatnonzero(CATS & (IMAGES.mean(axis=(1, 2)) > 127)).tolist()


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file.create_dataset("images", data=IMAGES, chunks=(10, 4, 8), compression="gzip", fletcher32=True)
        file.create_dataset("other", data=IMAGES, chunks=(10, 8, 8))
        file.create_dataset("labels", data=CATS.astype("u1"), chunks=(50,))
        file["labels"].attrs["class_names"] = ["dog", "cat"]
    return tmp_path / "train.h5"


def chunks_of(decoded, name):
    return sorted(chunk for _, dataset, chunk in decoded if dataset == name)


@pytest.mark.parametrize(
    "expression",
    [
        CONDITION,
        "labels != 'cat' or images.mean > 127",
        "not (images.max < 9 or labels == 'dog')",
        "labels == 'cat' and 0 < images.mean < 255 and images.min < 99 and (images > 9).sum > 0",
    ],
)
def test_decodes_only_the_chunks_of_undecided_samples_and_each_once(path, decoded, only_direct, expression):
    query(path, expression, chunks=100)
    assert chunks_of(decoded, "/images") == [(row, half, 0) for row in (0, 15, 19) for half in (0, 1)]
    assert {dataset for _, dataset, _ in decoded} == {"/images", "/labels"}


def test_an_unknown_term_settles_a_sample(path, decoded):
    assert query(path, "labels == 'dog' and images.max > 0", placeholder=0).tolist() == []
    assert chunks_of(decoded, "/images") == []


@pytest.mark.parametrize("expression", ["images[5:].mean > 0", "images[7, 2] > 0", "(images + 1)[4].max > 0"])
def test_an_index_goes_into_the_hyperslab(path, decoded, expression):
    query(path, expression)
    assert chunks_of(decoded, "/images") == [(row, 1, 0) for row in range(20)]


def test_sizes_and_lazy_queries_read_nothing(path, decoded):
    assert len(query(path, "images.size == 64")) == 200
    query(path, CONDITION, lazy=True)
    assert decoded == []


def test_the_rows_select_the_samples(path):
    rows = query(path, CONDITION)
    np.testing.assert_array_equal(hs.from_hdf(path, "images", select=rows).compute(), IMAGES[EXPECTED])


def test_lazy_is_a_boolean_vector_on_the_chunks_of_the_costliest_dataset(path, decoded):
    flags = query(path, CONDITION, lazy=True, hints={"block_size": 64 * 45})
    assert (flags.dtype, flags.chunks) == (bool, ((40,) * 5,))
    expected = np.isin(np.arange(200), EXPECTED)
    for key in np.s_[:], np.s_[150:160:2], np.s_[::-3], [199, 3, 3], EXPECTED[0], np.s_[5:5]:
        np.testing.assert_array_equal(flags[key].compute(), expected[key], strict=True)


def test_the_name_follows_the_file_the_expression_and_the_options(path):
    def name(expression=CONDITION, **options):
        return query(path, expression, lazy=True, **options).name

    names = [name(), name("images.mean > 128"), name(mask=False), name(placeholder=1), name(chunks=7)]
    assert name() == names[0]
    with h5py.File(path, "a") as file:
        file["more"] = np.zeros(1000)
    assert len({*names, name()}) == 6


def check_with_progress(path):
    calls = []
    assert query(path, CONDITION, chunks=50, progress=lambda *call: calls.append(call)).tolist() == EXPECTED
    assert calls == [(done, 200) for done in range(0, 201, 50)]
    assert np.flatnonzero(query(path, CONDITION, chunks=50, lazy=True).compute()).tolist() == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes"])
def test_local_schedulers(path, scheduler):
    with dask.config.set(scheduler=scheduler, num_workers=1 if scheduler == "processes" else 2):
        check_with_progress(path)


def test_progress_comes_between_blocks_and_other_callbacks_still_run(path, decoded):
    seen, tasks = [], []
    with dask.config.set(scheduler="sync"), Callback(posttask=lambda key, *_: tasks.append(key)):
        query(path, "other.max > 0", chunks=50, progress=lambda done, total: seen.append(len(decoded)))
    assert (seen, len(tasks)) == ([0, 5, 10, 15, 20], 4)


def test_on_a_cluster(path, client, decoded):
    check_with_progress(path)
    assert decoded == []
    with pytest.raises(ValueError, match=r"train\.h5.*too large"):
        query(path, "2 ** images.sum > 0", progress=True)


def test_the_bar_goes_to_stderr(path, capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count(1).__next__)  # tqdm skips what follows too soon
    query(path, CONDITION, chunks=50, progress=True)
    out, err = capsys.readouterr()
    drawn = re.findall(r"\r[^\r]* (\d+) of 200", err)
    assert (out, list(dict.fromkeys(drawn))) == ("", ["0", "50", "100", "150", "200"])
    assert err.endswith("100% 200 of 200 samples\n")


@pytest.mark.parametrize(
    ("shape", "chunks", "expression"),
    [
        ((16384, 32, 32), (64, 32, 32), "x.mean != 1"),
        ((16384, 32, 32), (64, 32, 32), "(x * 0.5).max != 0.5"),
        ((256, 256, 256), (256, 16, 16), "x.mean != 1"),
        ((4, 2048, 2048), (1, 256, 256), "x.sum != x.size"),
        ((2**20,), (4096,), "x * 0.5 != 0.5"),
    ],
)
def test_memory_is_bounded_by_the_block_size(write, shape, chunks, expression):
    data = np.ones(shape, "u1")
    data.flat[-1] = 2
    path = write(data, chunks=chunks, compression="gzip", compression_opts=1)
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="sync"):
            rows = query(path, expression, hints={"block_size": "1MiB"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows.tolist() == [shape[0] - 1]
    assert peak < 5 * 2**20
