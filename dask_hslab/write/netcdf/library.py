"""Calling netCDF4, which is not thread-safe, and whose errors name no file."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from ...errors import HslabError

_VALUES = "hslab_values"
# xarray lays a file out without its own lock, which cannot be held for it: the calls between take it.
laying_out = threading.RLock()


@contextmanager
def using_netcdf4() -> Iterator[None]:
    with laying_out, NETCDF4_PYTHON_LOCK:
        yield


class Store(NetCDF4DataStore):
    """xarray's way to define dimensions, variables and attributes."""

    def prepare_variable(self, name: Any, variable: xr.Variable, *arguments: Any, **options: Any) -> Any:
        try:
            if _VALUES in variable.encoding:
                values = self._create_with_user_type(name, variable)
                return super().prepare_variable(name, variable)[0], values
            return super().prepare_variable(name, variable, *arguments, **options)
        except Exception as error:
            error.add_note(f"netCDF4 was creating the variable {name!r}.")
            raise

    def _create_with_user_type(self, name: str, variable: xr.Variable) -> Any:
        values = variable.encoding[_VALUES]
        if values.dtype.names:
            datatype = self._compound(f"{name}_t", values.dtype)
            values = values.astype(datatype.dtype_view).view(datatype.dtype)
        else:
            datatype = self.ds.createVLType(values.flat[0].dtype, f"{name}_t")
        self.ds.createVariable(name, datatype, variable.dims)
        return values

    def _compound(self, name: str, dtype: np.dtype[Any]) -> Any:
        fields = [
            (field, self._compound(f"{field}_{name}", each).dtype_view if each.names else each)
            for field in dtype.names or ()
            for each in [dtype[field].newbyteorder("=")]
        ]
        return self.ds.createCompoundType(np.dtype(fields, align=True), name)


def with_user_type(variable: xr.Variable) -> xr.Variable:
    """Return what stands in for records, or sequences of any length, which xarray does not write."""
    zeros = np.broadcast_to(np.int8(0), variable.shape)
    attributes = {name: value for name, value in variable.attrs.items() if name != "_FillValue"}
    return xr.Variable(variable.dims, zeros, attributes, {_VALUES: variable.values})


@contextmanager
def opened(path: str, shown: str, mode: str, **options: Any) -> Iterator[Store]:
    """Open a temporary file that stands for the file `shown`."""
    try:
        with laying_out:
            store = Store.open(path, mode, lock=NETCDF4_PYTHON_LOCK, **options)  # type: ignore[no-untyped-call]
        try:
            yield store
        finally:
            with laying_out:
                store.close()
    except RuntimeError as error:
        if type(error) is not RuntimeError or not str(error).startswith("NetCDF"):
            raise
        failure = HslabError(f"cannot write {shown!r}: netCDF4 refuses: {error}")
        for note in getattr(error, "__notes__", ()):
            failure.add_note(note)
        raise failure from None


def put(variable: Any, box: Any, elements: Any) -> None:
    """Store elements as they are. netCDF4 would else pack them, and round them for a mere attribute."""
    with using_netcdf4():
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        type(variable)._has_lsd.__set__(variable, False)
        variable[box] = elements
