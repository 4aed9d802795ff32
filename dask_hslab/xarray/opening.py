"""From the engine's arguments to a dataset for each group."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from ..cf.netcdf import check_readable, with_distinct_names
from ..hints import resolve_hints
from ..locating import locate_one
from ..manifest.tree import Location
from ..storage.descriptors import KeepingOpen
from . import DECODING_OPTIONS
from .anndata import with_columns
from .datasets import group_dataset
from .dense import dense_dataset, is_directory
from .protection import closable


@closable
@KeepingOpen()
def open_groups(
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
    auto_complex: bool | None = None,  # likewise; pairs of r and i are always complex numbers
    **decoding: Any,
) -> dict[str, xr.Dataset]:
    """Return the dataset of `group`, and if `nested` of each group below it, by their paths."""
    _check_options(group, phony_dims, auto_complex, decoding)
    settings = resolve_hints(hints)
    dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
    if isinstance(source, bytes | memoryview):
        source = io.BytesIO(source)
    try:
        location = locate_one(source, group or ".", settings, storage_options, missing_sources)
        found = location.tree.netcdf_group(location.name, nested, phony_dims)
    except OSError as error:
        if not is_directory(source, error, settings, storage_options):
            raise
        return {"/": dense_dataset(source, dropped, settings, storage_options)}

    file = location.tree.file
    check_readable(found, file.path, dropped)
    keys_are_relative = group or found.path != "/"
    datasets = {}
    columns: set[str] = set()  # the paths of the variables so far; AnnData stores some as groups
    for members in map(with_distinct_names, found.walk()):
        path = members.path
        if path in columns or posixpath.dirname(path) in columns:
            continue
        with file.opening():
            dataset = group_dataset(members, file.path, settings, dropped, decoding)
        dataset = with_columns(dataset, Location(location.tree, path), dropped)
        columns.update(posixpath.join(path, str(name)) for name in dataset.variables)
        key = posixpath.relpath(path, found.path) if keys_are_relative else path
        datasets[key] = dataset
    return datasets


def _check_options(
    group: object, phony_dims: object, auto_complex: object, decoding: Mapping[str, Any]
) -> None:
    if unknown := decoding.keys() - DECODING_OPTIONS:
        raise TypeError(f'the engine "hslab" has no option {min(unknown)!r}')
    if not isinstance(group, str | None):
        raise ValueError(f"group must be a string, not {group!r}")
    if auto_complex is False:
        raise ValueError('the engine "hslab" always reads pairs of r and i as complex numbers')
    if phony_dims not in (None, "access", "sort", "hdfeos"):
        raise ValueError(f'phony_dims is "access", "sort" or "hdfeos", not {phony_dims!r}')
