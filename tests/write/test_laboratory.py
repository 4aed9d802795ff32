"""What a laboratory's file needs of `to_hdf`: replacing, groups, compressions, and every kind of array."""

import os

import anndata
import dask
import dask.array as da
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tables
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..kernel.storing import filters_of
from .test_hdf import stored

FRAMES = np.arange(6 * 8 * 8, dtype="u2").reshape(6, 8, 8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def attributes(path, name="x"):
    with h5py.File(path) as file:
        return dict(file[name].attrs)


def storage(path, name="x"):
    """Return the chunks, and the numbers of the filters."""
    with h5py.File(path) as file:
        return file[name].chunks, [used[0] for used in filters_of(file[name])]


def test_one_dataset_is_replaced_by_what_is_computed_from_it(path):
    hs.to_hdf(path, {"entry/x": FRAMES, "entry/y": [1]}, attrs={"units": "m"}, overwrite=True)
    hs.to_hdf(path, "entry/x", hs.from_hdf(path, "entry/x").mean(axis=0), overwrite=True, compression="gzip")
    np.testing.assert_array_equal(stored(path, "entry/x"), FRAMES.mean(axis=0))
    assert (attributes(path, "entry/x"), attributes(path, "entry/y")) == ({}, {"units": "m"})


def test_replacing_again_and_again_takes_no_more_room(path):
    sizes = []
    for number in range(4):
        hs.to_hdf(path, {"x": np.full(50_000, number), f"after{number}": 1}, overwrite=True)
        sizes.append(path.stat().st_size)
    assert stored(path)[-1] == 3 and sizes[-1] < 2.5 * sizes[0]


def test_a_replaced_dataset_takes_its_shards_along(path):
    hs.to_hdf(path, "kept", [1, 2], shards=2)
    for values in [3, 4], [5, 6]:
        hs.to_hdf(path, "x", values, shards=2, overwrite=True)
    assert (stored(path, "kept").tolist(), stored(path).tolist()) == ([1, 2], [5, 6])
    assert len(os.listdir(path.parent)) == 5


def test_groups_get_attributes(path):
    hs.to_hdf(path, "entry/data/x", [1], group_attrs={"entry": {"NX_class": "NXentry", "run": 1}})
    hs.to_hdf(path, {}, group_attrs={"/": {"default": "entry"}, "/entry/": {"run": 2}, "new": {}})
    assert attributes(path, "entry") == {"NX_class": "NXentry", "run": 2}
    assert (attributes(path, "/"), attributes(path, "new")) == ({"default": "entry"}, {})


MATRIX = scipy.sparse.csr_array([[0, 1], [2, 0]])


@pytest.mark.parametrize(
    ("name", "array", "options", "error", "message"),
    [
        ("entry", [1], {"overwrite": True}, ValueError, "only a dataset can be replaced"),
        ("entry", MATRIX, {"overwrite": True}, ValueError, "only a dataset can be replaced"),
        ("entry", MATRIX, {}, ValueError, "exists already"),
        ("y", MATRIX, {"append_axis": 0}, ValueError, "sparse matrix takes neither"),
        ("entry/x", [1], {"overwrite": True, "append_axis": 0}, ValueError, "give one"),
        (
            "entry/x",
            [1],
            {"append_axis": 0, "overwite": True},
            TypeError,
            "'overwite'; did you mean 'overwrite'",
        ),
        ("y", [1], {"group_attrs": {"entry/x": {"a": 1}}}, ValueError, "not a group"),
        ("y", [1], {"group_attrs": {"y": {"a": 1}}}, ValueError, "both as a group and as a dataset"),
        ("y", [1], {"group_attrs": {"NX_class": "NXentry"}}, TypeError, "group_attrs.'NX_class'. maps"),
        ("y", [1], {"compression": "zip"}, ValueError, "zstd.*not 'zip'"),
        ("y", [np.ones((1, 2)), np.ones((2, 2))], {}, ValueError, "unequal length"),
    ],
)
def test_mistakes_are_named_and_change_nothing(path, name, array, options, error, message):
    hs.to_hdf(path, "entry/x", [1], append_axis=0)
    before = path.read_bytes()
    with pytest.raises(error, match=rf"a\.h5.*{message}"):
        hs.to_hdf(path, name, array, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ({"compression": "zstd"}, hdf5plugin.Zstd(3)),
        (
            {"compression": "zstd", "compression_opts": 9, "shuffle": True},
            {**hdf5plugin.Zstd(9), "shuffle": True},
        ),
        ({"compression": "gzip:6"}, {"compression": 6}),
        ({"compression": "bzip2"}, hdf5plugin.BZip2()),
        ({"compression": "bitshuffle"}, hdf5plugin.Bitshuffle()),
        ({"compression": "none"}, {}),
    ],
)
def test_compressions_by_name(path, write, only_encoded, options, theirs):
    hs.to_hdf(path, "x", FRAMES, chunks=(1, 8, 8), **options)
    with h5py.File(path) as ours, h5py.File(write(FRAMES, chunks=(1, 8, 8), **theirs)) as other:
        assert filters_of(ours["x"]) == filters_of(other["x"])
        np.testing.assert_array_equal(ours["x"], FRAMES)


@pytest.mark.parametrize(
    ("source", "options", "filters"),
    [
        ({"compression": "gzip", "shuffle": True, "fletcher32": True}, {}, [2, 1, 3]),
        ({"compression": "gzip", "shuffle": True}, {"shuffle": False, "fletcher32": True}, [1, 3]),
        ({"compression": "lzf"}, {"shuffle": True, "dtype": "f8"}, [2, 32000]),
        ({"compression": "gzip", "shuffle": True}, {"compression": "lzf"}, [32000]),
        ({"compression": "gzip"}, {"compression": None}, []),
        ({"compression": "gzip"}, {"shards": 2}, [1]),
        (hdf5plugin.Bitshuffle(), {"dtype": "i4"}, [32008]),
        (hdf5plugin.Blosc(), {"append_axis": 0}, [32001]),
        ({"scaleoffset": 0}, {}, [2, 1]),
    ],
)
def test_a_slab_keeps_its_filters(path, write, source, options, filters):
    hs.to_hdf(path, "x", hs.open_array(write(FRAMES, chunks=(1, 8, 8), **source), "x")[1:5, 2:], **options)
    np.testing.assert_array_equal(stored(path), FRAMES[1:5, 2:])
    holder = next(path.parent.glob("*.shard-*"), path)
    assert storage(holder) == ((1, 6, 8), filters)


def test_only_blocks_that_the_user_chose_become_chunks(path, write):
    source = write(FRAMES, chunks=(1, 8, 4))
    automatic = hs.from_hdf(source, "x")
    arrays = {
        "same": (automatic, (1, 8, 4)),
        "computed": (xr.DataArray(automatic + 1)[1:], (1, 8, 4)),
        "given": (hs.from_hdf(source, "x", chunks=(2, 8, 8)) + 1, (2, 8, 8)),
        "rechunked": ((automatic + 1).rechunk((3, 4, 4)), (3, 4, 4)),
    }
    hs.to_hdf(path, {name: array for name, (array, _) in arrays.items()})
    for name, (_, chunks) in arrays.items():
        assert storage(path, name)[0] == chunks, name
    reduced = hs.from_hdf(write(np.zeros((2, 600, 600)), "large.h5"), "x").sum(axis=0)
    hs.to_hdf(path, "reduced", reduced)
    assert storage(path, "reduced") == storage(write(np.zeros((600, 600)), "guessed.h5", chunks=True))


@pytest.mark.slow
@given(
    st.data(), st.sampled_from(["csr_array", "csc_matrix", "coo_array"]), st.sampled_from(["f4", "i8", "?"])
)
def test_anndata_reads_a_sparse_matrix(path, data, kind, dtype):
    shape = data.draw(st.tuples(st.integers(0, 7), st.integers(1, 7)), label="shape")
    chance = np.random.default_rng(data.draw(st.integers(0, 9), label="seed"))
    dense = (chance.integers(1, 9, shape) * (chance.random(shape) < chance.random() ** 2)).astype(dtype)
    sparse = getattr(scipy.sparse, kind)
    matrix = sparse(dense)
    blocks = data.draw(st.none() | st.tuples(st.integers(1, 4), st.integers(1, 7)), label="blocks")
    if blocks and kind != "coo_array":  # dask needs blocks that can be sliced
        matrix = da.from_array(dense, blocks).map_blocks(sparse, meta=sparse((0, 0), dtype=dtype))
    hs.to_hdf(path, "X", matrix, mode="w", compression="gzip", attrs={"note": "counts"})
    with h5py.File(path) as file:
        back = anndata.io.read_elem(file["X"])
        assert file["X"].attrs["note"] == "counts"
    assert (back.format, back.dtype) == ("csc" if kind == "csc_matrix" else "csr", dense.dtype)
    np.testing.assert_array_equal(back.toarray(), dense)


def test_a_layer_of_anndata_is_replaced_by_what_is_computed_from_it(tmp_path):
    counts = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.1, (30, 20)))
    anndata.AnnData(counts, layers={"dense": counts.toarray()}).write_h5ad(path := tmp_path / "a.h5ad")
    doubled = hs.from_sparse(path, "X", chunks=(7, -1)) * 2
    hs.to_hdf(path, {"X": doubled, "layers/dense": doubled}, overwrite=True, compute=False).compute()
    cells = anndata.read_h5ad(path)
    assert (2 * counts != cells.X).nnz == (cells.layers["dense"] != 2 * counts).nnz == 0
    hs.to_hdf(path, "X", counts.toarray(), overwrite=True)
    np.testing.assert_array_equal(stored(path, "X"), counts.toarray())


def test_a_lazy_save_has_what_was_given_at_the_call(path):
    values, limits, rows, matrix = np.zeros(3), [0, 1], [np.zeros(1), np.zeros(2)], MATRIX.copy()
    labelled = xr.DataArray(values, attrs={"own": limits})
    arrays = {"x": labelled, "rows": rows, "X": matrix}
    later = hs.to_hdf(
        path, arrays, attrs={"limits": limits}, group_attrs={"/": {"all": limits}}, compute=False
    )
    values[:] = limits[0] = rows[0][0] = matrix.data[:] = 9
    dask.compute(later)
    seen = stored(path)[0], stored(path, "rows")[0][0], *[value[0] for value in attributes(path).values()]
    assert seen == (0, 0, 0, 0) and attributes(path, "/")["all"][0] == 0
    assert stored(path, "X/data").tolist() == [1, 2]


def test_an_enum_is_appended_by_name(write):
    ours = write(np.array([0], h5py.enum_dtype({"rain": 0, "snow": 1})), maxshape=(None,))
    theirs = np.array([1, 0, 2], h5py.enum_dtype({"snow": 0, "rain": 1, "hail": 2}))
    slab = hs.open_array(write(theirs, "other.h5"), "x")
    for rows in slab[:2], slab[:2].to_dask(), theirs[:2]:
        hs.to_hdf(ours, "x", rows, append_axis=0)
    with pytest.raises(ValueError, match="hail"):
        hs.to_hdf(ours, "x", slab, append_axis=0)
    assert stored(ours).tolist() == [0, 0, 1, 0, 1, 0, 1]


def test_the_actual_range_is_true_or_absent(path, write):
    source = write([1.0, 2.0], attrs={"actual_range": [1.0, 2.0]})
    hs.to_hdf(path, "part", hs.open_array(source, "x")[:1])
    hs.to_hdf(path, "x", hs.open_array(source, "x"), append_axis=0)
    hs.to_hdf(path, "x", [5.0], append_axis=0, attrs={"actual_range": [5.0, 5.0]})
    hs.to_hdf(path, "x", [], append_axis=0)
    assert attributes(path)["actual_range"].tolist() == [1, 5]
    hs.to_hdf(path, "x", [9.0], append_axis=0)
    assert attributes(path) == attributes(path, "part") == {}


def test_pandas_and_pytables_find_appended_and_replaced_rows(path):
    pd.DataFrame({"a": np.arange(10.0)}).to_hdf(path, key="t", format="table", data_columns=True)
    rows = stored(path, "t/table")[:2]
    rows["index"], rows["a"] = [10, 11], [-1, -2]
    hs.to_hdf(path, "t/table", rows, append_axis=0)
    assert pd.read_hdf(path, where="a < 0").a.tolist() == [-1, -2]
    assert attributes(path, "t/table")["NROWS"] == 12
    pd.DataFrame({"a": [-3.0]}).to_hdf(path, key="t", append=True)
    assert pd.read_hdf(path, where="a < 0").a.tolist() == [-1, -2, -3]
    hs.to_hdf(path, "t/table", rows, overwrite=True)
    with tables.open_file(path) as file:
        assert file.root.t.table.read_where("a < 0")["a"].tolist() == [-1, -2]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    "packing",
    [{}, {"scale_factor": 0.5}, {"scale_factor": -0.1, "_FillValue": np.int16(7), "missing_value": 8}],
)
def test_values_outside_a_valid_range_stay_missing(path, write, scale, packing):
    source = write(np.int16([-1, 0, 7, 8, 9, 10]), attrs={"valid_range": np.int16([0, 9])} | packing)
    expected = hs.open_array(source, "x", mask=True, scale=True).read().tolist()
    slab = hs.open_array(source, "x", mask=False, scale=scale)
    hs.to_hdf(path, "x", slab)
    hs.to_hdf(path, "plain", np.empty(0), append_axis=0, attrs={"_FillValue": -99.0})
    hs.to_hdf(path, "plain", slab, append_axis=0)
    np.testing.assert_array_equal(stored(path), slab.read())
    for name in "x", "plain":
        assert hs.open_array(path, name, mask=True, scale=True).read().tolist() == expected, name


@pytest.mark.parametrize("options", [{}, {"append_axis": 0}, {"compression": "gzip"}, {"shards": 2}])
@pytest.mark.parametrize("key", [np.s_[:0], np.s_[:, 3:3], np.s_[:, []]])
def test_empty_selections(path, write, key, options):
    slab = hs.open_array(write(FRAMES, chunks=(1, 8, 8), compression="lzf"), "x")[key]
    hs.to_hdf(path, {"x": slab, "lazy": slab.to_dask()}, **options)
    assert stored(path).shape == stored(path, "lazy").shape == FRAMES[key].shape


@pytest.mark.parametrize("options", [{}, {"dtype": h5py.vlen_dtype("i2")}])
def test_ragged_rows(path, options):
    ragged = [[1], [], [2, 3]]
    for rows in ragged, pd.Series(ragged), [[4, 5], [6, 7]], []:
        hs.to_hdf(path, "x", rows, append_axis=0, **options)
    with pytest.raises(ValueError, match=r"0\.5"):
        hs.to_hdf(path, "x", [[0.5], []], append_axis=0)
    hs.to_hdf(path, "table", pd.DataFrame({"hits": ragged}))
    assert [row.tolist() for row in stored(path)] == [*ragged, *ragged, [4, 5], [6, 7]]
    assert [row.tolist() for row in stored(path, "table")["hits"]] == ragged
