"""What `to_hdf` is given, as an array with the attributes that hold for its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import is_dask_collection
from numpy.typing import NDArray

from ..api.slab import Slab
from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE, Kind, kind_of
from ..cf.encoding import is_unpacked_range
from ..cf.packing import Packing
from ..manifest.model import HIDDEN
from ..manifest.types import is_text
from ..read.graph import to_dask
from ..read.view import View
from .layouts import storable

_SCALARS = (bool, int, float, complex, str, bytes, np.generic)


@dataclass(frozen=True)
class Input:
    """`stored_by` are those of the `attributes` that the values are yet to be decoded by."""

    subject: str
    array: da.Array | NDArray[Any] | View
    attributes: Mapping[str, Any] = field(default_factory=dict)
    stored_by: Mapping[str, Any] = field(default_factory=dict)
    has_attributes: bool = False  # whether its kind has any; else `attrs` may speak for it
    masked: Any = None  # a masked array like the blocks, if they are masked
    chunks: tuple[int, ...] | None = None
    unwritten: Any = None  # what the source holds where it was never written

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def as_masked(self) -> Input:
        return replace(self, masked=np.ma.empty(0, self.dtype))

    def fill(self, dtype: np.dtype[Any]) -> Any:
        """Return the fill value that the masked array has, or else one that data is unlikely to hold."""
        if dtype.kind == "b" or dtype.names:
            raise TypeError(
                f"{self.subject}: masked values of type {dtype} have no fill value; convert or fill them"
            )
        with np.errstate(over="ignore"):  # NumPy's own choice wraps round in small types
            usual = np.array(np.ma.default_fill_value(self.masked))
            if self.dtype == dtype and self.masked.fill_value not in (usual, usual.astype(dtype)):
                return self.masked.fill_value
        if dtype.kind in "iu":
            return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
        return np.finfo(dtype).min if dtype.kind in "fc" else "N/A"[: dtype.itemsize]

    def for_packing(self, packing: Packing) -> da.Array | NDArray[Any] | View:
        """The chunks of a view may bypass the packing, so it stays one only if that has nothing to do."""
        array = self.array
        if isinstance(array, View) and not (
            packing.keeps(array.dtype) and self.masked is None and array.shape
        ):
            return to_dask(array, "auto")
        return array


def as_input(subject: str, given: Any, look_ahead: bool) -> Input:
    """With `look_ahead`, a dask array counts as masked if any that it is computed from is."""
    if isinstance(given, Slab):
        return _of_slab(subject, given)
    labelled = hasattr(given, "dims") and hasattr(given, "data") and hasattr(given, "attrs")  # of xarray
    array = _as_array(subject, given.data if labelled else given)
    like = meta_from_array(array) if isinstance(array, da.Array) else array
    found = Input(subject, array, masked=like if np.ma.isMaskedArray(like) else None)
    if labelled:
        own = {name: value for name, value in given.attrs.items() if kind_of(name) != Kind.PAST_LOSS}
        found = replace(found, attributes=own, stored_by=own, has_attributes=True)
    if not isinstance(array, da.Array):
        return found
    if np.isnan(array.shape).any():
        raise ValueError(f"{subject}: the sizes of the blocks are unknown; call compute_chunk_sizes() first")
    if look_ahead and found.masked is None and array.dtype.kind in "iufc":
        kinds = [
            (layer.collection_annotations or {}).get("chunk_type") for layer in array.dask.layers.values()
        ]
        found = found.as_masked() if any("MaskedArray" in str(kind) for kind in kinds) else found
    return replace(found, chunks=tuple(sizes[0] or max(sizes) for sizes in array.chunks))


def _of_slab(subject: str, slab: Slab) -> Input:
    view = slab._view
    conversion, stored = view.conversion, view.source.dtype
    attributes = {
        name: value
        for name, value in slab.attrs.items()
        if name not in HIDDEN and not _refers_to_objects(value)  # which are of the other file
    }
    decoded = [each for each in conversion.encodings if each.unpacked is not None]
    spent = [*PACKING] if decoded else []
    if any(each.factor not in (None, 1) or each.offset or each.compared != stored for each in decoded):
        ranges = [name for name in (*VALID_RANGE, "actual_range") if name in attributes]
        spent += [
            *PLACEHOLDERS,
            *(name for name in ranges if not is_unpacked_range(name, stored, attributes)),
        ]
    elif conversion.mask == "nan" or conversion.decoder:
        spent += PLACEHOLDERS
    attributes = {name: value for name, value in attributes.items() if name not in spent}
    stored_by = (
        {name: attributes[name] for name in PACKING if name in attributes} if conversion.mask else attributes
    )
    masked = conversion.masked_array(np.empty(0, view.dtype), None) if conversion.mask is True else None
    chunks = slab.storage_chunks
    if chunks and len(chunks) == len(view.source.shape):
        chunks = tuple(chunks[axis] for axis in view.selection.shown)
    elif chunks:  # files are stacked, or points are picked
        chunks = tuple(map(max, view.blocks("1B")))
    fills = {leaf.fill for leaf in view.source.leaves}
    unwritten = None
    if len(fills) == 1 and (fill := fills.pop()) and stored.kind in "iuf" and conversion.keeps(stored):
        unwritten = np.frombuffer(fill, view.source.leaves[0].stored_dtype)[0] or None
    return Input(subject, view, attributes, stored_by, True, masked, chunks, unwritten)


def _refers_to_objects(value: Any) -> bool:
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    return bool(
        dtype.hasobject and not is_text(dtype) and not isinstance(next(np.ravel(value).flat, ""), str)
    )


def _as_array(subject: str, given: Any) -> Any:
    """`np.asarray` would drop masks, and give all columns of a table one type."""
    if isinstance(given, Slab):
        return given.to_dask()
    if isinstance(given, da.Array):
        return given
    if is_dask_collection(given):
        return _as_array(subject, given.compute())
    if hasattr(given, "columns"):
        return _records(subject, given)
    if isinstance(given, list | tuple) and not all(
        issubclass(kind, _SCALARS) for kind in set(map(type, given))
    ):
        parts = [_as_array(subject, part) for part in given if part is not np.ma.masked]
        if len(parts) < len(given):
            whole = iter(parts)
            hole = np.ma.masked_all((), np.result_type(*parts or [float]))
            parts = [hole if part is np.ma.masked else next(whole) for part in given]
        if any(isinstance(part, da.Array) for part in parts):
            return da.stack(parts)
        return np.ma.stack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.asarray(parts)
    dtype = getattr(getattr(given, "dtype", None), "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf" and given.isna().any():  # pandas' nullable types
        return np.ma.MaskedArray(given.to_numpy(dtype, na_value=dtype.type(0)), np.asarray(given.isna()))
    array = np.asanyarray(given)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _records(subject: str, table: Any) -> NDArray[Any]:
    index = getattr(table, "index", None)
    if index is not None and (any(index.names) or not np.array_equal(index, np.arange(len(index)))):
        table = table.reset_index()
    if len(set(map(str, table.columns))) < len(table.columns):
        raise ValueError(f"{subject}: some columns have the same name")
    columns = {str(name): _as_array(subject, table[name]) for name in table.columns}
    records = np.empty(len(table), [(name, storable(column.dtype)) for name, column in columns.items()])
    for name, column in columns.items():
        fill = np.nan if column.dtype.kind == "f" else None
        packing = Packing(f"the column {name!r} of {subject}", records.dtype[name], fill=fill)
        records[name] = packing.pack(column)
    return records
