"""What is saved reads back in netCDF4 as it was given, or the save is an error and changes nothing."""

import cftime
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
    items = draw(
        st.lists(st.integers(2, 20).map(float), min_size=2, max_size=6).filter(lambda x: len(x) % 2 == 0)
    )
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


@pytest.mark.filterwarnings(
    "ignore:.*the times are finer than", "ignore:variable .* dask array with dtype=object"
)
@pytest.mark.filterwarnings("ignore:Ambiguous reference date", "ignore:.*multiple fill values")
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
    actions = st.sampled_from(["append", "append", "append", "again", "overwrite", "resave"])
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
