"""Tables, sparse matrices, points and many small datasets, against h5py and anndata."""

from functools import partial

import anndata
import h5py
import numpy as np
import scipy.sparse
import tables
import xarray as xr

import dask_hslab as hs

from .datasets import GZIP
from .harness import LARGER, against, in_new_process, made, peak_memory, table

ROWS, CELLS, GENES = 700_000, 40_000, 20_000


def write_table(level, path):
    random = np.random.default_rng(0)
    records = np.zeros(ROWS, [("label", "S8"), ("energy", "f4"), *((f"c{n}", "f8") for n in range(30))])
    records["label"] = random.integers(1000, size=ROWS).astype("S8")
    for name in records.dtype.names[1:]:
        records[name] = random.normal(size=ROWS).round(2)
    with tables.open_file(path, "w") as file:
        file.create_table("/", "table", records, filters=tables.Filters(level, "zlib"))


def field_by_h5py(path):
    with h5py.File(path) as file:
        return file["table"]["energy"]


def field_by_us(path):
    return hs.open_array(path, "table")["energy"].read()


def field_memory(path):
    hs.open_array(path, "table")[:1].read()
    before = peak_memory()
    return field_by_us(path).nbytes, peak_memory() - before


def fields():
    for kind, level, target in ("an unfiltered", 0, "1x"), ("a gzip", 4, "3x"):
        path = made(f"table-{level}.h5", partial(write_table, level))
        result = against(partial(field_by_us, path), partial(field_by_h5py, path))
        yield f"One field of {kind} PyTables table of 32 columns, against h5py", result, target
    size, added = in_new_process(field_memory, path)
    yield (
        f"Memory that the {size / 1e6:.1f} MB field adds",
        f"{added / 1e6:.1f} MB",
        "the result and a few chunks",
    )


def write_cells(path):
    random = np.random.default_rng(0)
    genes = random.integers(1, GENES // 400, (CELLS, 400)).cumsum(axis=1).astype("i4")
    values = (1 + random.poisson(1, genes.size)).astype("f4")
    matrix = scipy.sparse.csr_matrix((values, genes.ravel(), np.arange(CELLS + 1) * 400), (CELLS, GENES))
    anndata.AnnData(matrix).write_h5ad(path, compression="gzip")


def sums_by_us(path):
    return hs.from_sparse(path, "X").sum(axis=0).compute()


def sums_by_anndata(path):
    with h5py.File(path) as file:
        return np.ravel(anndata.io.read_elem(file["X"]).sum(axis=0))


def rows_by_anndata(path, rows):
    with h5py.File(path) as file:
        return anndata.io.sparse_dataset(file["X"])[rows]


def same_matrix(ours, theirs):
    assert ours.shape == theirs.shape and not (ours != theirs).nnz


def sparse():
    path, rows = made("cells.h5ad", write_cells), np.sort(np.random.default_rng(0).permutation(CELLS)[:2000])
    sums = against(partial(sums_by_us, path), partial(sums_by_anndata, path))
    yield "Column sums of a gzip `.h5ad` of 16 million values, against anndata", sums, "3x"
    some = against(
        lambda: hs.from_sparse(path, "X", select=rows).compute(),
        partial(rows_by_anndata, path, rows),
        same_matrix,
    )
    yield "2,000 of its 40,000 rows, against anndata's backed matrix", some, "3x"


def points():
    def write(path):
        heights = np.random.default_rng(0).normal(size=(3600, 7200)).astype("f4").round(1)
        xr.Dataset({"z": (("y", "x"), heights)}).to_netcdf(
            path, encoding={"z": {"zlib": True, "chunksizes": (20, 20)}}
        )

    path, (ys, xs) = (
        made("map.nc", write),
        np.random.default_rng(0).integers([[3600], [7200]], size=(2, 2000)),
    )

    def by_h5py():
        with h5py.File(path) as file:
            heights = file["z"]
            return np.array([heights[y, x] for y, x in zip(ys.tolist(), xs.tolist(), strict=True)])

    def by_us():
        return (
            xr.open_dataset(path, engine="hslab")["z"]
            .isel(y=xr.Variable("p", ys), x=xr.Variable("p", xs))
            .values
        )

    yield (
        "2,000 points of a map in 64,800 chunks through xarray, against an h5py loop",
        against(by_us, by_h5py),
        "2x",
    )


def many_datasets(count):
    def write(path):
        with h5py.File(path, "w") as file:
            for number in range(count):
                signal = np.random.default_rng(number).normal(500, 30, 4000).astype("i2")
                file.create_dataset(f"reads/{number:05}/signal", data=signal, chunks=signal.shape, **GZIP)

    def by_h5py():
        with h5py.File(path) as file:
            reads = file["reads"]
            return np.stack([reads[f"{name}/signal"][...] for name in reads])

    path = made(f"reads-{count}.h5", write)
    result = against(lambda: hs.open_array(path, "reads/*/signal", stack=True).read(), by_h5py)
    return f"{count:,} small gzip datasets, stacked, against an h5py loop", result, "1x, linear"


def run():
    rows = [*fields(), *sparse(), *points(), many_datasets(2000 * LARGER)]
    return table(("Measure", "Result", "Target"), rows)
