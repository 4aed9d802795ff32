"""`hs.copy` of netCDF files, against netCDF4's own slicing."""

import os
import re

import dask
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.write import pieces

from ..conftest import in_new_process
from .copies import assert_same_netcdf, netcdf_attributes, open_raw, plain

DIMENSIONS = "time", "lat", "lon"
SST = np.arange(12 * 6 * 8, dtype="i2").reshape(12, 6, 8)


def add(group, name, dimensions, values, attributes=(), dtype=None, **options):
    variable = group.createVariable(name, dtype or np.asarray(values).dtype, dimensions, **options)
    variable.setncatts(dict(attributes))
    variable.set_auto_maskandscale(False)
    variable[...] = values
    return variable


def write_ocean(path, days=slice(None), file_format="NETCDF4", scale=0.01, calendar="noleap"):
    """Twelve steps of 15 days, with the latitude running south."""
    times = 15.0 * np.arange(12)[days]
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.setncatts({"title": "ocean", "history": "made"})
        for name, size in ("time", None), ("lat", 6), ("lon", 8), ("ends", 2):
            file.createDimension(name, size)
        clock = {"units": "days since 2020-01-01", "calendar": calendar, "bounds": "time_bounds"}
        add(file, "time", ("time",), times, clock)
        add(file, "time_bounds", ("time", "ends"), times[:, None] + [0, 15])
        add(
            file,
            "lat",
            ("lat",),
            np.float32([50.1, 30.1, 10.1, -10.1, -30.1, -50.1]),
            {"units": "degrees_north"},
        )
        add(file, "lon", ("lon",), 45.0 * np.arange(8), {"units": "degrees_east"})
        add(file, "crs", (), np.int32(0), {"grid_mapping_name": "latitude_longitude"})
        add(file, "depth", (), 0.5)
        packed = {"scale_factor": scale, "grid_mapping": "crs", "coordinates": "depth"}
        storage = {"zlib": True, "chunksizes": (2, 3, 4), "fill_value": -999}
        add(file, "sst", DIMENSIONS, SST[days], packed, **storage)
        add(file, "ice", DIMENSIONS, -SST[days], **storage)
    return path


@pytest.fixture
def ocean(tmp_path):
    return write_ocean(tmp_path / "ocean.nc")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.nc"


@pytest.fixture
def seasons(tmp_path):
    return [
        write_ocean(tmp_path / f"part{n}.nc", slice(start, start + 4)) for n, start in enumerate([8, 0, 4])
    ]


def stored(path, name):
    with open_raw(path) as file:
        return file[name][...]


def chunks_decoded(decoded, name="/sst"):
    return sorted(chunk for _, dataset, chunk in decoded if dataset == name)


@st.composite
def keys(draw, size):
    index = st.integers(-size, size - 1)
    nonempty = st.slices(size).filter(lambda key: range(size)[key])
    return draw(st.one_of(st.just(slice(None)), nonempty, index, st.lists(index, min_size=1, max_size=4)))


@pytest.mark.slow
@given(st.data())
def test_a_copy_is_what_netcdf4_slices(tmp_path_factory, data):
    draw, folder = data.draw, tmp_path_factory.mktemp("copy")
    sizes = {name: draw(st.integers(1, 9), label=name) for name in DIMENSIONS}
    file_format = draw(st.sampled_from(["NETCDF4", "NETCDF4", "NETCDF3_64BIT_OFFSET"]))
    dtype = draw(st.sampled_from(["i1", "i2", "f4", "f8"]))
    size = np.prod([*sizes.values()])
    values = np.frombuffer(np.random.default_rng(0).bytes(8 * size), dtype, size).reshape(*sizes.values())
    storage = {
        "chunksizes": [draw(st.integers(1, size)) for size in sizes.values()],
        "compression": draw(st.sampled_from([None, "zlib"])),
        "shuffle": draw(st.booleans()),
        "fletcher32": draw(st.booleans()),
    }
    latitudes = np.arange(sizes["lat"])[:: draw(st.sampled_from([1, -1]))] / 10
    borders = sorted({0, *draw(st.lists(st.integers(0, sizes["time"]), max_size=2)), sizes["time"]})
    for name, start, stop in ("whole", 0, sizes["time"]), *zip("abc", borders, borders[1:], strict=False):
        with netCDF4.Dataset(folder / f"{name}.nc", "w", format=file_format) as file:
            for dimension, length in (sizes | {"time": None}).items():
                file.createDimension(dimension, length)
            add(file, "time", ("time",), np.arange(start, stop, 1.0), {"units": "days since 2000-01-01"})
            add(file, "lat", ("lat",), latitudes.astype("f4"))
            add(file, "x", DIMENSIONS, values[start:stop], {"scale_factor": 0.5}, fill_value=-1, **storage)

    isel = {name: draw(keys(sizes[name]), label=name) for name in ("time", "lon")}
    south, north = (
        draw(st.sampled_from(latitudes.tolist())),
        draw(st.floats(-1, 1).map(lambda x: round(x, 2))),
    )
    chunks = draw(st.dictionaries(st.sampled_from(DIMENSIONS), st.sampled_from([-1, 1, 2, 5])))
    compression = draw(st.sampled_from([None, None, "none", "gzip:1"]))
    hs.copy(
        f"{folder}/[abc].nc",
        folder / "out.nc",
        sel={"lat": slice(south, north)},
        isel=isel,
        chunks=chunks,
        compression=compression,
        hints={"max_memory": draw(st.sampled_from(["6kB", "1GB"]))},
    )

    along = {name: np.atleast_1d(np.arange(sizes[name])[key]) for name, key in isel.items()}
    along["lat"] = np.flatnonzero((min(south, north) <= latitudes) & (latitudes <= max(south, north)))
    with open_raw(folder / "whole.nc") as source, open_raw(folder / "out.nc") as copy:
        assert list(copy.variables) == list(source.variables)
        assert [each.isunlimited() for each in copy.dimensions.values()] == [True, False, False]
        for name, old in source.variables.items():
            assert plain(copy[name][...]) == plain(old[tuple(along[each] for each in old.dimensions)])
            assert netcdf_attributes(copy[name]) == netcdf_attributes(old)
        if compression is None and file_format == "NETCDF4":
            assert copy["x"].filters() == source["x"].filters()
        for name, length in chunks.items():
            whole = len(along[name])
            expected = whole if length == -1 else length if name == "time" else min(length, whole)
            assert copy["x"].chunking()[DIMENSIONS.index(name)] == expected


def test_the_whole_data_model_stays(tmp_path, out):
    with netCDF4.Dataset(source := tmp_path / "all.nc", "w") as file:
        for name, size in ("z", 2), ("unused", 3), ("t", None), ("none", None), ("letters", 3):
            file.createDimension(name, size)
        file.setncatts({"b": np.int8([1, 2]), "a": "", "list": ["x", "y"], "latin": b"\xb0C"})
        file.setncattr_string("string", "one")
        sky = file.createEnumType("u1", "sky", {"clear": 0, "cloudy": 255})
        pair = file.createCompoundType(np.dtype([("a", "i2"), ("b", "f8", 2)]), "pair")
        add(file, "enum", ("z",), np.uint8([0, 255]), dtype=sky)
        add(file, "pairs", ("z",), np.array([(1, [2, 3]), (4, [5, 6])], pair.dtype), dtype=pair)
        ragged = file.createVariable("ragged", file.createVLType("i4", "row"), ("z",))
        ragged[0], ragged[1] = np.int32([1, 2]), np.int32([3, 4])
        add(file, "names", ("z",), np.array(["é", ""], object), dtype=str, fill_value="?")
        add(file, "chars", ("z", "letters"), np.array([[b"a", b"b", b"c"]] * 2), fill_value=b"-")
        add(file, "big", ("t",), np.array([1, 2, 3], ">f4"), endian="big", fletcher32=True)
        add(file, "short", ("t",), np.uint64([2**64 - 1]))
        add(file, "z", ("t", "z"), np.ones((3, 2)))
        add(file, "letters", ("letters", "z"), np.ones((3, 2)))
        add(file, "square", ("z", "z"), np.eye(2, dtype="u1"), fill_value=False)
        file.createVariable("unwritten", "f4", ("z",))
        file.createVariable("empty", "f4", ("none", "z"), zlib=True)
        inner = file.createGroup("outer/inner")
        inner.createDimension("z", 4)
        add(inner, "deep", ("t", "z"), np.zeros((3, 4), "u1"), dtype=sky)
        add(inner, "one", (), np.array("text", object), dtype=str)
    hs.copy(source, out)
    with open_raw(source) as old, open_raw(out) as new:
        assert_same_netcdf(old, new)
        assert new.ncattrs() == [*old.ncattrs(), "history"]
        assert new["square"].get_fill_value() is None
    with h5py.File(out) as file:
        assert (file.attrs["latin"], file.attrs["string"]) == (b"\xb0C", "one")
    with netCDF4.Dataset(out, "a") as file:
        file["big"][3] = 4
        assert file["short"].shape == (4,)


@pytest.mark.parametrize(
    "options",
    [
        {**hdf5plugin.Zstd(7), "shuffle": True},
        hdf5plugin.Bitshuffle(),
        hdf5plugin.Blosc(),
        {"compression": "szip"},
    ],
)
def test_any_lossless_filters_stay(ocean, out, decoded, options):
    with h5py.File(ocean, "a") as file:
        old = file.create_dataset("extra", data=SST, chunks=(4, 6, 8), **options).id.get_create_plist()
        filters = [old.get_filter(n)[::2] for n in range(old.get_nfilters())]
    hs.copy(ocean, out)
    assert not chunks_decoded(decoded, "/extra")
    with h5py.File(out) as file:
        new = file["extra"].id.get_create_plist()
        assert [new.get_filter(n)[::2] for n in range(new.get_nfilters())] == filters
        np.testing.assert_array_equal(file["extra"], SST)


def test_a_lossy_filter_does_not_round_again(ocean, out):
    with h5py.File(ocean, "a") as file:
        file.create_dataset("extra", data=np.sqrt(SST), chunks=(4, 6, 8), **hdf5plugin.Zfp(rate=6))
    hs.copy(ocean, out, isel={"lon": slice(1, None)})
    with h5py.File(ocean) as old, h5py.File(out) as new:
        np.testing.assert_array_equal(new["extra"], old["extra"][..., 1:])


def test_chunks_that_need_no_change_are_not_decoded(seasons, ocean, out, decoded):
    hs.copy(seasons, out)
    assert not chunks_decoded(decoded)
    with open_raw(ocean) as whole, open_raw(out) as joined:
        assert_same_netcdf(whole, joined)

    hs.copy(ocean, out, isel={"time": slice(2, 9), "lon": slice(4, 8)}, mode="w")
    assert chunks_decoded(decoded) == [(4, 0, 1), (4, 1, 1)]
    np.testing.assert_array_equal(stored(out, "sst"), SST[2:9, :, 4:])
    with netCDF4.Dataset(out, "a") as file:  # what was not selected has not come along
        file["time"][7] = 0
        assert file["sst"][7].mask.all()


def test_chunks_that_were_never_written_stay_so(tmp_path, out):
    with netCDF4.Dataset(source := tmp_path / "sparse.nc", "w") as file:
        file.createDimension("x", 1000)
        file.createVariable("v", "f4", ("x",), chunksizes=(10,))[500:510] = 1
    hs.copy(source, out)
    assert plain(stored(out, "v")) == plain(stored(source, "v"))
    with h5py.File(out) as file:
        assert file["v"].id.get_num_chunks() == 1


def test_files_that_are_packed_differently_keep_their_meaning(tmp_path, out):
    parts = [write_ocean(tmp_path / f"{n}.nc", slice(6 * n, 6 * n + 6), scale=n + 0.5) for n in range(2)]
    hs.copy(parts, out)
    with netCDF4.Dataset(out) as file:
        np.testing.assert_array_equal(file["sst"][:], np.concatenate([SST[:6] * 0.5, SST[6:] * 1.5]))


def test_files_are_stacked_along_a_new_dimension(ocean, tmp_path, out, decoded):
    hs.copy([ocean, write_ocean(tmp_path / "other.nc")], out, variables="sst", concat_dim="member")
    np.testing.assert_array_equal(stored(out, "sst"), [SST, SST])
    assert not chunks_decoded(decoded)


def test_an_index_and_urls_are_copied(seasons, ocean, out, web, decoded):
    hs.save_index(seasons, index := out.with_name("all.hslab"))
    for source in index, [f"{web.url}/{path.name}" for path in seasons]:
        hs.copy(source, out, mode="w")
        with open_raw(ocean) as whole, open_raw(out) as joined:
            assert_same_netcdf(whole, joined, storage=source != index)
        with h5py.File(out) as file:
            assert file.attrs["title"] == b"ocean"  # characters, which every tool reads
    assert not chunks_decoded(decoded)


def test_a_variable_brings_what_it_refers_to(ocean, out):
    hs.copy(ocean, out, variables=["sst"])
    with open_raw(out) as file:
        assert list(file.variables) == ["time", "time_bounds", "lat", "lon", "crs", "depth", "sst"]
        assert file.history.startswith("made\n")
        assert file.history.endswith(f"dask-hslab copy '{ocean}' --variables sst")
    hs.copy(ocean, out, variables="lat", mode="w")
    with open_raw(out) as file:
        assert list(file.variables) == list(file.dimensions) == ["lat"]


def test_groups(ocean, out):
    with netCDF4.Dataset(ocean, "a") as file:
        add(file.createGroup("land"), "soil", ("time", "lat"), SST[..., 0]).group().title = "land"
        add(file.createGroup("air"), "wind", ("lat",), SST[0, :, 0])
    hs.copy(ocean, out, variables="soil", sel={"lat": slice(0, 90)})
    with open_raw(out) as file:
        assert (list(file.groups), list(file.variables)) == (["land"], ["time", "time_bounds", "lat"])
        np.testing.assert_array_equal(file["land/soil"], SST[:, :3, 0])
    hs.copy(ocean, out, group="land", isel={"time": 3}, mode="w")
    with open_raw(out) as file:
        assert (file.title, file.groups, file["time"][0]) == ("land", {}, 45)
        np.testing.assert_array_equal(file["soil"], SST[3:4, :, 0])


def test_groups_are_joined_in_the_order_of_the_times_that_they_inherit(seasons, out):
    for path in seasons:
        with netCDF4.Dataset(path, "a") as file:
            add(file.createGroup("land"), "soil", ("time", "lat"), file["ice"][..., 0])
            add(file.createGroup("fixed"), "height", ("lat",), SST[0, :, 0])
            file.createGroup("log").createDimension("entry", None)
            add(file["log"], "first_day", ("entry",), file["time"][:1])
    hs.copy(seasons, out)
    with open_raw(out) as file:
        np.testing.assert_array_equal(file["land/soil"], -SST[..., 0])
        np.testing.assert_array_equal(file["fixed/height"], SST[0, :, 0])
        assert (file["log/first_day"][:].tolist(), file["land"].dimensions) == ([0, 60, 120], {})
    hs.copy(seasons, out, group="land", sel={"time": "2020-03"}, mode="w")
    np.testing.assert_array_equal(stored(out, "soil"), -SST[4:6, :, 0])


def test_a_group_that_the_first_file_lacks_is_missing_at_its_steps(seasons, out):
    with netCDF4.Dataset(seasons[2], "a") as file:
        add(file.createGroup("land"), "soil", ("time", "lat"), file["ice"][..., 0])
    for variables in None, "soil":
        hs.copy(seasons, out, variables=variables, mode="w")
        with netCDF4.Dataset(out) as file:
            assert file["land/soil"][:, 0].tolist() == [None] * 4 + list(-SST[4:8, 0, 0]) + [None] * 4


def test_variables_that_are_left_out_need_not_fit_together(seasons, out):
    with netCDF4.Dataset(seasons[1], "a") as file:
        file["ice"].units = "m"
        file["sst"].comment = "the first"
    with pytest.raises(ValueError, match="units"):
        hs.copy(seasons, out)
    hs.copy(seasons, out, variables="sst")
    with open_raw(out) as file:
        assert (file["sst"].comment, plain(file["sst"][:])) == ("the first", plain(SST))


def test_a_file_for_each_variable_and_season(seasons, tmp_path, out):
    for name in "ice", "sst":
        for number, path in enumerate(seasons):
            hs.copy(path, tmp_path / f"only-{name}-{number}.nc", variables=name)
    for variables in None, "sst":
        hs.copy(f"{tmp_path}/only-*.nc", out, variables=variables, mode="w")
        with open_raw(out) as file:
            assert ("ice" in file.variables, file["sst"].chunking()) == (not variables, [2, 3, 4])
            np.testing.assert_array_equal(file["sst"], SST)


@pytest.mark.parametrize(
    ("name", "labels", "indices"),
    [
        ("lat", slice(-10.1, 30.1), [1, 2, 3]),
        ("lat", slice("30.1", "-10.1"), [1, 2, 3]),
        ("lat", slice(None, 0), [3, 4, 5]),
        ("lat", [-50.1, 10.1], [5, 2]),
        ("lon", slice(300, 45), [7, 0, 1]),
        ("lon", slice(0, 360, 4), [0, 4]),
        ("time", "2020", range(12)),
        ("time", slice("2020-02", "2020-03"), [3, 4, 5]),  # day 90 is in April, without a leap day
        ("time", slice("2020-03", "2020-02"), [3, 4, 5]),
        ("time", slice(np.datetime64("2020-01-16T00:00:00.000000000"), "2020-01-31"), [1, 2]),
        ("time", slice("2020-01-16 00:00:01", "2020-2-15T00"), [2, 3]),
        ("time", slice("20200116", "2020/01/31"), [1, 2]),
        ("time", slice(30, "45.0"), [2, 3]),
    ],
)
def test_labels(ocean, out, name, labels, indices):
    hs.copy(ocean, out, sel={name: labels})
    np.testing.assert_array_equal(stored(out, "sst"), SST.take(indices, DIMENSIONS.index(name)))


def test_labels_of_a_packed_regional_coordinate(tmp_path, out):
    with netCDF4.Dataset(source := tmp_path / "region.nc", "w") as file:
        file.createDimension("lon", 5)
        packed = {"units": "degrees_east", "scale_factor": np.float32(0.1)}
        add(file, "lon", ("lon",), np.int16([1001, 1003, 1005, 1007, -1]), packed, fill_value=-1)
    for labels, expected in (slice(100.3, 100.5), [1003, 1005]), (slice(None, 100.1), [1001]):
        hs.copy(source, out, sel={"lon": labels}, mode="w")
        assert stored(out, "lon").tolist() == expected


def test_dates_in_other_calendars_and_units_and_names(tmp_path, out):
    hs.copy(
        write_ocean(tmp_path / "360.nc", calendar="360_day"),
        out,
        sel={"time": slice("2020-02-30", "2020-03")},
    )
    assert stored(out, "time").tolist() == [60, 75]
    times = np.datetime64("2020-01-01", "ns") + np.array([0, 86400 * 10**9 - 1, 86400 * 10**9])
    names = {"site": ["Oslo", "Rome", "Bern"], "code": ("site", np.array([b"N", b"IT", b"CH"]))}
    xr.Dataset(coords={"time": times, **names}).to_netcdf(source := tmp_path / "ns.nc", engine="netcdf4")
    for sel in {"site": ["Bern", "Rome"]}, {"code": ["CH", "IT"]}:
        hs.copy(source, out, sel={"time": "2020-01-01", **sel}, mode="w")
        with xr.open_dataset(out, engine="netcdf4") as copy:
            assert (list(copy.time.values), list(copy.site.values)) == (list(times[:2]), ["Bern", "Rome"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["sts"]}, "no variable 'sts'; there is time, time_bounds, .*sst, ice"),
        ({"variables": []}, "the list of variables is empty"),
        ({"sel": {"latitude": 0}}, "no coordinate 'latitude'; there is time, lat, lon"),
        ({"sel": {"ends": 0}}, "'ends' has no labels.*pass isel"),
        ({"sel": {"lat": slice(60, 90)}}, "'/lat' in .*nothing is at 60 to 90; it runs from -50.1 to 50.1"),
        ({"sel": {"lat": [10.1, 11]}}, "nothing is at 11"),
        ({"sel": {"lat": "20N"}}, "'20N' is not a number"),
        ({"sel": {"time": "2021"}}, "it runs from 2020-01-01 00:00:00 to 2020-06-15"),
        ({"sel": {"time": "2020-02-29"}}, "the calendar 'noleap' has no date 2020-02-29"),
        ({"isel": {"lon": slice(8, 9)}}, "'lon' has the length 8.*selects nothing"),
        ({"isel": {"lon": 8}}, "'lon' has the length 8"),
        ({"chunks": {"t": 5}}, "no dimension 't'; there is time, lat, lon, ends"),
        ({"chunks": {"time": 0}}, "positive, or -1"),
        ({"chunks": {"time": -1}, "hints": {"max_memory": 200}}, "one chunk takes 288 B.*allows 200 B"),
        ({"compression": "gzip:10"}, r"gzip\[:1 to 9\], zstd"),
        ({"concat_dim": "member "}, "netCDF refuses the name 'member '"),
        ({"concat_dim": "a/b"}, "netCDF refuses the name 'a/b'"),
        ({"mode": "a"}, 'mode is "w" or "w-"'),
    ],
)
def test_mistakes_are_errors_before_any_work(ocean, out, decoded, options, message):
    with pytest.raises(ValueError, match=message):
        hs.copy(ocean, out, **options)
    assert not chunks_decoded(decoded)
    assert os.listdir(out.parent) == [ocean.name]


def test_a_file_is_replaced_only_if_asked_and_only_by_a_whole_copy(ocean):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    before = ocean.read_bytes()
    with pytest.raises(FileExistsError):
        hs.copy(ocean, ocean)
    with pytest.raises(KeyboardInterrupt):
        hs.copy(ocean, ocean, mode="w", progress=interrupt)
    assert (os.listdir(ocean.parent), ocean.read_bytes()) == ([ocean.name], before)
    hs.copy(ocean, ocean, mode="w", isel={"time": 0})
    np.testing.assert_array_equal(stored(ocean, "sst"), SST[:1])


@pytest.mark.parametrize("scheduler", ["threads", "client"])
def test_rechunking_decodes_each_chunk_once(seasons, out, request, decoded, monkeypatch, scheduler):
    spilled, rechunked = [], pieces.rechunked
    monkeypatch.setattr(pieces, "rechunked", lambda *given: spilled.append(given) or rechunked(*given))
    chosen = request.getfixturevalue("client") if scheduler == "client" else scheduler
    with dask.config.set(scheduler=chosen, num_workers=2):
        hs.copy(seasons, out, chunks={"time": -1, "lat": 1, "lon": 1}, hints={"max_memory": 800})
    np.testing.assert_array_equal(stored(out, "sst"), SST)
    assert spilled
    assert len(chunks_decoded(decoded)) == (24 if scheduler == "threads" else 0)


def test_a_copy_imports_neither_xarray_nor_dask_arrays(seasons, out):
    code = f"""
        import sys
        hs.copy("part*.nc", "{out.name}", sel={{"time": "2020-02"}})
        print(*sorted({{"xarray", "pandas", "dask.array", "distributed"}} & set(sys.modules)))
    """
    assert in_new_process(code, out.parent).split() == []


def test_a_coordinate_of_a_group_goes_before_one_above(tmp_path, out):
    with netCDF4.Dataset(source := tmp_path / "two.nc", "w") as file:
        file.createDimension("row", 3)
        for group, labels in (file, [10, 20, 30]), (file.createGroup("g"), [30, 20, 10]):
            add(group, "lat", ("row",), labels)
            add(group, "v", ("row",), [1, 2, 3], {"coordinates": "lat"})
    hs.copy(source, out, group="g", sel={"lat": 10})
    assert stored(out, "v").tolist() == [3]
    with pytest.raises(ValueError, match="'/g/lat' and '/lat' have these labels at other places"):
        hs.copy(source, out, sel={"lat": 10}, mode="w")
    hs.copy(source, out, sel={"/lat": 10}, mode="w")
    assert stored(out, "g/v").tolist() == [1]


def test_an_outer_dimension_and_a_type_of_another_group_stay(tmp_path, out):
    with netCDF4.Dataset(source := tmp_path / "outer.nc", "w") as file:
        outer, group = file.createDimension("x", 2), file.createGroup("g")
        group.createDimension("x", 3)
        sky = file.createGroup("types").createEnumType("u1", "sky", {"clear": 0, "unknown": 255})
        group.createVariable("v", sky, (outer,))
    hs.copy(source, out, variables="v", isel={"/x": 0})
    with h5py.File(out) as file:
        assert (file["g/v"].dims[0][0].name, file["g/v"].shape) == ("/x", (1,))
        assert h5py.h5i.get_name(file["g/v"].id.get_type()) == b"/types/sky"


def test_the_classic_model_stays(tmp_path, out):
    parts = [write_ocean(tmp_path / f"{n}.nc", slice(6 * n, 6 * n + 6), "NETCDF4_CLASSIC") for n in range(2)]
    for source in parts[0], parts:
        hs.copy(source, out, mode="w")
        with open_raw(out) as file:
            assert file.data_model == "NETCDF4_CLASSIC"


def test_a_new_dimension_is_the_record_dimension_and_bounds_lack_it(ocean, tmp_path, out):
    hs.copy([ocean, write_ocean(tmp_path / "other.nc")], out, concat_dim="member")
    with open_raw(out) as file:
        assert [name for name, dimension in file.dimensions.items() if dimension.isunlimited()] == ["member"]
        assert file["time_bounds"].dimensions == ("time", "ends")
        np.testing.assert_array_equal(file["ice"], [-SST, -SST])


def test_what_a_file_calls_invalid_is_missing_in_a_join(seasons, out):
    for path, lowest in zip(seasons, [-500, -100, -300], strict=True):
        with netCDF4.Dataset(path, "a") as file:
            file["ice"].valid_min = np.int16(lowest)
    hs.copy(seasons, out)
    with netCDF4.Dataset(out) as file:
        lowest = np.repeat([-100, -300, -500], 4)[:, None, None]
        assert file["ice"][:].tolist() == np.ma.masked_where(lowest > -SST, -SST).tolist()


def test_what_was_not_asked_for_does_not_stop_a_join(seasons, out):
    for number, path in enumerate(seasons):
        with netCDF4.Dataset(path, "a") as file:
            add(file, "base_time", (), number, {"units": "seconds since 1970-01-01"})
            file.createDimension("level", number + 1)
            add(file, "level", ("level",), np.arange(number + 1))
    for name in "ice", "lat":
        hs.copy(seasons, out, variables=name, isel={"level": 0}, chunks={"ends": 1}, mode="w")
        assert plain(stored(out, name)) == plain(-SST if name == "ice" else stored(seasons[0], "lat"))


def test_errors_of_a_join_advise_only_what_copy_takes(seasons, tmp_path, out):
    overlapping = write_ocean(tmp_path / "overlapping.nc", slice(3, 5))
    with pytest.raises(ValueError, match=r"overlapping\.nc") as caught:
        hs.copy([*seasons, overlapping], out)
    assert not re.search("combine|compat|join=|preprocess|drop_variables", str(caught.value))


@pytest.mark.parametrize("order", ["netCDF's", "h5py's"])
@pytest.mark.parametrize("size", [100, 50_000])
def test_a_chunk_with_a_wrong_checksum_fails_the_copy(tmp_path, out, order, size):
    source, values = tmp_path / "summed.h5", np.arange(float(size))
    if order == "netCDF's":
        with netCDF4.Dataset(source, "w") as file:
            file.createDimension("x", size)
            add(file, "v", ("x",), values, fletcher32=True, chunksizes=(size // 4,))
    else:
        with h5py.File(source, "w") as file:
            file.create_dataset("v", data=values, fletcher32=True, shuffle=True, chunks=(size // 4,))
    with h5py.File(source) as file:
        start = file["v"].id.get_chunk_info(2).byte_offset
    with open(source, "r+b") as stream:
        stream.seek(start + 50)
        stream.write(b"damage")
    with pytest.raises(hs.CorruptChunkError, match="Fletcher-32"):
        hs.copy(source, out)
    assert not out.exists()


def test_a_glob_does_not_take_the_output(seasons, tmp_path, out):
    for _ in range(2):
        hs.copy(f"{tmp_path}/*.nc", out, mode="w")
        np.testing.assert_array_equal(stored(out, "sst"), SST)
    before = seasons[0].read_bytes()
    with pytest.raises(ValueError, match="a pattern for the inputs matches it"):
        hs.copy(f"{tmp_path}/part*.nc", seasons[0], mode="w")
    assert seasons[0].read_bytes() == before
    hs.copy([seasons[0], f"{tmp_path}/part[12].nc"], seasons[0], mode="w")
    np.testing.assert_array_equal(stored(seasons[0], "sst"), SST)


def test_a_source_that_changes_meanwhile_is_not_replaced_by_its_copy(ocean):
    def add_a_title(done, total):
        if done == total:
            with netCDF4.Dataset(ocean, "a") as file:
                file.title = "newer"

    with pytest.raises(hs.FileChangedError):
        hs.copy(ocean, ocean, mode="w", progress=add_a_title)
    with open_raw(ocean) as file:
        assert file.title == "newer"


@pytest.mark.parametrize("name", ["out.zarr", "OUT.ZARR/"])
def test_zarr_is_refused_with_the_line_that_makes_it(ocean, name):
    with pytest.raises(ValueError, match=r"open_mfdataset\(paths\)\.to_zarr"):
        hs.copy(ocean, f"{ocean.parent}/{name}")
    assert os.listdir(ocean.parent) == [ocean.name]
