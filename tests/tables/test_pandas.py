"""pandas' `format="table"`, against `pandas.read_hdf`; and AnnData's frames, against anndata."""

import datetime
import os
import pickle
import zoneinfo

import anndata
import dateutil.tz
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.tables.pickles import read_pickle

from .checks import SMALL_BLOCKS, arrow_table, assert_frame

pytestmark = pytest.mark.filterwarnings("ignore:.*pickle", "ignore::tables.NaturalNameWarning")

TIMES = pd.date_range("2020-03-28", periods=3)
FRAME = pd.DataFrame(
    {
        "a": [1.5, np.nan, 3],
        "s": ["x", None, "é"],
        "b": [4.0, 5, 6],
        "n": np.uint8([1, 2, 255]),
        "größe": [2**60 + 1, 0, -1],
        "ok": [True, False, True],
        "z": [1j, 2, 3],
        "kind": pd.Categorical(["u", None, "v"], ["v", "u", "w"], ordered=True),
        "level": pd.Categorical([10, 20, 10]),
        "t": [TIMES[0], pd.NaT, TIMES[2]],
        "local": TIMES.tz_localize("Europe/Paris"),
        "wait": pd.to_timedelta([1, None, 3], "s"),
    }
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "frames.h5"


def check(path, frame, **options):
    frame.to_hdf(path, key="t", format="table", **options)
    assert_frame(hs.from_table(path, "t"), pd.DataFrame(pd.read_hdf(path, "t")))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"data_columns": True, "index": False},
        {"data_columns": ["s"], "complevel": 3},
        {"nan_rep": "?", "encoding": "latin-1"},
    ],
)
def test_every_type_of_column(path, options):
    before = hs.counters()
    check(path, FRAME, **options)
    assert (hs.counters() - before).fallbacks == 0
    table = arrow_table(path, "t", hints={"reader": "direct"})
    assert table.column_names == ["index", *FRAME]
    assert [name for name in FRAME if table[name].null_count] == ["a", "s", "kind", "t", "wait"]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([5, 3, 9], name="id"),
        pd.Index([0.5, 1.5, 2.5], name="a"),
        pd.Index(["p", "é", "p"]),
        TIMES,
        pd.bdate_range("2020", periods=3, freq="C", holidays=["2020-01-02"]),
        TIMES.tz_localize("Europe/Paris").rename("when"),
        pd.MultiIndex.from_arrays([[1, 1, 2], ["p", "q", "p"]], names=["run", None]),
    ],
)
def test_its_own_index_becomes_the_index(path, index):
    check(path, FRAME[["a", "n"]].set_axis(index))
    assert hs.from_table(path, "t", columns=["n"]).compute().index.tolist() == index.tolist()
    assert arrow_table(path, "t", columns=["n"]).column_names == ["n"]


@pytest.mark.parametrize("as_index", [False, True])
@pytest.mark.parametrize(
    "zone",
    [
        "UTC",
        "America/New_York",
        zoneinfo.ZoneInfo("Europe/Paris"),
        datetime.timezone(datetime.timedelta(hours=-3, minutes=-30)),
        dateutil.tz.tzutc(),
        "dateutil/Europe/Paris",
    ],
    ids=str,
)
def test_time_zones(path, zone, as_index):
    times = TIMES.tz_localize(zone)
    pd.DataFrame({"t": times}, times if as_index else None).to_hdf(path, key="t", format="table")
    frame = hs.from_table(path, "t").compute()
    read = frame.index if as_index else frame["t"]
    assert [time.isoformat() for time in read] == [time.isoformat() for time in times]


@pytest.mark.parametrize("unit", ["s", "us"])
def test_times_keep_their_unit(path, unit):
    frame = pd.DataFrame({"t": TIMES.as_unit(unit), "local": TIMES.tz_localize("UTC").as_unit(unit)})
    frame.to_hdf(path, key="t", format="table")
    assert_frame(hs.from_table(path, "t"), frame)


@pytest.mark.parametrize("names", [[0, 1], ["a b", 2.5], [np.str_("é"), np.int64(-3)]])
def test_names_of_any_plain_type(path, names):
    pd.DataFrame([[1.0, 2.0]], columns=pd.Index(names, object)).to_hdf(path, key="t", format="table")
    assert hs.from_table(path, "t")[names[1]].compute().tolist() == [2.0]
    assert arrow_table(path, "t").column_names == ["index", *map(str, names)]


def test_an_index_of_durations_stays_one(path):
    """pandas itself gives back integers or periods."""
    frame = FRAME[["a"]].set_axis(pd.timedelta_range(0, periods=3, freq="h"))
    frame.to_hdf(path, key="t", format="table")
    assert_frame(hs.from_table(path, "t"), frame)


@pytest.mark.parametrize("options", [{}, {"data_columns": True}, {"nan_rep": "?"}])
@pytest.mark.parametrize("index", [["k"], ["k", "n"]])
def test_the_string_nan_is_missing_where_pandas_takes_it_so(path, index, options):
    columns = {"k": ["nan", "?", "p"], "n": [1, 2, 3], "gaps": ["nan", None, "x"], "full": ["nan", "", "x"]}
    check(path, pd.DataFrame(columns).set_index(index), **options)


def test_each_field_may_have_its_own_text_for_missing_values(path):
    """This is how pandas writes from 3.1 on."""
    frame = pd.DataFrame({"gaps": ["nan", "_nan_"], "full": ["nan", "_nan_"]}, ["nan", "p"])
    frame.to_hdf(path, key="t", format="table", data_columns=True)
    with h5py.File(path, "a") as file:
        file["t"].attrs["nan_rep"] = np.bytes_(pickle.dumps(None, 0))
        file["t/table"].attrs.update({"gaps_nan_rep": "_nan_", "index_nan_rep": ""})
    expected = {"index": ["nan", "p"], "gaps": ["nan", None], "full": ["nan", "_nan_"]}
    assert arrow_table(path, "t").to_pydict() == expected


def test_a_series_is_one_column(path):
    check(path, FRAME["s"])


def test_appended_tables_in_several_files(tmp_path):
    frames = [
        pd.DataFrame({"e": np.arange(50.0) + n, "kind": pd.Categorical([f"k{n}"] * 50)}) for n in (1, 2)
    ]
    for number, frame in enumerate(frames):
        for rows in frame[:20], frame[20:]:
            rows.to_hdf(tmp_path / f"{number}.h5", key="t", append=True)
    lazy = hs.from_table(tmp_path / "*.h5", "t", hints=SMALL_BLOCKS)
    assert_frame(lazy, pd.concat(frames).astype({"kind": "category"}))
    assert not lazy.known_divisions


def test_the_fixed_format_and_periods_are_refused(path):
    FRAME[["a"]].to_hdf(path, key="fixed")
    FRAME[["a"]].set_axis(TIMES.to_period("D")).to_hdf(path, key="periods", format="table")
    with pytest.raises(ValueError, match=r'fixed.*frames\.h5.*format="fixed"'):
        hs.from_table(path, "fixed")
    with pytest.raises(ValueError, match="holds periods"):
        hs.from_table(path, "periods")
    assert len(arrow_table(path, "periods/table")) == 3


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    ("owner", "attribute", "holder"),
    [
        ("t", "non_index_axes", lambda call: [(1, [call])]),
        ("t/table", "values_block_0_kind", lambda call: call),
        ("t", "info", lambda call: {"index": {"tz": call}}),
        ("t", "info", lambda call: {"index": {"freq": call}}),
        ("t", "info", lambda call: {"index": {"other": call}}),
        ("t", "info", lambda call: {1: {"names": [call]}}),
    ],
)
def test_nothing_in_a_pickle_is_run(path, tmp_path, owner, attribute, holder):
    FRAME[["a"]].to_hdf(path, key="t", format="table")
    with h5py.File(path, "a") as file:
        file[owner].attrs[attribute] = np.bytes_(pickle.dumps(holder(MakesAFolder(tmp_path / "ran")), 0))
    with pytest.raises(ValueError, match=rf"frames\.h5.*{attribute}.*more than plain data.*mkdir"):
        hs.open_table(path, "t")
    assert not (tmp_path / "ran").exists()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
PLAIN = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=8,
)


@given(PLAIN)
def test_plain_data_reads_as_pickle_reads_it(value):
    assert read_pickle(pickle.dumps(value, 0)) == value


@pytest.mark.parametrize(
    "stored",
    [b"", b"(lp0\n", b"a.", b"g7\n.", b"I1\nI2\na.", b"l.", b"(I1\nd.", b"NNR.", b"(d(tNs.", b"\x80\x04N."],
)
def test_a_damaged_or_foreign_pickle_is_refused(path, stored):
    FRAME[["a"]].to_hdf(path, key="t", format="table")
    with h5py.File(path, "a") as file:
        file["t"].attrs["info"] = np.bytes_(stored)
    with pytest.raises(ValueError, match=r"frames\.h5.*'info' cannot be read"):
        hs.open_table(path, "t")


OBS = pd.DataFrame(
    {
        "type": pd.Categorical(["T", None, "B"]),
        "stage": pd.Categorical([2, 1, 2], [2, 1], ordered=True),
        "reads": pd.array([2**60 + 1, None, 3], "Int64"),
        "alive": pd.array([True, None, False], "boolean"),
        "note": pd.array(["x", None, "é"], "string"),
        "score": [0.5, np.nan, 1],
        "barcode": ["AC", "GT", "TT"],
    },
    pd.Index(["c1", "c2", "c3"], name="cell"),
)


def write_cells(path, obs):
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(obs=obs.copy()).write_h5ad(path, convert_strings_to_categoricals=False)
    return path


def test_obs_equals_anndata(tmp_path):
    path = write_cells(tmp_path / "cells.h5ad", OBS)
    assert_frame(hs.from_table(path, "obs"), anndata.read_h5ad(path).obs.reset_index())
    table = arrow_table(path, "obs")
    assert [name for name in OBS if not table[name].null_count] == ["stage", "barcode"]
    assert arrow_table(path, "var").to_pydict() == {"_index": []}


def test_obs_of_several_files(tmp_path):
    other = OBS.assign(type=pd.Categorical(["NK", "T", "T"]), barcode=pd.Categorical(["AA"] * 3))
    paths = [write_cells(tmp_path / "1.h5ad", OBS), write_cells(tmp_path / "2.h5ad", other)]
    table = arrow_table(paths, "obs")
    assert table["type"].to_pylist() == ["T", None, "B", "NK", "T", "T"]
    assert table["barcode"].to_pylist() == ["AC", "GT", "TT", "AA", "AA", "AA"]
    assert hs.from_table(paths, "obs")["type"].cat.categories.tolist() == ["B", "T", "NK"]
    write_cells(paths[1], OBS.assign(stage=OBS["stage"].cat.reorder_categories([1, 2])))
    with pytest.raises(ValueError, match=r"2\.h5ad.*ordered categories"):
        hs.from_table(paths, "obs")
