"""`to_hdf` of a DataFrame, which `from_table` gives back."""

import datetime

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from .checks import arrow_table, assert_frame

TIMES = pd.DatetimeIndex(["2020-03-28 01:00:00.000000001", None, "1700-01-01"])
FRAME = pd.DataFrame(
    {
        "t": TIMES,
        "seconds": np.array(["1000-01-01", "NaT", "3000-01-01"], "M8[s]"),
        "local": TIMES.as_unit("ms").tz_localize("UTC").tz_convert("Europe/Paris"),
        "offset": TIMES.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
        "wait": pd.to_timedelta([1, None, -3], "s"),
        "s": ["", None, "N/A"],
        "text": pd.array(["é", "nan", None], "string"),
        "n": pd.array([2**60 + 1, None, 0], "Int64"),
        "byte": pd.array([255, None, 0], "UInt8"),
        "ok": pd.array([True, None, False], "boolean"),
        "f": pd.array([0.5, None, 1], "Float32"),
        "e": [0.5, np.nan, np.inf],
        "plain": [np.iinfo("i8").min, 0, 1],
        "kind": pd.Categorical(["b", None, "a"], ["b", "c", "a"], ordered=True),
        "level": pd.Categorical([3, None, 1]),
        "day": pd.Categorical(TIMES),
    }
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "frames.h5"


@pytest.mark.parametrize("rows", [3, 1, 0])
def test_every_type_comes_back(path, rows):
    hs.to_hdf(path, "t", FRAME[:rows], compression="gzip")
    assert_frame(hs.from_table(path, "t"), FRAME[:rows])


def test_h5py_and_arrow_see_what_is_missing(path):
    hs.to_hdf(path, "t", FRAME)
    with h5py.File(path) as file:
        records, attributes = file["t"][...], dict(file["t"].attrs)
    assert attributes["t:units"] == "nanoseconds since 1970-01-01"
    np.testing.assert_array_equal(records["t"].astype("M8[ns]"), TIMES)
    assert records["n"].tolist() == [2**60 + 1, attributes["n:_FillValue"], 0]
    table = arrow_table(path, "t")
    assert [table[name].null_count for name in FRAME] == FRAME.isna().sum().tolist()


@pytest.mark.parametrize("index", [["t"], ["s"], ["n", "kind"]])
def test_the_index_comes_back(path, index):
    frame = FRAME.set_index(index)
    hs.to_hdf(path, {"named": frame, "unnamed": FRAME.set_axis([7, 8, 9])})
    assert_frame(hs.from_table(path, "unnamed"), FRAME.set_axis([7, 8, 9]))
    lazy = hs.from_table(path, "named")
    assert lazy.compute().index.names == index
    assert_frame(lazy.reset_index(), frame.reset_index())


def test_a_table_that_was_opened_is_saved_again(path, tmp_path):
    hs.to_hdf(path, "t", dd.from_pandas(FRAME.assign(hits=pd.array([1, 2, 3])), npartitions=2))
    hs.to_hdf(tmp_path / "again.h5", "t", hs.from_table(path, "t").drop(columns="hits"))
    assert_frame(hs.from_table(tmp_path / "again.h5", "t"), FRAME)


def test_a_sparse_column_is_saved_dense(path):
    hs.to_hdf(path, "t", pd.DataFrame({"n": pd.arrays.SparseArray([0, 1])}))
    assert_frame(hs.from_table(path, "t"), pd.DataFrame({"n": [0, 1]}))


def test_arrows_types_of_columns(path):
    frame = FRAME[["t", "n", "text", "ok"]]
    hs.to_hdf(path, "t", frame.convert_dtypes(dtype_backend="pyarrow"))
    assert_frame(hs.from_table(path, "t"), frame)


@settings(max_examples=25)
@given(st.lists(st.none() | st.integers(-128, -125) | st.integers(-128, 127), min_size=1))
def test_no_integer_is_taken_for_missing(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("frames") / "a.h5"
    hs.to_hdf(path, "t", pd.DataFrame({"n": pd.array(values, "Int8")}))
    assert arrow_table(path, "t")["n"].to_pylist() == values


def test_a_type_with_no_value_to_spare_is_widened(path):
    values = [*range(256), None]
    hs.to_hdf(path, "t", pd.DataFrame({"n": pd.array(values, "UInt8")}))
    assert arrow_table(path, "t")["n"].to_pylist() == values


def test_too_many_categories_come_back_as_values(path):
    names = [f"gene{number}" for number in range(4001)]
    hs.to_hdf(path, {"most": pd.DataFrame({"g": pd.Categorical(names[1:])})})
    hs.to_hdf(path, {"more": pd.DataFrame({"g": pd.Categorical(names)})})
    assert hs.from_table(path, "most")["g"].dtype == "category"
    assert_frame(hs.from_table(path, "more"), pd.DataFrame({"g": names}))


def test_missing_values_and_categories_may_first_come_with_later_rows(path):
    frame = FRAME.assign(kind=pd.Categorical(["a", None, "b"]))
    for row in range(3):
        rows = frame[row : row + 1].reset_index(drop=True)
        hs.to_hdf(path, "t", rows.assign(kind=rows["kind"].cat.remove_unused_categories()), append_axis=0)
    assert_frame(hs.from_table(path, "t"), frame)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (TIMES, TIMES.as_unit("s")),
        (pd.array([1], "Int64"), pd.array([None, -(2**31)], "Int32")),
        (pd.array([1], "UInt64"), pd.array([None, 2**60 + 1], "Int64")),
        (pd.array([1], "Int8"), [5]),
        ([0.5], pd.array([None, 2], "Int64")),
        (pd.Categorical(["a"]), ["b"]),
    ],
)
def test_appended_rows_are_stored_as_the_first_were(path, first, later):
    for values in first, later:
        hs.to_hdf(path, "t", pd.DataFrame({"x": values}), append_axis=0)
    read = hs.from_table(path, "t")["x"].compute()
    expected = [None if pd.isna(value) else value for value in (*first, *later)]
    assert [None if pd.isna(value) else value for value in read] == expected


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        (TIMES.as_unit("s"), TIMES, "counted in seconds"),
        (TIMES, TIMES.tz_localize("UTC"), "not that of the rows"),
        (TIMES, [1], "holds times"),
        ([1], TIMES, "not that of the rows"),
        ([1], pd.array([None], "Int64"), "no fill value"),
        (pd.array([1], "Int8"), [-128], "read back as missing"),
        (["a", None], ["\uffff"], "read back as missing"),
        (pd.Categorical(["a"], ordered=True), ["b"], "ordered categories"),
    ],
)
def test_rows_that_would_read_back_otherwise_are_refused(path, first, later, cause):
    hs.to_hdf(path, "t", pd.DataFrame({"x": first}), append_axis=0)
    before = path.read_bytes()
    with pytest.raises((TypeError, ValueError), match=f"column 'x'.*{cause}"):
        hs.to_hdf(path, "t", pd.DataFrame({"x": later}), append_axis=0)
    assert path.read_bytes() == before
