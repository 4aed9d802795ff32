"""One variable as a Zarr array whose chunks lie in its file. What Zarr cannot express raises ValueError."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from virtualizarr.manifests import ChunkManifest, ManifestArray
from virtualizarr.manifests.utils import create_v3_array_metadata
from xarray.backends.zarr import FillValueCoder

from ..manifest.chunks import POSITION, SKIPPED
from ..manifest.dataset import Filter, StoredDataset
from ..manifest.model import Variable
from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE
from .attributes import as_json
from .fills import choose_fill
from .filters import codecs_for
from .objects import StoreFile

if TYPE_CHECKING:
    from zarr.core.metadata import ArrayV3Metadata

_MOST_CHUNKS = 10**8  # a manifest has 32 bytes for each, written or not


class _Chunks(NamedTuple):
    """`rows` is the table of those that are written. Its positions are places in `grid`."""

    shape: tuple[int, ...]
    grid: tuple[int, ...]
    rows: Indices
    filters: tuple[Filter, ...] = ()


class _ScalarManifest(ChunkManifest):
    """VirtualiZarr 2.5 gives a scalar's chunk an empty key in kerchunk's references, where Zarr 2 has "0".

    The chunk would then read as unwritten.
    """

    def dict(self) -> Any:
        entry = self.get_entry(())
        return {} if entry is None else {"0": {key: np.asarray(value).item() for key, value in entry.items()}}


def manifest_array(variable: Variable, fill_is_masked: bool) -> ManifestArray:
    stored = _stored(variable)
    shape = variable.source.shape
    dtype = _zarr_type(stored)
    chunks = _stored_chunks(stored) if stored.chunks else _contiguous_chunks(stored, variable)
    _check_extents(stored, chunks)
    grid = tuple(-(-size // length) for size, length in zip(shape, chunks.shape, strict=True))
    if math.prod(grid) > _MOST_CHUNKS:
        raise ValueError(f"a manifest of {math.prod(grid):,} chunks would not fit in memory")

    has_gaps = len(chunks.rows) < math.prod(grid)
    unwritten = _unwritten(variable, stored, chunks)
    fill = choose_fill(variable, dtype.newbyteorder("="), unwritten, has_gaps)
    if fill_is_masked:
        fill.refuse_masking(variable.subject)
    attributes = as_json(variable.subject, _beside_fill_value(variable, fill.attribute))
    if fill.attribute is not None and dtype.kind in "iufc":
        attributes["_FillValue"] = FillValueCoder.encode(fill.attribute.item(), dtype)
    if stored.dtype.kind == "b":
        attributes["dtype"] = "bool"

    element = np.array(fill.element, dtype).tobytes()
    metadata = _metadata(shape, variable.dim_names, dtype, chunks.shape, chunks.filters, element)
    assert isinstance(stored.file, StoreFile)
    return ManifestArray(metadata.update_attributes(attributes), _manifest(stored.file.url, chunks, grid))


@lru_cache(maxsize=256)
def _metadata(
    shape: tuple[int, ...],
    dims: tuple[str, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, ...],
    filters: tuple[Filter, ...],
    fill: bytes,
) -> ArrayV3Metadata:
    """The files of an archive are alike, and Zarr takes longer over this than we do over a file."""
    return create_v3_array_metadata(
        shape=shape,
        data_type=dtype,
        chunk_shape=chunks,
        fill_value=np.frombuffer(fill, dtype)[0],
        codecs=codecs_for(filters, math.prod(chunks) * dtype.itemsize),
        dimension_names=dims,
    )


def _beside_fill_value(variable: Variable, fill_value: Any) -> dict[str, Any]:
    """Return the other attributes. JSON has no NaN, which as a `missing_value` goes without saying."""
    attributes = dict(variable.attrs)
    attributes.pop("_FillValue", None)
    missing = attributes.get("missing_value")
    if isinstance(missing, np.ndarray) and missing.dtype.kind == "f" and not np.isfinite(missing).all():
        if (missing[np.isinf(missing)] != fill_value).any():
            raise ValueError("its missing_value is infinite, which JSON cannot say")
        attributes["missing_value"] = missing[np.isfinite(missing)]
        if not attributes["missing_value"].size:
            del attributes["missing_value"]
    return attributes


def _stored(variable: Variable) -> StoredDataset:
    stored = variable.unpadded
    if not isinstance(stored, StoredDataset):
        raise ValueError("it is a virtual dataset")
    if stored.raw_files:
        raise ValueError("its values lie in external raw files")
    if stored.shape != variable.source.shape and not stored.chunks:
        raise ValueError("it is shorter than its dimensions, and has no chunks")
    return stored


def _zarr_type(stored: StoredDataset) -> np.dtype[Any]:
    dtype = stored.stored_dtype
    if dtype.hasobject:
        raise ValueError("its elements, such as strings of variable length, lie outside its chunks")
    if stored.type_fallback_reason:
        raise ValueError("its elements are stored in a form that only HDF5 converts")
    if dtype.kind == "b":
        # xarray's way for netCDF. Either fill value of a boolean array would mask real ones.
        return np.dtype(np.int8)
    widest = {"i": 8, "u": 8, "f": 8, "c": 16, "S": dtype.itemsize}
    if dtype.itemsize > widest.get(dtype.kind, 0):
        raise ValueError(f"it has no standard type for {dtype}")
    return np.dtype(dtype.str)  # without the members of an enum


def _stored_chunks(stored: StoredDataset) -> _Chunks:
    index = stored.tree.chunk_index(stored)
    if index is None:
        raise ValueError("only HDF5 can find its chunks")
    masks = index.rows[:, SKIPPED]
    filters = []
    for place, used in enumerate(stored.filters):
        skipped = (masks >> place & 1).astype(bool)
        if not skipped.any():
            filters.append(used)
        elif not skipped.all():
            corner = _corner(stored, index.numbers[skipped][0])
            raise ValueError(f"the chunk at {corner} skipped a filter that other chunks have")
    rows = index.rows.copy()
    rows[:, POSITION] = index.numbers
    return _Chunks(stored.effective_chunks, index.grid, rows, tuple(filters))


def _corner(stored: StoredDataset, number: int) -> tuple[int, ...]:
    place = np.unravel_index(number, stored.chunk_counts)
    return tuple(int(at) * length for at, length in zip(place, stored.effective_chunks, strict=True))


def _contiguous_chunks(stored: StoredDataset, variable: Variable) -> _Chunks:
    """All is one chunk, but for the records of netCDF-3. Files then join however many records each has."""
    shape = [max(size, 1) for size in stored.shape]
    grid = [1] * len(shape)
    if stored.record_stride or (shape and variable.dims[0].unlimited):
        shape[0], grid[0] = 1, stored.shape[0]
    size = math.prod(shape) * stored.stored_itemsize
    is_written = stored.address is not None and 0 not in stored.shape
    rows = np.zeros((math.prod(grid) if is_written else 0, 4), np.int64)
    rows[:, POSITION] = np.arange(len(rows))
    rows[:, ADDRESS] = (stored.address or 0) + rows[:, POSITION] * (stored.record_stride or size)
    rows[:, SIZE] = size
    return _Chunks(tuple(shape), tuple(grid), rows)


def _check_extents(stored: StoredDataset, chunks: _Chunks) -> None:
    addresses, sizes = chunks.rows[:, ADDRESS], chunks.rows[:, SIZE]
    outside = (addresses < 0) | (sizes <= 0) | (sizes > stored.file.size - addresses)
    if outside.any():
        corner = _corner(stored, chunks.rows[outside][0, POSITION]) if stored.chunks else ()
        raise stored.corrupt_chunk(corner, "lies outside the file")
    if not chunks.filters and (sizes != math.prod(chunks.shape) * stored.stored_itemsize).any():
        raise ValueError("some chunks are stored short")


def _unwritten(variable: Variable, stored: StoredDataset, chunks: _Chunks) -> NDArray[Any]:
    """Return what absent chunks hold, be they inside the dataset or between its end and its dimension's."""
    if stored.fill is None:
        raise ValueError("only HDF5 can tell its fill value")
    own = np.frombuffer(stored.fill, stored.stored_dtype).reshape(())
    if variable.source is stored or variable.source.shape == stored.shape:
        return own
    padding = np.asarray(variable.source.fill).astype(own.dtype)
    lengths = zip(stored.shape, variable.source.shape, chunks.shape, strict=True)
    ends_in_a_chunk = any(size < padded and size % length for size, padded, length in lengths)
    needs_own = ends_in_a_chunk or len(chunks.rows) < math.prod(chunks.grid)
    if needs_own and padding.tobytes() != own.tobytes():
        raise ValueError("it is shorter than its dimensions, and was written without a fill value")
    return padding


def _manifest(url: str, chunks: _Chunks, grid: tuple[int, ...]) -> ChunkManifest:
    """`grid` is larger than that of the chunks if the variable ends before its dimensions do."""
    places = chunks.rows[:, POSITION]
    if grid != chunks.grid and len(places):
        places = np.ravel_multi_index(np.unravel_index(places, chunks.grid), grid)
    paths = np.zeros(math.prod(grid), np.dtypes.StringDType())
    offsets = np.zeros(paths.shape, np.uint64)
    lengths = np.zeros(paths.shape, np.uint64)
    paths[places] = url
    offsets[places] = chunks.rows[:, ADDRESS]
    lengths[places] = chunks.rows[:, SIZE]
    kind = ChunkManifest if grid else _ScalarManifest
    return kind.from_arrays(
        paths=paths.reshape(grid),
        offsets=offsets.reshape(grid),
        lengths=lengths.reshape(grid),
        validate_paths=False,
    )
