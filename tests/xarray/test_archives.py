"""`open_mfdataset` and a saved index, against xarray's own joining."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..archives import GZIP, PACKED, archive, assert_identical, by_xarray, days, examples, save

STORAGE = [
    {},
    {"sst": {}},
    {"sst": {"dtype": "f4", "_FillValue": -1.0, "fletcher32": True, "chunksizes": (1, 3, 1)}},
    {"sst": PACKED | {"scale_factor": 0.002, "add_offset": 9.0, "_FillValue": 32767}},
    {"sst": PACKED | GZIP | {"add_offset": np.float32(3)}},
    {"sst": PACKED, "format": "NETCDF3_64BIT"},
    {"engine": "h5netcdf"},
]


@pytest.fixture(params=["files", "index"])
def open_all(request, tmp_path):
    def through_an_index(paths, concat_dim=None, group=None, drop_variables=None, **options):
        (index := tmp_path / "all.hslab").unlink(missing_ok=True)
        hs.save_index(paths, index, concat_dim=concat_dim, group=group, drop_variables=drop_variables)
        return xr.open_dataset(index, engine="hslab", **{"chunks": "auto"} | options)

    return hs.open_mfdataset if request.param == "files" else through_an_index


def test_the_dataset_is_xarrays(tmp_path, open_all, only_direct):
    paths = archive(tmp_path)
    dataset, expected = open_all(tmp_path / "*.nc"), by_xarray(paths)
    assert_identical(dataset, expected)
    assert dataset.sst.chunks == ((8,), (3,), (4,))
    assert dataset.encoding["unlimited_dims"] == {"time"}
    for key in "dtype", "scale_factor", "add_offset", "_FillValue", "zlib", "chunksizes":
        assert dataset.sst.encoding[key] == xr.load_dataset(paths[0]).sst.encoding[key]
    assert open_all(paths, chunks={"time": 3}).sst.chunks[0] == (3, 3, 2)
    packed = open_all(paths, mask_and_scale=False).sst.variable
    xr.testing.assert_identical(packed, by_xarray(paths, mask_and_scale=False).sst.variable)


@pytest.mark.slow
@examples(25)
@given(st.data(), st.lists(st.tuples(st.integers(1, 3), st.sampled_from(STORAGE)), min_size=1, max_size=5))
def test_each_file_is_decoded_by_its_own_in_the_order_of_time(tmp_path, open_all, only_direct, data, files):
    paths, first = [], 0
    for number, (count, options) in enumerate(files):
        dataset = days(first, count).transpose("time", ...)
        paths.append(save(dataset, tmp_path / f"{number}.nc", **options))
        first += count
    dataset, expected = open_all(data.draw(st.permutations(paths))), by_xarray(paths)
    xr.testing.assert_identical(dataset.compute(), expected)
    assert dataset.sst.dtype == expected.sst.dtype
    points = {name: xr.Variable("p", [0, -1, 0]) for name in ("time", "x")}
    xr.testing.assert_identical(dataset.sst.isel(points).compute(), expected.sst.isel(points))


def test_files_laid_out_alike_keep_their_own_packing(tmp_path):
    packings = [PACKED | GZIP | {"add_offset": np.float32(number)} for number in range(6)]
    paths = [save(days(2 * n), tmp_path / f"{n}.nc", packing) for n, packing in enumerate(packings)]
    assert_identical(hs.open_mfdataset(paths), by_xarray(paths))


def test_packing_that_differs_is_left_out_so_that_a_copy_cannot_overflow(tmp_path, open_all):
    paths = [save(days(0), tmp_path / "0.nc"), tmp_path / "1.nc"]
    hot = days(2)
    hot["sst"].values += 5000
    save(hot, paths[1], PACKED | {"add_offset": np.float32(5000)})
    dataset = open_all(paths)
    assert not {"scale_factor", "add_offset"} & dataset.sst.encoding.keys()
    hs.to_netcdf(dataset, tmp_path / "copy.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "copy.nc").sst, by_xarray(paths).sst)


def test_a_variable_that_some_files_lack_is_missing_there(tmp_path, open_all):
    parts = days(0).drop_vars("sst"), days(2), days(4).drop_vars(["count", "land"])
    dataset = open_all([save(part, tmp_path / f"{number}.nc") for number, part in enumerate(parts)]).compute()
    assert dataset.sst.isnull().all(["x", "y"]).values.tolist() == [True] * 2 + [False] * 4
    assert dataset.sst.attrs["long_name"] == "temperature"
    np.testing.assert_array_equal(dataset["count"][0], [0, 1, 2, 3, np.nan, np.nan])


def test_the_dimension_is_found_or_named_or_new(tmp_path, open_all):
    fixed = [save(days(2 * n), tmp_path / f"fixed{n}.nc", unlimited=()) for n in range(3)]
    assert_identical(open_all(fixed[::-1]), by_xarray(fixed))
    rows = [save(days(0).isel(y=ys), tmp_path / f"y{ys[0]}.nc", PACKED) for ys in ([0], [2, 1])]
    xr.testing.assert_identical(
        open_all(rows, concat_dim="y").compute(), xr.load_dataset(fixed[0]).isel(y=[2, 1, 0])
    )
    members = [save(days(0).assign(count=days(0)["count"] + n), tmp_path / f"m{n}.nc") for n in range(3)]
    loaded = [xr.load_dataset(path) for path in members]
    assert_identical(
        open_all(members, concat_dim="member"), xr.concat(loaded, "member", data_vars="all", coords="minimal")
    )
    with pytest.raises(ValueError, match=r"fixed0\.nc.*no coordinate differs.*concat_dim"):
        open_all([fixed[0]] * 2)


def test_a_scalar_time_stacks_the_files_in_its_order(tmp_path, open_all):
    paths = [save(days(n)[["sst"]].isel(time=0), tmp_path / f"{n}.nc", PACKED, ()) for n in range(3)]
    assert_identical(
        open_all(paths[::-1]), xr.concat(list(map(xr.load_dataset, paths)), "time", data_vars="all")
    )


def test_groups_strings_and_short_variables(tmp_path, open_all):
    paths = [tmp_path / f"{number}.nc" for number in range(2)]
    for number, path in enumerate(paths):
        with netCDF4.Dataset(path, "w") as file:
            group = file.createGroup("g")
            group.createDimension("time", None)
            group.createVariable("name", str, "time")[:] = np.array([f"é{number}", "b"], object)
            group.createVariable("short", "f4", "time", fill_value=-1)[0] = number
            group.createVariable("ragged", group.createVLType("i4", "row"), "time")[1] = np.int32([number, 7])
    dataset = open_all(paths, group="g", chunks=-1).compute()
    assert dataset["name"].values.tolist() == ["é0", "b", "é1", "b"]
    np.testing.assert_array_equal(dataset.short, [0, np.nan, 1, np.nan])
    assert [row.tolist() for row in dataset.ragged.values] == [[], [0, 7], [], [1, 7]]


def edit(path, name, **attributes):
    with netCDF4.Dataset(path, "a") as file:
        file[name].setncatts(attributes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: save(days(4).assign_coords(y=[1.5, 2.5, 3.5]), path), "'/y' in .*values differ"),
        (lambda path: save(days(4).assign_coords(height=10.0), path), "'/height' in .*values differ"),
        (lambda path: save(days(4).assign(land=1 - days(4).land), path), "'/land' in .*values differ"),
        (lambda path: save(days(4).isel(x=slice(3)), path), "values differ .* in 'time' and 'x'"),
        (lambda path: save(days(4).transpose("time", "x", "y", ...), path), "it is on"),
        (lambda path: save(days(3), path), "is also in .*1.nc"),
        (
            lambda path: save(days(4).assign_coords(time=days(2).time + np.timedelta64(1, "h")), path),
            "overlaps",
        ),
        (lambda path: edit(path, "sst", units="degC"), "differ in units: it is 'degC' here, and 'K'"),
        (lambda path: edit(path, "time", calendar="noleap"), "differ in calendar"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: path.write_bytes(b""), "empty file"),
    ],
)
def test_a_file_that_does_not_fit_is_an_error_that_names_it(tmp_path, open_all, spoil, message):
    paths = archive(tmp_path)
    spoil(paths[2])
    with pytest.raises((ValueError, OSError), match=message) as raised:
        open_all(paths).compute()
    assert "2.nc" in str(raised.value)


def test_a_dropped_variable_is_not_checked(tmp_path, open_all):
    paths = archive(tmp_path)
    save(days(4).assign(land=1 - days(4).land), paths[2])
    assert_identical(open_all(paths, drop_variables="land"), by_xarray(paths).drop_vars("land"))


def test_on_a_cluster(tmp_path, open_all, client):
    paths = archive(tmp_path)
    assert_identical(open_all(paths, chunks={"time": 3}), by_xarray(paths))


def test_remote_files_take_few_requests(tmp_path, server):
    paths = archive(tmp_path, 6)
    dataset = hs.open_mfdataset([f"{server.url}/{path.name}" for path in paths])
    assert len(server.requests) <= 3 * len(paths)
    assert_identical(dataset, by_xarray(paths))


@pytest.mark.parametrize("options", [{}, {"format": "NETCDF3_64BIT"}], ids=str)
def test_the_plain_engine_opens_a_small_remote_file_in_three_requests(tmp_path, server, options):
    dataset = days(0).drop_vars("time_bnds").isel(x=np.zeros(9000, int)).transpose("time", ...)
    path = save(dataset, tmp_path / "a.nc", {}, **options)
    dataset = xr.open_dataset(f"{server.url}/a.nc", engine="hslab")
    assert len(server.requests) <= 3
    assert_identical(dataset, xr.load_dataset(path))


@pytest.mark.parametrize(
    ("calendar", "units"),
    [
        ("standard", "hours since 2020-01-0{} 00:00:00 -6:00"),
        ("standard", "hours since 2020-01-0{} 00:00:00 +5:30"),
        ("360_day", "months since 200{}-01-01"),
    ],
)
def test_rarer_time_units(tmp_path, open_all, calendar, units):
    paths = [tmp_path / f"{number}.nc" for number in (1, 2, 3)]
    for path in paths:
        time = "time", [0, 1.5, 7], {"units": units.format(path.stem), "calendar": calendar}
        xr.Dataset({"x": ("time", [1, 2, 3])}, {"time": time}).to_netcdf(path)
    assert_identical(open_all(paths), by_xarray(paths))


@pytest.mark.parametrize("encoding", [{}, {"char_dim_name": "letters"}, {"zlib": True}])
def test_strings_of_several_lengths(tmp_path, open_all, encoding):
    paths = []
    for number, names in enumerate([["Oslo", "Rom"], ["Zürich", ""], ["a", "b"]]):
        dataset = days(2 * number).assign(name=("time", names), code=("y", [b"abcd", b"e", b""]))
        dataset["name"].encoding = {"dtype": "S1", **encoding}
        paths.append(save(dataset, tmp_path / f"{number}.nc"))
    assert_identical(joined := open_all(paths, chunks={}), by_xarray(paths))
    assert joined.name[1:3].values.tolist() == ["Rom", "Zürich"]
    assert open_all(paths, concat_characters=False).name[0, 3:].values.tolist() == [b"o", b"", b"", b""]
