"""Files that trip other readers."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from h5py import h5a, h5d, h5s, h5t

import dask_hslab as hs

from ..oracle import assert_same


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.nc"


def opened(path, **options):
    return xr.open_dataset(path, engine="hslab", **options)


def attach(dataset, axis, scale):
    scale.make_scale()
    dataset.dims[axis].attach_scale(scale)


@pytest.mark.parametrize(
    ("dtype", "fill_value", "held", "padding"),
    [
        ("i2", -9, [1, 2], -9),
        ("f8", None, [1.0, 2.0], netCDF4.default_fillvals["f8"]),
        ("f8", False, [1.0, 2.0], netCDF4.default_fillvals["f8"]),
        ("S1", b"?", [b"a", b"b"], b"?"),
        (str, None, ["a", "b"], ""),
        (str, "none", ["a", "b"], "none"),
    ],
)
def test_a_short_variable_is_padded(path, dtype, fill_value, held, padding):
    with netCDF4.Dataset(path, "w") as root:
        root.createDimension("time", None)
        root.createVariable("short", dtype, "time", fill_value=fill_value)[:2] = np.array(held)
        root.createGroup("g").createVariable("long", "i4", "time")[:5] = range(5)
    assert opened(path, decode_cf=False)["short"].values.tolist() == held + [padding] * 3


def test_padding_reads_only_what_is_asked_for(path, decoded, only_direct):
    with netCDF4.Dataset(path, "w") as root:
        root.createDimension("time", None)
        root.createVariable("long", "i4", "time")[:5] = range(5)
        root.createVariable("short", "f4", "time", fill_value=-1, chunksizes=[1], zlib=True)[:2] = [7, 8]
    short = opened(path)["short"]
    np.testing.assert_array_equal(short[2:], [np.nan] * 3)
    assert decoded == []
    np.testing.assert_array_equal(short[[4, 1]], [np.nan, 8])
    assert decoded == [(str(path), "/short", (1,))]


def test_padding_is_the_declared_fill_value_before_that_of_hdf5(path):
    with h5py.File(path, "w") as file:
        short = file.create_dataset("short", data=np.array([1, 2], ">i2"), maxshape=[None])
        short.attrs["_FillValue"] = np.array([-9], ">i2")
        attach(short, 0, file.create_dataset("time", data=range(3), maxshape=[None]))
    np.testing.assert_array_equal(opened(path)["short"], [1, 2, np.nan])


def test_an_axis_without_a_fitting_scale_is_phony(path):
    with h5py.File(path, "w") as file:
        for name, shape in {"x": 2, "gone": 2, "half": (2, 2), "misfit": 3, "orphan": 2, "junk": 4}.items():
            file[name] = np.ones(shape)
        attach(file["half"], 1, file["x"])
        attach(file["misfit"], 0, file["x"])
        attach(file["orphan"], 0, file["gone"])
        file["junk"].attrs["DIMENSION_LIST"] = 7
        del file["gone"]
    dataset = opened(path)
    assert dataset["half"].dims == ("phony_dim_1", "x")
    assert dataset["misfit"].dims == ("phony_dim_2",)
    assert dataset["junk"].dims == ("phony_dim_0",)
    assert dataset["orphan"].values.tolist() == [1, 1]


def test_only_what_holds_no_values_is_left_out_and_one_warning_names_it(path):
    with h5py.File(path, "w") as file:
        file["good"] = [1, 2]
        file["soft"], file["external"] = h5py.SoftLink("/nowhere"), h5py.ExternalLink("absent.h5", "x")
        file["null"] = h5py.Empty("f4")
        file["elsewhere/unseen"] = h5py.SoftLink("/nowhere")
        h5d.create(file.id, b"clock", h5t.UNIX_D32LE, h5s.create_simple((2,)))
        h5a.create(file["good"].id, b"stamp", h5t.UNIX_D32LE, h5s.create(h5s.SCALAR))
    with pytest.raises(ValueError, match=r"/clock.*file\.nc.*drop_variables='clock'"):
        opened(path)
    with pytest.warns(UserWarning) as caught:
        dataset = opened(path, drop_variables="clock")
    (message,) = (str(warning.message) for warning in caught)
    for name in (str(path), "/soft", "absent.h5", "/null", "stamp"):
        assert name in message
    assert "unseen" not in message
    assert list(dataset) == ["good"]
    assert dataset["good"].values.tolist() == [1, 2]


def test_an_unreadable_attribute_that_affects_values_is_an_error(path):
    with h5py.File(path, "w") as file:
        h5a.create(
            file.create_dataset("v", data=[1]).id, b"add_offset", h5t.UNIX_D32LE, h5s.create(h5s.SCALAR)
        )
    with pytest.raises(ValueError, match=r"add_offset.*/v.*file\.nc"):
        opened(path)


@pytest.mark.filterwarnings("error")
def test_dropping_what_is_unreadable_ends_the_warning(path):
    with h5py.File(path, "w") as file:
        file["good"], file["soft"] = [1, 2], h5py.SoftLink("/nowhere")
    assert list(opened(path, drop_variables="soft")) == ["good"]


def test_groups_in_a_cycle(path):
    with h5py.File(path, "w") as file:
        file["a/b/v"] = [1, 2]
        file["a/b/hard"], file["a/soft"], file["twin"] = file["a"], h5py.SoftLink("/"), file["a/b/v"]
        file["a/outer"] = h5py.ExternalLink(path.name, "/a")
    with pytest.warns(UserWarning, match="'/a/outer' .*'/a/soft' .*'/a/b/hard'") as caught:
        tree = xr.open_datatree(path, engine="hslab")
    assert len(caught) == 1
    assert tree.groups == ("/", "/a", "/a/b")
    assert opened(path, group="a/b/hard/b")["v"].values.tolist() == [1, 2]


def test_groups_that_recur_without_end_are_refused(path, monkeypatch):
    monkeypatch.setattr("dask_hslab.parsers.hdf5.netcdf._MOST_REPEATS", 100)
    with h5py.File(path, "w") as file:
        group = file
        for _ in range(40):
            group["right"] = group = group.create_group("left")
    with pytest.raises(ValueError, match=r"file\.nc.*recur"):
        xr.open_datatree(path, engine="hslab")


def test_links_into_another_file_keep_their_dimensions(path):
    with h5py.File(path.with_name("other.h5"), "w") as file:
        file["g/x"], file["g/v"] = [10, 20], [1, 2]
        attach(file["g/v"], 0, file["g/x"])
    with h5py.File(path, "w") as file:
        file["v"], file["g"] = h5py.ExternalLink("other.h5", "g/v"), h5py.ExternalLink("other.h5", "g")
    tree = xr.open_datatree(path, engine="hslab")
    assert tree["v"].dims == ("x",)
    assert tree["g/v"].sel(x=20) == 2


def test_checksummed_doubles_are_on_the_fast_path(path, decoded, only_direct):
    values = np.random.default_rng(0).random(100)
    with netCDF4.Dataset(path, "w") as root:
        root.createDimension("x", 100)
        options = {"zlib": True, "shuffle": True, "fletcher32": True, "chunksizes": [30]}
        root.createVariable("v", "f8", "x", **options)[:] = values
    assert_same(xr.open_dataarray(path, engine="hslab").values, values)
    assert len(decoded) == 4


def test_big_endian_data_and_attributes_come_native(path, tmp_path, only_direct):
    with h5py.File(path, "w") as file:
        file["v"] = np.array([1, 2], ">i4")
        file["v"].attrs["flags"] = np.array([3, 4], ">i2")
    dataset = opened(path)
    assert dataset["v"].dtype == dataset["v"].values.dtype == np.dtype("=i4")
    dataset.to_netcdf(tmp_path / "copy.nc", engine="netcdf4")
    copy = xr.load_dataarray(tmp_path / "copy.nc", engine="netcdf4")
    assert (copy.values.tolist(), copy.attrs["flags"].tolist()) == ([1, 2], [3, 4])


def test_names_and_text_beyond_ascii(tmp_path):
    path = tmp_path / "größe.nc"
    with netCDF4.Dataset(path, "w") as root:
        group = root.createGroup("año")
        group.createDimension("時間", 2)
        group.createVariable("température", str, "時間")[:] = np.array(["été", "冬"], object)
        group["température"].setncattr("unité", "°C")
    with h5py.File(path, "a") as file:
        file["año"].attrs["fixed"] = np.bytes_("µm".encode())
    dataset = opened(path, group="año")
    assert dataset.attrs == {"fixed": "µm"}
    expected = xr.DataArray(["été", "冬"], dims="時間", name="température", attrs={"unité": "°C"})
    xr.testing.assert_identical(dataset["température"], expected)


def test_ascii_strings_stay_text_through_chunks_and_a_round_trip(path, tmp_path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=[b"ab", b"c"], dtype=h5py.string_dtype("ascii"))
    opened(path, chunks="auto").to_netcdf(tmp_path / "copy.nc", engine="netcdf4")
    assert xr.load_dataarray(tmp_path / "copy.nc").values.tolist() == ["ab", "c"]


def test_references_are_read_in_datasets_and_dropped_from_attributes(path):
    sequence = h5py.vlen_dtype(h5py.ref_dtype)
    with h5py.File(path, "w") as file:
        file["a"], file["b"] = [1, 2], [3, 4]
        both = np.array([file["a"].ref, file["b"].ref], h5py.ref_dtype)
        file["objects"] = both
        file.create_dataset("regions", data=[file["b"].regionref[1:]], dtype=h5py.regionref_dtype)
        file.create_dataset("records", data=np.array([(5, both[1])], [("n", "i4"), ("to", h5py.ref_dtype)]))
        file.create_dataset("sequences", (1,), sequence)[0] = both
        attach(file["b"], 0, file["a"])
        file["b"].attrs.update(origin=both[0], kept=1)
    dataset = opened(path)
    assert dataset["b"].attrs == dict(hs.open_array(path, "b").attrs) == {"kept": 1}
    with h5py.File(path) as file:
        assert [file[each].name for each in dataset["objects"].values] == ["/a", "/b"]
        assert [file[each].name for each in dataset["sequences"].values[0]] == ["/a", "/b"]
        assert [file[each].name for each in hs.open_array(path, "sequences").read()[0]] == ["/a", "/b"]
        assert file[dataset["records"].values[0]["to"]].name == "/b"
        assert file["b"][dataset["regions"].values[0]].tolist() == [4]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"group": "gruop"}, KeyError, r"file\.nc.*did you mean 'group'"),
        ({"group": "group/v"}, ValueError, r"'/group/v' in .*not a group"),
        ({"phony_dims": "any"}, ValueError, "phony_dims"),
        ({"missing_sources": "skip"}, ValueError, "missing_sources"),
        ({"hints": {"raeder": "h5py"}}, (KeyError, ValueError), "reader"),
        ({"invalid_netcdf": True}, TypeError, "no option 'invalid_netcdf'"),
    ],
)
def test_bad_options(path, options, error, message):
    with h5py.File(path, "w") as file:
        file["group/v"] = [1]
    with pytest.raises(error, match=message):
        opened(path, **options)


def test_a_missing_file(path):
    with pytest.raises(FileNotFoundError, match=r"file\.nc"):
        opened(path)
