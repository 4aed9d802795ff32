"""`to_netcdf`."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed, delayed
from xarray.backends.api import DATAARRAY_NAME, DATAARRAY_VARIABLE

from ...cf.packing import Packing
from ...errors import message_of, near_matches, where
from ...hints import resolve_hints
from ...locating import locate_one
from ...manifest.model import NOT_A_COORDINATE
from ...parsers.netcdf3.tree import NetCDF3Tree
from ...read.progress import Report
from ...storage.targets import target_of
from ..hdf import with_head
from ..layouts import Grow, Layout, OutputDataset
from ..outputs import Output
from ..pieces import Content
from ..saving import FilePlan, naming, save
from ..writer import Writer
from .appending import StoredGroup, check_nothing_lags
from .netcdf3 import write_netcdf3
from .skeleton import Array, Node, lay_out

_NETCDF4 = ("NETCDF4", "NETCDF4_CLASSIC")
_NETCDF3 = ("NETCDF3_64BIT", "NETCDF3_CLASSIC")
# What each of xarray's engines writes; the first is its default.
_FORMATS = {
    "netcdf4": (*_NETCDF4, *_NETCDF3, "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"),
    "h5netcdf": _NETCDF4,
    "scipy": _NETCDF3,
}


class UnknownVariableError(KeyError, ValueError):
    """xarray's users catch it as a KeyError."""

    __str__ = message_of


def to_netcdf(
    dataset: xr.Dataset | xr.DataArray | xr.DataTree,
    path: Any,
    *,
    mode: str | None = None,
    format: str | None = None,
    group: str | None = None,
    engine: str | None = None,
    encoding: Mapping[Any, Any] | None = None,
    unlimited_dims: Any = None,
    auto_complex: bool | None = None,
    append_dim: Hashable | None = None,
    compute: bool = True,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Delayed | None:
    """Save the netCDF file that xarray would, compressing on every core. A failure changes nothing.

    Parameters
    ----------
    dataset
        A Dataset, DataArray or DataTree.
    path
        A path or an fsspec URL.
    mode
        `"w"` replaces the file, `"a"` adds to it or creates it, and `"w-"` refuses a file that exists.
        The default is `"w"`, or with `append_dim`, `"a"`.
    format, group, engine, encoding, unlimited_dims, auto_complex
        As in xarray's `to_netcdf`. Whatever the `engine`, netCDF4 lays the file out.
    append_dim
        Extend the file along this dimension, in the file's own encoding. A file or group that does not
        exist is created with the dimension unlimited.
    compute, progress, hints, storage_options
        As in `to_hdf`.

    Examples
    --------
    >>> days = xr.Dataset({"rain": ("time", [0.5, 2.0])}, {"time": xr.date_range("2026-01-01", periods=2)})
    >>> for day in 0, 1:
    ...     hs.to_netcdf(days.isel(time=[day]), "rain.nc", append_dim="time")
    >>> xr.load_dataset("rain.nc").rain.values
    array([0.5, 2. ])
    """
    settings = resolve_hints(hints)
    target = target_of(path, settings, storage_options)
    shown = target.path
    if mode == "w" and append_dim is not None:
        raise ValueError(
            f'cannot write {shown!r}: mode="w" replaces the file, and append_dim extends it; leave the mode '
            f"out to append, or give unlimited_dims=[{append_dim!r}] to begin a new file that can grow"
        )
    output = Output(target, mode or ("w" if append_dim is None else "a"), settings)
    if not isinstance(group, str | None):
        raise ValueError(f"cannot write {shown!r}: group is a str or None, not {group!r}")
    nodes = _nodes(shown, dataset, posixpath.join("/", group or ""), encoding or {}, unlimited_dims)
    if engine == "h5netcdf":
        nodes = [node._replace(encoding=_in_the_words_of_netcdf4(node.encoding)) for node in nodes]
    if append_dim is not None:
        nodes = _growing(shown, nodes, append_dim)
    if auto_complex is None:
        auto_complex = any(
            each.dtype.kind == "c" for node in nodes for each in node.dataset.variables.values()
        )
    options = {"format": _format(shown, format, engine), "auto_complex": auto_complex}
    reading = {"hints": hints, "storage_options": storage_options}
    with naming(target):
        tree = locate_one(path, "/", settings, storage_options).tree if output.adds() else None
        is_netcdf3 = isinstance(tree, NetCDF3Tree) if tree else options["format"] not in _NETCDF4
        if (is_netcdf3 or options["format"] != "NETCDF4") and [node.path for node in nodes] != ["/"]:
            raise ValueError(f"cannot write {shown!r}: only the format NETCDF4 has groups")
        present = nodes if tree else []
        if tree and not is_netcdf3:
            with output.dry_run() as writer:
                present = [node for node in nodes if writer.has(node.path)]
        groups = {node.path: StoredGroup(path, shown, node, **reading) for node in present}
        if tree and append_dim is not None and any(stored.variables for stored in groups.values()):
            for absent in {node.path for node in nodes} - groups.keys():
                raise ValueError(f"{where(shown, absent)}: the file has no such group to append to")
            check_nothing_lags(tree, groups, append_dim)
            nodes, arrays = [], [array for each in groups.values() for array in each.continued(append_dim)]
        else:
            arrays = [array for each in groups.values() for array in each.replaced()]
            nodes = [n._replace(present=groups[n.path].variables) if n.path in groups else n for n in nodes]
        if not is_netcdf3:
            plan = _plan(output, nodes, arrays, options)
            plan = plan._replace(contents=[with_head(each, path, **reading) for each in plan.contents])
    if not is_netcdf3:
        return save(plan, compute, progress)
    if compute:
        write_netcdf3(output, nodes, arrays, options, progress)
        return None
    later: Delayed = delayed(partial(write_netcdf3, output, nodes, arrays, options, False), pure=False)()
    return later


def _format(path: str, given: str | None, engine: str | None) -> str:
    formats = _FORMATS.get("netcdf4" if engine in (None, "hslab") else str(engine))
    if formats is None:
        raise ValueError(f"cannot write {path!r}: the engine is one of {', '.join(_FORMATS)}, not {engine!r}")
    if given is not None and str(given).upper() not in formats:
        raise ValueError(f"cannot write {path!r}: the format is one of {', '.join(formats)}, not {given!r}")
    return formats[0] if given is None else given.upper()


def _in_the_words_of_netcdf4(encodings: Mapping[Hashable, Mapping[str, Any]]) -> dict[Hashable, Any]:
    """h5netcdf also takes h5py's names for gzip and its level."""
    translated = {name: dict(encoding) for name, encoding in encodings.items()}
    for encoding in translated.values():
        if encoding.get("compression") == "gzip":
            encoding |= {"compression": "zlib", "complevel": encoding.pop("compression_opts", None) or 4}
    return translated


def _nodes(path: str, given: Any, group: str, encoding: Mapping[Any, Any], unlimited: Any) -> list[Node]:
    node = partial(_node, path)
    if isinstance(given, xr.DataTree):
        if strangers := {*encoding, *(unlimited or ())} - set(given.groups):
            raise ValueError(f"cannot write {path!r}: the tree has no group {strangers.pop()!r}")
        return [
            node(
                posixpath.join(group, each.relative_to(given)),
                each.to_dataset(inherit=each is given),
                encoding.get(each.path, {}),
                (unlimited or {}).get(each.path, ()),
            )
            for each in given.subtree
        ]
    if isinstance(given, xr.DataArray):
        given = _as_dataset(given)
    if not isinstance(given, xr.Dataset):
        raise TypeError(f"cannot write {path!r}: {type(given).__name__} is no Dataset, DataArray or DataTree")
    if unlimited is None:
        unlimited = _names(given.encoding.get("unlimited_dims") or ()) & set(given.dims)
    return [node(group, given, encoding, unlimited)]


def _as_dataset(array: xr.DataArray) -> xr.Dataset:
    """Name it as xarray does, so that `open_dataarray` restores the name."""
    if array.name is not None and array.name not in array.coords and array.name not in array.dims:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def _names(given: Any) -> set[Hashable]:
    return set(given) if isinstance(given, Iterable) and not isinstance(given, str) else {given}


def _node(path: str, group: str, dataset: xr.Dataset, encoding: Mapping[Any, Any], unlimited: Any) -> Node:
    group = "/" + posixpath.normpath(group).strip("/")
    _check_attributes(where(path, group), dataset.attrs)
    for name, variable in dataset.variables.items():
        if not isinstance(name, str | None):
            raise TypeError(
                f"cannot write {path!r}: the name of a variable is a string or None, not {name!r}"
            )
        if name == "":
            raise ValueError(f"cannot write {path!r}: '' is no name, for the string must be length 1 or more")
        subject = where(path, posixpath.join(group, str(name)))
        _check_attributes(subject, variable.attrs)
        if not isinstance(variable.dtype, np.dtype):
            raise TypeError(
                f"{subject}: netCDF lacks the type {variable.dtype}; convert it to one of NumPy's"
            )
        if np.isnan(variable.shape).any():
            raise ValueError(f"{subject}: the sizes of the blocks are unknown")
    for names, known, kind, error in (
        (encoding, dataset.variables, "variable", UnknownVariableError),
        (_names(unlimited), dataset.dims, "dimension", ValueError),
    ):
        for name in set(names) - set(known):
            hint = near_matches(str(name), map(str, known))
            raise error(f"{where(path, group)}: the dataset has no {kind} {name!r}{hint}")
    return Node(group, dataset, encoding, _names(unlimited))


def _check_attributes(subject: str, attributes: Mapping[Any, Any]) -> None:
    for name, value in attributes.items():
        if not isinstance(name, str) or not name:
            raise (ValueError if name == "" else TypeError)(
                f"{subject}: {name!r} is no name for an attribute"
            )
        omitted = value is None and name == "coordinates"
        if not (omitted or isinstance(value, str | bytes | Number | np.generic | np.ndarray | list | tuple)):
            raise TypeError(f"{subject}: the attribute {name}={value!r} is neither text nor numbers")
        if getattr(value, "ndim", 0) > 1:
            raise ValueError(f"{subject}: the attribute {name} has several axes, and netCDF's have one")


def _growing(path: str, nodes: list[Node], dimension: Hashable) -> list[Node]:
    if not any(dimension in node.dataset.dims for node in nodes):
        raise ValueError(f"cannot write {path!r}: the dataset has no dimension {dimension!r} to append along")
    return [
        node._replace(unlimited=node.unlimited | ({dimension} & set(node.dataset.dims)), growing=dimension)
        for node in nodes
    ]


def _plan(
    output: Output, nodes: Sequence[Node], existing: Sequence[Array], options: Mapping[str, Any]
) -> FilePlan:
    """Plan to create the variables of `nodes`, and to fill those and the `existing` ones."""
    layout, created = lay_out(output, nodes, options) if nodes else (Layout(()), [])
    steps, contents = [], []
    with output.dry_run(layout) as writer:
        for number, (group, name, values, axis, start) in enumerate((*created, *existing)):
            old = _describe(writer, group, name)
            # A variable may be shorter than its dimension, but not longer.
            if start and old.shape[axis] > start:
                raise output.target.changed()
            shape = tuple(size + start * (each == axis) for each, size in enumerate(values.shape))
            steps.append(Grow(old.name, None if number < len(created) else old.shape, shape))
            writer.apply(steps[-1])
            packing = Packing(where(output.target.path, posixpath.join(group, name)), old.dtype)
            values = values if isinstance(values, da.Array) else np.asarray(values)
            contents.append(Content(old._replace(shape=shape), values, packing, axis))
    return FilePlan(output, replace(layout, steps=tuple(steps)), contents)


def _describe(writer: Writer, group: str, name: str) -> OutputDataset:
    """A variable with the name of a dimension that it is not the coordinate of is stored under another."""
    renamed = writer.describe(posixpath.join(group, NOT_A_COORDINATE + name))
    destination = renamed or writer.describe(posixpath.join(group, name))
    if destination is None:
        raise KeyError(name)
    return destination
