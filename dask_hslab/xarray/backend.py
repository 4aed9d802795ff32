"""The xarray engine "hslab". xarray finds it by entry point; nothing else imports this module."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import AbstractDataStore, BackendArray, BackendEntrypoint, StoreBackendEntrypoint
from xarray.core import indexing

from ..cf import netcdf
from ..cf.options import ValueOptions
from ..engine.joining import make_view
from ..engine.view import View
from ..errors import FileChangedError
from ..files.expanding import is_url
from ..files.transport import without_secrets
from ..formats.dense_array import DenseArray, object_file, open_dense_array
from ..formats.trees import locate_one
from ..hints import Settings, settle
from ..kernel.filters import filter_name
from ..model.dataset import Filter, StoredDataset
from ..model.tree import DatasetInfo
from ..model.types import enum_members, is_text

_DECODING = (
    "mask_and_scale",
    "decode_times",
    "concat_characters",
    "decode_coords",
    "use_cftime",
    "decode_timedelta",
)
_SUFFIXES = (".nc", ".nc4", ".h5", ".hdf5", ".he5", ".nxs")
_AS_STORED = ValueOptions()
_SZIP_NEAREST_NEIGHBOUR = 32  # a bit in the filter's options
_BLOSC_CODECS = {0: "lz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}


class _LazyArray(BackendArray):
    """A view as xarray indexes it. xarray has no masked arrays, so masked elements become NaN."""

    def __init__(self, view: View, dtype: np.dtype[Any] | None = None) -> None:
        self._view, self.shape = view, view.shape
        self.dtype = view.dtype if dtype is None else dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.BasicIndexer | indexing.OuterIndexer):
            # A view takes these as they are; the adapter fails on an empty slice with a negative step.
            return self._read(key.tuple)
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        values = self._view.index(key).read()
        if np.ma.isMaskedArray(values):
            return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, self.dtype))
        return values if values.dtype == self.dtype else values.view(self.dtype)

    def __deepcopy__(self, memo: object) -> _LazyArray:
        return self


class _Store(AbstractDataStore):
    """One group, for xarray's own CF decoding."""

    def __init__(self, group: netcdf.Group, path: str, settings: Settings) -> None:
        self._group, self._path, self._settings = group, path, settings

    def get_variables(self) -> dict[str, xr.Variable]:
        return {name: self._variable(variable) for name, variable in self._group.variables.items()}

    def get_attrs(self) -> dict[str, Any]:
        return self._group.attributes

    def get_encoding(self) -> dict[str, Any]:
        return {"unlimited_dims": self._group.unlimited, "source": self._path}

    def _variable(self, variable: netcdf.Variable) -> xr.Variable:
        view = make_view([DatasetInfo(variable.source, variable.subject, {})], _AS_STORED, self._settings)
        dtype = _with_strings(view.dtype) if variable.type_name and view.dtype.names else view.dtype
        encoding = _layout_encoding(variable, view) | {
            "dtype": _encoded_dtype(dtype, variable.type_name),
            "source": self._path,
            "original_shape": view.shape,
        }
        data = indexing.LazilyIndexedArray(_LazyArray(view, dtype))
        return xr.Variable(variable.dimensions, data, variable.attributes, encoding)


def _with_strings(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """netCDF has no strings in compound types but as vectors of char. Show those as strings."""
    fields = {
        name: (
            np.dtype(f"S{member.itemsize}") if member.base == "S1" and member.ndim == 1 else member,
            offset,
        )
        for name, (member, offset, *_) in (dtype.fields or {}).items()
    }
    formats, offsets = zip(*fields.values(), strict=True)
    joined = np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    )
    return dtype if dtype.hasobject else joined


def _encoded_dtype(dtype: np.dtype[Any], type_name: str | None) -> Any:
    if not dtype.metadata:
        return dtype
    if members := enum_members(dtype):
        # Writers take an enum only with the name of its type.
        return np.dtype(
            dtype.str, metadata={"enum": dict(members), "enum_name": type_name} if type_name else {}
        )
    return str if is_text(dtype) else dtype


def _layout_encoding(variable: netcdf.Variable, view: View) -> dict[str, Any]:
    source = variable.unpadded
    chunks, filters = (source.chunks, source.filters) if isinstance(source, StoredDataset) else (None, ())
    encoding = {"contiguous": chunks is None, "chunksizes": chunks} | _filter_encoding(filters)
    if preferred := chunks if isinstance(source, StoredDataset) else view.blocks("auto"):
        encoding["preferred_chunks"] = dict(zip(variable.dimensions, preferred, strict=True))
    return encoding


def _filter_encoding(pipeline: Iterable[Filter]) -> dict[str, Any]:
    """Describe the filters that netCDF can write, in the words of netCDF4's `createVariable`."""
    filters = {filter_name(used): used.parameters for used in pipeline}
    encoding: dict[str, Any] = {"zlib": "gzip" in filters, "blosc": False}
    encoding |= {name: name in filters for name in ("szip", "bzip2", "zstd", "shuffle", "fletcher32")}
    match filters:
        case {"gzip": [level, *_]} | {"bzip2": [level, *_]} | {"zstd": [level, *_]}:
            encoding["complevel"] = level
        case {"szip": [options, pixels, *_]}:
            coding = "nn" if options & _SZIP_NEAREST_NEIGHBOUR else "ec"
            encoding |= {"szip_coding": coding, "szip_pixels_per_block": pixels}
        case {"blosc": [_, _, _, _, level, shuffle, codec]} if codec in _BLOSC_CODECS:
            compression = f"blosc_{_BLOSC_CODECS[codec]}"
            encoding |= {
                "blosc": True,
                "compression": compression,
                "complevel": level,
                "blosc_shuffle": shuffle,
            }
    return encoding


def _dense_dataset(dense: DenseArray, dropped: Iterable[str]) -> xr.Dataset:
    view, dtype = dense.view, dense.view.dtype
    if view.conversion.mask and dtype.kind in "bi":
        dtype = np.result_type(dtype, np.float32)
    names = [f"dim_{axis}" for axis in range(len(view.shape))]
    data = xr.Variable(names, indexing.LazilyIndexedArray(_LazyArray(view, dtype)))
    data.encoding["preferred_chunks"] = dict(zip(names, view.blocks("auto"), strict=True))
    labels = {names[axis]: labels.read() for axis, labels in sorted(dense.labels.items())}
    dataset = xr.Dataset({"data": data}, xr.Coordinates(labels, indexes={}))
    return dataset.drop_vars(dropped, errors="ignore")


class HslabBackendEntrypoint(BackendEntrypoint):
    """Opens netCDF-4 and plain HDF5 files, and Bioconductor dense arrays.

    Beside xarray's decoding options it takes `group`, `phony_dims` ("access" or "sort"), and
    `hints`, `missing_sources` and `storage_options` as in `dask_hslab.open_array`.
    """

    description = "Open netCDF-4 and HDF5 files with dask_hslab, decoding chunks on every core"
    supports_groups = True
    open_dataset_parameters = ("filename_or_obj", "drop_variables", *_DECODING)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        named = isinstance(filename_or_obj, str | os.PathLike)
        return named and os.fsdecode(filename_or_obj).lower().endswith(_SUFFIXES)

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xr.Dataset:
        (dataset,) = _open(filename_or_obj, nested=False, **options).values()
        return dataset

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        return _open(filename_or_obj, nested=True, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))


def _open(
    source: Any,
    *,
    nested: bool,
    group: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    phony_dims: str | None = None,
    hints: Mapping[str, Any] | None = None,
    missing_sources: str = "raise",
    storage_options: Mapping[str, Any] | None = None,
    lock: Any = None,  # programs written for other engines pass it; this one needs none
    **decoding: Any,
) -> dict[str, xr.Dataset]:
    if unknown := decoding.keys() - _DECODING:
        raise TypeError(f'the engine "hslab" has no option {min(unknown)!r}')
    if phony_dims not in (None, "access", "sort"):
        raise ValueError(f'phony_dims is "access" or "sort", not {phony_dims!r}')
    settings = settle(hints)
    dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
    if isinstance(source, bytes | memoryview):
        source = io.BytesIO(source)
    try:
        location = locate_one(source, group or ".", settings, storage_options, missing_sources)
        groups = netcdf.read_groups(location, nested=nested, sort=phony_dims == "sort", dropped=dropped)
    except OSError as error:
        if not _is_directory(source, error, settings, storage_options):
            raise
        dense = open_dense_array(source, settings, storage_options, labelled=True)
        dataset = _dense_dataset(dense, dropped)
        dataset.encoding["source"] = (
            without_secrets(os.fsdecode(source)) if is_url(source) else os.path.abspath(source)
        )
        dataset.set_close(_close)
        return {"/": dataset}

    datasets, top = {}, next(iter(groups))
    for path, members in groups.items():
        # Dropping is left to xarray, since a dropped variable still gives its units to its bounds.
        store = _Store(members, location.tree.file.path, settings)
        dataset = StoreBackendEntrypoint().open_dataset(store, drop_variables=dropped, **decoding)
        dataset.set_close(_close)
        datasets[posixpath.relpath(path, top) if group or top != "/" else path] = dataset
    return datasets


def _close() -> None:
    """Nothing is held open, but `open_mfdataset` needs a function to call, and pickles it."""


def _is_directory(source: Any, error: OSError, settings: Settings, options: Mapping[str, Any] | None) -> bool:
    """Tell whether `source` failed to open as a file because it is a directory, as a dense array is."""
    if isinstance(error, IsADirectoryError):
        return True
    # A web server may answer anything for a directory: a listing, a refusal, or nothing.
    if (
        not is_url(source)
        or isinstance(error, FileChangedError)
        or source.partition("?")[0].endswith(_SUFFIXES)
    ):
        return False
    try:
        object_file(source, settings, options)
    except OSError:
        return False
    return True
