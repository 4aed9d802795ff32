"""A sparse matrix as AnnData stores it: a group with the datasets data, indices and indptr."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import h5py
import numpy as np
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ..cf.attributes import text_in
from .inputs import Input

_CHUNK = 2**16  # elements
_OF_THE_MATRIX = ("shape", "maxshape", "fillvalue", "scaleoffset")


@dataclass(frozen=True)
class SparseInput:
    """`members` are the three datasets, and `attributes` those of their group."""

    subject: str
    members: Mapping[str, Input]
    attributes: Mapping[str, Any]

    def options_for(self, member: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """One call's options serve all of its arrays, so those that describe a dense matrix are left out."""
        own = {name: value for name, value in options.items() if name not in _OF_THE_MATRIX}
        if member != "data":
            own.pop("dtype", None)
        if np.size(own.get("chunks", ())) > 1:
            del own["chunks"]
        return own


def is_sparse_matrix(given: Any) -> bool:
    """Tell by the method that both SciPy and the package sparse have, since neither need be installed."""
    return hasattr(_like_a_block(given), "tocsr") and given.ndim == 2


def _like_a_block(given: Any) -> Any:
    """Return an array of the kind that a dask array's blocks are. Any other array stands for itself."""
    return meta_from_array(given) if isinstance(given, da.Array) else given


def is_stored_sparse(file: h5py.File, path: str) -> bool:
    found = file.get(path)
    is_group = isinstance(found, h5py.Group) and path != "/"
    return is_group and text_in(found.attrs, "encoding-type") in ("csr_matrix", "csc_matrix")


def sparse_input(subject: str, matrix: Any) -> SparseInput:
    """A dask array is computed once to count its values, since the datasets need their lengths."""
    if np.isnan(matrix.shape).any():
        raise ValueError(f"{subject}: the sizes of the blocks are unknown; call compute_chunk_sizes() first")
    layout = "csr"
    if getattr(_like_a_block(matrix), "format", None) == "csc":
        layout = "csc"
    if isinstance(matrix, da.Array):
        arrays = _lazy_members(matrix, layout)
    else:
        whole = matrix.tocsc() if layout == "csc" else matrix.tocsr()
        index_type = _index_type(matrix.shape, whole.nnz)
        arrays = {
            "data": _values(whole),
            "indices": _indices(index_type, whole),
            "indptr": _pointers(index_type, start=0, is_first=True, stripe=whole),
        }
    members = {}
    for name, array in arrays.items():
        chunks = (max(min(array.size, _CHUNK), 1),)
        members[name] = Input(f"the {name} of {subject}", array, chunks=chunks)
    attributes = {
        "encoding-type": f"{layout}_matrix",
        "encoding-version": "0.1.0",
        "shape": np.array(matrix.shape, np.int64),
    }
    return SparseInput(subject, members, attributes)


def _index_type(shape: tuple[int, ...], count: int) -> np.dtype[Any]:
    """SciPy would convert both unless indices and pointers have one type."""
    return np.dtype(np.int32 if max(*shape, count) < 2**31 else np.int64)


def _lazy_members(matrix: Any, layout: str) -> dict[str, Any]:
    """Return the three datasets as dask arrays, which have a block for each stripe that is not empty."""
    major = int(layout == "csc")  # the axis along which the stripes follow each other
    name = f"hslab-stripe-{uuid.uuid4().hex}"
    stripes: dict[Any, Any] = {}
    for number in range(matrix.numblocks[major]):
        across = range(matrix.numblocks[1 - major])
        if layout == "csc":
            keys = [(matrix.name, row, number) for row in across]
        else:
            keys = [(matrix.name, number, column) for column in across]
        stripes[name, number] = (partial(_stripe, layout), keys)
    graph = HighLevelGraph.from_collections(name, stripes, [matrix])

    def vector(functions: Sequence[Any], lengths: Sequence[int], dtype: np.dtype[Any]) -> Any:
        """Return what each function makes of its stripe, end to end."""
        filled = [number for number, length in enumerate(lengths) if length]
        if not filled:
            return np.empty(0, dtype)
        own = f"hslab-sparse-{uuid.uuid4().hex}"
        tasks: dict[Any, Any] = {}
        for place, number in enumerate(filled):
            tasks[own, place] = (functions[number], (name, number))
        layers = HighLevelGraph({**graph.layers, own: tasks}, {**graph.dependencies, own: {name}})
        blocks = tuple(lengths[number] for number in filled)
        return da.Array(layers, own, (blocks,), meta=np.empty(0, dtype))

    count = len(stripes)
    counts = vector([_count] * count, [1] * count, np.dtype(np.int64)).compute().tolist()
    index_type = _index_type(matrix.shape, sum(counts))
    starts = itertools.accumulate(counts[:-1], initial=0)
    pointers = [partial(_pointers, index_type, start, number == 0) for number, start in enumerate(starts)]
    first, *others = matrix.chunks[major]
    return {
        "data": vector([_values] * count, counts, matrix.dtype),
        "indices": vector([partial(_indices, index_type)] * count, counts, index_type),
        "indptr": vector(pointers, [first + 1, *others], index_type),
    }


def _stripe(layout: str, blocks: list[Any]) -> Any:
    """Join the blocks that make some whole rows, or in the layout "csc" some whole columns."""
    import scipy.sparse

    kind, join = scipy.sparse.csr_array, scipy.sparse.hstack
    if layout == "csc":
        kind, join = scipy.sparse.csc_array, scipy.sparse.vstack
    parts = []
    for block in blocks:
        if hasattr(block, "tocsr"):
            block = block.tocsc() if layout == "csc" else block.tocsr()
        parts.append(kind(block))
    if len(parts) == 1:
        return parts[0]
    return join(parts, format=layout)


def _count(stripe: Any) -> NDArray[np.int64]:
    return np.array([stripe.nnz], np.int64)


def _values(stripe: Any) -> NDArray[Any]:
    return np.asarray(stripe.data[: stripe.nnz])


def _indices(dtype: np.dtype[Any], stripe: Any) -> NDArray[Any]:
    return np.asarray(stripe.indices[: stripe.nnz], dtype)


def _pointers(dtype: np.dtype[Any], start: int, is_first: bool, stripe: Any) -> NDArray[Any]:
    pointers = stripe.indptr if is_first else stripe.indptr[1:]
    return np.asarray(pointers.astype(np.int64) + start, dtype)
