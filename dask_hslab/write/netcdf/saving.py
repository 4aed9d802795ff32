"""`to_netcdf`."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import xarray as xr
from dask.delayed import Delayed

from ...errors import where
from ...hints import Settings, resolve_hints
from ...locating import locate_one
from ...manifest.model import Group
from ...manifest.tree import Tree
from ...parsers.netcdf3.tree import NetCDF3Tree
from ...read.progress import Report
from ...storage.targets import target_of
from ..outputs import Output
from ..planning import Reopen, plan_file
from ..saving import naming, save
from ..variables import group_of
from .appending import StoredGroup, check_nothing_lags
from .nodes import GivenGroup, growing_along, nodes_of
from .store import Flavour, describe_groups

_NETCDF4 = ("NETCDF4", "NETCDF4_CLASSIC")
_NETCDF3 = ("NETCDF3_64BIT", "NETCDF3_CLASSIC")
# What each of xarray's engines writes; the first is its default.
_FORMATS = {
    "netcdf4": (*_NETCDF4, *_NETCDF3, "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"),
    "h5netcdf": _NETCDF4,
    "scipy": _NETCDF3,
}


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
        With `"a"`, a variable that the file has gets the new values and attributes, in the file's encoding.
        The default is `"w"`. With `append_dim` it is `"a"`, and `"w"` is an error.
    format, group, encoding, unlimited_dims
        As in xarray's `to_netcdf`. A file that is added to keeps its format.
    engine
        As in xarray, it limits the formats, and `"scipy"` means netCDF-3. It does not choose who writes.
    auto_complex
        As in xarray, but on by default.
    append_dim
        Extend the file along this dimension, in the file's own encoding. A file or group that does not
        exist is created with the dimension unlimited.
    compute, progress, hints, storage_options
        As in `to_hdf`.

    Returns
    -------
    dask.delayed.Delayed or None
        With `compute=False`, the write that is yet to be computed.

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
    default_mode = "w" if append_dim is None else "a"
    output = Output(target, mode or default_mode, settings)
    if not isinstance(group, str | None):
        raise ValueError(f"cannot write {shown!r}: group is a str or None, not {group!r}")
    nodes = nodes_of(shown, dataset, posixpath.join("/", group or ""), encoding or {}, unlimited_dims)
    if engine == "h5netcdf":
        nodes = [node._replace(encoding=_in_the_words_of_netcdf4(node.encoding)) for node in nodes]
    if append_dim is not None:
        nodes = growing_along(append_dim, nodes)
    format = _format(shown, format, engine)
    with naming(target):
        in_file = {}
        if output.adds():
            tree = locate_one(path, "/", settings, storage_options).tree
            format = _format_of(tree)
            in_file = {found.path: found for found in tree.netcdf_group("/", nested=True).walk()}
        if format != "NETCDF4" and [node.path for node in nodes] != ["/"]:
            raise ValueError(f"cannot write {shown!r}: only the format NETCDF4 has groups")
        flavour = Flavour(format, allows_complex=auto_complex is None or auto_complex)
        root = _root_of(_additions(nodes, in_file, flavour, settings))
        plan = plan_file(output, root, format, Reopen(path, hints, storage_options))
    return save(plan, compute, progress)


def _format_of(tree: Tree) -> str:
    """A file that is added to keeps its format. The kinds of netCDF-3 are told apart by their writer."""
    if isinstance(tree, NetCDF3Tree):
        return "NETCDF3_CLASSIC"
    (root,) = tree.describe(["/"])
    return "NETCDF4_CLASSIC" if "_nc3_strict" in root.attrs else "NETCDF4"


def _additions(
    nodes: Sequence[GivenGroup], in_file: Mapping[str, Group], flavour: Flavour, settings: Settings
) -> list[Group]:
    """Return what each node adds to the file: rows, if it has begun to grow there, or else variables."""
    stored = {
        node.path: StoredGroup(in_file.get(node.path, Group(node.path, {}, {})), node, settings)
        for node in nodes
    }
    dimension = nodes[0].growing
    if dimension is None or not any(present.group.variables for present in stored.values()):
        return describe_groups(nodes, flavour, in_file, stored)
    for node in nodes:
        if node.path not in in_file:
            raise ValueError(f"{where(node.shown, node.path)}: the file has no such group to append to")
    check_nothing_lags(in_file.values(), stored, dimension)
    return [group.continued(dimension) for group in stored.values()]


def _root_of(groups: Sequence[Group]) -> Group:
    members = {
        posixpath.join(group.path, name): member for group in groups for name, member in group.members.items()
    }
    dims = [dimension for group in groups for dimension in group.dims.values()]
    return group_of(members, {group.path: group.attrs for group in groups}, dims)


def _format(path: str, given: str | None, engine: str | None) -> str:
    if engine in (None, "hslab"):
        engine = "netcdf4"
    formats = _FORMATS.get(str(engine))
    if formats is None:
        raise ValueError(f"cannot write {path!r}: the engine is one of {', '.join(_FORMATS)}, not {engine!r}")
    if given is None:
        return formats[0]
    if str(given).upper() not in formats:
        raise ValueError(f"cannot write {path!r}: the format is one of {', '.join(formats)}, not {given!r}")
    return given.upper()


def _in_the_words_of_netcdf4(encodings: Mapping[Hashable, Mapping[str, Any]]) -> dict[Hashable, Any]:
    """h5netcdf also takes h5py's names for gzip and its level."""
    translated = {name: dict(encoding) for name, encoding in encodings.items()}
    for encoding in translated.values():
        if encoding.get("compression") == "gzip":
            encoding |= {"compression": "zlib", "complevel": encoding.pop("compression_opts", None) or 4}
    return translated
