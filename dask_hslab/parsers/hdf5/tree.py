"""The Tree of an HDF5 file."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...errors import FileChangedError, HslabError, message_of
from ...hints import Settings
from ...manifest import model
from ...manifest.chunks import ChunkIndex
from ...manifest.dataset import StoredDataset
from ...manifest.model import Group, GroupMember, Unreadable, Variable
from ...storage.cache import CACHE
from ...storage.file import File
from ..libhdf5.attributes import attribute_names, read_attributes
from ..libhdf5.chunks import all_chunks, chunk_index
from ..libhdf5.contents import _identity, read_contents
from ..libhdf5.describing import header_of
from ..libhdf5.links import follow, member_names, open_object, open_root
from ..libhdf5.listed import Contents, Dimension
from ..libhdf5.lock import ask
from ..libhdf5.netcdf import NetCDFMarks, attached_dimensions
from ..libhdf5.opening import is_written_here
from ..libhdf5.virtual import Resolver, describe_alone
from .netcdf import netcdf_group


@dataclass(frozen=True, slots=True)
class HDF5Tree:
    """With `fill_missing`, a missing source of a virtual dataset reads as the fill value."""

    file: File
    settings: Settings
    fill_missing: bool = False

    def contents(
        self, group: str, inherited: Sequence[Dimension] = (), attributes: Container[str] | None = None
    ) -> Contents:
        resolver = self._resolver()

        def question() -> Contents:
            with open_object(self.file, group, self.settings) as opened:
                return read_contents(opened, resolver, self.settings, inherited, attributes)

        return ask(question)

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        return netcdf_group(self, path, nested, phony_dims)

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        resolver = self._resolver()
        infos: list[Variable | Group] = []

        def question() -> None:
            with open_root(self.file, names[0], self.settings) as root:
                marks = NetCDFMarks()
                for name in names[len(infos) :]:
                    with follow(root, name, self.settings) as opened:
                        if opened.is_group:
                            values = read_attributes(opened.id, attribute_names(opened.id), None)
                            path = posixpath.join("/", name)
                            members = _Members(self, path, dict.fromkeys(member_names(opened)))
                            infos.append(Group(path, values, members, {}, opened.where, _identity(opened)))
                            continue
                        header = header_of(opened)
                        source, own = resolver.resolve(opened, header), attribute_names(opened.id, header)
                        values = read_attributes(opened.id, own, None)
                        scales = attached_dimensions(opened, header) if "DIMENSION_LIST" in own else ()
                        dims = tuple(
                            model.Dimension(*scale[:3]) if scale else model.Dimension("", size)
                            for scale, size in zip(scales, source.shape, strict=False)
                        )
                        infos.append(Variable(dims, source, values, {}, opened.where, marks.on(opened, own)))

        if names:
            ask(question)
        return infos

    def chunk_index(self, stored: StoredDataset, wanted: Any = None) -> ChunkIndex | None:
        if wanted is None:
            return all_chunks(stored, self.settings)
        return chunk_index(stored, wanted if isinstance(wanted, int) else len(wanted), self.settings)

    def current(self, stored: StoredDataset) -> StoredDataset:
        if stored.layout == "virtual":  # no bytes of its own are read, whose reply would show a change
            stored.file.confirm(stored.name, self.settings, is_written_here)
        for raw_file in stored.raw_files:
            raw_file.current(stored.name, self.settings)
        file = stored.file.current(stored.name, self.settings, is_written_here)
        if file is stored.file:
            return stored
        if file.fallback_reason:
            if not stored.file.fallback_reason and not ask(lambda: self._survives_in(file, stored)):
                raise file.changed(stored.name)
            return replace(stored, file=file, tree=self._of(file), few_chunks=None)
        key = "description", file.token, stored.name
        fresh: StoredDataset | None = CACHE.get(key)
        if fresh is None:
            fresh = ask(lambda: self._describe_in(file, stored.name))
            CACHE.put(key, fresh, 0, self.settings.index_cache_size)
        if not stored.fits(fresh.shape, fresh.dtype) or fresh.mappings != stored.mappings:
            raise file.changed(stored.name)
        return replace(fresh, tree=self._of(fresh.file))

    def _of(self, file: File) -> HDF5Tree:
        return self if file is self.file else replace(self, file=file)

    def _resolver(self) -> Resolver:
        return Resolver(self._of, self.settings, self.fill_missing)

    def _describe_in(self, file: File, name: str) -> StoredDataset:
        with open_object(file, name, self.settings) as opened:
            return describe_alone(opened, self, self.settings)

    def _survives_in(self, file: File, stored: StoredDataset) -> bool:
        """Tell a file that this process has opened to add to from one that it is writing anew."""
        try:
            with open_object(file, stored.name, self.settings) as opened:
                now = describe_alone(opened, self, self.settings)
                emptied = stored.chunks and 0 not in stored.shape and not opened.id.chunk_iter(lambda _: True)
        except (KeyError, ValueError):
            return False
        as_it_was = replace(now, file=stored.file, shape=stored.shape, raw_files=stored.raw_files)
        return not emptied and as_it_was == stored


@dataclass(frozen=True, eq=False)
class _Members(Mapping[str, GroupMember]):
    tree: HDF5Tree
    path: str
    names: dict[str, None]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> GroupMember:
        if name not in self.names:
            raise KeyError(name)
        try:
            return self.tree.describe([posixpath.join(self.path, name)])[0]
        except FileChangedError:
            raise
        except (KeyError, ValueError, HslabError) as error:
            return Unreadable(message_of(error).partition(": ")[2], isinstance(error, HslabError))
