"""Sparse matrices as AnnData, 10x Genomics, MATLAB and Bioconductor store them."""

from __future__ import annotations

import contextlib
import posixpath
from typing import Any, NamedTuple

import numpy as np

from ..cf.attributes import as_h5py_shows
from ..cf.options import ValueOptions
from ..errors import RefusedError, near_matches
from ..manifest.model import Group, Variable
from ..manifest.tree import Location
from ..manifest.types import text_of
from . import matlab
from .dense_array import PLACEHOLDER

BIOCONDUCTOR_GROUP = "compressed_sparse_matrix"
_BIOCONDUCTOR_TYPES = {"integer": "i4", "boolean": "?", "number": "f8"}
# Whether the rows are the major axis, by the attribute in which each format tells.
_LAYOUTS = {
    "encoding-type": {"csr_matrix": True, "csc_matrix": False},
    "h5sparse_format": {"csr": True, "csc": False},
    "layout": {"CSR": True, "CSC": False},
}


class StoredMatrix(NamedTuple):
    subject: str
    shape: tuple[int, ...]
    by_rows: bool
    values: Variable
    indices: Variable
    pointers: Variable
    options: ValueOptions  # for the values
    ascending: bool  # whether the format demands that the indices of a row or column ascend
    cell_axis: int = 0  # along which files are joined


def describe_matrix(location: Location, read_whole: matlab.Reader) -> StoredMatrix:
    (group,) = location.tree.describe([location.name])
    if isinstance(group, Variable):
        raise ValueError(f"{group.subject}: this is a dense dataset; open it with from_hdf")
    attributes = as_h5py_shows(group.attrs)

    def member(name: str) -> Variable:
        if name not in group.members:
            return matlab.empty((0,), np.dtype(np.uint8), group.subject)
        return Location(location.tree, posixpath.join(location.name, name)).variable()

    if "MATLAB_sparse" in attributes:  # which has the number of rows. A matrix of zeros has only pointers.
        if "jc" not in group.members:
            raise RefusedError(f"{group.subject}: this sparse matrix lacks its pointers, 'jc'")
        values, indices, pointers = map(member, ("data", "ir", "jc"))
        shape = _shape(
            group, [*np.ravel(attributes["MATLAB_sparse"]).tolist(), sum(pointers.source.shape) - 1]
        )
        options = matlab.value_options(group, values)
        return StoredMatrix(group.subject, shape, False, values, indices, pointers, options, True)
    if not {"data", "indices", "indptr"} <= set(group.members):
        raise RefusedError(
            f"{group.subject}: this is not a sparse matrix, which has data, indices and indptr"
            f"{near_matches('', group.members)}"
        )
    values, indices, pointers = map(member, ("data", "indices", "indptr"))
    if values.source.dtype.kind not in "biufc":
        raise RefusedError(f"{values.subject}: it holds {values.source.dtype}, and not numbers")
    lengths = attributes.get("shape", attributes.get("h5sparse_shape"))
    if lengths is None and (stored := member("shape")).source.shape == (2,):
        lengths = read_whole(stored)
    bioconductor = "layout" in attributes
    options = _declared(group, values) if bioconductor else ValueOptions()
    shape, by_rows, cell_axis = _shape(group, lengths), _is_by_rows(group), int("barcodes" in group.members)
    return StoredMatrix(
        group.subject, shape, by_rows, values, indices, pointers, options, bioconductor, cell_axis
    )


def gene_names(location: Location, cell_axis: int) -> Variable | None:
    """Return the names along the other axis than that of cells, where AnnData or 10x keeps such."""
    tree, path = location.tree, posixpath.join("/", location.name).rstrip("/")
    parent, name = posixpath.split(path)
    places = [f"{path}/features/id", f"{path}/genes"] if cell_axis else []
    try:
        if not cell_axis and (name == "X" or parent.endswith("/layers")):
            table = posixpath.join(parent.removesuffix("layers"), "var")
            index = f"{table}/{text_of(tree.describe([table])[0].attrs['_index'][()])}"
            places = [index, f"{index}/values"]
    except KeyError:
        return None
    for place in places:
        with contextlib.suppress(KeyError, ValueError):
            return Location(tree, place).variable()
    return None


def _shape(group: Group, lengths: Any) -> tuple[int, ...]:
    shape = np.ravel(lengths)
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or not 0 <= shape.min() <= shape.max() < 2**60:
        raise RefusedError(f"{group.subject}: its shape, {shape.tolist()!r:.60}, is not two lengths")
    return tuple(shape.tolist())


def _is_by_rows(group: Group) -> bool:
    for attribute, layouts in _LAYOUTS.items():
        if attribute in group.attrs:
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


def _word(group: Group, attribute: str) -> str:
    return " ".join(str(text_of(item)) for item in np.ravel(group.attrs.get(attribute, ())).tolist())


def _declared(group: Group, data: Variable) -> ValueOptions:
    """Return the options for Bioconductor's type. SciPy has no masks, so missing values become NaN."""
    kind = _word(group, "type")
    if kind not in _BIOCONDUCTOR_TYPES:
        raise RefusedError(f"{group.subject}: its type is {kind!r}, not integer, boolean or number")
    if PLACEHOLDER in data.attrs:
        return ValueOptions(
            "nan", as_h5py_shows(data.attrs)[PLACEHOLDER], dtype="f4" if kind == "boolean" else "f8"
        )
    return ValueOptions(dtype=_BIOCONDUCTOR_TYPES[kind], lossless=kind == "integer")
