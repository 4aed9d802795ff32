"""`to_netcdf`, against the file that xarray writes with netCDF4."""

import os

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from .. import compare_copies
from ..compare_copies import assert_same_file
from ..conftest import in_new_process
from ..xarray.test_model import model  # noqa: F401  (a fixture)

PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 10.0, "_FillValue": -9999}
STORAGE = [
    {},
    {"zlib": True},
    {"zlib": True, "complevel": 1, "shuffle": False, "chunksizes": (2, 3)},
    {"fletcher32": True, "chunksizes": (4, 5)},
    {"compression": "zstd", "chunksizes": (3, 2)},
]
VALUES = [
    {},
    PACKED,
    {"dtype": "f4"},
    {"_FillValue": None},
    {"least_significant_digit": 1},
    {"significant_digits": 2},
]


def days(first, count, hours=24):
    values = np.random.default_rng(first).normal(10, 3, (count, 5)).round(2)
    values[0, 1] = np.nan
    times = np.datetime64("2020-01-01", "ns") + (first + np.arange(count)) * np.timedelta64(hours, "h")
    variables = {"sst": (("time", "x"), values, {"units": "K"}), "label": ("time", [f"d{n}" for n in times])}
    return xr.Dataset(
        variables | {"depth": ("x", np.arange(5))}, {"time": times, "x": np.arange(5.0)}, {"a": "b"}
    )


def assert_as_by_xarray(thing, folder, **options):
    hs.to_netcdf(thing, folder / "ours.nc", **options)
    thing.to_netcdf(folder / "theirs.nc", engine="netcdf4", **options)
    # In a file that it has opened again, netCDF loses the order of attributes.
    assert_same_file(folder / "ours.nc", folder / "theirs.nc", sorted if "mode" in options else list)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.sampled_from(STORAGE), st.sampled_from(VALUES), st.sampled_from([None, 2, 5]), st.booleans())
def test_the_file_is_xarrays(tmp_path, storage, values, blocks, unlimited):
    dataset = days(0, 7).assign(flag=lambda each: each.sst > 10, wait=lambda each: each.time - each.time[0])
    dataset = dataset if blocks is None else dataset.chunk(time=blocks)
    assert_as_by_xarray(
        dataset, tmp_path, encoding={"sst": storage | values}, unlimited_dims=["time"] * unlimited
    )


def test_large_variables_are_encoded_by_the_kernel(tmp_path, only_encoded):
    array = xr.DataArray(np.random.default_rng(0).normal(size=(50, 400)), name="x")
    for each in array, array.chunk(7):
        assert_as_by_xarray(each, tmp_path, encoding={"x": PACKED | {"zlib": True, "chunksizes": (8, 90)}})


def test_trees_groups_and_nameless_arrays(tmp_path):
    tree = xr.DataTree.from_dict({"/": days(0, 3), "a/b": days(0, 3).chunk(2)[["sst"]]})
    assert_as_by_xarray(tree, tmp_path, encoding={"/a/b": {"sst": {"zlib": True}}})
    assert_as_by_xarray(days(0, 3).chunk(), tmp_path, group="in/side")
    assert_as_by_xarray(days(0, 3).chunk().rename(sst="more")[["more"]], tmp_path, group="in/side", mode="a")
    assert_as_by_xarray(xr.DataArray(np.arange(3)).chunk(), tmp_path)


def test_copies_of_every_feature_and_the_tool_that_compares_them(model, tmp_path, capsys, monkeypatch):  # noqa: F811
    days(0, 4).to_netcdf(tmp_path / "days.nc", encoding={"sst": PACKED | {"zlib": True}})
    assert compare_copies.main([tmp_path]) == 0, capsys.readouterr().out
    monkeypatch.setattr(hs, "to_netcdf", lambda tree, path, **_: days(1, 4).to_netcdf(path))
    assert compare_copies.main([tmp_path]) == 1


@pytest.mark.parametrize("writer", ["hslab", "netcdf4", "h5netcdf"])
@pytest.mark.parametrize("lazy", [False, True])
def test_appending_takes_the_files_packing_and_units(tmp_path, writer, lazy):
    path, parts = tmp_path / "a.nc", [days(0, 3), days(3, 2), days(5, 6).transpose()]
    encoding = {
        "sst": PACKED | {"zlib": True, "chunksizes": (2, 5)},
        "time": {"units": "hours since 2019-12-31"},
    }
    if writer == "hslab":
        hs.to_netcdf(parts[0], path, encoding=encoding, append_dim="time")
    else:
        parts[0].to_netcdf(path, engine=writer, encoding=encoding, unlimited_dims=["time"])
    parts[1]["sst"].encoding = PACKED | {"scale_factor": 5.0}
    for part in parts[1:]:
        hs.to_netcdf(part.chunk(time=4) if lazy else part, path, append_dim="time")
    for engine in "netcdf4", "h5netcdf", "hslab":
        xr.testing.assert_allclose(
            xr.load_dataset(path, engine=engine), xr.concat(parts, "time", data_vars="minimal")
        )
    with netCDF4.Dataset(path, "a") as file:
        file["time"][11] = 24 * 12
        assert file["time"][:].tolist() == list(range(24, 24 * 13, 24))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.assign_coords(x=new.x + 0.5), "'/x'.*differs from the file's"),
        (lambda new: new.isel(x=slice(4)), "sizes are"),
        (lambda new: new.drop_vars("label"), "'/label'.*lacks it"),
        (lambda new: new.assign(more=new.sst), "'/more'.*no such variable"),
        (lambda new: new.assign(sst=new.sst.assign_attrs(units="degC")), "'degC', and 'K' in the file"),
        (lambda new: new.assign(sst=new.sst * 0 + 400), "'/sst'.*400 does not fit int16"),
        (lambda new: days(7, 2, hours=12), "'/time'.*2020-01-04T12.*finer than the units"),
    ],
)
def test_what_does_not_continue_the_file_is_refused(tmp_path, change, message):
    encoding = {"sst": PACKED, "time": {"units": "days since 2020-01-01", "dtype": "i4"}}
    hs.to_netcdf(days(0, 3), path := tmp_path / "a.nc", encoding=encoding, append_dim="time")
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        hs.to_netcdf(change(days(3, 2)), path, append_dim="time")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a.nc"], before)


@pytest.mark.filterwarnings("ignore:saving variable x with floating point data")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("value", "encoding", "message"),
    [
        (400.0, PACKED, "400 does not fit int16"),
        (np.inf, PACKED, "inf does not fit"),
        (-89.99, PACKED, "-89.99 would be stored as the fill value"),
        (np.nan, {"dtype": "i2", "scale_factor": 0.1}, "nan is missing"),
        (-1, {"dtype": "u1"}, "-1 does not fit"),
        (1e39, {"dtype": "f4"}, "1e.39 does not fit"),
        (-999.0, {"_FillValue": -999.0}, "-999.0 would be stored as the fill value"),
    ],
)
def test_a_value_that_the_packing_cannot_hold_is_an_error(tmp_path, value, encoding, message, lazy):
    array = xr.DataArray([1, value], name="x")
    with pytest.raises(ValueError, match=rf"'/x' in .*a\.nc.*{message}"):
        hs.to_netcdf(array.chunk(1) if lazy else array, tmp_path / "a.nc", encoding={"x": encoding})
    assert not os.listdir(tmp_path)


def test_saving_over_the_source_on_a_cluster(tmp_path, client):
    days(0, 9).to_netcdf(path := tmp_path / "a.nc", encoding={"sst": {"zlib": True}})
    for lazily in False, True:
        dataset = xr.open_dataset(path, engine="hslab", chunks={"time": 2})
        dask.compute(hs.to_netcdf(dataset.assign(sst=dataset.sst * 2), path, compute=not lazily))
    np.testing.assert_array_equal(xr.load_dataset(path).sst, days(0, 9).sst * 4)
    assert os.listdir(tmp_path) == ["a.nc"]


@pytest.mark.slow
@pytest.mark.parametrize("storage", [{}, {"zlib": True}])
@pytest.mark.parametrize("count", [3, 20_000])
def test_characters_are_kept(tmp_path, storage, count):
    words = np.resize(np.array([b"full", b"a", b""]), count)
    dataset = xr.Dataset({"word": ("x", words), "letter": ("x", words.astype("S1"))})
    for each in dataset, dataset.chunk(count // 2):
        assert_as_by_xarray(each, tmp_path, encoding={"word": storage})
        assert_as_by_xarray(each, tmp_path, encoding={"word": storage}, unlimited_dims=["x"])
        hs.to_netcdf(each, tmp_path / "ours.nc", append_dim="x")
        xr.testing.assert_equal(xr.load_dataset(tmp_path / "ours.nc"), xr.concat([dataset] * 2, "x"))


def test_missing_seconds_that_xarray_shows_as_the_least_integer(tmp_path):
    seconds = xr.Variable(
        "x", [5, np.iinfo("i8").min], {"units": "seconds"}, {"dtype": "i2", "_FillValue": -9}
    )
    assert_as_by_xarray(xr.Dataset({"late": seconds}), tmp_path)
    for _ in range(2):
        hs.to_netcdf(xr.Dataset({"late": seconds}), tmp_path / "growing.nc", append_dim="x")
    with netCDF4.Dataset(tmp_path / "growing.nc") as file:
        assert file["late"][:].tolist() == [5, None, 5, None]


@pytest.mark.filterwarnings("ignore:variable objects has data in the form of a dask array")
@pytest.mark.parametrize("storage", [{}, {"zlib": True, "chunksizes": (2,)}])
def test_lazy_variables_of_every_type(tmp_path, storage):
    numbers = np.array([1, 0, 100, 7, 3])
    kinds = ["?", "i1", "u1", "i2", ">i2", "u4", "i8", "u8", "f4", ">f8", "M8[s]", "m8[s]"]
    dataset = xr.Dataset({f"v{n}": ("x", numbers.astype(kind)) for n, kind in enumerate(kinds)})
    encoding = dict.fromkeys(dataset, storage)
    dataset["text"] = "x", np.array(["", "zwölf", "a", "bc", "d"])
    dataset["objects"] = "x", dataset["text"].values.astype(object)
    cloud = np.dtype("u1", metadata={"enum": {"clear": 0, "rain": 1}, "enum_name": "cloud_t"})
    dataset["cloud"] = xr.Variable("x", numbers % 2, encoding={"dtype": cloud})
    dataset["scalar"], dataset["word"] = 2.5, np.bytes_("word")
    assert_as_by_xarray(dataset.chunk(3), tmp_path, encoding=encoding)


def test_groups_that_share_a_dimension_grow_together(tmp_path):
    def tree(first, count):
        return xr.DataTree.from_dict({"/": days(first, count), "sub": days(first, count)[["sst"]] + 1})

    hs.to_netcdf(tree(0, 3), path := tmp_path / "a.nc", append_dim="time")
    before = path.read_bytes()
    for group, part, lagging in (None, days(3, 2), "/sub/sst"), ("sub", days(3, 2)[["sst"]], "/[a-z]+"):
        with pytest.raises(ValueError, match=f"'{lagging}' in .*the same 'time'.*DataTree"):
            hs.to_netcdf(part, path, group=group, append_dim="time")
    assert path.read_bytes() == before
    hs.to_netcdf(tree(3, 2), path, append_dim="time")
    with netCDF4.Dataset(path) as file:
        np.testing.assert_array_equal(file["sub/sst"][:], file["sst"][:] + 1)
        assert len(file["sst"]) == 5


def test_groups_with_a_dimension_of_their_own_grow_alone(tmp_path):
    hs.to_netcdf(days(0, 3), path := tmp_path / "a.nc", append_dim="time")
    hs.to_netcdf(days(0, 4), path, group="fixed", mode="a")
    hs.to_netcdf(days(0, 1), path, group="own", append_dim="time")
    for group in None, "own":
        hs.to_netcdf(days(9, 1), path, group=group, append_dim="time")
    with netCDF4.Dataset(path) as file:
        assert [len(file[name]) for name in ("sst", "fixed/sst", "own/sst")] == [4, 4, 2]


def test_a_replaced_variable_gains_attributes_as_with_xarray(tmp_path):
    assert_as_by_xarray(days(0, 3), tmp_path)
    again = days(0, 3)[["sst"]].assign_coords(lon=("x", np.arange(5.0))).assign_attrs(history="redone")
    again["sst"] = (again.sst + 1).assign_attrs(units="K", comment="warmer")
    assert_as_by_xarray(again, tmp_path, mode="a")


@pytest.mark.parametrize("encoding", [{}, {"dtype": "S1"}])
@pytest.mark.parametrize("lazy", [False, True])
def test_missing_strings_are_appended_as_empty_ones(tmp_path, encoding, lazy):
    path, names = tmp_path / "a.nc", xr.DataArray(np.array(["first", np.nan, None], object), name="name")
    hs.to_netcdf(names, path, append_dim="dim_0", encoding={"name": encoding})
    hs.to_netcdf(names.chunk(2) if lazy else names, path, append_dim="dim_0")
    assert xr.load_dataarray(path).values.tolist() == ["first", "", ""] * 2
    with pytest.raises(TypeError, match=r"'/name'.*float64 cannot be stored"):
        hs.to_netcdf(names.copy(data=[1.0, 2, 3]), path, append_dim="dim_0")


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["zstd", "bzip2", "blosc_lz4"])
def test_plugin_filters_in_a_program_that_has_not_imported_hdf5plugin(tmp_path, compression):
    code = f"""
        import numpy as np, xarray as xr
        array = xr.DataArray(np.arange(30_000), name="x")
        encoding = {{"x": {{"compression": "{compression}", "chunksizes": (7000,)}}}}
        for _ in range(2):
            hs.to_netcdf(array, "a.nc", encoding=encoding, append_dim="dim_0")
        hs.to_hdf("a.nc", "x", array.values, append_axis=0)
        print(np.array_equal(xr.load_dataarray("a.nc", engine="netcdf4"), np.tile(array, 3)))
    """
    assert in_new_process(code, tmp_path).split() == ["True"]


def test_errors_of_the_layout_and_of_cftime_name_the_variable(tmp_path):
    path = tmp_path / "a.nc"
    with pytest.raises(ValueError, match=r"'/sst' in .*a\.nc.*chunksizes"):
        hs.to_netcdf(days(0, 3), path, encoding={"sst": {"chunksizes": (9, 9)}})
    hs.to_netcdf(days(0, 3), path, encoding={"time": {"calendar": "noleap"}}, append_dim="time")
    with pytest.raises(ValueError, match=r"'/time' in .*a\.nc.*day"):
        hs.to_netcdf(days(59, 1), path, append_dim="time")
