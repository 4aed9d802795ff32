"""Opening a saved index. Only its description is read; a variable's parts are read when it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..archive.arranging import ConcatSpec
from ..archive.encodings import distinct
from ..archive.metadata import RELIED_ON, FileMetadata, MetadataReader, Part
from ..archive.tree import Archive, ArchiveTree, JoinedVariable
from ..hints import Settings
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Elementwise, Values
from ..manifest.mosaic import Source, padded
from ..manifest.tree import Tree
from ..read.claims import SavedIndex
from ..read.sources import read
from ..selection.patterns import Pattern
from ..storage.cache import CACHE
from ..storage.file import File
from . import fields
from .checksums import metadata_crc
from .container import IndexFile
from .records import Description, FileRecord, VariableRecord
from .references import References


class Index(SavedIndex):
    """A saved index. `open_tree` opens one of its files, for what the index does not describe.

    `name` arguments serve only the error messages.
    """

    def __init__(
        self,
        file: File,
        settings: Settings,
        storage_options: Mapping[str, Any],
        open_tree: Callable[[File], Tree],
    ) -> None:
        self.container, self.references = (
            IndexFile(file, settings),
            References(file, settings, storage_options),
        )
        self.settings, self.open_tree = settings, open_tree

    def files(self, name: str) -> list[FileRecord]:
        return self.container.description(name).files

    def recorded_files(self) -> list[File]:
        """Return all that may be read through the index, itself included, without a look at the files."""
        return [self.container.file, *(self.references.as_recorded(each, "/") for each in self.files("/"))]

    def spec(self, name: str) -> ConcatSpec:
        given = self.container.description(name).options
        labels = {dimension: fields.read_array(each) for dimension, each in given.labels.items()}
        choices = given.dimensions, given.nested, given.compare, given.align
        return ConcatSpec(given.group, frozenset(given.dropped), *choices, labels)

    def tree(self, name: str) -> IndexTree:
        file = self.container.file
        with file.opening(), self.container.checking(name):
            record = self.container.description(name)
            variables = {
                each.name: self._variable(each, number, record)
                for number, each in enumerate(record.variables)
            }
            sizes: dict[str, int] = {}
            for variable in variables.values():
                for dimension, size in zip(variable.dimensions, variable.shape, strict=True):
                    if sizes.setdefault(dimension, size) != size:
                        raise ValueError(f"the dimension {dimension!r} has two lengths")
            own = record.joined, fields.read_attributes(record.attributes), set(record.unlimited)
            archive = Archive(repr(file.path), file.token, self.spec(name), *own, variables, [record.first])
        return IndexTree(file, self.settings, archive, self)

    def _variable(self, record: VariableRecord, number: int, whole: Description) -> JoinedVariable:
        name, shape, encoding = f"/{record.name}", record.shape, fields.read_encoding(record.form)
        tiling = values = None
        if record.tiling is not None:
            tiling = fields.read_tiling(whole.tilings[record.tiling], shape, len(whole.files))
        file, in_a_file = (
            self.references.as_recorded(whole.files[record.owner], name),
            shape[tiling.stacked if tiling else 0 :],
        )
        samples = tuple(
            fields.read_storage(each, in_a_file, _Locator(self, None), file, self.settings)
            for each in record.storages
        )
        if tiling is None:
            array, dates = (
                fields.read_array(each) if each else None for each in (record.values, record.dates)
            )
            fits = dates is None or (dates.shape, dates.dtype) == (shape, np.dtype("M8[ns]"))
            if array is None or (array.shape, array.dtype) != (shape, encoding.dtype) or not fits:
                raise ValueError(f"{name!r} does not have its shape or its type")
            values = Values(array, samples, dates)
        described = record.dimensions, shape, fields.read_attributes(record.attributes), record.netcdf
        encodings = encoding, fields.read_encoding(record.masking)
        parts = _IndexedParts(self, number, name)
        return JoinedVariable(*described, record.owner, *encodings, samples, parts, tiling, values)

    def part(self, variable: int, number: int, file: File, name: str, as_indexed: bool = True) -> Part | None:
        """Return a variable's part in a file. One that is not `as_indexed` is asked where that lies."""
        member = self.container.parts(variable, name)
        if (record := member.parts[number]) is None:
            return None
        meaning, storage = member.meanings[record.meaning], member.storages[record.storage]
        stored = fields.read_storage(storage, record.shape, _Locator(self, record.table), file, self.settings)
        if stored.chunks and not record.table and record.held is None:
            raise ValueError(f"{name!r} has no chunk table")
        source: Source = stored
        if record.address is not None:
            source = replace(stored, address=record.address, record_stride=record.stride)
        if record.padded and record.padding:
            fill = fields.read_array(record.padding).reshape(())
            if fill.dtype != stored.dtype or len(record.padded) != len(record.shape):
                raise ValueError(f"the padding of {name!r} does not fit it")
            source = padded(source, record.padded, fill)
        attributes = fields.read_attributes(meaning.attributes)
        part = Part(meaning.dimensions, source, stored.where, attributes, meaning.netcdf, meaning.coordinate)
        if storage.layout == "other" or not as_indexed:
            return part._replace(source=_InItsFile(self, name[1:], file, part))
        return part

    def metadata(self, number: int, file: File) -> FileMetadata:
        """Return what the index knows of a file, without reading that."""
        container, parts, attributes = self.container, {}, {}
        with container.checking("/"):
            whole = container.description("/")
            for variable, described in enumerate(whole.variables):
                name = f"/{described.name}"
                member = container.parts(variable, name)
                if (part := self.part(variable, number, file, name)) and (record := member.parts[number]):
                    table = record.table and (container.table(*record.table[:2], name), record.table[2])
                    if table:  # it may be copied, and must not carry damage over
                        fields.read_chunk_table(*table, part.source.leaves[0].chunk_counts)
                    values = None if record.held is None else fields.read_array(member.held[record.held])
                    parts[described.name] = part._replace(values=values, digest=record.digest, table=table)
                    if described.owner == number:
                        attributes[described.name] = fields.read_attributes(described.attributes)
            if number == whole.first:
                attributes[""] = fields.read_attributes(whole.attributes)
        return FileMetadata(file, parts, whole.unlimited, attributes)

    def checksum_of(self, number: int) -> Callable[[File], int | None]:
        return lambda file: metadata_crc(self.metadata(number, file), self.settings)


@dataclass(frozen=True, eq=False)
class IndexTree(ArchiveTree):
    index: Index


@dataclass(frozen=True, eq=False)
class _IndexedParts(Mapping[int, Part | None]):
    """Asking for a part makes sure that its file is the one that was indexed."""

    index: Index
    variable: int
    name: str

    def __len__(self) -> int:
        return len(self.index.files(self.name))

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, number: int) -> Part | None:
        index, name = self.index, self.name
        with index.container.checking(name):
            if index.container.parts(self.variable, name).parts[number] is None:
                return None
            file, same = index.references.to_read(index.files(name)[number], name, index.checksum_of(number))
            return index.part(self.variable, number, file, name, same)


@dataclass(frozen=True, eq=False)
class _Locator:
    """Finds the chunks of one indexed dataset. `table` is the place of its chunk table in the index."""

    index: Index
    table: tuple[int, int, int] | None

    def chunk_index(self, stored: StoredDataset, wanted: int) -> ChunkIndex | None:
        if self.table is None:
            return None
        container, (start, size, count), grid = self.index.container, self.table, stored.chunk_counts
        key = "saved table", container.file.token, self.table, grid
        known: ChunkIndex | None = CACHE.get(key)
        if known is None:
            with container.checking(stored.name):
                known = fields.read_chunk_table(container.table(start, size, stored.name), count, grid)
            CACHE.put(
                key, known, known.rows.nbytes + known.numbers.nbytes, container.settings.index_cache_size
            )
        return known

    def current(self, stored: StoredDataset) -> StoredDataset:
        """The version was compared with the index a moment ago, and the read checks it again."""
        return stored


class _InItsFile(Elementwise):
    """A part that is described anew from its file, and must then mean what the index says."""

    def __init__(self, index: Index, name: str, file: File, indexed: Part) -> None:
        super().__init__(indexed.source, indexed.source.dtype)
        self._index, self._name, self._file, self._indexed, self.inputs = index, name, file, indexed, ()

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        spec, tree = self._index.spec(self._name), self._index.open_tree(self._file)
        part = MetadataReader(spec)(tree).parts.get(self._name)
        if not part or part.source.shape != self.shape or len(distinct([part, self._indexed], RELIED_ON)) > 1:
            raise self._file.changed(self._name)
        return read(part.source, patterns, settings)
