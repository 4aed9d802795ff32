"""The Tree of an HDF5 file."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from ...hints import Settings
from ...manifest.chunks import ChunkIndex
from ...manifest.dataset import StoredDataset
from ...manifest.tree import Contents, DatasetInfo, Dimension, GroupInfo
from ...storage.cache import CACHE
from ...storage.file import File
from .attributes import attribute_names, read_attributes
from .chunks import chunk_index
from .contents import read_contents
from .describing import header_of
from .fingerprints import LayoutFingerprint, read_fingerprint
from .links import follow, member_names, open_object, open_root
from .lock import ask
from .netcdf import NetCDFMarks, attached_dimensions
from .opening import is_written_here
from .virtual import Resolver, describe_alone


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

    def describe(
        self, names: Sequence[str], attributes: Container[str] | None = None
    ) -> list[DatasetInfo | GroupInfo]:
        resolver = self._resolver()
        infos: list[DatasetInfo | GroupInfo] = []

        def question() -> None:
            with open_root(self.file, names[0], self.settings) as root:
                marks = NetCDFMarks()
                for name in names[len(infos) :]:
                    with follow(root, name, self.settings) as opened:
                        if opened.is_group:
                            own = [] if attributes == () else attribute_names(opened.id)
                            values = read_attributes(opened.id, own, attributes)
                            infos.append(GroupInfo(opened.where, values, member_names(opened)))
                            continue
                        header = header_of(opened)
                        source, own = resolver.resolve(opened, header), attribute_names(opened.id, header)
                        values = read_attributes(opened.id, own, attributes)
                        named = "DIMENSION_LIST" in own and attributes != ()
                        dimensions = attached_dimensions(opened, header) if named else ()
                        infos.append(
                            DatasetInfo(source, opened.where, values, marks.on(opened, own), dimensions)
                        )

        if names:
            ask(question)
        return infos

    def fingerprint(self, attributes: Container[str] | None) -> LayoutFingerprint | None:
        def question() -> LayoutFingerprint | None:
            with open_root(self.file, "/", self.settings) as root:
                return read_fingerprint(root, attributes, self.settings)

        return ask(question)

    def chunk_index(self, stored: StoredDataset, wanted: int) -> ChunkIndex | None:
        return chunk_index(stored, wanted, self.settings)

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
