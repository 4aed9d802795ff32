"""Calling netCDF4, which is not thread-safe, and whose errors name no file."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xarray.backends import NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from ...errors import HslabError

# xarray lays a file out without its own lock, which cannot be held for it: the calls between take it.
laying_out = threading.RLock()


@contextmanager
def using_netcdf4() -> Iterator[None]:
    with laying_out, NETCDF4_PYTHON_LOCK:
        yield


class Store(NetCDF4DataStore):
    """xarray's way to define dimensions, variables and attributes."""

    def prepare_variable(self, name: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return super().prepare_variable(name, *arguments, **options)
        except Exception as error:
            error.add_note(f"netCDF4 was creating the variable {name!r}.")
            raise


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
