"""Datasets of records and groups of columns, against h5py, PyTables, netCDF4 and xarray."""

import datetime
import pickle

import duckdb
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tables
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dask_hslab as hs

from .checks import SMALL_BLOCKS, arrow_table, assert_frame

ROWS = 100
KIND = h5py.enum_dtype({"muon": 13, "electron": 11}, "i2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


def save(path, columns, attrs=None, **options):
    """Save the columns as the group `g`."""
    with h5py.File(path, "w") as file:
        group = file.create_group("g", track_order=True)
        for name, values in columns.items():
            group.create_dataset(name, data=values, **options).attrs.update((attrs or {}).get(name, {}))
    return path


def numbers(rows=ROWS):
    return np.rec.fromarrays([np.arange(rows), np.arange(rows) / 2, np.arange(rows) % 3 == 0], names="n,e,ok")


FIELD_TYPES = st.sampled_from(["i1", ">i2", "<u4", ">u8", "f2", ">f4", "f8", "?", ">c8", "c16"])


@settings(max_examples=30)
@given(
    st.data(),
    st.lists(FIELD_TYPES, min_size=1, max_size=4),
    st.lists(st.integers(0, 40), min_size=1, max_size=3),
)
def test_any_numbers_in_any_files_equal_h5py(tmp_path_factory, data, types, lengths):
    dtype = np.dtype(
        [(f"c{number}", code) for number, code in enumerate(types)], align=data.draw(st.booleans())
    )
    folder, parts = tmp_path_factory.mktemp("tables"), []
    for number, length in enumerate(lengths):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            records = data.draw(arrays.arrays(dtype, length))
            chunks = (data.draw(st.integers(1, 9)),)
            file.create_dataset("t", data=records, chunks=chunks, maxshape=(None,), compression="gzip")
            parts.append(file["t"][...])
    names = data.draw(st.lists(st.sampled_from(dtype.names), min_size=1, unique=True))
    whole = np.concatenate(parts)
    expected = pd.DataFrame({name: whole[name].astype(whole[name].dtype.newbyteorder("=")) for name in names})
    before = hs.counters()
    lazy = hs.from_table(folder / "*.h5", "t", columns=names, hints=SMALL_BLOCKS)
    pd.testing.assert_frame_equal(lazy.compute(), expected, check_exact=True)
    assert (hs.counters() - before).fallbacks == 0


def test_the_index_counts_the_rows_of_all_files(write):
    paths = [write(numbers(rows), f"{rows}.h5", chunks=(10,), maxshape=(None,)) for rows in (35, 0, 1, 20)]
    lazy = hs.from_table(paths, "x", hints=SMALL_BLOCKS)
    assert lazy.known_divisions
    assert lazy.npartitions > 3
    assert_frame(lazy, pd.DataFrame(np.concatenate([numbers(35), numbers(1), numbers(20)])))
    assert lazy.loc[34:37, "n"].compute().tolist() == [34, 0, 0, 1]


def test_names_are_joined_as_files_are(path):
    with h5py.File(path, "w") as file:
        for number in 10, 2:
            file[f"run{number}/events/n"] = [number]
    assert arrow_table(path, "run*/events")["n"].to_pylist() == [2, 10]
    with h5py.File(path) as file:
        assert arrow_table(file, ["run10/events", "run2/events"])["n"].to_pylist() == [10, 2]
        assert arrow_table(file["run2/events"])["n"].to_pylist() == [2]


@pytest.mark.parametrize(
    "job",
    [
        lambda frame: frame["a"].sum(),
        lambda frame: frame[frame["a"] > 5][["a"]],
        lambda frame: frame.assign(twice=frame["a"] * 2)["twice"].max(),
        lambda frame: frame.groupby("a")["a"].count(),
    ],
)
def test_only_the_columns_that_dask_picks_are_read(path, decoded, job):
    save(path, {"a": np.arange(ROWS), "b": np.ones(ROWS), "s": np.full(ROWS, b"x")}, chunks=(10,))
    job(hs.from_table(path, "g")).compute()
    assert {name for _, name, _ in decoded} == {"/g/a"}


def test_each_chunk_of_records_is_decoded_once(write, only_direct):
    path = write(numbers(), chunks=(10,), compression="gzip")
    before = hs.counters()
    hs.from_table(path, "x", hints=SMALL_BLOCKS)[["e", "n"]].compute()
    assert (hs.counters() - before).chunks_decoded == 10


def test_a_stream_reads_a_batch_when_it_is_asked_for(write, decoded):
    reader = hs.open_table(write(numbers(), chunks=(10,), compression="gzip"), "x", hints=SMALL_BLOCKS)
    assert isinstance(reader, pa.RecordBatchReader)
    assert decoded == []
    assert len(reader.read_next_batch()) == 10 * len(decoded) < ROWS


def test_polars_duckdb_and_pandas_read_the_stream(write):
    path = write(numbers(), chunks=(10,))
    assert pl.DataFrame(hs.open_table(path, "x", hints=SMALL_BLOCKS))["e"].to_list() == list(numbers().e)
    query = duckdb.from_arrow(hs.open_table(path, "x", hints=SMALL_BLOCKS)).filter("ok").sum("n")
    assert query.fetchall() == [(sum(range(0, ROWS, 3)),)]
    pd.testing.assert_frame_equal(hs.open_table(path, "x").read_pandas(), pd.DataFrame(numbers()))


def test_every_kind_of_field(write):
    dtype = [
        ("fixed", "S4"),
        ("text", h5py.string_dtype()),
        ("kind", KIND),
        ("matrix", ">f4", (2, 2)),
        ("hits", h5py.vlen_dtype("i2")),
        ("point", [("x", ">i4"), ("label", "S2")]),
        ("z", "c8"),
        ("raw", "V2"),
        ("when", h5py.opaque_dtype(np.dtype("M8[D]"))),
    ]
    records = np.array(
        [
            ("é".encode(), "ü", 13, [[1, 2], [3, 4]], np.int16([1, 2]), (1, b"p"), 1j, b"ab", "2020-01-02"),
            (b"a\0b", "", 11, [[5, 6], [7, 8]], np.int16([]), (2, b""), 2, b"\0\0", "NaT"),
        ],
        dtype,
    )
    expected = {
        "fixed": ["é", "a\0b"],
        "text": ["ü", ""],
        "kind": ["muon", "electron"],
        "matrix": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        "hits": [[1, 2], []],
        "point": [{"x": 1, "label": "p"}, {"x": 2, "label": ""}],
        "z": [{"real": 0, "imag": 1}, {"real": 2, "imag": 0}],
        "raw": [b"ab", b"\0\0"],
        "when": [datetime.datetime(2020, 1, 2), None],
    }
    path = write(records)
    assert arrow_table(path, "x").to_pydict() == expected
    frame = hs.from_table(path, "x").compute()
    assert frame["kind"].cat.categories.tolist() == ["electron", "muon"]
    assert frame["z"].tolist() == [1j, 2]
    for name in "fixed", "text", "kind", "matrix", "hits", "point", "raw":
        assert frame[name].tolist() == expected[name]


def test_missing_values_are_nulls_and_packed_ones_are_unpacked(path):
    columns = {
        "n": np.array([2**60 + 1, -1], ">i8"),
        "e": [np.nan, -999.0],
        "packed": np.int16([3, -1]),
        "s": [b"NA", b""],
        "kind": np.array([0, 13], KIND),
        "pair": np.int8([[1, 99], [2, 3]]),
    }
    attrs = {
        "n": {"_FillValue": -1},
        "e": {"missing_value": -999.0},
        "packed": {"_FillValue": np.int16(-1), "scale_factor": 0.5},
        "s": {"_FillValue": "NA"},
        "kind": {"_FillValue": np.int16(0)},
        "pair": {"valid_max": 10},
    }
    table = arrow_table(save(path, columns, attrs), "g").to_pydict()
    assert np.isnan(table["e"][0])
    assert table.pop("e")[1] is None
    assert table == {
        "n": [2**60 + 1, None],
        "packed": [1.5, None],
        "s": [None, ""],
        "kind": [None, "muon"],
        "pair": [[1, None], [2, 3]],
    }
    expected = pd.DataFrame({"n": pd.array([2**60 + 1, None], "Int64"), "packed": [1.5, np.nan]})
    assert_frame(hs.from_table(path, "g", columns=["n", "packed"]), expected)


def test_the_fill_value_of_records_holds_for_each_field(write):
    records = np.array([(1, -9.0), (-1, 2.0)], [("n", "i4"), ("e", "f4")])
    path = write(records, attrs={"_FillValue": np.array((-1, -9.0), records.dtype)})
    assert arrow_table(path, "x").to_pydict() == {"n": [1, None], "e": [None, 2.0]}


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_files_with_their_own_units_of_time_equal_xarray(tmp_path, file_format):
    for number, (units, code) in enumerate(
        [("days since 2000-01-01", "f8"), ("hours since 1990-06-01", "i4")]
    ):
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "w", format=file_format) as file:
            file.createDimension("obs", None)
            file.createDimension("letters", 3)
            file.createVariable("crs", "i4")
            time = file.createVariable("time", code, "obs", fill_value=-1)
            time.units = units
            time[:] = np.ma.masked_less([1.25 if code == "f8" else 7, -1, 3], 0)
            file.createVariable("station", "S1", ("obs", "letters"))[:] = (
                np.array(["ab", "cde", ""], "S3").view("S1").reshape(3, 3)
            )
            file.createVariable("short", "f4", "obs")[:2] = [1, 2]
    frame = hs.from_table(tmp_path / "*.nc", "/").compute()
    times = [xr.load_dataset(path, engine="netcdf4")["time"].values for path in sorted(tmp_path.glob("*.nc"))]
    assert list(frame) == ["time", "station", "short"]
    np.testing.assert_array_equal(frame["time"], np.concatenate(times))
    assert frame["station"].tolist() == ["ab", "cde", ""] * 2
    np.testing.assert_array_equal(frame["short"], [1, 2, np.nan] * 2)


@pytest.mark.parametrize(
    ("values", "attributes", "cause"),
    [
        ([1], {"units": "days since 2000-01-01", "calendar": "360_day"}, "360_day"),
        ([1], {"units": "days since 1500-01-01"}, "Julian"),
        ([1e30], {"units": "days since 2000-01-01"}, "does not fit"),
        ([2**62], {"units": "days since 2000-01-01"}, "does not fit"),
        ([b"\xb0C"], {}, "not valid utf-8"),
        (np.array([b"\xb0C"]), {}, "not valid utf-8"),
        (np.array([12], KIND), {}, "the code 12"),
        (np.array([h5py.Reference()], h5py.ref_dtype), {}, "references"),
    ],
)
def test_what_arrow_cannot_hold_is_refused_and_can_be_left_out(path, values, attributes, cause):
    save(path, {"bad": values, "good": [1]}, {"bad": attributes})
    with pytest.raises(ValueError, match=f"bad.*run.h5.*{cause}"):
        hs.from_table(path, "g").compute()
    assert arrow_table(path, "g", columns=["good"]).to_pydict() == {"good": [1]}


def test_text_in_a_stated_encoding(path):
    save(path, {"s": np.array([b"\xb0C"])}, {"s": {"_Encoding": "latin-1"}})
    assert arrow_table(path, "g")["s"].to_pylist() == ["°C"]


@pytest.mark.parametrize("byteorder", ["little", "big"])
def test_a_table_of_pytables(path, byteorder):
    description = {
        "ok": tables.BoolCol(pos=0),
        "name": tables.StringCol(4, pos=1),
        "second": tables.Time32Col(pos=2),
        "instant": tables.Time64Col(pos=3),
        "inner": {"flags": tables.BoolCol(shape=2)},
    }
    with tables.open_file(path, "w") as file:
        table = file.create_table("/", "t", description, byteorder=byteorder)
        table.append([(True, b"ab", 86400, 1.25, ([True, False],)), (False, b"", -5, -2.5, ([False, True],))])
    with tables.open_file(path) as file:
        expected = file.root.t.read()
    frame = hs.from_table(path, "t").compute()
    assert frame["ok"].dtype == bool
    assert frame["ok"].tolist() == expected["ok"].tolist()
    assert frame["name"].tolist() == ["ab", ""]
    assert frame["inner"].tolist() == [{"flags": flags} for flags in expected["inner"]["flags"].tolist()]
    for name in "second", "instant":
        assert [time.timestamp() for time in frame[name]] == expected[name].tolist()


def test_enums_that_number_their_members_differently_are_joined_by_name(tmp_path):
    save(tmp_path / "1.h5", {"kind": np.array([13, 11], KIND)})
    save(tmp_path / "2.h5", {"kind": np.array([0, 1], h5py.enum_dtype({"muon": 0, "tau": 1}))})
    kinds = pd.Categorical(["muon", "electron", "muon", "tau"])
    assert_frame(hs.from_table(tmp_path / "*.h5", "g"), pd.DataFrame({"kind": kinds}))


@pytest.mark.parametrize(
    ("second", "attrs", "cause"),
    [
        ({"a": [1]}, {}, "lacks 'b'"),
        ({"a": [1], "b": [2], "c": [3]}, {}, "lacks 'c'"),
        ({"a": [1], "b": [2.5]}, {}, "type is double.*int64"),
        ({"a": [1], "b": [2]}, {"b": {"units": "K"}}, "attribute units"),
    ],
)
def test_files_whose_columns_differ_are_refused(tmp_path, second, attrs, cause):
    paths = [save(tmp_path / "1.h5", {"b": [2], "a": [0]}), save(tmp_path / "2.h5", second, attrs)]
    with pytest.raises(ValueError, match=f"columns differ.*{cause}"):
        hs.from_table(paths, "g")
    assert arrow_table(paths, "g", columns=["a"]).to_pydict() == {"a": [0, 1]}


def test_what_is_no_table_is_refused(path):
    save(path, {"a": [1, 2], "b": [1, 2, 3]})
    with pytest.raises(ValueError, match=r"run\.h5.*unequal length: 'a' has 2 rows, and 'b' has 3"):
        hs.open_table(path, "g")
    with pytest.raises(ValueError, match="not records"):
        hs.open_table(path, "g/a")
    with pytest.raises(ValueError, match="no dataset with rows"):
        hs.open_table(path, "/")
    with pytest.raises(KeyError, match="no column 'aa'; did you mean 'a'"):
        hs.open_table(path, "g", columns=["aa"])
    with pytest.raises(ValueError, match="twice"):
        hs.open_table(path, "g", columns=["a", "a"])


def test_the_name_follows_the_file_and_a_change_is_noticed(write):
    path = write(numbers())
    lazy = hs.from_table(path, "x")
    assert hs.from_table(path, "x")._name == lazy._name != hs.from_table(path, "x", columns=["n"])._name
    assert_frame(pickle.loads(pickle.dumps(lazy)), pd.DataFrame(numbers()))
    write(numbers(5))
    assert hs.from_table(path, "x")._name != lazy._name
    with pytest.raises(hs.FileChangedError):
        lazy.compute()


def test_a_computed_frame_can_be_changed(path):
    save(path, {"n": [1], "t": [1]}, {"t": {"units": "seconds since 1970-01-01"}})
    frame = hs.from_table(path, "g").compute()
    frame.loc[0, "n"], frame.loc[0, "t"] = 5, pd.Timestamp("2000")
    assert frame.iloc[0].tolist() == [5, pd.Timestamp("2000")]


def test_a_remote_table_on_a_cluster(write, web, client):
    write(numbers(), chunks=(10,), compression="gzip")
    lazy = hs.from_table(f"{web.publish()}/data.h5", "x", hints=SMALL_BLOCKS)
    pd.testing.assert_frame_equal(lazy.compute(), pd.DataFrame(numbers()))
