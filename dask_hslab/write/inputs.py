"""What `to_hdf` is given, as an array with the attributes that hold for its values."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import h5py
import numpy as np
from dask.array.utils import meta_from_array
from dask.base import is_dask_collection
from numpy.typing import NDArray

from ..api.slab import Slab
from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE, Kind, kind_of
from ..cf.encoding import Encoding, is_unpacked_range
from ..cf.packing import Packing, packing_for
from ..manifest.dataset import Filter
from ..manifest.model import HIDDEN
from ..manifest.types import is_text
from ..read.graph import automatic_origins, to_dask
from ..read.view import View
from .datasets import storable
from .frames import OldRecords, columns_by_name, is_data_frame, plain_columns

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
    chunks: tuple[int, ...] | bool | None = None  # True leaves them to h5py
    filters: tuple[Filter, ...] = ()
    unwritten: Any = None  # what the source holds where it was never written
    frame: Any = None  # the DataFrame, if the array is its records

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def axis(self, append_axis: int) -> int:
        """Check an axis, and count it from the first."""
        ndim = len(self.shape)
        if isinstance(append_axis, bool) or not -ndim <= operator.index(append_axis) < ndim:
            raise ValueError(
                f"{self.subject}: append_axis={append_axis} is not one of the array's {ndim} axes"
            )
        return append_axis % ndim

    def for_type(self, dtype: np.dtype[Any]) -> Input:
        """Rows that happen to be equally long become sequences, for a type of variable length."""
        array = self.array
        holds_sequences = isinstance(h5py.check_vlen_dtype(dtype), np.dtype)
        if not (holds_sequences and isinstance(array, np.ndarray) and array.dtype.kind in "biufc"):
            return self
        if array.ndim < 2 and array.size:
            return self
        if array.ndim < 2:
            return replace(self, array=np.empty(0, dtype))
        rows = [array[index] for index in np.ndindex(array.shape[:-1])]
        return replace(self, array=_sequences(self.subject, rows).reshape(array.shape[:-1]), masked=None)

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
        if dtype.kind == "i":
            return np.iinfo(dtype).min
        if dtype.kind == "u":
            return np.iinfo(dtype).max
        if dtype.kind in "fc":
            return np.finfo(dtype).min
        return "N/A"[: dtype.itemsize]

    def for_packing(self, packing: Packing) -> da.Array | NDArray[Any] | View:
        """The chunks of a view may bypass the packing, so it stays one only if that has nothing to do."""
        array = self.array
        if not isinstance(array, View):
            return array
        if packing.keeps(array.dtype) and self.masked is None and array.shape:
            return array
        return to_dask(array, "auto")


def as_input(subject: str, given: Any, look_ahead: bool) -> Input:
    """With `look_ahead`, a dask array counts as masked if any that it is computed from is."""
    if isinstance(given, Slab):
        return _of_slab(subject, given)
    if is_data_frame(given):
        if is_dask_collection(given):
            given = given.compute()
        return of_frame(subject, given)
    labelled = hasattr(given, "dims") and hasattr(given, "data") and hasattr(given, "attrs")  # of xarray
    array = _as_array(subject, given.data if labelled else given)
    like = meta_from_array(array) if isinstance(array, da.Array) else array
    found = Input(subject, array, masked=like if np.ma.isMaskedArray(like) else None)
    if labelled:
        own = {name: value for name, value in given.attrs.items() if kind_of(name) != Kind.PAST_LOSS}
        own = copy.deepcopy(own)  # a lazy write has those of now
        found = replace(found, attributes=own, stored_by=own, has_attributes=True)
    if not isinstance(array, da.Array):
        return found
    if np.isnan(array.shape).any():
        raise ValueError(f"{subject}: the sizes of the blocks are unknown; call compute_chunk_sizes() first")
    if look_ahead and found.masked is None and array.dtype.kind in "iufc" and _comes_from_masked(array):
        found = found.as_masked()
    return replace(found, chunks=_chunks_for(array))


def _comes_from_masked(array: da.Array) -> bool:
    for layer in array.dask.layers.values():
        annotations = layer.collection_annotations or {}
        if "MaskedArray" in str(annotations.get("chunk_type")):
            return True
    return False


def of_frame(subject: str, frame: Any, old: OldRecords | None = None) -> Input:
    """If the records are for a dataset that exists, the attributes are those that change."""
    columns, attributes = plain_columns(subject, frame, old)
    return Input(subject, _records(subject, columns, len(frame)), attributes, frame=frame)


def _chunks_for(array: da.Array) -> tuple[int, ...] | bool | None:
    """Blocks of our own choice are far too large for chunks, and depend on the number of cores."""
    if 0 in array.shape:
        return None
    origins = automatic_origins(array)
    was_rechunked = any(str(name).startswith("rechunk") for name in getattr(array.dask, "layers", ()))
    if was_rechunked:
        origins = [(view, blocks) for view, blocks in origins if blocks == array.chunks]
    if not origins:
        return tuple(sizes[0] or max(sizes) for sizes in array.chunks)
    candidates = []
    for view, _ in origins:
        has_same_rows = len(view.shape) == array.ndim and view.shape[1:] == array.shape[1:]
        if has_same_rows and (chunks := _storage_chunks(view)):
            candidates.append(chunks)
    return max(candidates, default=True)


def _storage_chunks(view: View) -> tuple[int, ...] | None:
    leaves = view.source.leaves
    if not (leaves and leaves[0].chunks):
        return None
    if len(leaves[0].chunks) == len(view.source.shape):
        return tuple(leaves[0].chunks[axis] for axis in view.selection.shown)
    return tuple(max(*sizes, 1) for sizes in view.blocks("1B"))  # files are stacked, or points are picked


def _of_slab(subject: str, slab: Slab) -> Input:
    view = slab._view
    conversion = view.conversion
    leaves = view.source.leaves
    attributes = _attributes_that_hold(subject, slab)
    stored_by = attributes
    if conversion.mask:
        stored_by = {name: attributes[name] for name in PACKING if name in attributes}
    masked = None
    if conversion.mask is True:
        masked = conversion.masked_array(np.empty(0, view.dtype), None)
    return Input(
        subject,
        view,
        attributes,
        stored_by,
        has_attributes=True,
        masked=masked,
        chunks=_storage_chunks(view),
        filters=leaves[0].filters if leaves else (),
        unwritten=_unwritten_value(view),
    )


def _unwritten_value(view: View) -> Any:
    """Return the number that a view shows where no file was written, if there is one and it is not zero."""
    leaves = view.source.leaves
    fills = {leaf.fill for leaf in leaves}
    if len(fills) != 1:
        return None
    (fill,) = fills
    stored = view.source.dtype
    if not (fill and stored.kind in "iuf" and view.conversion.keeps(stored)):
        return None
    return np.frombuffer(fill, leaves[0].stored_dtype)[0] or None


def _attributes_that_hold(subject: str, slab: Slab) -> dict[str, Any]:
    """Return the attributes of a Slab as they are true of the values that it reads."""
    view = slab._view
    conversion, stored = view.conversion, view.source.dtype
    attributes = {
        name: value
        for name, value in slab.attrs.items()
        if name not in HIDDEN and not _refers_to_objects(value)  # which are of the other file
    }
    decoded = [encoding for encoding in conversion.encodings if encoding.unpacked is not None]
    spent = [*PACKING] if decoded else []
    restated = {}
    if any(_changes_elements(encoding, stored) for encoding in decoded):
        ranges = [name for name in (*VALID_RANGE, "actual_range") if name in attributes]
        spent += PLACEHOLDERS
        spent += [name for name in ranges if not is_unpacked_range(name, stored, attributes)]
        if not conversion.mask and len(set(decoded)) == 1:
            spent += VALID_RANGE
            restated = _missing_when_unpacked(subject, view, attributes)
    elif conversion.mask == "nan" or conversion.decoder:
        spent += PLACEHOLDERS
    if math.prod(view.shape) != math.prod(view.source.shape):
        spent += ["actual_range", "NROWS"]
    return {name: value for name, value in attributes.items() if name not in spent} | restated


def _changes_elements(encoding: Encoding, stored: np.dtype[Any]) -> bool:
    return bool(encoding.factor not in (None, 1) or encoding.offset or encoding.compared != stored)


def _missing_when_unpacked(subject: str, view: View, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes that call the same values missing, once they are unpacked without a mask."""
    stored = view.source.dtype
    encoding = packing_for(subject, stored, attributes).encoding
    assert encoding is not None

    def unpacked(*elements: Any) -> NDArray[Any]:
        return encoding.unpack(np.array(elements, encoding.compared).view(stored)).astype(view.dtype)

    restated: dict[str, Any] = {}
    if encoding.placeholders:
        restated["_FillValue"] = unpacked(*encoding.placeholders)[0]
    if len(encoding.placeholders) > 1:
        restated["missing_value"] = unpacked(*encoding.placeholders[1:])
    names = ["valid_min", "valid_max"]
    if (encoding.factor or 1) < 0:
        names.reverse()
    for name, bound in zip(names, (encoding.minimum, encoding.maximum), strict=True):
        if bound is not None:
            restated[name] = unpacked(bound)[0]
    return restated


def _refers_to_objects(value: Any) -> bool:
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    if not dtype.hasobject or is_text(dtype):
        return False
    first = next(np.ravel(value).flat, "")
    return not isinstance(first, str)


def _as_array(subject: str, given: Any) -> Any:
    """`np.asarray` would drop masks, and give all columns of a table one type."""
    if isinstance(given, Slab):
        return given.to_dask()
    if isinstance(given, da.Array):
        if hasattr(meta_from_array(given), "tocsr"):
            return given.map_blocks(_dense, meta=np.empty((0,) * given.ndim, given.dtype))
        return given
    if hasattr(given, "tocsr"):  # it is no matrix, or it is part of something else
        return _dense(given)
    if is_dask_collection(given):
        return _as_array(subject, given.compute())
    if hasattr(given, "columns"):
        return _records(subject, columns_by_name(subject, given), len(given))
    if isinstance(given, list | tuple) and not _are_scalars(given):
        return _of_parts(subject, given)
    dtype = getattr(getattr(given, "dtype", None), "numpy_dtype", None)
    if dtype is not None and dtype.kind in "biuf" and given.isna().any():  # pandas' nullable types
        return np.ma.MaskedArray(given.to_numpy(dtype, na_value=dtype.type(0)), np.asarray(given.isna()))
    array = np.asanyarray(given)
    is_untyped = array.dtype.kind == "O" and not array.dtype.metadata and array.size
    if is_untyped and isinstance(array.flat[0], np.ndarray | list | tuple):
        return _sequences(subject, list(array.flat)).reshape(array.shape)
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _are_scalars(items: Sequence[Any]) -> bool:
    kinds = set(map(type, items))
    return all(issubclass(kind, _SCALARS) for kind in kinds)


def _dense(block: Any) -> NDArray[Any]:
    return np.asarray(block.todense() if hasattr(block, "tocsr") else block)


def _of_parts(subject: str, given: Sequence[Any]) -> Any:
    """Stack a list of arrays, of other lists, or of numbers among which some are `np.ma.masked`."""
    parts = [_as_array(subject, part) for part in given if part is not np.ma.masked]
    if len(parts) < len(given):
        whole = iter(parts)
        hole = np.ma.masked_all((), np.result_type(*parts or [float]))
        parts = [hole if part is np.ma.masked else next(whole) for part in given]
    if len({part.shape for part in parts}) > 1:
        return _sequences(subject, parts)
    if any(isinstance(part, da.Array) for part in parts):
        return da.stack(parts)
    if any(np.ma.isMaskedArray(part) for part in parts):
        return np.ma.stack(parts)
    return np.asarray(parts)


def _sequences(subject: str, given: Sequence[Any]) -> NDArray[Any]:
    """Return rows of any lengths as the elements of an array, whose type says what they hold."""
    rows = [np.asanyarray(row) for row in given]
    # An empty list says nothing of its type.
    filled = [row for row in rows if row.size] or rows
    are_plain = all(row.dtype.kind in "biufc" and not np.ma.is_masked(row) for row in filled)
    if not are_plain or any(row.ndim != 1 for row in rows):
        raise ValueError(f"{subject}: rows of unequal length must each be one axis of numbers, none masked")
    base = np.result_type(*{row.dtype for row in filled} or [float])
    elements = np.empty(len(rows), h5py.vlen_dtype(base))
    for number, row in enumerate(rows):
        elements[number] = Packing(subject, base).pack(row)
    return elements


def _records(subject: str, given: Mapping[str, Any], length: int) -> NDArray[Any]:
    columns = {name: _as_array(subject, column) for name, column in given.items()}
    records = np.empty(length, [(name, storable(column.dtype)) for name, column in columns.items()])
    for name, column in columns.items():
        fill = np.nan if column.dtype.kind == "f" else None
        packing = Packing(f"the column {name!r} of {subject}", records.dtype[name], fill=fill)
        records[name] = packing.pack(column)
    return records
