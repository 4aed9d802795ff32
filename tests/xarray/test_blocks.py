"""The blocks of an archive, and what other libraries make of them."""

import flox  # noqa: F401  (without it, xarray would quietly take its own way)
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

SMALL_BLOCKS = {"block_size": 100 * 4 * 6 * 4}  # a hundred days


def write_years(folder, calendar="noleap", years=3, **chunks):
    """Yearly files of daily maps with time bounds. Each keyword is a variable and its storage chunks."""
    paths, random = [], np.random.default_rng(0)
    for year in range(2003, 2003 + years):
        days = xr.date_range(str(year), str(year + 1), calendar=calendar)
        fields = {
            name: (("time", "lat", "lon"), random.random((len(days) - 1, 4, 6), "f4")) for name in chunks
        }
        fields["time_bnds"] = ("time", "bnds"), np.stack([days[:-1], days[1:]], axis=1)
        dataset = xr.Dataset(fields, {"time": days[:-1], "lat": np.arange(4.0), "lon": np.arange(6.0)})
        dataset["time"].attrs["bounds"] = "time_bnds"
        dataset["time"].encoding["units"] = "days since 2000-01-01"
        encoding = {name: {"zlib": True, "chunksizes": shape} for name, shape in chunks.items()}
        paths.append(folder / f"{year}.nc")
        dataset.to_netcdf(paths[-1], engine="netcdf4", encoding=encoding)
    return paths


def loaded(paths):
    return xr.concat([xr.load_dataset(path, engine="netcdf4") for path in paths], "time")


def chunks_decoded(data):
    before = hs.counters()
    data.compute(scheduler="sync")
    return (hs.counters() - before).chunks_decoded


@pytest.fixture(scope="module", params=["noleap", "standard"])
def archive(request, tmp_path_factory):
    paths = write_years(tmp_path_factory.mktemp("years"), request.param, tas=(1, 4, 6))
    return hs.open_mfdataset(paths, hints=SMALL_BLOCKS), loaded(paths)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return write_years(tmp_path_factory.mktemp("years"), tas=(1, 4, 6))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_it_is_saved_to_zarr(archive, tmp_path):
    ours, expected = archive
    assert len(ours.chunks["time"]) > 3
    ours.to_zarr(tmp_path / "all.zarr")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "all.zarr"), expected)
    summer = {"time": expected["time.season"] == "JJA"}
    ours.sel(summer).to_zarr(tmp_path / "summer.zarr")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "summer.zarr"), expected.sel(summer))


def test_map_blocks_and_rolling(archive):
    ours, expected = archive
    doubled = ours.map_blocks(lambda block: block.assign(tas=2 * block["tas"]), template=ours)
    xr.testing.assert_equal(doubled["tas"].compute(), 2 * expected["tas"])
    means = [dataset["tas"].rolling(time=5, center=True).mean().compute() for dataset in archive]
    xr.testing.assert_allclose(*means)


@pytest.mark.slow
@pytest.mark.parametrize("use_flox", [False, True])
def test_groupby(archive, use_flox):
    with xr.set_options(use_flox=use_flox):
        groups = [dataset["tas"].groupby("time.month") for dataset in archive]
        xr.testing.assert_allclose(*[grouped.mean().compute() for grouped in groups])
        xr.testing.assert_allclose(*[(grouped - grouped.mean()).compute() for grouped in groups], atol=1e-5)


def test_a_box_and_then_a_day_decodes_one_chunk(archive):
    tas = archive[0]["tas"]
    assert chunks_decoded(tas.sel(lat=slice(1, 2)).isel(time=100)) == 1
    assert (
        chunks_decoded(tas.copy().sortby(-tas["lon"]).T.isel(lat=[3, 0], lon=[1, 4]).isel(time=[9, 900])) == 2
    )


def test_variables_that_are_chunked_differently_agree_and_decode_once(tmp_path):
    paths = write_years(tmp_path, "360_day", 2, tas=(1, 4, 6), pr=(40, 2, 6))
    ours = hs.open_mfdataset(paths, hints=SMALL_BLOCKS)
    assert ours.chunks["time"] == (40,) * 18
    assert chunks_decoded(ours[["tas", "pr"]]) == 720 + 36
    assert ours.isel(time=[700, 3, 50], lat=slice(1, None)).chunks["time"] == (3,)


def test_a_variable_that_could_only_agree_at_great_cost_keeps_its_own_blocks(tmp_path):
    paths = write_years(tmp_path, years=1, tas=(1, 4, 6), pr=(365, 1, 1))
    ours = hs.open_mfdataset(paths, hints={"block_size": 2000})
    assert max(ours[name].data.blocks[0, 0, 0].nbytes for name in ("tas", "pr")) <= 2000
    assert chunks_decoded(ours[["tas", "pr"]]) == 365 + 24


@pytest.mark.parametrize(
    "preprocess", [None, lambda dataset: dataset.isel(lat=0), lambda dataset: dataset[["tas"]] * 2]
)
@pytest.mark.parametrize("chunks", [-1, {"time": -1, "lat": 2, "depth": 5}])
def test_chunks_are_xarrays(paths, chunks, preprocess):
    ours = hs.open_mfdataset(paths, chunks=chunks, preprocess=preprocess)
    theirs = xr.open_mfdataset(paths, chunks=chunks, preprocess=preprocess, engine="netcdf4", data_vars=None)
    assert ours.chunks == theirs.chunks
    xr.testing.assert_equal(ours.compute(), theirs.compute())


def test_what_preprocess_computes_has_equal_blocks(tmp_path):
    paths = write_years(tmp_path, "standard", tas=(1, 4, 6))
    ours = hs.open_mfdataset(paths, preprocess=lambda dataset: dataset.assign(tas=dataset["tas"] + 1))
    assert ours.chunks["time"] == (366, 366, 364)


def test_a_bad_size_names_its_dimension(paths):
    with pytest.raises(ValueError, match="does not fit 'lat'"):
        hs.open_mfdataset(paths, chunks={"lat": -3})


def test_a_size_goes_with_a_dimension_that_preprocess_renames(paths):
    ours = hs.open_mfdataset(paths, chunks={"lon": 4}, preprocess=lambda dataset: dataset.rename(lon="x"))
    assert ours.chunks["x"] == (4, 2)


def test_a_variable_that_ends_early_is_one_block_for_its_file(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", ("time",))[:] = np.arange(10)
        file.createVariable("short", "f8", ("time",), chunksizes=(2,))[:4] = 1
    assert hs.open_mfdataset([tmp_path / "a.nc"], chunks=-1).chunks["time"] == (10,)
