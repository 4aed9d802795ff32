"""Sparse matrices as AnnData, 10x Genomics, MATLAB and Bioconductor store them."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from ..cf.options import ValueOptions
from ..errors import RefusedError, near_matches
from ..hints import Settings, resolve_hints
from ..manifest.tree import DatasetInfo, GroupInfo, Location
from ..manifest.types import text_of
from ..read.graph import transposed
from ..read.joining import make_view
from ..read.sparse import SparseMatrix, sparse_matrix
from ..read.view import View
from .dense_array import PLACEHOLDER, file_inside
from .matlab import sparse_variable
from .trees import locate_one, open_tree

_BIOCONDUCTOR_GROUP = "compressed_sparse_matrix"
_BIOCONDUCTOR_TYPES = {"integer": "i4", "boolean": "?", "number": "f8"}
# Whether the rows are the major axis, by the attribute in which each format tells.
_LAYOUTS = {
    "encoding-type": {"csr_matrix": True, "csc_matrix": False},
    "h5sparse_format": {"csr": True, "csc": False},
    "layout": {"CSR": True, "CSC": False},
}


def from_sparse(
    source: Any,
    name: str | None = None,
    *,
    chunks: Any = "auto",
    select: Any = ...,
    transpose: bool | Sequence[int] = False,
    dtype: DTypeLike | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a compressed sparse matrix as a dask array of SciPy's `csr_matrix` or `csc_matrix` blocks.

    `name` is the matrix's group. Without one, `source` is an open h5py group or a Bioconductor directory.
    With `chunks="auto"`, blocks hold whole rows or columns, and about equal numbers of values.
    The other arguments are those of `from_hdf`.
    """
    settings = resolve_hints(hints)
    if name is None and isinstance(source, str | os.PathLike):
        try:
            file = file_inside(source, "matrix.h5", _BIOCONDUCTOR_GROUP, settings, storage_options)
        except NotADirectoryError:
            raise ValueError(f'give the name of the matrix in {os.fspath(source)!r}, such as "X"') from None
        location = Location(open_tree(file, _BIOCONDUCTOR_GROUP, settings), _BIOCONDUCTOR_GROUP)
    else:
        location = locate_one(source, name, settings, storage_options)
    matrix = _open_matrix(location, settings)
    wanted = np.dtype(np.float32 if dtype is None and matrix.dtype == "f2" else dtype or matrix.dtype)
    if wanted.kind not in "biufc" or wanted == "f2":
        raise ValueError(f"{matrix.subject}: SciPy has no sparse matrices of {wanted}")
    if matrix.values.conversion.mask and wanted.kind not in "fc":
        raise ValueError(f"{matrix.subject}: its missing values read as NaN, which {wanted} cannot hold")
    if wanted != matrix.dtype:
        conversion = replace(matrix.values.conversion, dtype=wanted.newbyteorder("="), lossless_for=None)
        matrix = replace(matrix, values=replace(matrix.values, conversion=conversion))
    return transposed(matrix, transpose).index(select).to_dask(chunks)


def _open_matrix(location: Location, settings: Settings) -> SparseMatrix:
    (group,) = location.tree.describe([location.name])
    if isinstance(group, DatasetInfo):
        raise ValueError(f"{group.subject}: this is a dense dataset; open it with from_hdf")
    attributes = group.attributes
    if "MATLAB_sparse" in attributes:
        return sparse_variable(location, group, settings)
    if not {"data", "indices", "indptr"} <= set(group.members):
        raise RefusedError(
            f"{group.subject}: this is not a sparse matrix, which has data, indices and indptr"
            f"{near_matches('', group.members)}"
        )

    def member(name: str) -> DatasetInfo:
        return Location(location.tree, posixpath.join(location.name, name)).dataset([PLACEHOLDER])

    def view(name: str) -> View:
        return make_view([member(name)], ValueOptions(), settings)

    shape = attributes.get("shape", attributes.get("h5sparse_shape"))
    if shape is None and "shape" in group.members:
        shape = stored.read() if (stored := view("shape")).shape == (2,) else ()
    bioconductor, data = "layout" in attributes, member("data")
    values = make_view([data], _declared(group, data) if bioconductor else ValueOptions(), settings)
    parts = values, view("indices"), view("indptr")
    return sparse_matrix(group.subject, shape, _is_by_rows(group), *parts, ascending=bioconductor)


def _is_by_rows(group: GroupInfo) -> bool:
    for attribute, layouts in _LAYOUTS.items():
        if attribute in group.attributes:
            layout = _word(group, attribute)
            if layout not in layouts:
                raise RefusedError(
                    f"{group.subject}: its {attribute} is {layout!r}, not {' or '.join(layouts)}"
                )
            return layouts[layout]
    if "barcodes" in group.members:
        return False  # 10x stores a column for each
    raise RefusedError(
        f"{group.subject}: nothing tells whether it is stored by rows or by columns, as the attribute "
        "encoding-type does in AnnData"
    )


def _word(group: GroupInfo, attribute: str) -> str:
    return " ".join(str(text_of(item)) for item in np.ravel(group.attributes.get(attribute, ())).tolist())


def _declared(group: GroupInfo, data: DatasetInfo) -> ValueOptions:
    """Return the options for Bioconductor's type. SciPy has no masks, so missing values become NaN."""
    kind = _word(group, "type")
    if kind not in _BIOCONDUCTOR_TYPES:
        raise RefusedError(f"{group.subject}: its type is {kind!r}, not integer, boolean or number")
    if PLACEHOLDER in data.attributes:
        return ValueOptions("nan", data.attributes[PLACEHOLDER], dtype="f4" if kind == "boolean" else "f8")
    return ValueOptions(dtype=_BIOCONDUCTOR_TYPES[kind], lossless=kind == "integer")
