"""Letting xarray and netCDF4 lay a file out, so that it is the one they would write."""

from __future__ import annotations

import hashlib
import math
import posixpath
import threading
import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from ...cf.attributes import PACKING, PLACEHOLDERS
from ...errors import HslabError, where
from ...storage.targets import Target
from ..layouts import Layout
from ..pieces import map_elements
from .packing import checked, share_time_units

_SMALL = 64 * 2**10  # bytes that netCDF4 writes sooner than a task starts
_STEP = 2**16
# A variable that gets new values keeps these attributes, since the values are encoded by them.
_ENCODING = (*PACKING, *PLACEHOLDERS, "calendar", "dtype", "_Encoding", "least_significant_digit")
_QUANTIZE_MARKS = {
    "BitGroom": "_QuantizeBitGroomNumberOfSignificantDigits",
    "GranularBitRound": "_QuantizeGranularBitRoundNumberOfSignificantDigits",
    "BitRound": "_QuantizeBitRoundNumberOfSignificantBits",
}

# netCDF4 is not thread-safe. xarray's own lock cannot be held here, since reading a variable may take it.
_netcdf4 = threading.RLock()


class Node(NamedTuple):
    """One group to write."""

    path: str
    dataset: xr.Dataset
    encoding: Mapping[Hashable, Mapping[str, Any]]
    unlimited: set[Hashable]
    present: frozenset[Hashable] = frozenset()  # the variables that the file has already


class Array(NamedTuple):
    """The encoded elements of a variable, which are yet to be written."""

    group: str
    name: str
    values: Any


def lay_out(target: Target, nodes: Sequence[Node], adding: bool) -> tuple[Layout, list[Array]]:
    """netCDF4 writes to a new file or, if `adding`, a copy. Return what it changed, and what it left."""
    base = target.version() if adding else None
    arrays: list[Array] = []
    with target.temporary() as path, target.explaining():
        if adding:
            target.download(path)
        before = list(map(_digest, _steps(path)))
        try:
            with _netcdf4:
                _dump(target.path, path, nodes, adding, arrays)
        except RuntimeError as error:
            if type(error) is not RuntimeError or not str(error).startswith("NetCDF"):
                raise
            raise HslabError(f"cannot write {target.path!r}: netCDF4 fails to lay it out: {error}") from None
        patch = tuple(
            (number * _STEP, data)
            for number, data in enumerate(_steps(path))
            if number >= len(before) or _digest(data) != before[number]
        )
    return Layout((), patch, base), arrays


def _steps(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, _STEP), b"")


def _digest(data: bytes) -> bytes:
    return hashlib.sha1(data, usedforsecurity=False).digest()


def _dump(shown: str, path: str, nodes: Sequence[Node], adding: bool, arrays: list[Array]) -> None:
    root = _Store.open(path, "a" if adding else "w", lock=NETCDF4_PYTHON_LOCK)  # type: ignore[no-untyped-call]
    try:
        for node in nodes:
            store = root if node.path == "/" else root.get_child_store(node.path)
            node.dataset.dump_to_store(
                store,
                writer=_Collector(node.path, arrays),
                encoder=partial(_encode, shown, node, store),
                encoding=node.encoding,
                unlimited_dims=node.unlimited - set(store.get_dimensions()),
            )
    finally:
        root.close()


def _encode(
    path: str, node: Node, store: NetCDF4DataStore, variables: dict[Hashable, xr.Variable], attributes: Any
) -> tuple[Any, Any]:
    for name in node.present & set(variables):
        stored, given = store.ds.variables[name], variables[name].attrs
        kept = {*_ENCODING, *{"units"} & set(stored.ncattrs())}
        stored.setncatts({key: value for key, value in given.items() if key not in kept})
    share_time_units(variables, "encoding")
    encoded = {
        name: checked(where(path, posixpath.join(node.path, str(name))), variable)
        for name, variable in variables.items()
        if name not in node.present
    }
    return encoded, attributes


class _Store(NetCDF4DataStore):
    def prepare_variable(self, name: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super().prepare_variable(name, *arguments, **options)
        except Exception as error:
            error.add_note(f"netCDF4 was creating the variable {name!r}.")
            raise


class _Collector:
    """In the place of xarray's writer of arrays."""

    def __init__(self, group: str, arrays: list[Array]) -> None:
        self._group, self._arrays = group, arrays

    def add(self, values: Any, target: Any) -> None:
        if isinstance(values, np.ndarray) and (values.nbytes <= _SMALL or values.dtype.kind in "OU"):
            target[...] = values
            return
        variable = target.get_array()
        attributes = {name: variable.getncattr(name) for name in variable.ncattrs()}
        if not variable._has_lsd:  # netCDF4 rounds for the encoding, and not for a mere attribute
            attributes.pop("least_significant_digit", None)
        if quantization := variable.quantization():  # its attribute is hidden
            attributes[_QUANTIZE_MARKS[quantization[1]]] = quantization[0]
        self._arrays.append(Array(self._group, target.variable_name, quantized(values, attributes)))


def quantized(values: Any, attributes: Mapping[str, Any]) -> Any:
    """Drop the digits that netCDF4 would drop on writing a variable with these attributes."""
    if values.dtype.kind != "f":
        return values
    if (digit := attributes.get("least_significant_digit")) is not None:
        scale = 2.0 ** math.ceil(math.log2(10.0 ** int(digit)))
        values = (np.around(values * np.float64(scale)) / scale).astype(values.dtype)
    for mode, mark in _QUANTIZE_MARKS.items():
        if (digits := attributes.get(mark)) is not None:
            quantize = partial(_quantize, mode, int(digits), attributes.get("_FillValue"))
            values = map_elements(quantize, values, values.dtype)
    return values


def _quantize(mode: str, digits: int, fill: Any, values: NDArray[Any]) -> NDArray[Any]:
    """These methods are netCDF's own, so the values pass through a file in memory."""
    import netCDF4

    options: dict[str, Any] = {"significant_digits": digits, "quantize_mode": mode, "fill_value": fill}
    with _netcdf4, NETCDF4_PYTHON_LOCK, netCDF4.Dataset(uuid.uuid4().hex, "w", diskless=True) as file:
        file.createDimension("n", values.size)
        variable = file.createVariable("values", values.dtype, ("n",), **options)
        variable.set_auto_maskandscale(False)
        variable[:] = np.ravel(values)
        return np.reshape(variable[:], values.shape)
