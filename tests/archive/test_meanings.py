"""Joins that would be wrong are refused, with advice that holds; and those that are right are not."""

import pickle

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cf.refusals import JoinError, WayOut
from dask_hslab.cli import main

pytestmark = pytest.mark.usefixtures("in_scratch")
UTM = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 15.0}


def day(number, lat=(10.0, 20.0, 30.0), name="v", **attributes):
    values = ("time", "lat"), np.full((1, len(lat)), number) + np.arange(len(lat)) / 8, attributes
    return xr.Dataset({name: values}, {"time": [number], "lat": np.asarray(lat)})


def saved(*datasets, **options):
    paths = [f"{number}.nc" for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.to_netcdf(path, **options)
    return paths


@pytest.fixture(params=["files", "index", "preprocess"])
def open_all(request):
    def opened(paths, **options):
        if request.param != "index":
            preprocess = xr.Dataset.copy if request.param == "preprocess" else None
            return hs.open_mfdataset(paths, preprocess=preprocess, **options)
        hs.save_index(paths[:1], "all.hslab", **options)  # the others come with an update
        hs.save_index(paths, "all.hslab", **options)
        return hs.open_mfdataset("all.hslab")

    return opened


@pytest.mark.parametrize("preprocess", [None, xr.Dataset.copy])
def test_a_name_says_which_file_lies_where(preprocess):
    paths = saved(day(1), day(0))
    by_time = hs.open_mfdataset(paths, preprocess=preprocess).v
    as_listed = hs.open_mfdataset(paths, preprocess=preprocess, combine="nested", concat_dim="time").v
    assert [array.values[:, 0].tolist() for array in dask.compute(by_time, as_listed)] == [[0, 1], [1, 0]]
    assert by_time.data.name == hs.open_mfdataset(paths, preprocess=preprocess).v.data.name


def test_a_name_says_what_preprocess_chose():
    paths = saved(day(0), day(1))
    ends = [hs.open_mfdataset(paths, preprocess=lambda ds, n=n: ds.isel(lat=[n])).v for n in (0, 2)]
    assert [array.values[0, 0] for array in dask.compute(*ends)] == [0, 0.25]


def test_labels_along_a_joined_dimension_are_not_round_off(open_all):
    days = np.float32(2460000.5) + np.float32([0, 0.25, 1, 2])
    dataset = open_all(saved(*(day(n).assign_coords(time=days[n : n + 1]) for n in range(4))))
    assert (dataset.time.values.tolist(), dataset.v[:, 0].values.tolist()) == (days.tolist(), [0, 1, 2, 3])


def test_reindexing_keeps_close_times_apart_and_ignores_round_off_elsewhere():
    times = 1.7e9 + 86_400 * np.arange(3)
    first = xr.Dataset({"a": (("time", "y"), np.ones((3, 2)))}, {"time": times, "y": [0.1, 0.2]})
    second = first.rename(a="b").assign_coords(time=times + 60, y=np.float32([0.1, 0.2]))
    assert dict(hs.open_mfdataset(saved(first, second), join="outer").sizes) == {"time": 6, "y": 2}


def test_doubles_differ_by_no_more_than_doubles_can(open_all):
    northings = 5e6 + np.array([0, 100, 200])
    with pytest.raises(ValueError, match=r"'/lat' in .*1\.nc.*values differ"):
        open_all(saved(day(0, northings), day(1, northings + 0.125)))


def projected(number, name, **parameters):
    return day(number, grid_mapping=name).assign({name: ((), 0, UTM | parameters)})


@pytest.mark.parametrize(
    ("other", "attribute"),
    [
        (projected(1, "utm34", longitude_of_central_meridian=21.0), "longitude_of_central_meridian"),
        (projected(1, "crs", spatial_ref="EPSG:32634"), "spatial_ref"),
        (projected(1, "crs", a_parameter_of_its_own=1), "a_parameter_of_its_own"),
        (projected(1, "crs").assign_attrs(proj4="+proj=merc"), "proj4"),
    ],
    ids=["name", "attribute", "unknown", "global"],
)
def test_another_projection_is_refused(open_all, other, attribute):
    with pytest.raises(ValueError, match=rf"1\.nc.*differ in {attribute}"):
        open_all(saved(projected(0, "crs").assign_attrs(proj4="+proj=utm"), other))


def test_one_projection_may_be_named_and_described_in_several_ways(open_all):
    first = projected(0, "crs", GeoTransform="0 1 0 0 0 1", spatial_ref="EPSG:32633")
    second = projected(1, "crs", GeoTransform="3 1 0 0 0 1", spatial_ref="EPSG:32633", long_name="UTM")
    dataset = open_all(saved(first, second, projected(2, "utm", spatial_ref="EPSG:32633")))
    assert dataset.sizes["time"] == 3
    assert "GeoTransform" not in dataset.crs.attrs


def test_a_ratio_of_other_units_is_refused(open_all):
    paths = saved(day(0, units="kg kg-1"), day(1, units="mol mol-1"))
    for join in open_all, lambda paths: hs.from_hdf(paths, "v"):
        with pytest.raises(ValueError, match="differ in units"):
            join(paths)


@pytest.mark.parametrize("lat", [(30.0, 20.0, 10.0), (20.0, 10.0, 30.0), (20.0, 30.0, 40.0)], ids=str)
@pytest.mark.parametrize("options", [{}, {"concat_dim": "time"}], ids=str)
def test_no_advice_moves_values_to_other_labels(lat, options):
    paths = saved(day(0), day(1, lat))
    with pytest.raises(ValueError, match='join="outer"') as raised:
        hs.open_mfdataset(paths, **options)
    assert "override" not in str(raised.value)
    dataset = hs.open_mfdataset(paths, join="outer", **options)
    assert dataset.v.sel(time=1, lat=list(lat)).values.tolist() == [1, 1.125, 1.25]


def test_advice_fits_the_caller():
    error = JoinError(
        "a fact", WayOut("keep one", {"compat": "override"}), WayOut("do so", {"concat_dim": "t"})
    )
    error = pickle.loads(pickle.dumps(error))
    assert str(error) == "a fact; to keep one, pass compat=\"override\"; to do so, pass concat_dim='t'"
    assert str(error.advising(["concat_dim"], "--{} {}".format)) == "a fact; to do so, pass --concat_dim t"
    assert str(error.advising([], otherwise="give up")) == "a fact; give up"
    with pytest.raises(ValueError, match="values differ") as raised:
        hs.save_index(saved(day(0), day(1, (30.0, 20.0, 10.0))), "all.hslab")
    assert "pass" not in str(raised.value)


@pytest.mark.parametrize(
    "names",
    [
        ["t0.25", "t0.5", "t0.75", "t1", "t1.5", "t10.125"],
        ["t0.05", "t0.10", "t0.50"],
        ["2020.8", "2020.9", "2020.10", "2020.11", "2021.1"],
        ["v1.2.9", "v1.2.10", "v1.10.1"],
    ],
    ids=lambda names: names[0],
)
def test_a_glob_puts_numbers_in_their_order(names):
    for number, name in enumerate(names):
        hs.to_hdf(f"{name}.h5", "v", [number])
    assert hs.open_array("*.h5", "v").read().tolist() == list(range(len(names)))


def test_nested_takes_a_glob_only_in_xarrays_order():
    for number in 2, 10:
        day(number).to_netcdf(f"day{number}.nc")
    with pytest.raises(ValueError, match=r"day2\.nc.*before.*day10\.nc.*list of the files"):
        hs.open_mfdataset("day*.nc", combine="nested", concat_dim="time")
    assert hs.open_mfdataset("day*.nc").time.values.tolist() == [2, 10]


def test_names_in_characters_are_a_coordinate(open_all):
    parts = [
        xr.Dataset({"v": ("station", [1.0, 2])}, {"station": names}) for names in (["z", "b"], ["cde", "f"])
    ]
    dataset = open_all(saved(*parts, format="NETCDF3_CLASSIC"))
    xr.testing.assert_identical(dataset.compute(), xr.concat(parts, "station"))


def test_what_any_file_calls_a_coordinate_is_one(open_all):
    parts = [day(0).assign(level=500), day(0).assign_coords(level=850)]
    dataset = open_all(saved(*parts))
    assert dataset.v.dims == ("level", "time", "lat")
    assert dataset.level.values.tolist() == [500, 850]


def test_a_coordinate_of_a_later_file_stays_one(open_all):
    parts = [day(0).assign(area=("lat", [1, 2, 3])), day(1).assign_coords(area=("lat", [1, 2, 3]))]
    assert "area" in open_all(saved(*parts)).coords


def test_an_index_opens_though_a_file_has_changed():
    for number in range(3):
        times = ("time", "x"), np.zeros((1, 5000)), {"units": "days since 2000-01-01"}
        dataset = day(number).assign(seen=times)
        dataset.to_netcdf(f"{number}.nc", encoding={"v": {"chunksizes": (1, number + 1)}})
    hs.save_index("?.nc", "all.hslab")
    with netCDF4.Dataset("2.nc", "a") as file:
        file.history = "changed"
    for dataset in hs.open_mfdataset("all.hslab"), xr.open_dataset("all.hslab", engine="hslab"):
        assert dataset.v[:2, 0].values.tolist() == [0, 1]
        assert dataset.seen[0, 0] == np.datetime64("2000-01-01")
        with pytest.raises(hs.FileChangedError):
            dataset.v.compute()


def test_the_command_reads_names_as_copy_does(capsys):
    paths = saved(*(day(n).assign(a=1, b=2, c=3) for n in range(2)))
    assert main(["index", *paths, "-o", "all.hslab", "--drop", "a, /b", "--drop", "v"]) == 0
    assert list(hs.open_mfdataset("all.hslab")) == ["c"]
    assert main(["index", *paths, "-o", "other.hslab", "--drop", "aa"]) != 0
    assert "no variable 'aa'" in capsys.readouterr().err


def test_preprocess_may_make_indexes_and_leave_values_packed():
    packings = [{"v": {"dtype": "i2", "scale_factor": scale, "_FillValue": -1}} for scale in (1 / 8, 1 / 16)]
    for number, encoding in enumerate(packings):
        day(number).expand_dims(x=[1, 2]).to_netcdf(f"{number}.nc", encoding=encoding)
    dataset = hs.open_mfdataset(
        "?.nc", preprocess=lambda ds: ds.stack(cell=["x", "lat"]), mask_and_scale=False
    )
    assert dataset.v.sel(x=2, lat=20).values.tolist() == [0.125, 1.125]
    assert "scale_factor" not in dataset.v.attrs


def test_no_conflicts_takes_what_one_file_lacks_from_another():
    masks = [1, np.nan, np.nan], [np.nan, 2, np.nan]
    paths = saved(*(day(number).assign(land=("lat", mask)) for number, mask in enumerate(masks)))
    np.testing.assert_array_equal(hs.open_mfdataset(paths, compat="no_conflicts").land, [1, 2, np.nan])
    with pytest.raises(ValueError, match='data_vars="different"'):
        hs.open_mfdataset(paths).compute()


def test_fixed_fields_spread_over_files_that_are_cut_unlike():
    both = xr.concat([day(0, name="w"), day(1, name="w")], "time")
    paths = saved(*(part.assign(land=("lat", [0, 1, 0])) for part in (day(0), day(1), both)))
    assert hs.open_mfdataset(paths, data_vars="all").land.values.tolist() == [[0, 1, 0]] * 2
