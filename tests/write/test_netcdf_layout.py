"""What we do in netCDF's place: types, attributes, chunks, filters and rounding. netCDF4 is the oracle."""

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dask_hslab as hs
from dask_hslab.manifest.model import Dimension
from dask_hslab.write.names import check_name
from dask_hslab.write.netcdf.filters import default_chunks

from ..conftest import in_new_process
from .test_netcdf import assert_as_by_xarray, days

FORMATS = ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"]


def in_memory():
    return netCDF4.Dataset("memory.nc", "w", diskless=True)


def vector(values, **attrs):
    return xr.Dataset({"v": ("n", values, attrs)})


@pytest.mark.slow
def test_netcdf4_is_not_imported(tmp_path):
    code = """
        import sys, numpy as np, xarray as xr
        array = xr.DataArray(np.arange(4.0), name="x")
        for form in "NETCDF4", "NETCDF3_64BIT":
            for _ in range(2):
                encoding = {"x": {"significant_digits": 2}}
                hs.to_netcdf(array, form, format=form, encoding=encoding, append_dim="dim_0")
        print("netCDF4" in sys.modules)
    """
    assert in_new_process(code, tmp_path).split() == ["False"]


@given(st.lists(st.none() | st.integers(1, 3000), min_size=1, max_size=4), st.sampled_from(["i1", "f8"]))
def test_default_chunks_are_netcdfs(sizes, kind):
    dims = [Dimension(f"d{axis}", size or 0, size is None) for axis, size in enumerate(sizes)]
    with in_memory() as file:
        names = [file.createDimension(axis.name, axis.size).name for axis in dims]
        expected = file.createVariable("v", kind, names, zlib=True).chunking()
    assert list(default_chunks(dims, np.dtype(kind))) == expected


@pytest.mark.slow
@given(st.data(), st.sampled_from([32, 64]), st.sampled_from(["BitGroom", "BitRound", "GranularBitRound"]))
def test_quantizing_is_netcdfs(tmp_path, data, width, mode):
    sizes = st.floats(2.0**-60, 2.0**60, width=width)
    elements = sizes | sizes.map(lambda size: -size) | st.just(0.0)
    values = data.draw(arrays.arrays(f"f{width // 8}", 5, elements=elements))
    asked = {"significant_digits": data.draw(st.integers(1, 6)), "quantize_mode": mode}
    hs.to_netcdf(vector(values), path := tmp_path / "a.nc", encoding={"v": asked})
    with in_memory() as file, netCDF4.Dataset(path) as ours:
        theirs = file.createVariable("v", values.dtype, file.createDimension("n", 5), **asked)
        theirs[:] = values
        np.testing.assert_array_equal(ours["v"][:].data, theirs[:].data)
        assert ours["v"].quantization() == theirs.quantization()


@pytest.mark.parametrize(
    "encoding",
    [
        {"compression": "bzip2", "complevel": 9},
        {"compression": "zstd", "complevel": 1, "fletcher32": True},
        {"compression": "szip", "szip_coding": "ec", "szip_pixels_per_block": 16},
        {"compression": "blosc_zstd", "blosc_shuffle": 2},
        {"zlib": True, "complevel": 0},
        {"contiguous": True},
    ],
    ids=str,
)
def test_filters_are_netcdfs(tmp_path, encoding):
    dataset = vector(np.arange(999, dtype="i4") // 50)
    hs.to_netcdf(dataset, tmp_path / "ours.nc", encoding={"v": encoding})
    dataset.to_netcdf(tmp_path / "theirs.nc", engine="netcdf4", encoding={"v": encoding})
    with netCDF4.Dataset(tmp_path / "ours.nc") as ours, netCDF4.Dataset(tmp_path / "theirs.nc") as theirs:
        assert (ours["v"].filters(), ours["v"].chunking()) == (theirs["v"].filters(), theirs["v"].chunking())
        np.testing.assert_array_equal(ours["v"][:], dataset.v)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ({"zlib": True, "complevel": 12}, "no complevel 12"),
        ({"compression": "rar"}, "not 'rar'"),
        ({"contiguous": True, "zlib": True}, "cannot be contiguous"),
        ({"chunksize": (1,)}, "did you mean 'chunksizes'"),
        ({"significant_digits": 16}, "from 1 to 15"),
        ({"significant_digits": 2, "dtype": "i4"}, "only to floats"),
    ],
)
def test_an_encoding_that_cannot_be_followed_is_refused(tmp_path, encoding, message):
    with pytest.raises(ValueError, match=rf"'/v' in .*a\.nc.*{message}"):
        hs.to_netcdf(vector([1.0, 2]), tmp_path / "a.nc", encoding={"v": encoding})


@given(st.text("a_1 /.-é\t\x7f", min_size=1, max_size=3))
def test_names_are_netcdfs(name):
    with in_memory() as file:
        try:
            file.createDimension(name, 1)
        except RuntimeError:
            with pytest.raises(ValueError, match="refuses the name"):
                check_name("", name)
        else:
            check_name("", name)


@pytest.mark.parametrize("form", FORMATS)
def test_attributes_and_variables_read_as_those_of_xarray(tmp_path, form):
    attrs = {"text": "abc", "empty": "", "utf": "zwölf", "raw": b"\xb0C", "none": [], "one": ["a"]}
    attrs |= {"int": 1, "floats": [1.5, 2], "small": np.uint8(3)}
    attrs |= {"several": ["a", "ü", ""]} if form == "NETCDF4" else {}
    dataset = days(0, 3).assign(v=("x", np.int8([1, 2, 3, 4, 5]), attrs), one=1.5).assign_attrs(attrs)
    options = {"format": form, "unlimited_dims": ["time"]}
    hs.to_netcdf(dataset, tmp_path / "ours.nc", **options)
    dataset.to_netcdf(tmp_path / "theirs.nc", engine="netcdf4", **options)
    with netCDF4.Dataset(tmp_path / "ours.nc") as ours, netCDF4.Dataset(tmp_path / "theirs.nc") as theirs:
        assert ours.data_model == theirs.data_model
        assert list(ours.dimensions) == list(theirs.dimensions)
        assert repr(ours.__dict__) == repr(theirs.__dict__)
        for name, variable in theirs.variables.items():
            assert (repr(ours[name].__dict__), ours[name].dtype) == (repr(variable.__dict__), variable.dtype)
            np.testing.assert_array_equal(ours[name][...], variable[...])


@pytest.mark.parametrize("form", FORMATS[1:3])
def test_a_classic_file_stays_classic_as_it_is_added_to(tmp_path, form):
    days(0, 3).to_netcdf(path := tmp_path / "a.nc", format=form, unlimited_dims=["time"])
    more = xr.Dataset({"count": ("time", np.int64([1, 2, 3])), "name": ("y", ["a", "bc"])}, attrs={"n": 1})
    hs.to_netcdf(more, path, mode="a")
    with pytest.raises(ValueError, match="only the format NETCDF4"):
        hs.to_netcdf(vector([1]), path, mode="a", unlimited_dims=["n"])
    xr.testing.assert_equal(xr.load_dataset(path, engine="netcdf4"), days(0, 3).merge(more))
    with netCDF4.Dataset(path) as file:
        assert (file.data_model, file["count"].dtype, file["name"].dtype) == (form, "i4", "S1")


@pytest.mark.parametrize("form", FORMATS[:3])
@pytest.mark.parametrize("kind", ["c8", "c16"])
def test_netcdf4_reads_complex_numbers(tmp_path, form, kind):
    values = np.array([1 + 2j, 3j], kind)
    hs.to_netcdf(vector(values), path := tmp_path / "a.nc", format=form)
    with netCDF4.Dataset(path, auto_complex=True) as file:
        np.testing.assert_array_equal(file["v"][:].data, values, strict=True)


def test_coordinates_with_several_axes_and_namesakes_of_dimensions(tmp_path):
    dataset = xr.Dataset({"y": ("z", [1.0, 2]), "v": (("x", "y"), np.ones((2, 3)))}, {"x": [b"ab", b"c"]})
    assert_as_by_xarray(dataset, tmp_path)
    hs.to_netcdf(xr.Dataset({"y": ("z", [5.0, 6])}, {"z": [7, 8]}), tmp_path / "ours.nc", mode="a")
    for engine in "netcdf4", "h5netcdf", "hslab":
        saved = xr.load_dataset(tmp_path / "ours.nc", engine=engine)
        assert (saved.y.dims, saved.y.values.tolist(), saved.z.values.tolist()) == (("z",), [5, 6], [7, 8])


def test_adding_a_variable_leaves_the_data_of_the_others_alone(tmp_path):
    hs.to_netcdf(vector(np.arange(10**6)), path := tmp_path / "a.nc")
    inode, before = path.stat().st_ino, hs.counters()
    hs.to_netcdf(xr.Dataset({"small": ("k", [1, 2])}), path, mode="a")
    assert (hs.counters() - before).bytes_read < 10**6
    assert path.stat().st_ino == inode
    assert xr.load_dataset(path, engine="netcdf4").small.values.tolist() == [1, 2]


def test_a_plain_hdf5_file_gains_variables(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["n"], file["other"] = [10, 20], np.ones(5)
    hs.to_netcdf(vector([1.0, 2]), path, mode="a")
    saved = xr.load_dataset(path, engine="netcdf4")
    assert (saved.v.n.values.tolist(), saved.other.size) == ([10, 20], 5)


@pytest.mark.parametrize("form", FORMATS[::2])
def test_attributes_of_another_byte_order_keep_their_values(tmp_path, form):
    hs.to_netcdf(vector([1], pair=np.array([1, 2], ">i2")), path := tmp_path / "a.nc", format=form)
    assert xr.load_dataset(path, engine="netcdf4").v.pair.tolist() == [1, 2]


def test_a_name_that_netcdf4_keeps_for_itself_is_not_dropped_in_silence(tmp_path):
    with pytest.raises(ValueError, match=r"'NAME' of '/v'.*keeps that name"):
        hs.to_netcdf(vector([1], NAME="x"), path := tmp_path / "a.nc")
    hs.to_netcdf(vector([1], NAME="x"), path, format="NETCDF3_CLASSIC")
    assert xr.load_dataset(path, engine="netcdf4").v.NAME == "x"


def test_netcdf3_refuses_what_its_offsets_cannot_reach(tmp_path):
    huge = ("y", "x"), da.zeros((2**15, 2**15), dtype="f4")
    for form in "NETCDF3_CLASSIC", "NETCDF3_64BIT":
        with pytest.raises(ValueError, match="too large for this format"):
            hs.to_netcdf(xr.Dataset({"a": huge, "b": huge}), tmp_path / "a.nc", format=form, compute=False)
