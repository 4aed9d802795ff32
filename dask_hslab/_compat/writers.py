"""The one place where a function of another library is replaced: the guard on xarray's writers.

xarray empties its target before it reads the data to save. With its own engines that fails in time, because
HDF5 holds the source open. We hold nothing open, a lock does not stop the emptying, and xarray has no hook.
So we wrap the function by which all of its netCDF writers open their target.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, TypeAlias

# Takes the absolute path of a target, the data to save or None if that is unknown, and whether the target is
# to be emptied. It raises to refuse.
Check: TypeAlias = Callable[[str, Sequence[Any] | None, bool], None]

_WRITERS = "xarray.backends.writers"
_OPENER = "get_writable_netcdf_store"


def guard_xarrays_writers(check: Check) -> None:
    """Install the guard now, or when xarray is imported. An xarray without that function is left alone."""
    if _WRITERS in sys.modules:
        _install(importlib.import_module(_WRITERS), check)  # which waits if another thread is importing it
    else:
        sys.meta_path.insert(0, _ImportWatcher(check))


def _install(writers: ModuleType, check: Check) -> None:
    open_store = getattr(writers, _OPENER, None)
    if open_store is None:
        return

    @functools.wraps(open_store)
    def guarded(*arguments: Any, **options: Any) -> Any:
        saved, all_paths = _what_is_saved(inspect.currentframe())
        paths = _absolute(arguments[:1])
        if _absolute(all_paths[:1]) == paths:  # no file is emptied if a later one would be refused
            paths = _absolute(all_paths)
        for path in paths:
            check(path, saved or None, options.get("mode") != "a")
        return open_store(*arguments, **options)

    setattr(writers, _OPENER, guarded)


def _absolute(targets: Sequence[Any]) -> list[str]:
    paths = [target for target in targets if isinstance(target, str | os.PathLike)]
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def _what_is_saved(frame: FrameType | None) -> tuple[list[Any], list[Any]]:
    """Return the data and the paths that the calling writers of xarray were given.

    Those cannot be wrapped themselves. Users import `save_mfdataset` by name, and xarray's warnings would be
    given in the wrapper's name.
    """
    saved: list[Any] = []
    paths: list[Any] = []
    while frame and (frame := frame.f_back) and frame.f_globals.get("__name__") == _WRITERS:
        given = frame.f_locals
        if frame.f_code.co_name == "save_mfdataset":
            saved += given.get("datasets", ())
            paths += given.get("paths", ())
        saved += [given[name] for name in ("dataset", "dt") if name in given]
    return saved, paths


class _ImportWatcher(MetaPathFinder):
    """Importing xarray takes half a second, which those who do not use it should not pay."""

    def __init__(self, check: Check) -> None:
        self._check = check

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _WRITERS else None
        if spec and spec.loader:
            spec.loader = _GuardingLoader(spec.loader, self._check)
        return spec


class _GuardingLoader(Loader):
    def __init__(self, loader: Loader, check: Check) -> None:
        self._loader, self._check = loader, check

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _install(module, self._check)
