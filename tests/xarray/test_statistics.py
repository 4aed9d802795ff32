"""The accessor `.hslab` gives what xarray's own methods give, without flox."""

import doctest
import warnings
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler

import dask_hslab as hs
import dask_hslab.xarray
from dask_hslab.read.view import View
from dask_hslab.reducing import graph, pieces
from dask_hslab.xarray import grouping

from ..archives import archive, by_xarray
from ..conftest import in_new_process

NAMES = ["mean", "sum", "min", "max", "std", "var", "count"]
TYPES = ["f4", "f4", "f8", ">f4", "i1", "u2", "i4", "i8", "u8", "?"]
KEYS = [
    "label",
    "time.month",
    "time.dayofyear",
    "time.season",
    {"label": BinGrouper([-0.5, 0.2, 0.4, 1.5, 2.5])},
    {"time": SeasonGrouper(["DJF", "MAMJJASON"])},
]


@pytest.fixture(autouse=True)
def plain_xarray():
    with xr.set_options(use_flox=False, use_bottleneck=False, use_numbagg=False):
        yield


def is_ours(keys):
    """Tell whether our loop is among the tasks with these keys."""
    return any("tally-" in str(key) for key in keys)


def main_variable(data):
    return data["x"] if isinstance(data, xr.Dataset) else data


def assert_same(ours, theirs):
    ours, theirs = ours.copy(), theirs.compute()
    assert type(ours) is type(theirs)
    if isinstance(ours, xr.DataArray):
        assert ours.name == theirs.name
        ours, theirs = ours.to_dataset(name="values"), theirs.to_dataset(name="values")
    declared = {name: variable.dtype for name, variable in ours.variables.items()}
    ours = ours.compute()
    assert list(ours.data_vars) == list(theirs.data_vars)
    for name, variable in theirs.variables.items():
        assert (ours[name].dims, ours[name].dtype) == (variable.dims, variable.dtype), name
        assert declared[name] == variable.dtype
        if name in theirs.data_vars and variable.dtype.kind in "fc":
            tolerance = 1e-5 if variable.dtype == "f4" else 1e-11
            np.testing.assert_allclose(ours[name], variable, rtol=tolerance, atol=10 * tolerance)
            ours.variables[name].data = variable.data
    xr.testing.assert_identical(ours, theirs)


def compare(job, data, fast=True):
    """Run a job with and without the accessor. Where xarray fails, we owe no answer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = job(data.compute() if fast else data).compute()
    except (ValueError, KeyError, AssertionError):
        assert not fast
        return
    computed = []
    with Callback(start=computed.extend), warnings.catch_warnings(action="ignore"):
        ours = job(data.hslab)
    if fast:
        assert is_ours(main_variable(ours).__dask_graph__() or computed)
        assert not (computed and isinstance(data, xr.DataArray) and data.chunks)
    with warnings.catch_warnings(action="ignore"):
        assert_same(ours, theirs)
    if fast:
        assert ours.chunksizes is not None  # which raises if the variables' blocks differ


def compare_in_small_pieces(choose, job, data, fast=True):
    """Small arrays are cut as large ones are."""
    with (
        mock.patch.object(pieces, "_PIECE_BYTES", choose(st.sampled_from([8, 100, 2**20]))),
        mock.patch.object(graph, "_BAND_BYTES", choose(st.sampled_from([1, 2**20]))),
        dask.config.set(scheduler="sync"),
    ):
        compare(job, data, fast)


@st.composite
def blocks(draw, length):
    cuts = draw(st.sets(st.integers(1, length), max_size=3))
    return tuple(np.diff([0, *sorted(cuts | {length})]).tolist())


@st.composite
def samples(draw):
    """A DataArray or a Dataset with the variable `x`, in NumPy or in any blocks."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    sizes = {"time": draw(st.integers(1, 40))}
    for name in draw(st.sets(st.sampled_from(["lat", "lon"]))):
        sizes[name] = draw(st.sampled_from([1, 2, 3, 19]))
    dims = draw(st.permutations(sorted(sizes)))
    shape = [sizes[name] for name in dims]

    dtype = np.dtype(draw(st.sampled_from(TYPES)))
    values = random.integers(0, 2 if dtype.kind == "b" else 50, shape).astype(dtype)
    if dtype.kind in "if":
        values -= 20
    if dtype.kind == "f":
        values /= 4
        values[random.random(shape) < draw(st.sampled_from([0, 0.1, 0.8, 1]))] = np.nan
        values[random.random(shape) < draw(st.sampled_from([0, 0, 0.05]))] = -np.inf

    calendar = draw(st.sampled_from(["standard", "standard", "noleap", "360_day"]))
    days = xr.date_range(
        "1999-12-20", periods=400, freq=draw(st.sampled_from(["D", "9D"])), calendar=calendar
    )
    labels = random.integers(0, 4, sizes["time"]).astype(float)
    labels[1:][random.random(len(labels) - 1) < draw(st.sampled_from([0, 0.3]))] = np.nan
    labels[0] = 2
    coords = {name: (name, np.arange(size), {"axis": name}) for name, size in sizes.items()}
    coords["time"] = "time", days[np.sort(random.choice(400, sizes["time"], replace=False))], {"axis": "T"}
    coords |= {"label": ("time", labels, {"kind": "label"}), "height": ((), 2.0, {"units": "m"})}
    data = xr.DataArray(values, coords, dims, name="x", attrs={"units": "K"})

    if draw(st.booleans()):
        others = {
            "series": ("time", random.random(sizes["time"]), {"units": "m"}),
            "waves": ("time", random.random(sizes["time"]) * 1j),
            "fixed": ("level", [1.0, 2.0]),
        }
        chosen = draw(st.sets(st.sampled_from(sorted(others))))
        data = xr.Dataset(
            {**{name: others[name] for name in sorted(chosen)}, "x": data}, attrs={"title": "t"}
        )
    if draw(st.integers(0, 4)):
        data = data.chunk({name: draw(blocks(sizes[name])) for name in dims}).assign_coords(coords)
    return data


@st.composite
def methods(draw):
    name = draw(st.sampled_from(NAMES))
    optional = {"keep_attrs": st.booleans()}
    if name != "count":
        optional["skipna"] = st.sampled_from([None, True, False])
    if name == "sum":
        optional["min_count"] = st.sampled_from([None, 0, 1, 3])
    if name in ("std", "var"):
        optional["ddof"] = st.sampled_from([0, 1])
    return name, draw(st.fixed_dictionaries({}, optional=optional))


def dims_of(data):
    return main_variable(data).dims


def some_dims(data):
    return st.lists(st.sampled_from(dims_of(data)), min_size=1, unique=True)


def dims_with_time(data):
    return st.sampled_from([None, None, "time", ...]) | some_dims(data).map(
        lambda dims: sorted({*dims, "time"})
    )


@pytest.mark.slow
@given(samples(), methods(), st.data())
def test_plain_statistics(data, method, choices):
    name, options = method
    dim = choices.draw(st.sampled_from([None, ..., "time"]) | some_dims(data))
    compare_in_small_pieces(choices.draw, lambda data: getattr(data, name)(dim, **options), data)


@pytest.mark.slow
@given(samples(), methods(), st.sampled_from(KEYS), st.data())
def test_statistics_of_groups(data, method, key, choices):
    name, options = method
    dim = choices.draw(dims_with_time(data))
    fast = key != KEYS[-1] or (len(set(data["time.season"].values == "DJF")) == 2 and data.sizes["time"] > 1)
    compare_in_small_pieces(
        choices.draw, lambda data: getattr(data.groupby(key), name)(dim, **options), data, fast
    )


@pytest.mark.slow
@given(samples(), methods(), st.sampled_from(["MS", "QS-DEC", "YE", "40D"]), st.data())
def test_statistics_of_periods(data, method, period, choices):
    name, options = method
    dim = choices.draw(dims_with_time(data))
    compare_in_small_pieces(
        choices.draw, lambda data: getattr(data.resample(time=period), name)(dim, **options), data
    )


def anomaly(data, key):
    grouped = data.groupby(key)
    if isinstance(data, xr.DataArray | xr.Dataset):
        return grouped - grouped.mean()
    return grouped.anomaly()


@pytest.mark.slow
@given(samples(), st.sampled_from([*KEYS[:-2], {"label": BinGrouper([0.5, 2.5, 2.7])}]), st.data())
def test_anomalies(data, key, choices):
    compare_in_small_pieces(choices.draw, lambda data: anomaly(data, key), data)


def test_an_anomaly_beside_an_empty_bin():
    """xarray's subtraction fails here."""
    data = xr.DataArray([1.0, 2.0, 5.0, 9.0], {"size": ("time", [1, 1, 7, 7])}, "time")
    assert anomaly(data.hslab, {"size": BinGrouper([0, 2, 4, 8])}).values.tolist() == [-0.5, 0.5, -2, 2]


@pytest.mark.slow
@given(samples(), st.sampled_from(["mean", "sum"]), st.sampled_from([None, True, False]), st.data())
def test_weighted_statistics(data, name, skipna, choices):
    if isinstance(data, xr.Dataset):
        data = data.drop_vars(["series", "waves", "fixed"], errors="ignore").assign(twice=data["x"] * 2.0)
    along = choices.draw(some_dims(data))
    dtype = choices.draw(st.sampled_from(["f4", "f8", "i2", "i8", "?"]))
    values = np.random.default_rng(0).integers(-1, 3, [data.sizes[dim] for dim in along]).astype(dtype)
    weights = xr.DataArray(values, {dim: data[dim].variable for dim in along}, along, attrs={"units": "1"})
    if choices.draw(st.booleans()):
        weights = weights.isel({along[0]: slice(None, None, 2)}).chunk(2)
    dim = choices.draw(st.none() | some_dims(data))
    options = {"skipna": skipna, "keep_attrs": choices.draw(st.sampled_from([None, True, False]))}
    x = data["x"] if isinstance(data, xr.Dataset) else data
    fast = dtype != "i2" and "f" in (x.dtype.kind, np.dtype(dtype).kind)
    compare_in_small_pieces(
        choices.draw, lambda data: getattr(data.weighted(weights), name)(dim, **options), data, fast
    )


def series(length=800, dtype="f8", chunks=100):
    values = np.random.default_rng(0).normal(280, 5, (length, 3)).astype(dtype)
    coords = {"time": xr.date_range("2001-01-01", periods=length), "lat": [0, 30, 60]}
    return xr.DataArray(values, coords, name="x").chunk(time=chunks)


@pytest.mark.parametrize(
    "job",
    [
        lambda data: data.mean("time", keepdims=True),
        lambda data: data.mean(axis=0),
        lambda data: data.sum("time", dtype="f4"),
        lambda data: data.var("time", ddof=2),
        lambda data: data.mean([]),
        lambda data: data.groupby("time.month").mean("lat"),
        lambda data: data.groupby(["time.month", "lat"]).max(),
        lambda data: data.groupby("lat").sum(),
        lambda data: data.groupby(series(80).compute() > 280).count(),
        lambda data: data.groupby(time=SeasonGrouper(["DJFM", "MAMJ"])).min(),
        lambda data: data.weighted(xr.DataArray([1.0, 2.0], dims="member")).mean("time"),
    ],
)
def test_other_arguments_are_left_to_xarray(job):
    assert_same(job(series(80).hslab), job(series(80)))


@pytest.mark.parametrize("dtype", ["f2", "c8", "M8[ns]", "m8[s]", "O"])
def test_other_types_are_left_to_xarray(dtype):
    data = series(40, dtype)
    for job in lambda data: data.max("time"), lambda data: data.groupby("time.month").count():
        assert_same(job(data.hslab), job(data))


@pytest.mark.parametrize(
    "job",
    [
        lambda data: data.resample(time=SeasonResampler(["DJF", "MAM", "JJAS"])).mean(),
        lambda data: data.resample(time="7D", label="right", closed="right", offset="1D").max(),
        lambda data: data.groupby(lat=BinGrouper([-1, 40, 90], labels=["south", "north"])).mean(),
        lambda data: data.groupby(xr.DataArray(["b", "a", "b"], dims="lat")).std(),
        lambda data: data.groupby(xr.DataArray(pd.Categorical(["b", "a", "b"]), dims="lat")).sum(),
    ],
)
def test_xarrays_groupers_decide(job):
    compare(job, series())


def test_a_dataset_is_grouped_by_its_own_variable():
    data = xr.Dataset({"kind": ("time", np.arange(800) % 3), "x": series(), "name": ("lat", list("abc"))})
    compare(lambda data: data.groupby("kind").mean(), data)
    compare(lambda data: data.groupby(kind=BinGrouper([-1, 1, 2])).max(), data)


@pytest.mark.parametrize(
    "job",
    [
        lambda data: data.mean("depth"),
        lambda data: data.groupby("time.month").mean(["time", "depth"]),
        lambda data: data.groupby("depth"),
        lambda data: data.count(skipna=True),
        lambda data: data.weighted(xr.DataArray([1, np.nan, 1], dims="lat")),
        lambda data: data.weighted(xr.DataArray([1, np.nan, 1], dims="lat").chunk()).sum().compute(),
    ],
)
def test_mistakes_get_xarrays_kind_of_error(job):
    with pytest.raises((KeyError, TypeError, ValueError)) as theirs:
        job(series())
    with pytest.raises(theirs.type):
        job(series().hslab)


def test_sums_keep_their_digits():
    huge = xr.DataArray(np.full(1000, 2**53 + 1), dims="time").chunk(300)
    assert huge.hslab.sum().compute().item() == 1000 * (2**53 + 1)
    assert (huge + np.arange(1000)).hslab.max().compute().item() == 2**53 + 1000
    tenths = xr.DataArray(np.full((100_000, 2), 0.1, "f4"), dims=["time", "lat"])
    assert tenths.hslab.mean("time").values.tolist() == [np.float32(0.1)] * 2


@pytest.mark.parametrize("dim", ["time", "lat"])
def test_a_variance_is_stable_far_from_zero(dim):
    noise = xr.DataArray(np.random.default_rng(0).integers(0, 9, (300, 400)) / 8, dims=["time", "lat"])
    np.testing.assert_allclose((noise + 1e9).chunk(170).hslab.var(dim), noise.var(dim), rtol=1e-6)


def test_a_numpy_array_may_change_afterwards():
    data = xr.DataArray(np.ones(4))
    total = data.hslab.sum()
    data[0] = 5
    assert total == 4


def test_the_mean_of_loaded_values_is_an_item():
    assert xr.DataArray(np.ones(3)).hslab.mean().item() == 1


@pytest.mark.parametrize(
    "job",
    [
        lambda data: data.mean("time"),
        lambda data: data.groupby("time.month").max(),
        lambda data: data.resample(time="MS").count(),
        lambda data: anomaly(data, "time.month"),
        lambda data: data.weighted(xr.DataArray([1.0, 2.0, 3.0], dims="lat")).mean("lat"),
        lambda data: data.weighted(xr.DataArray([1.0, 2.0, 3.0], dims="lat").chunk()).mean("lat"),
    ],
)
def test_a_result_is_lazy_where_xarrays_is(job, tmp_path):
    series(40).compute().to_netcdf(tmp_path / "x.nc")
    unread = xr.open_dataarray(tmp_path / "x.nc", engine="hslab")
    data = xr.Dataset({"lazy": series(40), "loaded": series(40).compute(), "unread": unread})
    ours, theirs = job(data.hslab), job(data)
    for name in data:
        assert type(ours[name].data) is type(theirs[name].data), name
    assert_same(ours, theirs)


def test_blocks_may_be_empty():
    data = series(100).chunk(time=(0, 60, 0, 40, 0), lat=(2, 0, 1))
    compare(lambda data: data.min("time"), data)
    compare(lambda data: data.weighted(xr.DataArray([1.0, 2.0, 0.5], dims="lat")).mean(), data)
    compare(lambda data: anomaly(data, "time.month"), data)


def test_masked_elements_are_missing():
    values = da.arange(6.0, chunks=2)
    announced = da.ma.masked_greater(values, 2)
    hidden = values.map_blocks(np.ma.masked_greater, 2, meta=np.empty(0))
    assert [float(xr.DataArray(array).hslab.mean()) for array in (announced, hidden)] == [1, 1]
    integers = values.astype(int).map_blocks(np.ma.masked_greater, 2, meta=np.empty(0, int))
    with pytest.raises(TypeError, match="masked elements"):
        xr.DataArray(integers).hslab.sum().compute()


def jobs(data):
    yield data.hslab.mean("time")
    yield data.hslab.groupby("time.dayofyear").std()
    yield data.hslab.groupby("time.day").anomaly()
    yield data.hslab.resample(time="3D").sum()
    yield data.hslab.weighted(data[data.dims[1]] + 1.0).mean(data.dims[1:])


@pytest.mark.parametrize("labels", ["days", "periods", "shuffled"])
def test_tasks_follow_the_blocks(labels, monkeypatch):
    monkeypatch.setattr(graph, "_BAND_BYTES", 1)
    data = series(7300, chunks=73)
    key = {
        "days": data["time.dayofyear"],
        "periods": xr.DataArray(np.arange(7300) // 2, dims="time"),
        "shuffled": xr.DataArray(np.random.default_rng(0).integers(0, 3000, 7300), dims="time"),
    }[labels]
    grouped = data.hslab.groupby(key)
    for result, most in (grouped.mean(), 3), (grouped.anomaly(), 4):
        assert len(result.data.dask) - len(data.data.dask) <= most * data.data.npartitions
    assert grouped.anomaly().chunks == data.chunks


def test_bounds_add_no_tasks_for_each_group():
    data = series(chunks=200).to_dataset()
    data["time_bnds"] = xr.Variable(["time", "ends"], np.stack([data.time] * 2, 1)).chunk(time=200)
    data["lat_bnds"] = xr.Variable(["lat", "ends"], np.ones((3, 2))).chunk()
    by_day = data.hslab.groupby("time.dayofyear")
    assert len(by_day.mean().__dask_graph__()) < 40
    assert len(by_day.anomaly().__dask_graph__()) < 100


def test_a_large_variable_of_another_type_is_grouped_in_blocks(monkeypatch):
    monkeypatch.setattr(grouping, "_SMALL_VARIABLE", 0)
    data = xr.Dataset({"x": series(100), "waves": series(100) * 1j})
    compare(lambda data: data.groupby("time.month").mean(), data)


def test_a_period_needs_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "_BAND_BYTES", 1)
    monkeypatch.setattr(pieces, "_FINEST_BYTES", 1)
    sst = hs.open_mfdataset(archive(tmp_path), chunks={"time": 2})["sst"]
    means = sst.hslab.resample(time="2D").mean()
    before = hs.counters()
    means[0].compute()
    assert (hs.counters() - before).chunks_decoded == 8


OPENERS = {
    "archive": lambda paths: hs.open_mfdataset(paths),
    "selection": lambda paths: hs.open_mfdataset(paths).isel(time=slice(1, None), x=[3, 0, 1]).transpose(),
    "engine": lambda paths: xr.open_dataset(paths[0], engine="hslab").isel(x=slice(1, None)),
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_files_are_read_in_pieces_and_each_chunk_once(tmp_path, opener, monkeypatch, only_direct):
    paths = archive(tmp_path)
    dataset = opener(paths)
    expected = list(jobs(opener(paths)["sst"].compute()))

    shapes = []
    read_block = View.read_block
    monkeypatch.setattr(View, "read_block", lambda view: shapes.append(view.shape) or read_block(view))
    monkeypatch.setattr(pieces, "_FINEST_BYTES", 1)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 48)
    for ours, theirs in zip(jobs(dataset["sst"]), expected, strict=True):
        assert_same(ours, theirs)
    assert 0 < max(map(np.prod, shapes)) <= 12

    before = hs.counters()
    dataset["sst"].hslab.groupby("time.day").mean().compute()
    assert (hs.counters() - before).chunks_decoded == 4 * dataset.sizes["time"]


def test_a_whole_archive_with_bounds_and_a_mask(tmp_path):
    paths = archive(tmp_path)
    ours, theirs = hs.open_mfdataset(paths), by_xarray(paths)
    assert_same(ours.hslab.mean("time"), theirs.mean("time"))
    assert_same(ours.hslab.resample(time="3D").max(), theirs.resample(time="3D").max())
    assert_same(ours.hslab.groupby("time.weekday").mean(), theirs.groupby("time.weekday").mean())
    assert_same(anomaly(ours.hslab, "time.weekday"), anomaly(theirs, "time.weekday"))


def test_an_anomaly_is_saved(tmp_path):
    paths = archive(tmp_path)
    result = anomaly(hs.open_mfdataset(paths)["sst"].hslab, "time.weekday")
    hs.to_netcdf(result, tmp_path / "anomaly.nc", progress=False)
    saved = xr.load_dataarray(tmp_path / "anomaly.nc", engine="netcdf4")
    np.testing.assert_allclose(saved, anomaly(by_xarray(paths)["sst"], "time.weekday"), atol=1e-5)


def test_xarray_does_not_overwrite_a_source_with_its_mean(tmp_path):
    paths = archive(tmp_path)
    with pytest.raises(PermissionError):
        hs.open_mfdataset(paths)["sst"].hslab.mean("time").to_netcdf(paths[0])


@pytest.mark.slow
def test_every_scheduler_gives_the_same_bits(tmp_path, client):
    sst = hs.open_mfdataset(archive(tmp_path), chunks={"time": 1})["sst"]
    results = [*jobs(sst), *jobs(series(chunks=30))]
    on_cluster = dask.compute(*results)
    for scheduler in "sync", "threads":
        for ours, theirs in zip(on_cluster, dask.compute(*results, scheduler=scheduler), strict=True):
            xr.testing.assert_identical(ours, theirs)
    assert_same(on_cluster[0], sst.compute().mean("time"))
    assert_same(on_cluster[-3], anomaly(series().compute(), "time.day"))


def test_the_accessor_costs_nothing_until_it_is_used():
    code = """
        import sys, xarray as xr, dask_hslab.xarray
        assert xr.Dataset.hslab and xr.DataArray.hslab
        print(*{"dask.array", "h5py", "dask_hslab.kernel", "dask_hslab.reducing"} & sys.modules.keys())
    """
    assert in_new_process(code).split() == []


def test_the_examples_in_docstrings():
    results = doctest.testmod(dask_hslab.xarray.accessor, extraglobs={"np": np})
    assert results.attempted and not results.failed
