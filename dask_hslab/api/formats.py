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
    """Open a compressed sparse matrix as a dask array, which computes to SciPy's `csr_array` or `csc_array`.

    It reads the matrices of AnnData, 10x Genomics, MATLAB v7.3 and Bioconductor, and needs the extra
    `sparse`. The array follows NumPy's rules: `*` works element by element, and `@` is the matrix product.

    Parameters
    ----------
    source
        As in `open_array`, or a Bioconductor directory. The files of a list or glob are joined.
    name : str, optional
        The matrix's group, such as `"X"`. An open h5py group or a Bioconductor directory needs none.
    chunks : int, tuple, dict or str, default "auto"
        The blocks, in any form that dask accepts. Automatic ones hold whole rows, or for CSC whole columns,
        and about equal numbers of values.
    select : index, optional
        As in `from_hdf`, but an integer leaves an axis of length 1.
    transpose : bool or tuple of int, default False
        `True` swaps rows and columns, before `select` is applied.
    dtype : dtype, optional
        The type of the values. By default it is the stored one, or one that holds those of all the files.
    axis : int, optional
        The axis along which several files are joined. By default it is that of the cells: the rows, or for
        10x Genomics the columns.
    matrix : bool, default False
        Make the blocks plain `csr_matrix` or `csc_matrix`, as scanpy and anndata's writers want them. dask's
        own arithmetic and reductions mostly fail on those.
    hints, storage_options
        As in `open_array`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import anndata, scipy.sparse
    >>> anndata.AnnData(scipy.sparse.csr_matrix([[0.0, 2.0], [3.0, 1.0]])).write_h5ad("cells.h5ad")
    >>> (hs.from_sparse("cells.h5ad", "X") ** 2).sum(axis=1).compute()
    array([ 4., 10.])
    """
    if axis not in (None, 0, 1, -1, -2):
        raise ValueError(f"matrices are joined along axis 0 or 1, not {axis!r}")
    settings = resolve_hints(hints)
    if name is None:
        locations = _locate_unnamed(source, settings, storage_options)
    else:
        locations = locate(source, name, settings, storage_options)
    joined = transposed(_joined(locations, axis, dtype, settings), transpose)
    return sparse_to_dask(joined.index(select), chunks, as_matrix=bool(matrix))


def _locate_unnamed(
    source: Any, settings: Settings, storage_options: Mapping[str, Any] | None
) -> list[Location]:
    """Find the matrices that open h5py groups and Bioconductor directories stand for."""
    items = source if isinstance(source, list | tuple) and source else [source]
    locations = []
    for item in items:
        if not isinstance(item, str | os.PathLike):
            locations += locate(item, None, settings, storage_options)
            continue
        try:
            files = dense_array.files_inside(item, "matrix.h5", BIOCONDUCTOR_GROUP, settings, storage_options)
        except NotADirectoryError:
            raise ValueError(f'give the name of the matrix in {os.fspath(item)!r}, such as "X"') from None
        for file in files:
            tree = open_tree(file, BIOCONDUCTOR_GROUP, settings)
            locations.append(Location(tree, BIOCONDUCTOR_GROUP))
    return locations


def _joined(
    locations: list[Location], axis: int | None, dtype: DTypeLike | None, settings: Settings
) -> SparseMatrix:
    read_whole = partial(_read_whole, settings=settings)
    matrices = [describe_matrix(location, read_whole) for location in locations]
    cell_axis = matrices[0].cell_axis
    axis = cell_axis if axis is None else axis % 2
    joined = sparse_matrix(matrices, axis, dtype, settings)
    if len(locations) > 1 and axis == cell_axis:
        _check_genes(locations, cell_axis, settings)
    return joined


def _check_genes(locations: list[Location], cell_axis: int, settings: Settings) -> None:
    """Refuse to join the cells of files that list different genes."""

    def read_names(dataset: Variable) -> list[str]:
        return [text_of(name) for name in _read_whole(dataset, settings).tolist()]

    first, *others = [gene_names(location, cell_axis) for location in locations]
    if first is None:
        return
    genes = read_names(first)
    for other in others:
        if other is not None and read_names(other) != genes:
            raise ValueError(
                f"{other.subject}: these genes, or their order, differ from {first.subject}; "
                "open the files apart, and join them with anndata.concat"
            )


def _read_whole(dataset: Variable, settings: Settings) -> NDArray[Any]:
    return make_view(dataset, ValueOptions(), settings).read()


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

    Its axes are as MATLAB shows them, so a scalar has the shape `(1, 1)`. Indices count from 0. A sparse
    variable opens as with `from_sparse`.

    Parameters
    ----------
    path : path or URL
        A file that was saved with `save -v7.3`.
    name : str
        The variable. A struct's field is named `a.b` or `a/b`.
    chunks, select
        As in `from_hdf`. They speak of the axes as MATLAB shows them.
    hints, storage_options
        As in `open_array`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> hs.to_hdf("run.mat", "speed", np.ones((3, 2)), attrs={"MATLAB_class": "double"})
    >>> hs.from_mat("run.mat", "speed").shape
    (2, 3)
    """
    settings = resolve_hints(hints)
    try:
        location, variable = matlab.find_variable(locate_one(path, name, settings, storage_options))
    except NotHDF5Error as error:
        message = str(error)
        if "loadmat" not in message:
            message += "; for MAT files before version 7.3, use scipy.io.loadmat"
        raise NotHDF5Error(message) from None
    if isinstance(variable, Group):
        matrix = _joined([location], axis=None, dtype=None, settings=settings)
        return sparse_to_dask(matrix.index(select), chunks)
    data, options = matlab.dense_variable(variable, partial(_read_whole, settings=settings))
    view = make_view(data, options, settings).transpose()
    return to_dask(view.index(select), chunks)


def from_dense_array(
    directory: str | os.PathLike[str],
    *,
    chunks: Any = "auto",
    select: Any = ...,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a Bioconductor `dense_array` as a dask array.

    It has the declared type and order of axes. If the file has a placeholder for missing values, its blocks
    are masked arrays.

    Parameters
    ----------
    directory : path or URL
        The directory that holds `OBJECT` and `array.h5`, in version 1.0 or 1.1 of the format.
    chunks, select
        As in `from_hdf`. They speak of the axes that you see, not of the stored ones.
    hints, storage_options
        As in `open_array`.

    Returns
    -------
    dask.array.Array

    Examples
    --------
    >>> import dolomite_base, dolomite_matrix
    >>> dolomite_base.save_object(np.ma.masked_equal([[150, 3, -1]], -1), "counts")
    >>> hs.from_dense_array("counts").compute().tolist()
    [[150, 3, None]]
    """
    view, _ = open_dense_array(directory, resolve_hints(hints), storage_options)
    return to_dask(view.index(select), chunks)


def open_dense_array(
    directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None, labelled: bool = False
) -> tuple[View, dict[int, View]]:
    """Return the array and, if `labelled`, the names along those of its axes that have any."""
    file = dense_array.array_file(directory, settings, storage_options)
    tree = open_tree(file, dense_array.GROUP, settings)
    array = dense_array.describe_array(tree, partial(read, settings=settings))
    view = make_view(array.data, array.options, settings)
    if array.transposed:
        view = view.transpose()
    labels = {}
    if labelled:
        for axis, names, options in dense_array.axis_names(tree, array):
            labels[axis] = make_view(names, options, settings)
    return view, labels
