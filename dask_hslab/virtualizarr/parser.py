"""`Parser`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

try:
    from obspec_utils.registry import ObjectStoreRegistry
    from virtualizarr.manifests import ManifestArray, ManifestGroup, ManifestStore
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('this needs VirtualiZarr: pip install "dask-hslab[virtualizarr]"') from error

from ..cf.netcdf import check_readable, with_distinct_names
from ..errors import HslabError, RefusedError
from ..hints import resolve_hints
from ..locating import open_tree
from ..manifest.dataset import StoredDataset
from ..manifest.model import Group, Variable
from ..storage.rounds import in_rounds, map_in_one_round
from .arrays import manifest_array
from .attributes import as_json
from .objects import StoreFile


class Parser:
    """Finds the chunks of an HDF5, netCDF-4 or netCDF-3 file for VirtualiZarr.

    Parameters
    ----------
    group
        The group to show, with those below it. By default, the root.
    drop_variables
        Names of variables or groups to leave out, wherever they are.
    fill_is_masked
        Whether readers take Zarr's fill value for missing, as xarray does in kerchunk's references. If so, a
        variable is refused in which that could hide real values. Pass False for Icechunk.

    Examples
    --------
    >>> from pathlib import Path
    >>> from obspec_utils.registry import ObjectStoreRegistry
    >>> from obstore.store import LocalStore
    >>> from virtualizarr import open_virtual_dataset
    >>> from dask_hslab.virtualizarr import Parser
    >>> hs.to_hdf("run.h5", "counts", np.arange(6), chunks=(2,))
    >>> registry = ObjectStoreRegistry({"file://": LocalStore()})
    >>> references = open_virtual_dataset(Path("run.h5").resolve().as_uri(), registry, Parser())
    >>> len(references["counts"].data.manifest)
    3
    """

    def __init__(
        self,
        group: str | None = None,
        drop_variables: Iterable[str] | None = None,
        *,
        fill_is_masked: bool = True,
    ) -> None:
        if isinstance(drop_variables, str):
            drop_variables = [drop_variables]
        self.group = group
        self.drop_variables = frozenset(drop_variables or ())
        self.fill_is_masked = fill_is_masked

    def __call__(self, url: str, registry: ObjectStoreRegistry[Any]) -> ManifestStore:
        """Return the file at `url` as a Zarr store. All of its bytes are read through the `registry`."""
        name = self.group or "/"
        settings = resolve_hints(None)
        file = StoreFile(url, registry)
        group = self._without_dropped(open_tree(file, name, settings).netcdf_group(name, nested=True))
        check_readable(group, file.path)
        _fetch_chunk_indexes(group)
        manifest = _manifest_group(group, self.fill_is_masked)
        file.confirm(name, settings)
        return ManifestStore(manifest, registry=registry)

    def _without_dropped(self, group: Group) -> Group:
        members = {}
        for name, member in group.members.items():
            if name not in self.drop_variables:
                members[name] = self._without_dropped(member) if isinstance(member, Group) else member
        return group._replace(members=members)


def _fetch_chunk_indexes(top: Group) -> None:
    """Fetch those of all variables side by side. The file keeps the bytes."""
    sources = [variable.unpadded for group in top.walk() for variable in group.variables.values()]
    chunked = [source for source in sources if isinstance(source, StoredDataset) and source.index_root]
    in_rounds(lambda: map_in_one_round(lambda stored: stored.tree.chunk_index(stored), chunked))


def _manifest_group(group: Group, fill_is_masked: bool) -> ManifestGroup:
    variables = with_distinct_names(group).variables
    return ManifestGroup(
        arrays={name: _array(name, variable, fill_is_masked) for name, variable in variables.items()},
        groups={name: _manifest_group(child, fill_is_masked) for name, child in group.groups.items()},
        attributes=as_json(group.subject, group.attrs),
    )


def _array(name: str, variable: Variable, fill_is_masked: bool) -> ManifestArray:
    try:
        return manifest_array(variable, fill_is_masked)
    except HslabError:
        raise
    except ValueError as error:
        raise RefusedError(
            f"{variable.subject}: Zarr cannot express it: {error}; "
            f"Parser(drop_variables=[{name!r}]) leaves it out"
        ) from None
