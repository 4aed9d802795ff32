"""What is saved reads back in netCDF4 as it was given, or the save is an error and changes nothing."""

import warnings

import cftime
import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import event, given, settings
from hypothesis import strategies as st

import dask_hslab as hs

START = np.datetime64("2001-02-03T06:00", "us")
# Near the ends of the types, their fill values and the valid range.
EDGES = [0, 1, -1, 0.25, 127, 128, 255, -99, -327.67, -32767, 65535, 40.5, -30.5, 1e39, 9.969209968386869e36]
STEPS = [86400_000_000, 3600_000_000, 90_000_000, 1_000_000, 1_001_000, 7]  # in microseconds

encodings = st.fixed_dictionaries(
    {},
    optional={
        "dtype": st.sampled_from(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]),
        "scale_factor": st.sampled_from([0.01, np.float32(0.5), -0.25]),
        "add_offset": st.sampled_from([10.0, -3]),
        "_FillValue": st.sampled_from([127, -99, None]),
        "missing_value": st.sampled_from([126, -98]),
        "zlib": st.booleans(),
    },
)
attributes = st.fixed_dictionaries(
    {},
    optional={
        "valid_range": st.just(np.array([-30.0, 40.0])),
        "least_significant_digit": st.just(0),
        "_QuantizeBitRoundNumberOfSignificantBits": st.just(np.int32(1)),
        "units": st.sampled_from(["K", "\udcb0C"]),
    },
)
time_encodings = st.fixed_dictionaries(
    {},
    optional={
        "units": st.sampled_from(
            ["days since 1900-01-01", "sec since 2001-2-3 6:00:00 0:00", "hr since 1-1-1"]
        ),
        "dtype": st.sampled_from(["i4", "i8", "f4", "f8"]),
        "calendar": st.just("standard"),
    },
)


@st.composite
def rows(draw):
    """Mostly values that every encoding holds, so that sequences get far."""
    items = [float(draw(st.integers(2, 20))) for _ in range(2 * draw(st.integers(1, 3)))]
    if draw(st.integers(0, 2)) == 0:
        items[-1] = draw(st.sampled_from([*EDGES, np.nan, np.nan, np.inf]))
    values = np.reshape(items, (-1, 2))
    with np.errstate(all="ignore"):
        cast = values.astype(draw(st.sampled_from(["f8", "f4", ">f8", "i8", "i2", "u2"])))
    return cast if np.isfinite(values).all() or cast.dtype.kind == "f" else values


def dataset_of(values, times, step, attrs, link):
    labels = np.array([f"n°{'x' * (int(n) % 4)}" for n in times.astype("i8")], object)
    variables = {"v": (("time", "x"), values, attrs), "label": ("time", labels)}
    variables["edges"] = ("time", "side"), np.stack([times, times + np.timedelta64(step, "us")], 1)
    return xr.Dataset(variables, {"time": ("time", times, {link: "edges"})})


def assert_netcdf4_reads(path, parts, float_times):
    with netCDF4.Dataset(path) as file:
        stored, given = file["v"], np.concatenate([part.v.values.astype("f8") for part in parts])
        read = np.ma.filled(stored[:].astype("f8"), np.nan)
        step = abs(getattr(stored, "scale_factor", 1)) * (stored.dtype.kind != "f")
        packed = {"scale_factor", "add_offset"} & set(stored.ncattrs())
        np.testing.assert_allclose(read, given, rtol=1e-6, atol=(step / 2 + 1e-5) * bool(packed))
        assert list(file["label"][:]) == [label for part in parts for label in part.label.values]
        units, calendar = file["time"].units, file["time"].calendar
        assert getattr(file["edges"], "units", units) == units
        for name in "time", "edges":
            dates = cftime.num2date(file[name][:], units, calendar)
            read = np.array([date.isoformat() for date in dates.flat], "M8[us]")
            error = np.abs(read - np.concatenate([part[name].values.ravel() for part in parts])).max()
            assert error <= np.timedelta64(1010 if float_times and file[name].dtype.kind == "f" else 1, "us")


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore:.*the times are finer than", "ignore:variable .* dask array with dtype=object"
)
@pytest.mark.filterwarnings("ignore:Ambiguous reference date", "ignore:.*multiple fill values")
@pytest.mark.filterwarnings("ignore:String dimension naming mismatch")
@settings(max_examples=settings().max_examples // 2)
@given(st.data(), encodings, attributes, time_encodings, st.sampled_from(["bounds", "climatology"]))
def test_sequences_of_saves_and_appends(tmp_path_factory, data, encoding, attrs, time_encoding, link):
    path, parts = tmp_path_factory.mktemp("saves") / "a.nc", []
    form = data.draw(
        st.sampled_from(["NETCDF4", "NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_64BIT"]), label="format"
    )
    options = {"format": form, "encoding": {"v": encoding, "time": time_encoding, "label": {"dtype": "S8"}}}
    if form == "NETCDF4" and data.draw(st.booleans(), label="strings of any length"):
        del options["encoding"]["label"]
    actions = st.sampled_from(["append", "resave", "append", "overwrite", "again"])
    for action in ["append", *data.draw(st.lists(actions, max_size=3), label="actions")]:
        values, step = data.draw(rows(), label="values"), data.draw(st.sampled_from(STEPS), label="step")
        first = parts[-1].time.values[-1] + np.timedelta64(step, "us") if parts else START
        part = dataset_of(
            values, first + np.arange(len(values)) * np.timedelta64(step, "us"), step, attrs, link
        )
        part = part.chunk(time=2) if data.draw(st.booleans(), label="lazy") else part
        before = path.read_bytes() if parts else None
        if action == "again" and parts:
            with pytest.raises(ValueError, match="does not follow"):
                hs.to_netcdf(parts[-1], path, append_dim="time")
        elif action == "resave" and parts:
            with xr.open_dataset(path, engine="hslab", chunks={}, decode_times=False) as source:
                hs.to_netcdf(source, path, format=form)
        else:
            try:
                if action == "overwrite" and parts:
                    whole = np.resize(values, (sum(each.sizes["time"] for each in parts), 2))
                    hs.to_netcdf(xr.Dataset({"v": (("time", "x"), whole, attrs)}), path, mode="a")
                    cuts = np.cumsum([each.sizes["time"] for each in parts])[:-1]
                    parts = [
                        a.assign(v=a.v.copy(data=b))
                        for a, b in zip(parts, np.split(whole, cuts), strict=True)
                    ]
                else:
                    hs.to_netcdf(part, path, append_dim="time", **options)
                    parts.append(part)
            except ValueError as error:
                assert any(f"'/{name}' in {str(path)!r}" in str(error) for name in part.variables), error
                assert (path.read_bytes() if path.exists() else None) == before
                is_plain = not encoding and not time_encoding and "valid_range" not in attrs
                assert not (is_plain and not parts and form == "NETCDF4" and values.dtype.kind == "f"), error
                event("refused")
                continue
        event(action)
        assert_netcdf4_reads(path, parts, bool(time_encoding))


def file_with(path, values, form="NETCDF4", **attrs):
    """Write `/v` as it is given, along the unlimited dimension `n`."""
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("n", None)
        variable = file.createVariable("v", values.dtype, ("n",), fill_value=attrs.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable[:] = values
        variable.setncatts(attrs)
    return path


def read(path, name="v"):
    with netCDF4.Dataset(path) as file:
        return file[name][:].tolist()


def vector(values, **attrs):
    return xr.Dataset({"v": ("n", values, attrs)})


ODD_FILES = [
    (np.float32([1, -999, 1e36]), {"_FillValue": np.float32(1e36), "missing_value": np.float32(-999)}),
    (np.float32([1, -999, -998]), {"missing_value": np.float32([-999, -998])}),
    (np.float32([1, 2, 3]), {"missing_value": "none", "units": b"\xb0C", "valid_max": np.float32(2)}),
    (np.int16([1, -32767, 9]), {"missing_value": 1e36}),
    (np.int16([1, -32767, 9]), {"scale_factor": 0.5, "valid_range": np.int16([0, 5])}),
    (np.int8([1, -1, -2]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}),
    (np.float64([0.5, 1, 2]), {"_QuantizeBitRoundNumberOfSignificantBits": np.int32(3)}),
]


@pytest.mark.filterwarnings("ignore:.*multiple fill values", "ignore:WARNING. missing_value not used")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize(("values", "attrs"), ODD_FILES)
@pytest.mark.parametrize("how", [{"engine": "hslab"}, {"engine": "hslab", "decode_cf": False}, "many"])
def test_what_opens_can_be_saved_twice(tmp_path, values, attrs, how):
    expected = read(path := file_with(tmp_path / "a.nc", values, **attrs))
    for _ in range(2):
        hs.to_netcdf(hs.open_mfdataset([path]) if how == "many" else xr.open_dataset(path, **how), path)
        assert read(path) == expected
    if "decode_cf" in how:
        assert hs.open_array(path, "v").read().tobytes() == values.tobytes()
    if "units" in attrs:
        assert b"\xb0C" in path.read_bytes()


@pytest.mark.parametrize("engine", ["hslab", "netcdf4"])
@pytest.mark.parametrize("encoding", [{}, {"dtype": "i4", "scale_factor": 0.25, "_FillValue": -1}])
def test_a_packed_range_does_not_outlive_its_packing(tmp_path, engine, encoding):
    path = file_with(tmp_path / "a.nc", np.int16([1, 5]), scale_factor=10.0, valid_range=np.int16([0, 5]))
    hs.to_netcdf(xr.load_dataset(path, engine=engine), path, encoding={"v": encoding})
    assert read(path) == [10, 50]


def test_a_valid_range_is_packed_with_the_values_and_they_are_checked(tmp_path):
    encoding = {"v": {"dtype": "i2", "scale_factor": -0.5, "_FillValue": 999}}
    hs.to_netcdf(
        vector([1.0, 30], valid_min=0.0), path := tmp_path / "a.nc", encoding=encoding, append_dim="n"
    )
    for options in {"append_dim": "n"}, {"encoding": encoding}, {}:
        with pytest.raises(ValueError, match=r"'/v'.*-1.* is outside the valid range"):
            hs.to_netcdf(vector([-1.0], valid_min=0.0), path, **options)
    assert read(path) == [1, 30]


def test_the_default_fill_value_is_never_made_or_appended(tmp_path):
    path = file_with(tmp_path / "a.nc", np.int16([1]))
    packed = {"v": {"dtype": "i2", "scale_factor": 0.01}}
    for values, options in ([-327.67], {"encoding": packed}), (np.int16([-32767]), {"append_dim": "n"}):
        with pytest.raises(ValueError, match="netCDF's default"):
            hs.to_netcdf(vector(values), path, **options)
    with pytest.raises(ValueError, match="netCDF's default"):
        hs.to_hdf(path, "v", np.int16([-32767]), append_axis=0)
    hs.to_netcdf(vector(np.uint8([0, 255])), path)
    assert read(path) == [0, 255]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (vector([True]), vector([2]), "2 does not fit bool"),
        (vector([1], flag_meanings="a b"), vector([1], flag_meanings="b a"), "flag_meanings: it is 'b a'"),
        (vector(["a"]), vector(["a\0b"]), "would be cut"),
        (vector([b"a"]), vector([b"ab"]), "longer than 1 bytes"),
    ],
)
def test_appended_values_must_suit_the_variable(tmp_path, old, new, message):
    hs.to_netcdf(old, path := tmp_path / "a.nc", append_dim="n")
    with pytest.raises(ValueError, match=f"'/v'.*{message}"):
        hs.to_netcdf(new, path, append_dim="n")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_only_an_encoding_rounds(tmp_path, form):
    asked = {"v": {"least_significant_digit": 0, "_FillValue": -999.9}}
    path = tmp_path / "a.nc"
    for encoding in asked, asked, None:
        hs.to_netcdf(vector([1.25, np.nan]), path, encoding=encoding, append_dim="n", format=form)
    hs.to_netcdf(xr.load_dataset(path, engine="netcdf4"), path)
    assert read(path) == [1, None, 1, None, 1.25, None]


def test_quantizing_spares_every_mark_of_a_missing_value(tmp_path):
    encoding = {"v": {"significant_digits": 1, "missing_value": -999.9}}
    hs.to_netcdf(vector([1.2345, np.nan]), path := tmp_path / "a.nc", encoding=encoding)
    assert read(path) == [pytest.approx(1.2, abs=0.03), None]


@pytest.mark.parametrize("characters", [False, True])
def test_strings_outgrow_the_encoding_that_they_were_read_with(tmp_path, characters):
    path = tmp_path / "a.nc"
    vector(["ab"]).to_netcdf(path, encoding={"v": {"dtype": "S1"} if characters else {}})
    longer = xr.concat([xr.load_dataset(path, engine="hslab"), vector(["northeast"])], "n")
    with warnings.catch_warnings(action="ignore"):  # that the dimension of the characters gets another name
        hs.to_netcdf(longer, path)
    assert xr.load_dataset(path).v.values.tolist() == ["ab", "northeast"]


def test_records_sequences_and_other_things_that_xarray_does_not_save(tmp_path):
    records = np.array([(1, b"ab", (0.5,))] * 2, [("n", ">i2"), ("word", "S3"), ("inner", [("x", "f8")])])
    sequences = np.array([np.int32([1, 2]), np.int32([3])], object)
    dataset = xr.Dataset(
        {"r": ("n", records), "s": ("n", sequences), "v": ("n", np.float16([1, 2]), {"ok": True})}
    )
    hs.to_netcdf(dataset, path := tmp_path / "a.nc", encoding={"v": {"compression": "blosc_lz4"}})
    hs.to_netcdf(xr.open_dataset(path, engine="hslab", chunks={}), path)
    with netCDF4.Dataset(path) as file:
        assert file["r"][:].tolist() == records.tolist()
        assert ([each.tolist() for each in file["s"][:]], file["v"].ok) == ([[1, 2], [3]], 1)
    assert hs.open_array(path, "v").read().tolist() == [1, 2]


def test_numbers_in_an_array_of_objects_are_checked_too(tmp_path):
    hs.to_netcdf(vector(np.array([2**60 + 1], object)), path := tmp_path / "a.nc")
    with pytest.raises(ValueError, match="would be stored as the fill value"):
        hs.to_netcdf(vector(np.array([-9.0, None])), path, encoding={"v": {"_FillValue": -9}})
    assert read(path) == [2**60 + 1]


def test_rows_without_elements_are_counted(tmp_path):
    for count in 3, 4:
        hs.to_netcdf(xr.DataArray(np.zeros((count, 0))), path := tmp_path / "a.nc", append_dim="dim_0")
    assert xr.load_dataarray(path).shape == (7, 0)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({"format": "netcdf4_classic"}, "NETCDF4_CLASSIC"),
        ({"format": "NETCDF3_64BIT_DATA", "engine": "netcdf4"}, "NETCDF3_64BIT_DATA"),
        ({"engine": "scipy"}, "NETCDF3_64BIT_OFFSET"),
        (
            {"engine": "h5netcdf", "encoding": {"v": {"compression": "gzip", "compression_opts": 2}}},
            "NETCDF4",
        ),
    ],
)
def test_every_format_is_written_whole_or_not_at_all(tmp_path, options, model):
    unit = 1 if model == "NETCDF4_CLASSIC" else 1j  # netCDF4 has no complex numbers there
    dataset = vector(np.arange(6)).assign(z=("n", np.arange(6) * unit)).chunk(4)
    later = hs.to_netcdf(dataset, path := tmp_path / "a.nc", compute=False, **options)
    assert not path.exists()
    later.compute()
    before = path.read_bytes()
    failing = dataset.v.data.map_blocks(lambda block: 1 / 0, meta=dataset.v.data)
    for mode in "w", "a":
        with pytest.raises(ZeroDivisionError):
            hs.to_netcdf(vector(failing), path, mode=mode, **options)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    with netCDF4.Dataset(path, auto_complex=True) as file:
        assert (file.data_model, file["v"][:].tolist(), file["z"][5]) == (model, list(range(6)), 5 * unit)


def test_netcdf3_on_a_cluster(tmp_path, client):
    for compute in True, False:
        dataset = vector(np.arange(6.0)).chunk(2)
        options = {"format": "NETCDF3_CLASSIC", "append_dim": "n", "compute": compute}
        dask.compute(hs.to_netcdf(dataset, path := tmp_path / "a.nc", **options))
    assert read(path) == list(range(6)) * 2
