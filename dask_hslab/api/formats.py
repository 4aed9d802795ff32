"""`from_sparse`, `from_mat` and `from_dense_array`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike, NDArray

from ..cf.options import ValueOptions
from ..errors import NotHDF5Error
from ..hints import Settings, resolve_hints
from ..locating import locate, locate_one, open_tree
from ..manifest.model import Group, Variable
from ..manifest.tree import Location
from ..manifest.types import text_of
from ..parsers import dense_array, matlab
from ..parsers.sparse import BIOCONDUCTOR_GROUP, describe_matrix, gene_names
from ..read.graph import sparse_to_dask, to_dask, transposed
from ..read.joining import make_view
from ..read.sources import read
from ..read.sparse import SparseMatrix, sparse_matrix
from ..read.view import View

if TYPE_CHECKING:
    import dask.array as da


def from_sparse(
    source: Any,
    name: str | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    matrix: bool = False,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a compressed sparse matrix as a dask array of SciPy's `csr_array` or `csc_array` blocks.

    `name` is the matrix's group. Without one, `source` is an open h5py group or a Bioconductor directory.
    Several files are joined along `axis`: by default the rows, or for 10x Genomics the columns, as those
    are the cells. The other arguments are those of `from_hdf`.

    The array follows NumPy's rules. With `matrix=True` its blocks are plain `csr_matrix` or `csc_matrix`
    instead, as scanpy and anndata's writers want them.

    >>> import anndata, scipy.sparse
    >>> anndata.AnnData(scipy.sparse.csr_matrix([[0.0, 2.0], [3.0, 1.0]])).write_h5ad("cells.h5ad")
    >>> (hs.from_sparse("cells.h5ad", "X") ** 2).sum(axis=1).compute()
    array([ 4., 10.])
    """
    if axis not in (None, 0, 1, -1, -2):
        raise ValueError(f"matrices are joined along axis 0 or 1, not {axis!r}")
    settings, locations = resolve_hints(hints), []
    for item in source if name is None and isinstance(source, list | tuple) and source else [source]:
        if name is not None or not isinstance(item, str | os.PathLike):
            locations += locate(item, name, settings, storage_options)
            continue
        try:
            files = dense_array.files_inside(item, "matrix.h5", BIOCONDUCTOR_GROUP, settings, storage_options)
        except NotADirectoryError:
            raise ValueError(f'give the name of the matrix in {os.fspath(item)!r}, such as "X"') from None
        locations += [
            Location(open_tree(file, BIOCONDUCTOR_GROUP, settings), BIOCONDUCTOR_GROUP) for file in files
        ]
    joined = transposed(_joined(locations, axis, dtype, settings), transpose)
    return sparse_to_dask(joined.index(select), chunks, as_matrix=bool(matrix))


def _joined(locations: list[Location], axis: int | None, dtype: Any, settings: Settings) -> SparseMatrix:
    read_whole = partial(_read_whole, settings=settings)
    matrices = [describe_matrix(location, read_whole) for location in locations]
    cell_axis = matrices[0].cell_axis
    axis = cell_axis if axis is None else axis % 2
    joined = sparse_matrix(matrices, axis, dtype, settings)
    if len(locations) > 1 and axis == cell_axis:
        first, *others = [gene_names(location, cell_axis) for location in locations]
        genes = first and list(map(text_of, read_whole(first).tolist()))
        for other in others:
            if first and other and list(map(text_of, read_whole(other).tolist())) != genes:
                raise ValueError(
                    f"{other.subject}: these genes, or their order, differ from {first.subject}; "
                    "open the files apart, and join them with anndata.concat"
                )
    return joined


def _read_whole(dataset: Variable, settings: Settings) -> NDArray[Any]:
    return make_view([dataset], ValueOptions(), settings).read()


def from_mat(
    path: Any,
    name: str,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a numeric, logical or char variable of a MATLAB v7.3 file as a dask array.

    Its axes are as MATLAB shows them, and a sparse one has SciPy blocks. A struct's field is named `a/b` or
    `a.b`. The other arguments are those of `from_hdf`.

    >>> hs.to_hdf("run.mat", "speed", np.ones((3, 2)), attrs={"MATLAB_class": "double"})
    >>> hs.from_mat("run.mat", "speed").shape
    (2, 3)
    """
    settings = resolve_hints(hints)
    try:
        location, variable = matlab.find_variable(locate_one(path, name, settings, storage_options))
    except NotHDF5Error as error:
        advice = "" if "loadmat" in str(error) else "; for MAT files before version 7.3, use scipy.io.loadmat"
        raise NotHDF5Error(f"{error}{advice}") from None
    if isinstance(variable, Group):
        return sparse_to_dask(_joined([location], None, None, settings).index(select), chunks)
    data, options = matlab.dense_variable(variable, partial(_read_whole, settings=settings))
    return to_dask(make_view([data], options, settings).transpose().index(select), chunks)


def from_dense_array(
    directory: str | os.PathLike[str],
    *,
    chunks: Any = "auto",
    select: Any = ...,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a Bioconductor `dense_array` directory or URL as a dask array.

    It has the declared type and axis order, and is masked if the file has a placeholder.
    The other arguments are those of `from_hdf`.

    >>> import dolomite_base, dolomite_matrix
    >>> dolomite_base.save_object(np.ma.masked_equal([[150, 3, -1]], -1), "counts")
    >>> hs.from_dense_array("counts").compute().tolist()
    [[150, 3, None]]
    """
    return to_dask(
        open_dense_array(directory, resolve_hints(hints), storage_options)[0].index(select), chunks
    )


def open_dense_array(
    directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None, labelled: bool = False
) -> tuple[View, dict[int, View]]:
    """Return the array and, if `labelled`, the names along those of its axes that have any."""
    tree = open_tree(
        dense_array.array_file(directory, settings, storage_options), dense_array.GROUP, settings
    )
    array = dense_array.describe_array(tree, partial(read, settings=settings))
    view = make_view([array.data], array.options, settings)
    labels = {
        axis: make_view([names], options, settings)
        for axis, names, options in (dense_array.axis_names(tree, array) if labelled else ())
    }
    return view.transpose() if array.transposed else view, labels
