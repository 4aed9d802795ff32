"""Opening a saved index. Only its description is read; a variable's parts are read when it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..archive.forms import RELIED_ON, Form
from ..archive.inputs import InputFile, InputReader, read_group
from ..archive.parts import all_alike
from ..archive.spec import ConcatSpec
from ..archive.tiles import FileTiles, Samples
from ..archive.tree import Archive, ArchiveTree, Recipe
from ..errors import where
from ..hints import Settings
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Elementwise, Values
from ..manifest.model import Dimension, Group, Variable
from ..manifest.mosaic import Source, padded
from ..manifest.tree import Tree
from ..manifest.types import enum_members
from ..read.claims import SavedIndex
from ..read.sources import read
from ..selection.patterns import Pattern
from ..storage.cache import CACHE
from ..storage.file import File
from . import fields
from .checksums import crc_outside, data_extents
from .container import IndexFile
from .records import Description, FileRecord, VariableRecord
from .references import References
from .scanning import ScannedFile, is_as_scanned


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
        self.container = IndexFile(file, settings)
        self.references = References(file, settings, storage_options)
        self.settings, self.open_tree = settings, open_tree

    def files(self, name: str) -> list[FileRecord]:
        return self.container.description(name).files

    def recorded_files(self) -> list[File]:
        """Return all that may be read through the index, itself included, without a look at the files."""
        files = [self.container.file]
        with contextlib.suppress(OSError):  # nothing can be read through an index that is gone
            files += [self.references.as_recorded(record, "/") for record in self.files("/")]
        return files

    def spec(self, name: str) -> ConcatSpec:
        given = self.container.description(name).options
        return ConcatSpec(
            group=given.group,
            dropped=frozenset(given.dropped),
            dimensions=given.dimensions,
            nested=given.nested,
            compat="equals" if given.compare else "override",
            join="exact" if given.align else "override",
            labels={dimension: fields.read_array(labels) for dimension, labels in given.labels.items()},
        )

    def tree(self, name: str) -> IndexTree:
        file = self.container.file
        with file.opening(), self.container.checking(name):
            return IndexTree(file, self.settings, self._archive(name), self)

    def _archive(self, name: str) -> Archive:
        file, whole = self.container.file, self.container.description(name)
        dimensions: dict[str, Dimension] = {}
        variables, recipes = {}, {}
        for number, record in enumerate(whole.variables):
            for axis, size in zip(record.dimensions, record.shape, strict=True):
                if dimensions.setdefault(axis, Dimension(axis, size, axis in whole.unlimited)).size != size:
                    raise ValueError(f"the dimension {axis!r} has two lengths")
            recipe = recipes[record.name] = self._recipe(record, number, whole)
            variables[record.name] = Variable(
                dims=tuple(dimensions[axis] for axis in record.dimensions),
                source=recipe.source(recipe.form),
                attrs=recipe.form.attributes(recipe.attrs),
                subject=where(file.path, f"/{record.name}"),
                is_netcdf=record.netcdf,
            )
        attrs = fields.read_attributes(whole.attributes)
        return Archive(
            root=Group("/", attrs, variables, dimensions, where(file.path, "/"), file.token),
            recipes=recipes,
            spec=self.spec(name),
            joined=whole.joined,
            new=tuple(dict.fromkeys(axis for recipe in recipes.values() for axis in recipe.added)),
            dimensions=dimensions,
            order=[whole.first],
            shown=repr(file.path),
        )

    def _recipe(self, record: VariableRecord, number: int, whole: Description) -> Recipe:
        name, shape, form = f"/{record.name}", record.shape, fields.read_form(record.form)
        tiling, stacked = None, 0
        if record.tiling is not None:
            tiling = fields.read_tiling(whole.tilings[record.tiling], shape, len(whole.files))
            stacked = len(tiling.new_axes)
        file = self.references.as_recorded(whole.files[record.owner], name)
        samples = [
            fields.read_storage(storage, shape[stacked:], _Locator(self, None), file, self.settings)
            for storage in record.storages
        ]
        content: Values | FileTiles
        if tiling is None:
            content = _values(record, form, samples)
        else:
            content = FileTiles(
                shape=shape,
                tiling=tiling,
                parts=_IndexedParts(self, number, name),
                samples=Samples(samples, partial(self._samples_of_files, number, name)),
                name=self.container.file.token + name,
                repeats={},
            )
        attrs, masked = fields.read_attributes(record.attributes), fields.read_form(record.masking)
        return Recipe(record.owner, attrs, form, masked, content, added=record.dimensions[:stacked])

    def _samples_of_files(self, variable: int, name: str) -> list[int]:
        """Tell how each file cuts a variable into chunks, without a look at the files."""
        with self.container.checking(name):
            samples = self.container.description(name).variables[variable].storages
            places = {sample.chunks: place for place, sample in enumerate(samples)}
            member = self.container.parts(variable, name)
            chunks = [member.storages[part.storage].chunks if part else None for part in member.parts]
            return [places.get(chunks[number], 0) for number in range(len(self.files(name)))]

    def part(
        self, variable: int, number: int, file: File, name: str, as_indexed: bool = True
    ) -> Variable | None:
        """Return a variable's part in a file. One that is not `as_indexed` is asked where that lies."""
        member = self.container.parts(variable, name)
        record = member.parts[number]
        if record is None:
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
        unlimited = self.container.description(name).unlimited
        axes = zip(meaning.dimensions, source.shape, strict=False)
        part = Variable(
            dims=tuple(Dimension(axis, size, axis in unlimited) for axis, size in axes),
            source=source,
            attrs=fields.read_attributes(meaning.attributes),
            subject=stored.where,
            is_netcdf=meaning.netcdf,
        )
        if storage.layout == "other" or not as_indexed:
            return part._replace(source=_InItsFile(self, name[1:], file, part))
        return part

    def scanned(self, number: int, file: File) -> ScannedFile:
        """Return what the index knows of a file, without reading that."""
        container = self.container
        variables, values, tables, digests, complete = {}, {}, {}, {}, set()
        with container.checking("/"):
            whole = container.description("/")
            for variable, described in enumerate(whole.variables):
                name = described.name
                member = container.parts(variable, f"/{name}")
                part, record = self.part(variable, number, file, f"/{name}"), member.parts[number]
                if part is None or record is None:
                    continue
                if record.table:
                    start, size, rows = record.table
                    tables[name] = container.table(start, size, f"/{name}"), rows
                    # It may be copied, and must not carry damage over.
                    fields.read_chunk_table(*tables[name], part.source.leaves[0].chunk_counts)
                if record.held is not None:
                    values[name] = fields.read_array(member.held[record.held])
                if record.digest:
                    digests[name] = record.digest
                if described.owner == number:
                    part = part._replace(attrs=fields.read_attributes(described.attributes))
                    complete.add(name)
                variables[name] = part
            attrs = {}
            if number == whole.first:
                attrs = fields.read_attributes(whole.attributes)
                complete.add("")
            crcs = whole.files[number].head_crc, whole.files[number].metadata_crc
        group = Group(whole.options.group, attrs, variables, subject=where(file.path, whole.options.group))
        return ScannedFile(InputFile(group, file, values=values), tables, digests, *crcs, complete)

    def describes(self, number: int, file: File) -> bool:
        """Describe a file anew, and tell whether it is as the index has the one numbered so."""
        now = InputReader(self.spec("/"))(self.open_tree(file))
        return is_as_scanned(now, self.scanned(number, file), self.settings)

    def metadata_crc(self, number: int, file: File) -> int | None:
        """Return the checksum that the file numbered so would have in its record, were it this `file`."""
        scanned, extents = self.scanned(number, file), []
        for name, variable in scanned.input.group.variables.items():
            stored = fields.indexed_dataset(variable.source, file)
            if stored and name not in scanned.input.values:
                extents.append(data_extents(stored, stored.tree.chunk_index(stored)))
        return crc_outside(file, extents, self.settings)


def _values(record: VariableRecord, form: Form, samples: Sequence[StoredDataset]) -> Values:
    array = fields.read_array(record.values) if record.values else None
    dates = fields.read_array(record.dates) if record.dates else None
    has_dates = dates is None or (dates.shape, dates.dtype) == (record.shape, np.dtype("M8[ns]"))
    if array is None or (array.shape, array.dtype) != (record.shape, form.dtype) or not has_dates:
        raise ValueError(f"{'/' + record.name!r} does not have its shape or its type")
    return Values(array, samples, dates)


@dataclass(frozen=True, eq=False)
class IndexTree(ArchiveTree):
    index: Index


@dataclass(frozen=True, eq=False)
class _IndexedParts(Mapping[int, Variable | None]):
    """Asking for a part makes sure that its file is the one that was indexed."""

    index: Index
    variable: int
    name: str

    def __len__(self) -> int:
        return len(self.index.files(self.name))

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, number: int) -> Variable | None:
        index, name = self.index, self.name
        with index.container.checking(name):
            member = index.container.parts(self.variable, name)
            record = member.parts[number]
            if record is None:
                return None
            checksum, describes = partial(index.metadata_crc, number), partial(index.describes, number)
            file, same = index.references.to_read(index.files(name)[number], name, checksum, describes)
            part = index.part(self.variable, number, file, name, same)
            if part and same and record.held is not None:  # it is short in this file, and has no chunk table
                return part._replace(source=Values(fields.read_array(member.held[record.held])))
            return part


@dataclass(frozen=True, eq=False)
class _Locator:
    """Finds the chunks of one indexed dataset. `table` is the place of its chunk table in the index."""

    index: Index
    table: tuple[int, int, int] | None

    def chunk_index(self, stored: StoredDataset, wanted: Any = None) -> ChunkIndex | None:
        if self.table is None:
            return None
        container, (start, size, count), grid = self.index.container, self.table, stored.chunk_counts
        key = "saved table", container.file.token, self.table, grid
        known: ChunkIndex | None = CACHE.get(key)
        if known is None:
            with container.checking(stored.name):
                known = fields.read_chunk_table(container.table(start, size, stored.name), count, grid)
            size = known.rows.nbytes + known.numbers.nbytes
            CACHE.put(key, known, size, container.settings.index_cache_size)
        return known

    def current(self, stored: StoredDataset) -> StoredDataset:
        """The version was compared with the index a moment ago, and the read checks it again."""
        return stored


class _InItsFile(Elementwise):
    """A part that is described anew from its file, and must then mean what the index says."""

    def __init__(self, index: Index, name: str, file: File, indexed: Variable) -> None:
        super().__init__(indexed.source, indexed.source.dtype)
        self._index, self._name, self._file, self._indexed, self.inputs = index, name, file, indexed, ()

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        tree = self._index.open_tree(self._file)
        part = read_group(tree, self._index.spec(self._name)).variables.get(self._name)
        if part is None or (part.source.shape, part.source.dtype) != (self.shape, self.dtype):
            raise self._file.changed(self._name)
        if not all_alike([part, self._indexed], RELIED_ON) or enum_members(part.source.dtype) != enum_members(
            self.dtype
        ):
            raise self._file.changed(self._name)
        return read(part.source, patterns, settings)
