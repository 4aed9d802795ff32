"""Keeping xarray's own `to_netcdf` from writing over a file that is still to be read.

xarray empties its target before it reads the data to save. With its own engines that fails in time, because
HDF5 holds the source open. We hold nothing open, so we wrap xarray's writer, and look at its target first.
That costs an open no call to the file system, and covers any number of files and all of xarray's formats.
"""

from __future__ import annotations

import errno
import functools
import gc
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import xarray as xr
from xarray.backends import writers

from ..index.reading import Index
from ..read.view import View
from ..storage.local import LocalFile

_Data = TypeVar("_Data", xr.Dataset, xr.DataTree)

_CONTAINERS = (dict, list, tuple, functools.partial)
_LAZY_PACKAGES = ("dask", "dask_hslab", "xarray")


class _Close:
    """The `close` of a dataset. Its views count as open until it is called, or it or they are gone."""

    def __init__(self, views: Iterable[View] = ()) -> None:
        self.views = list(map(weakref.ref, views))

    def __call__(self) -> None:
        self.views = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Close, ()


_OPEN: set[weakref.ref[_Close]] = set()


def protect(data: _Data) -> _Data:
    """Have xarray refuse to write to the dataset's files, until the dataset is closed or loaded."""
    _wrap_writers()
    data.set_close(close := _Close(_search(_variables(data), View)))
    _OPEN.add(weakref.ref(close, _OPEN.discard))
    return data


def _variables(data: xr.Dataset | xr.DataTree) -> list[xr.Variable]:
    groups = data.subtree if isinstance(data, xr.DataTree) else [data]
    return [variable for group in groups for variable in group.variables.values()]


@functools.cache
def _wrap_writers() -> None:
    """Datasets, DataArrays, DataTrees and `save_mfdataset` all look up one of these when they are called."""
    for name in "to_netcdf", "_datatree_to_netcdf":
        setattr(writers, name, _checking(getattr(writers, name)))


def _checking(write: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any, **options: Any) -> Any:
        data, path, *_ = *arguments, None, None  # xarray passes both by position
        if isinstance(path, str | os.PathLike) and os.path.exists(os.path.expanduser(path)):
            _refuse_source(data, os.path.abspath(os.path.expanduser(path)))
        return write(*arguments, **options)

    # xarray warns in the name of its first caller outside its own folder, which must remain the user.
    place = os.path.join(os.path.dirname(writers.__file__), "<checked by dask_hslab>")
    checked.__code__ = checked.__code__.replace(co_filename=place)
    return functools.wraps(write)(checked)


def _refuse_source(data: xr.Dataset | xr.DataTree, path: str) -> None:
    if _reads(_variables(data), path):
        cause = "the data to save is still to be read from it; load the data first"
    elif _is_open(path):
        gc.collect()  # a cycle of references may keep a dataset that was dropped
        if not _is_open(path):
            return
        cause = "a dataset that reads from it is open; close that first"
    else:
        return
    raise PermissionError(errno.EACCES, f"cannot write {path!r}: {cause}, or save with hs.to_netcdf")


def _is_open(path: str) -> bool:
    closers = filter(None, [reference() for reference in list(_OPEN)])
    return _reads([view() for close in closers for view in close.views], path)


def _reads(holders: list[Any], path: str) -> bool:
    status = os.stat(path)
    for found in _search(holders, LocalFile | Index):
        for file in found.recorded_files() if isinstance(found, Index) else [found]:
            if isinstance(file, LocalFile) and (file.path == path or _is_same(file, status)):
                return True
    return False


def _is_same(file: LocalFile, status: os.stat_result) -> bool:
    """Only a file with that inode costs a call. An index knows no inodes, so there the size decides."""
    stamp = file.stamps[0]
    is_likely = stamp.inode == status.st_ino if stamp.inode else stamp.size == status.st_size
    return is_likely and os.path.exists(file.path) and os.path.samestat(os.stat(file.path), status)


def _search(pending: list[Any], kind: Any) -> Iterator[Any]:
    """Yield the objects of a kind within lazy variables and their task graphs."""
    seen = set()
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, kind):
            yield item
        elif _may_hold_data(type(item)):  # type: ignore[arg-type]
            pending += gc.get_referents(item)


@functools.lru_cache(maxsize=1024)
def _may_hold_data(kind: type) -> bool:
    """Functions, modules and the futures of a cluster would lead to everything else in the process."""
    return issubclass(kind, _CONTAINERS) or str(kind.__module__).partition(".")[0] in _LAZY_PACKAGES
