"""Sparse matrices, against SciPy, anndata and dolomite-matrix."""

import re

import anndata
import dask
import dolomite_base
import dolomite_matrix  # noqa: F401  (importing registers its reader and writer)
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.array.dispatch import concatenate_lookup, tensordot_lookup
from delayedarray import SparseNdarray, to_dense_array
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.selection.patterns import Ranges, from_ranges

from ..oracle import assert_same, outer
from ..strategies import block_requests, keys
from .test_matlab import mark, mat_file, pairs

DENSE = np.random.default_rng(0).poisson(0.6, (13, 9)).astype("f4")
DENSE[4:6] = DENSE[:, 2] = 0


def put(group, matrix, **options):
    for name in "data", "indices", "indptr":
        group.create_dataset(
            name, data=getattr(matrix, name), maxshape=(None,) if options else None, **options
        )
    return group


@pytest.fixture
def save(tmp_path):
    def save(matrix, **options):
        with h5py.File(path := tmp_path / "cells.h5ad", "w") as file:
            group = put(file.create_group("X"), matrix, **options)
            group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        return path

    return save


@pytest.mark.slow
@given(
    st.data(),
    st.sampled_from(["csr", "csc"]),
    st.booleans(),
    st.sampled_from([{}, {"chunks": (4,), "compression": 1}]),
)
def test_selections_agree_with_numpy(save, direct_but_for_edges, data, layout, transpose, options):
    path, dense = (
        save(scipy.sparse.csr_matrix(DENSE).asformat(layout), **options),
        DENSE.T if transpose else DENSE,
    )
    key = data.draw(keys(dense.shape), label="key")
    expected = outer(dense, [[item] if isinstance(item, int) else item for item in key])
    chunks = data.draw(block_requests(expected.shape), label="chunks")
    array = hs.from_sparse(path, "X", select=key, transpose=transpose, chunks=chunks)
    assert_same(array.compute().toarray(), expected)
    assert_same(array[1:, ::2].compute().toarray(), expected[1:, ::2])


@given(st.lists(st.integers(0, 40), max_size=12), st.integers(0, 30), st.integers(0, 30))
def test_ranges_answer_as_their_listed_indices_do(borders, start, length):
    starts, stops = np.array(sorted(borders)[: len(borders) // 2 * 2], int).reshape(-1, 2).T
    pattern, listed = (
        from_ranges(starts, stops),
        np.array([i for a, b in zip(starts, stops, strict=True) for i in range(a, b)], int),
    )
    assert pattern.listed().tolist() == listed.tolist()
    assert [pattern.rank(index) for index in range(-1, 42)] == listed.searchsorted(range(-1, 42)).tolist()
    start, stop = min(start, len(listed)), min(start + length, len(listed))
    assert pattern.window(start, stop).listed().tolist() == listed[start:stop].tolist()


def test_rows_are_read_as_ranges_from_their_own_chunks(save, decoded, monkeypatch):
    path = save(scipy.sparse.csr_matrix(np.ones((10, 100))), chunks=(50,), compression="gzip")
    array = hs.from_sparse(path, "X", select=[1, 2, 7])
    monkeypatch.setattr(Ranges, "listed", lambda _: pytest.fail("an index was made for each value"))
    assert array.compute().sum() == 300
    assert sorted(chunk for _, name, (chunk,) in decoded if name == "/X/data") == [2, 3, 4, 5, 14, 15]


def test_blocks_hold_about_equal_numbers_of_values(save):
    dense = np.tril(np.ones((400, 400), "f4"))
    array = hs.from_sparse(save(scipy.sparse.csr_matrix(dense)), "X", chunks="100kB")
    counts = [block.compute().nnz for block in array.blocks]
    assert len(counts) == 7
    assert max(counts) - min(counts) < 1000


def test_as_the_matrix_of_an_anndata(tmp_path, client):
    cells = anndata.AnnData(
        scipy.sparse.csr_matrix(DENSE), layers={"by_gene": scipy.sparse.csc_matrix(DENSE)}
    )
    cells.write_h5ad(path := tmp_path / "cells.h5ad", compression="gzip")
    lazy = anndata.AnnData(hs.from_sparse(path, "X", chunks=(5, -1)), cells.obs, cells.var)
    assert_same(lazy[[7, 2], 3:].to_memory().X.toarray(), DENSE[[7, 2], 3:])
    with h5py.File(path) as file:
        assert_same(
            hs.from_sparse(file["layers/by_gene"], dtype="i2").compute().toarray(), DENSE.astype("i2")
        )
    with pytest.raises(ValueError, match=r"cells\.h5ad.*from_sparse"):
        hs.from_hdf(path, "X")


def test_10x_keeps_genes_in_any_order(tmp_path):
    matrix = scipy.sparse.csc_matrix(DENSE)[::-1]
    assert not matrix.has_sorted_indices
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        put(file.create_group("matrix"), matrix).update(
            {"shape": matrix.shape, "barcodes": np.zeros(9, "S4")}
        )
    assert_same(hs.from_sparse(path, "matrix", transpose=True).compute().toarray(), DENSE[::-1].T)


@pytest.mark.parametrize(
    "dense", [DENSE.astype("f8"), DENSE > 0, DENSE.astype("f8") * (1 + 2j), np.zeros((3, 2))]
)
def test_matlab(tmp_path, dense):
    matrix = scipy.sparse.csc_matrix(dense)
    with mat_file(path := tmp_path / "a.mat") as file:
        group = mark(
            file.create_group("x"),
            "logical" if dense.dtype == bool else "double",
            sparse=np.uint64(len(dense)),
        )
        group["jc"] = matrix.indptr.astype("u8")
        if matrix.nnz:
            data = matrix.data.astype("u1") if dense.dtype == bool else matrix.data
            group["ir"], group["data"] = (
                matrix.indices.astype("u8"),
                pairs(data.real, data.imag, "f8") if np.iscomplexobj(data) else data,
            )
    for array in hs.from_mat(path, "x"), hs.from_sparse(path, "x"):
        assert_same(array.compute().toarray(), dense)


@pytest.mark.parametrize("dtype", ["i4", "?", "f8"])
@pytest.mark.parametrize("masked", [False, True])
def test_bioconductor(tmp_path, dtype, masked):
    dense = np.ma.masked_where(DENSE == 2, DENSE.astype(dtype)) if masked else DENSE.astype(dtype)
    columns = [(rows, dense[rows, column]) for column, rows in enumerate(map(np.flatnonzero, DENSE.T))]
    dolomite_base.save_object(SparseNdarray(dense.shape, columns), str(folder := tmp_path / "matrix"))
    expected = to_dense_array(dolomite_base.read_object(str(folder)))
    ours = hs.from_sparse(folder).compute().toarray()
    assert ours.dtype.kind == ("f" if masked else dense.dtype.kind)
    np.testing.assert_array_equal(ours, np.ma.filled(expected.astype("f8"), np.nan))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("indptr", 0, 1, "pointers do not ascend"),
        ("indptr", 3, 0, "pointers do not ascend"),
        ("indptr", -1, 10**6, "lead past"),
        ("indices", 5, 9, "index 9 is outside 0 to 8"),
        ("indices", 5, -1, "index -1 is outside"),
    ],
)
def test_pointers_and_indices_are_checked_before_scipy_sees_them(save, name, place, value, message):
    path = save(scipy.sparse.csr_matrix(DENSE))
    with h5py.File(path, "r+") as file:
        file["X"][name][place] = value
    with pytest.raises(hs.CorruptChunkError, match=rf"{name}' in .*cells\.h5ad.*{message}"):
        hs.from_sparse(path, "X").compute()


def test_a_layout_is_never_guessed_and_matlabs_indices_must_ascend(save):
    path = save(scipy.sparse.csc_matrix(DENSE)[::-1])
    with h5py.File(path, "r+") as file:
        del file["X"].attrs["encoding-type"]
        mark(file.create_group("m"), "double", sparse=13).update(
            jc=file["X/indptr"], ir=file["X/indices"], data=file["X/data"]
        )
    with pytest.raises(ValueError, match="by rows or by columns"):
        hs.from_sparse(path, "X")
    with pytest.raises(hs.CorruptChunkError, match="do not ascend"):
        hs.from_sparse(path, "m").compute()


VECTOR, COLUMN = np.arange(9.0) - 2, np.arange(13.0)[:, None] % 3
EXPRESSIONS = """
    x * x; x ** 2; x ** 0; 2. ** x; x * VECTOR; VECTOR * x; x * COLUMN; x / COLUMN; COLUMN / x; x / 2; x // 2
    x % 2; x + 1; 1 - x; x + x[::-1]; x - VECTOR; x * x[::-1]; x * x[:1]; x[:, 3:4] * x; x[:1] * x[:, :1]
    x * DENSE; x / x[::-1]; x / x.sum(axis=1, keepdims=True); x / x.sum(); x * np.nan
    x * np.ones((2, 13, 1)); x > 1; x <= 1; x == 0; x != VECTOR; ~(x > 0); (x > 0) & (x < 2); -x; abs(x)
    np.log1p(abs(x)); np.exp(x); np.maximum(x, VECTOR); np.where(x > 0, x, -1); np.clip(x, 0, 1)
    np.isnan(x); x.astype("f8"); x.T; x.T * x.T; x[3]; x[:, -1]; x[2, 3]; x[None]; x[:, None, 2]
    x[[7, 1, 7]]; x[:, [8, 0]]; x[::-2, 1:5]; x[:0]; x[[5, 0], 1]; x[COLUMN[:, 0] > 0]; x.ravel()
    x.reshape(13, 3, 3); np.concatenate([x, x]); np.concatenate([x, x + 1], axis=1); x.sum(); x.sum(axis=0)
    x.sum(axis=-1); x.sum(axis=(0, 1), keepdims=True); x.sum(axis=0, dtype="f8"); x.mean(); x.mean(axis=0)
    x.mean(axis=1, keepdims=True); x.max(); x.max(axis=0); x.min(axis=1); x.min(); x.std(axis=0)
    x.argmax(axis=1); x.any(axis=0); x.cumsum(axis=0); np.nansum(x, axis=1); (x > 0).sum(axis=0); x @ VECTOR
    x @ (1. * x.T); x.dot(VECTOR); x.dot(DENSE.T); x.T.dot(1. * x); DENSE.T @ x
"""
SAME_SHAPE = st.sampled_from(["x", "x * x", "x * VECTOR", "x[::-1]", "x + 1", "x.T.T", "x - x[::-1]"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::dask.array.PerformanceWarning")
@pytest.mark.parametrize("expression", [each.strip() for each in re.split("[;\n]", EXPRESSIONS.strip())])
@settings(max_examples=max(3, settings().max_examples // 60))
@given(st.data(), st.sampled_from(["csr", "csc"]), st.sampled_from(["f4", "i2", "f8"]), SAME_SHAPE)
def test_expressions_agree_with_numpy(save, expression, data, layout, dtype, before):
    dense = (DENSE * (VECTOR - 1) + 0).astype(dtype)  # a sparse zero has no sign
    path = save(scipy.sparse.csr_matrix(dense).asformat(layout))
    array = hs.from_sparse(path, "X", chunks=data.draw(st.tuples(st.integers(4, 13), st.integers(4, 9))))
    if before == "x * VECTOR" and "/ x" in expression:
        before = "x * abs(VECTOR)"  # NumPy would divide by zeros that have a sign
    ours, expected = (
        eval(expression, globals(), {"x": eval(before, globals(), {"x": x})}) for x in (array, dense)
    )
    computed = ours.compute(scheduler="sync")
    assert ours.shape == computed.shape == expected.shape
    assert ours.dtype == computed.dtype == expected.dtype
    if scipy.sparse.issparse(computed):
        assert type(computed) in (scipy.sparse.csr_array, scipy.sparse.csc_array)
        computed = computed.toarray()
    np.testing.assert_allclose(computed, expected, rtol=1e-5, atol=1e-5)


def test_what_keeps_zeros_makes_no_dense_block(save, monkeypatch):
    x = hs.from_sparse(save(scipy.sparse.csr_matrix(DENSE)), "X", chunks=(5, -1))
    toarray = scipy.sparse.csr_array.toarray
    monkeypatch.setattr(
        scipy.sparse.csr_array, "toarray", lambda a: toarray(a) if min(a.shape) <= 1 else pytest.fail("dense")
    )
    scaled = np.log1p(x / (1 + x.sum(axis=1, keepdims=True)) * 100) ** 2 * x[::-1]
    assert scaled.compute().format == "csr"
    assert scaled.mean(axis=0).compute().shape == scaled.max(axis=0).compute().shape == (9,)


def test_a_masked_operand_keeps_its_mask(save):
    weights = np.ma.masked_less(VECTOR, 0)
    x = hs.from_sparse(save(scipy.sparse.csr_matrix(DENSE)), "X", chunks=5)
    assert_same((x * weights).compute(), DENSE * weights)


def test_repeated_indices_count_as_their_sum(save):
    matrix = scipy.sparse.csr_matrix(([1.0, 5, 2, -4], [1, 0, 1, 0], [0, 4]), (1, 2))
    x = hs.from_sparse(save(matrix), "X")
    assert (x**2).compute().toarray().tolist() == [[1, 9]]
    assert x.max().compute() == 3


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("matrix", [False, True])
@pytest.mark.parametrize("chunks", [-1, 5])
def test_meta_and_blocks_are_of_one_class_and_results_are_scipys(save, tmp_path, layout, matrix, chunks):
    path = save(scipy.sparse.csr_matrix(DENSE).asformat(layout))
    x = hs.from_sparse(path, "X", chunks=chunks, matrix=matrix)
    own = getattr(scipy.sparse, f"{layout}_matrix" if matrix else f"{layout}_array")
    for array, expected in (x, DENSE), (x * 2, DENSE * 2), (x[[7, 1]], DENSE[[7, 1]]):
        assert type(array.to_delayed()[0, 0].compute()) is type(array._meta)
        assert isinstance(array._meta, own) and type(array.compute()) is own
        for data in array, array.compute():
            anndata.AnnData(data).write_h5ad(tmp_path / "copy.h5ad")
            saved = anndata.read_h5ad(tmp_path / "copy.h5ad").X
            assert scipy.sparse.issparse(saved) == (matrix or data is not array)
            assert_same(scipy.sparse.csr_array(saved).toarray(), expected)


def test_nothing_is_registered_for_scipys_classes(save):
    hs.from_sparse(save(scipy.sparse.csr_matrix(DENSE)), "X")
    for lookup in concatenate_lookup, tensordot_lookup:
        for name in "csr_array", "csc_array", "csr_matrix", "csc_matrix":
            assert lookup.dispatch(getattr(scipy.sparse, name)).__module__.startswith("dask.")


@pytest.mark.parametrize("matrix", [False, True])
def test_a_chain_of_selections_reads_only_its_rows(save, matrix):
    dense = np.arange(1.0, 1001).reshape(20, 50)
    x = hs.from_sparse(save(scipy.sparse.csr_matrix(dense), chunks=(50,), compression=1), "X", matrix=matrix)
    before = hs.counters()
    assert_same(x[:, 5:].T[:, ::-1][:, [3, 12]].compute().toarray(), dense[:, 5:].T[:, ::-1][:, [3, 12]])
    assert (hs.counters() - before).chunks_decoded == 4
    dask.compute(x[:, :2], x[:, 7:9])
    assert (hs.counters() - before).chunks_decoded == 4 + 40


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("matrix", [False, True])
@pytest.mark.parametrize(
    "step", ["calculate_qc_metrics", "normalize_total", "log1p", "highly_variable_genes"]
)
def test_scanpy_is_right_or_without_matrix_may_raise(save, matrix, step):
    import scanpy

    counts = scipy.sparse.csr_matrix(np.random.default_rng(0).poisson(1, (40, 30)).astype("f8"))
    options = (
        {"inplace": True, "percent_top": [5], "qc_vars": ["mt"]} if step == "calculate_qc_metrics" else {}
    )
    genes = {"mt": np.arange(30) < 4}
    # scanpy's way of normalizing a sparse matrix in memory runs only when it is compiled.
    expected = anndata.AnnData(counts.toarray() if step == "normalize_total" else counts.copy(), var=genes)
    ours = anndata.AnnData(hs.from_sparse(save(counts), "X", chunks=(15, -1), matrix=matrix), var=genes)
    getattr(scanpy.pp, step)(expected, **options)
    try:
        getattr(scanpy.pp, step)(ours, **options)
        ours = ours.to_memory()
    except (AttributeError, NotImplementedError, TypeError, ValueError):
        assert not matrix
        return
    np.testing.assert_allclose(*[scipy.sparse.csr_array(cells.X).toarray() for cells in (ours, expected)])
    for table in "obs", "var":
        pd.testing.assert_frame_equal(getattr(ours, table), getattr(expected, table), check_dtype=False)


@pytest.mark.slow
@given(st.data(), st.sampled_from(["csr", "csc"]), st.integers(0, 1), st.lists(st.integers(0, 9), max_size=3))
def test_many_files_are_one_matrix(tmp_path_factory, data, layout, axis, cuts):
    paths, folder = [], tmp_path_factory.mktemp("parts")
    for number, part in enumerate(np.split(DENSE, sorted(cuts), axis)):
        paths.append(folder / f"{number}.h5")
        matrix = scipy.sparse.csr_matrix(part.astype("i2" if number else "f4")).asformat(layout)
        with h5py.File(paths[-1], "w") as file:
            put(file.create_group("X"), matrix).attrs.update(h5sparse_format=layout, shape=matrix.shape)
    key = data.draw(keys(DENSE.shape), label="key")
    expected = outer(DENSE, [[item] if isinstance(item, int) else item for item in key])
    array = hs.from_sparse(
        paths, "X", axis=axis, select=key, chunks=data.draw(block_requests(expected.shape))
    )
    assert_same(array.compute(scheduler="sync").toarray(), expected)


def test_files_are_joined_along_their_cells_and_must_have_the_same_genes(tmp_path):
    for name, genes in ("a", "abcdefghi"), ("b", "abcdefghi"), ("c", "bacdefghi"):
        cells = anndata.AnnData(scipy.sparse.csr_matrix(DENSE))
        cells.var_names = list(genes)
        cells.write_h5ad(tmp_path / f"{name}.h5ad")
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            put(file.create_group("X"), scipy.sparse.csc_matrix(DENSE.T)).update(
                {"shape": (9, 13), "barcodes": np.zeros(13, "S4"), "features/id": np.array(list(genes), "S")}
            )
    for suffix in "h5ad", "h5":
        both = hs.from_sparse(f"{tmp_path}/[ab].{suffix}", "X", transpose=suffix == "h5")
        assert_same(both.compute().toarray(), np.vstack([DENSE, DENSE]))
        with pytest.raises(ValueError, match=r"c\.h5.*genes.*a\.h5"):
            hs.from_sparse(f"{tmp_path}/*.{suffix}", "X")
    with pytest.raises(ValueError, match="one is CSR"):
        hs.from_sparse([tmp_path / "a.h5ad", tmp_path / "a.h5"], "X")


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_dense_and_sparse_blocks_together_compute_to_a_compressed_array(save, layout):
    array = hs.from_sparse(save(scipy.sparse.csr_matrix(DENSE).asformat(layout)), "X", chunks=(4, 5))
    # Broadcasting makes blocks dense, but for the last row of them, which is one element high.
    computed = (array[:1] * array[:, :1]).compute()
    assert type(computed) in (scipy.sparse.csr_array, scipy.sparse.csc_array)
    np.testing.assert_array_equal(computed.toarray(), DENSE[:1] * DENSE[:, :1])
