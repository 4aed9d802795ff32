"""netCDF-3 against netCDF4, which also writes the files."""

import contextlib
import os
import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.parsers.netcdf3.header import parse_header

from ..oracle import assert_same, outer
from ..servers import WebServer
from ..strategies import keys, random_values

pytestmark = pytest.mark.usefixtures("only_direct")

CLASSIC_TYPES = ["i1", "S1", "i2", "i4", "f4", "f8"]
TYPES = {
    "NETCDF3_CLASSIC": CLASSIC_TYPES,
    "NETCDF3_64BIT_OFFSET": CLASSIC_TYPES,
    "NETCDF3_64BIT_DATA": [*CLASSIC_TYPES, "u1", "u2", "u4", "i8", "u8"],
}


def save(path, variables, format="NETCDF3_CLASSIC", attributes=()):
    """`variables` maps names to dimensions, values and attributes. The dimension `t` is unlimited."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts(dict(attributes))
        for name, (dimensions, values, attributes) in variables.items():
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, None if dimension == "t" else size)
            variable = file.createVariable(name, values.dtype, tuple(dimensions))
            variable.setncatts(attributes)
            variable.set_auto_maskandscale(False)
            if values.size:
                variable[...] = values
    return path


def weather(path, format="NETCDF3_CLASSIC", start=0):
    days = np.arange(start, start + 5)
    packing = {"scale_factor": 0.5, "missing_value": np.int16(7), "units": "K"}
    variables = {
        "t": ("t", days.astype("f8"), {"units": "days since 2000-01-01"}),
        "x": ("x", np.arange(3, dtype="f4"), {}),
        "sst": ("tx", (days[:, None] * 3 + np.arange(3)).astype("i2"), packing),
        "flag": ("t", days.astype("i1"), {}),
    }
    return save(path, variables, format, {"title": "Wetter über See"})


@st.composite
def files(draw):
    format = draw(st.sampled_from(list(TYPES)))
    types = st.sampled_from(TYPES[format])
    sizes = {
        "t": draw(st.integers(0, 7)),
        "y": draw(st.integers(1, 5)),
        "x": draw(st.sampled_from([1, 3, 4, 1100])),
    }
    numbers = st.builds(random_values, st.tuples(st.integers(0, 3)), types.filter(lambda name: name != "S1"))
    attributes = st.dictionaries(
        st.sampled_from(["a", "note", "größe"]), numbers | st.text("ab é", max_size=6)
    )
    variables = {}
    for seed, name in enumerate(
        draw(st.lists(st.sampled_from(["u", "v", "höhe", "wind2"]), min_size=1, unique=True))
    ):
        dimensions = draw(st.sampled_from(["t", "ty", "tx", "tyx", "txy", "", "y", "yx"]))
        values = random_values([sizes[each] for each in dimensions], draw(types), seed)
        variables[name] = dimensions, values, draw(attributes)
    return variables, format, draw(attributes)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with WebServer(tmp_path_factory.mktemp("served")) as server:
        yield server


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 2)
@given(files(), st.booleans(), st.data())
def test_any_file_reads_as_in_netcdf4(server, description, remote, data):
    path = save(server.folder / "any.nc", *description)
    source = f"{server.url}/any.nc" if remote else path
    with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as expected:
        actual = xr.open_dataset(source, engine="hslab", decode_cf=False)
        xr.testing.assert_identical(actual, expected)
        assert actual.encoding["unlimited_dims"] == expected.encoding["unlimited_dims"]
        for name, variable in expected.items():
            key = data.draw(keys(variable.shape))
            assert_same(hs.open_array(source, name)[key].read(), outer(variable.values, key))


@pytest.mark.parametrize("dtype", ["i1", "i2"])
def test_a_lone_record_variable_has_no_padding(tmp_path, dtype):
    values = random_values((6, 3), dtype)
    assert_same(hs.open_array(save(tmp_path / "a.nc", {"v": ("tx", values, {})}), "v").read(), values)


@pytest.mark.parametrize("remote", [False, True])
def test_small_records_are_not_a_chunk_each(server, decoded, remote):
    times, values = np.arange(50_000.0), np.arange(50_000, dtype="f4")
    path = save(server.folder / "long.nc", {"t": ("t", times, {}), "v": ("t", values, {})})
    source = f"{server.url}/long.nc" if remote else path
    assert_same(hs.open_array(source, "t").read(), times)
    assert_same(hs.from_hdf(source, "v").compute(), values)
    assert 0 < len(decoded) < 50


def test_little_of_a_large_remote_record_travels(server):
    values = random_values((3, 600, 500), "f4")
    save(server.folder / "wide.nc", {"t": ("t", np.arange(3.0), {}), "v": ("tyx", values, {})})
    slab = hs.open_array(f"{server.url}/wide.nc", "v", hints={"max_gap": 0})
    server.forget()
    assert_same(slab[:, 599, 7].read(), values[:, 599, 7])
    assert 0 < sum(stop - start for start, stop in server.spans) <= 3 * 2**16
    assert_same(slab.read(), values)


@pytest.mark.parametrize("format", TYPES)
def test_every_front_end_reads_it(tmp_path, capsys, format):
    path = weather(tmp_path / "a.nc", format)
    with netCDF4.Dataset(path) as file:
        expected = file["sst"][...]
    array = pickle.loads(pickle.dumps(hs.from_hdf(path, "/sst", mask=True, scale=True, chunks=2)))
    assert_same(array.compute(), expected)
    with xr.open_dataset(path, engine="netcdf4") as dataset:
        xr.testing.assert_identical(xr.open_dataset(path, engine="hslab", chunks={}), dataset)
    assert hs.query(path, "flag > 2").tolist() == [3, 4]
    main(["info", str(path)])
    assert "sst" in capsys.readouterr().out


def test_it_joins_with_netcdf4_files(tmp_path):
    weather(tmp_path / "0.nc")
    weather(tmp_path / "1.nc", "NETCDF4", start=5)
    assert_same(hs.from_hdf(tmp_path / "*.nc", "sst").compute(), np.arange(30, dtype="i2").reshape(10, 3))


@pytest.mark.parametrize("dtype", ["i2", "i4", "f4", "f8"])
def test_what_was_never_written_is_masked(tmp_path, dtype):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t", None)
        file.createVariable("v", dtype, "t")[2] = 5
    assert hs.open_array(tmp_path / "a.nc", "v", mask=True).read().tolist() == [None, None, 5]


def test_a_file_from_scipy(tmp_path):
    dataset = xr.Dataset({"v": (("t", "x"), random_values((4, 3), "i2")), "name": ("x", ["a", "bc", "é"])})
    dataset.to_netcdf(tmp_path / "a.nc", engine="scipy", unlimited_dims=["t"])
    xr.testing.assert_identical(xr.open_dataset(tmp_path / "a.nc", engine="hslab"), dataset)


def test_a_header_longer_than_the_first_read(tmp_path):
    path = save(tmp_path / "a.nc", {"v": ("x", np.arange(3.0), {"history": "long " * 50_000})})
    assert xr.open_dataset(path, engine="hslab")["v"].history == "long " * 50_000


def test_a_streamed_file_has_as_many_records_as_it_holds(tmp_path):
    whole = weather(tmp_path / "a.nc").read_bytes()
    (tmp_path / "b.nc").write_bytes(whole[:4] + b"\xff" * 4 + whole[8:])
    assert_same(hs.open_array(tmp_path / "b.nc", "t").read(), np.arange(5.0))
    os.truncate(tmp_path / "b.nc", len(whole) - 6)
    with pytest.raises(hs.CorruptChunkError, match="truncated"):
        hs.open_array(tmp_path / "b.nc", "t")


@pytest.mark.parametrize("format", TYPES)
def test_a_file_cut_anywhere_is_an_error(tmp_path, format):
    path = weather(tmp_path / "a.nc", format)
    whole = path.read_bytes()
    for size in range(4, len(whole) - 3):  # the last three bytes are padding
        with pytest.raises(hs.CorruptChunkError, match="truncated"):
            parse_header(lambda length, size=size: whole[:size][:length], size, "a.nc")
    os.truncate(path, len(whole) - 4)
    with pytest.raises(hs.CorruptChunkError, match=r"'sst' in '.*a\.nc'.*truncated"):
        hs.from_hdf(path, "sst")


@pytest.mark.parametrize("format", TYPES)
def test_a_damaged_header_is_refused_or_read_as_netcdf4_reads_it(tmp_path, format):
    whole = weather(tmp_path / "a.nc", format).read_bytes()
    length = parse_header(lambda length: whole[:length], len(whole), "").length
    accepted = []
    for position in range(4, length):
        for byte in {0, 1, 0x7F, 0xFF, whole[position] ^ 1, whole[position] ^ 4} - {whole[position]}:
            damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
            with contextlib.suppress(hs.HslabError):
                header = parse_header(lambda length, data=damaged: data[:length], len(whole), "")
                places = [(each.address, each.dtype, each.dimensions) for each in header.variables.values()]
                accepted.append((repr((places, [*header.dimensions.values()])), damaged))
    compared = 0
    # Most damage changes only a name or an attribute. One file of each layout is read.
    layouts = {"".join(filter(str.isdigit, layout)): damaged for layout, damaged in reversed(accepted)}
    for number, damaged in enumerate(layouts.values()):
        path = tmp_path / f"{number}.nc"
        path.write_bytes(damaged)
        try:
            file = netCDF4.Dataset(path)
        except (OSError, UnicodeError):
            continue
        with file:
            file.set_auto_maskandscale(False)
            for name, variable in file.variables.items():
                assert_same(hs.open_array(path, name).read(), np.asarray(variable[...]))
        compared += 1
    assert compared > 10


def test_a_changed_file_is_an_error_unless_allowed(tmp_path):
    path = weather(tmp_path / "a.nc")
    strict, lenient = hs.open_array(path, "t"), hs.open_array(path, "t", hints={"check_unchanged": False})
    weather(path, "NETCDF3_64BIT_DATA", start=10)
    with pytest.raises(hs.FileChangedError):
        strict.read()
    assert_same(lenient.read(), np.arange(10.0, 15))
    save(path, {"t": ("t", np.arange(2.0), {})})
    with pytest.raises(hs.FileChangedError):
        lenient.read()


def test_wrong_names_and_hints_say_why(tmp_path):
    path = weather(tmp_path / "a.nc")
    with pytest.raises(KeyError, match=r"a\.nc.*no '/ssts'.*did you mean 'sst'"):
        hs.from_hdf(path, "ssts")
    with pytest.raises(ValueError, match="this is a group"):
        hs.from_hdf(path, "/")
    with pytest.raises(ValueError, match="not a group"):
        xr.open_dataset(path, engine="hslab", group="sst")
    for hints in {"reader": "h5py"}, {"swmr": True}:
        with pytest.raises(ValueError, match="netCDF-3"):
            hs.from_hdf(path, "sst", hints=hints)


def test_a_user_block_may_begin_with_the_same_letters(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["x"] = np.arange(3)
    with open(tmp_path / "a.h5", "r+b") as file:
        file.write(b"CDF of the samples")
    assert_same(hs.open_array(tmp_path / "a.h5", "x").read(), np.arange(3))
