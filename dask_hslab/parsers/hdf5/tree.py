"""The Tree of an HDF5 file."""

from __future__ import annotations

import posixpath
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, replace

from ...errors import DamagedFileError, where
from ...hints import Settings
from ...manifest.chunks import ChunkIndex
from ...manifest.dataset import StoredDataset
from ...manifest.model import Group, GroupMember, Variable
from ...selection.patterns import Indices
from ...storage.cache import CACHE
from ...storage.file import File
from ...storage.rounds import map_in_one_round
from ._image import Damage
from .chunks import chunk_index
from .members import Describer
from .netcdf import netcdf_group
from .reader import Link, Place
from .virtual import Resolver, describe_alone
from .visit import Visit, visit


@dataclass(frozen=True, slots=True)
class HDF5Tree:
    """With `fill_missing`, a missing source of a virtual dataset reads as the fill value."""

    file: File
    settings: Settings
    fill_missing: bool = False

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        resolver = self.resolver()

        def question(visiting: Visit, root: Place) -> list[Variable | Group]:
            describer = Describer(visiting, self.of, resolver)

            def describe(name: str) -> Variable | Group:
                try:
                    return describer.describe(visiting.follow(root, name), name)
                except Damage as damage:
                    subject = where(self.file.path, posixpath.join("/", name))
                    raise DamagedFileError(f"{subject}: {damage}") from None

            return map_in_one_round(describe, names)

        if not names:
            return []
        return visit(self.file, names[0], self.settings, question)

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        resolver = self.resolver()

        def question(visiting: Visit, root: Place) -> Group:
            return netcdf_group(self.of, visiting, resolver, root, path, nested, phony_dims)

        return visit(self.file, path, self.settings, question)

    def chunk_index(self, stored: StoredDataset, wanted: Indices | None = None) -> ChunkIndex | None:
        if stored.index_root is None and wanted is None and not stored.file.fallback_reason:
            from ..libhdf5.chunks import list_chunks

            return list_chunks(stored, self.settings)
        return chunk_index(stored, wanted, self.settings)

    def current(self, stored: StoredDataset) -> StoredDataset:
        if stored.layout == "virtual":  # no bytes of its own are read, whose reply would show a change
            stored.file.confirm(stored.name, self.settings, _is_written_here)
        for raw_file in stored.raw_files:
            raw_file.current(stored.name, self.settings)
        file = stored.file.current(stored.name, self.settings, _is_written_here)
        if file is stored.file:
            return stored
        if file.fallback_reason:
            if not stored.file.fallback_reason and not self._survives_in(file, stored):
                raise file.changed(stored.name)
            return replace(stored, file=file, tree=self.of(file), few_chunks=None, index_root=None)
        key = "description", file.token, stored.name
        fresh: StoredDataset | None = CACHE.get(key)
        if fresh is None:
            fresh = self._describe_in(file, stored.name)
            CACHE.put(key, fresh, 0, self.settings.index_cache_size)
        if not stored.fits(fresh.shape, fresh.dtype) or fresh.mappings != stored.mappings:
            raise file.changed(stored.name)
        return replace(fresh, tree=self.of(fresh.file))

    def of(self, file: File) -> HDF5Tree:
        """Return the Tree of a file that this one leads to."""
        return self if file is self.file else replace(self, file=file)

    def resolver(self) -> Resolver:
        return Resolver(self.of, self.settings, self.fill_missing)

    def members(self, name: str, path: str) -> Mapping[str, GroupMember]:
        """Return the members of the group `name`, which the user reached by `path`."""
        return _Members(self, name, path)

    def _describe_in(self, file: File, name: str) -> StoredDataset:
        def question(visiting: Visit, root: Place) -> StoredDataset:
            return describe_alone(visiting.follow(root, name), self, self.settings)

        return visit(file, name, self.settings, question)

    def _survives_in(self, file: File, stored: StoredDataset) -> bool:
        """Tell a file that this process has opened to add to from one that it is writing anew."""
        from ..libhdf5.chunks import has_chunks

        try:
            now = self._describe_in(file, stored.name)
        except (KeyError, ValueError):
            return False
        if stored.chunks and 0 not in stored.shape and not has_chunks(now, self.settings):
            return False
        return _way_of_storing(now) == _way_of_storing(stored)


def _way_of_storing(stored: StoredDataset) -> tuple[object, ...]:
    """Return what libhdf5 and our own parser both say of a dataset, and what stays as it grows."""
    address = stored.address if stored.layout == "contiguous" else None
    filters = [(used.id, used.parameters) for used in stored.filters]
    return stored.layout, stored.stored_dtype, stored.rank, stored.chunks, filters, address, stored.mappings


def _is_written_here(file: File, name: str, settings: Settings) -> bool:
    from ..libhdf5.opening import is_written_here

    return is_written_here(file, name, settings)


class _Members(Mapping[str, GroupMember]):
    """The members of a group, described when they are asked for."""

    def __init__(self, tree: HDF5Tree, name: str, path: str) -> None:
        self._tree, self._name, self._path = tree, name, path
        self._names: Mapping[str, object] | None = None
        self._all: dict[str, GroupMember] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _Members, (self._tree, self._name, self._path)

    def _links(self, only: str | None) -> list[str]:
        def question(visiting: Visit, root: Place) -> list[str]:
            return list(_links_of(visiting.follow(root, self._name), only))

        return visit(self._tree.file, self._name, self._tree.settings, question)

    def _described(self, only: str | None) -> dict[str, GroupMember]:
        resolver = self._tree.resolver()

        def question(visiting: Visit, root: Place) -> dict[str, GroupMember]:
            group = visiting.follow(root, self._name)
            describer = Describer(visiting, self._tree.of, resolver)
            return describer.members(group, self._path, _links_of(group, only))

        return visit(self._tree.file, self._name, self._tree.settings, question)

    def _listed(self) -> Mapping[str, object]:
        if self._names is None:
            self._names = dict.fromkeys(self._links(None))
        return self._names

    def _everything(self) -> dict[str, GroupMember]:
        if self._all is None:
            self._names = self._all = self._described(None)
        return self._all

    def __len__(self) -> int:
        return len(self._listed())

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __contains__(self, name: object) -> bool:
        if self._names is not None:
            return name in self._names
        return isinstance(name, str) and bool(self._links(name))

    def __getitem__(self, name: str) -> GroupMember:
        if self._all is not None:
            return self._all[name]
        return self._described(name)[name]

    def items(self) -> ItemsView[str, GroupMember]:
        return self._everything().items()

    def values(self) -> ValuesView[GroupMember]:
        return self._everything().values()


def _links_of(group: Place, only: str | None) -> dict[str, Link]:
    if only is None:
        return dict(group.reader.links(group.header))
    links = group.reader.links_named(group.header, only)
    return {only: links[only]} if only in links else {}
