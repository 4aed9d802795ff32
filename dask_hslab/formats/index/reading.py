"""Opening a saved index. Only its description is read; a variable's parts are read when it is."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ...hints import Settings
from ...manifest.chunks import ChunkIndex
from ...manifest.dataset import StoredDataset
from ...manifest.derived import Derived
from ...manifest.mosaic import Source, padded
from ...manifest.tree import Contents, DatasetInfo, Dimension, GroupInfo, Tree
from ...read.sources import read
from ...selection.blocks import Grid
from ...selection.patterns import Pattern
from ...storage.cache import CACHE
from ...storage.file import File
from ..archive.forms import distinct_parts
from ..archive.surveys import Details, Entry, Scheme, Survey, Surveyor
from ..archive.tree import Archive, ArchiveTree, Joined
from . import records
from .container import OWNERS, IndexFile, variable_member
from .records import Record, text, whole, wholes
from .references import References


class Index:
    """A saved index. `open_tree` opens one of its files, for what the index does not describe."""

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

    def files(self, name: str) -> list[Record]:
        files: list[Record] = self.container.description(name)["files"]
        return files

    def scheme(self, name: str) -> Scheme:
        record = self.container.description(name)
        dimension = None if record["dimension"] is None else text(record["dimension"])
        return Scheme(
            text(record["group"]),
            frozenset(map(text, record["dropped"])),
            dimension,
            record["stacked"] is True,
        )

    def tree(self, name: str) -> ArchiveTree:
        file = self.container.file
        with file.opening(), self.container.checking(name):
            record = self.container.description(name)
            borders = np.array([0, *(whole(each["length"], 2**40) for each in self.files(name))]).cumsum()
            variables = {
                text(each["name"]): self._variable(each, number, len(borders) - 1, int(borders[-1]))
                for number, each in enumerate(record["variables"])
            }
            sizes: dict[str, int] = {}
            for variable in variables.values():
                for dimension, size in zip(variable.dimensions, variable.shape, strict=True):
                    if sizes.setdefault(dimension, size) != size:
                        raise ValueError(f"the dimension {dimension!r} has two lengths")
            attributes, unlimited = (
                records.read_attributes(record["attributes"]),
                frozenset(map(text, record["unlimited"])),
            )
            archive = Archive(
                repr(file.path), file.token, self.scheme(name), attributes, unlimited, borders, variables
            )
        return IndexTree(file, self.settings, archive, self)

    def _variable(self, record: Record, number: int, files: int, length: int) -> Joined:
        name, shape, form = f"/{record['name']}", wholes(record["shape"]), records.read_form(record["form"])
        axis = None if record["axis"] is None else whole(record["axis"], len(shape))
        values = records.read_array(record["values"]) if "values" in record else None
        if (axis is not None and shape[axis] != length) or (
            values is not None and (values.shape, values.dtype) != (shape, form.dtype)
        ):
            raise ValueError(f"{name!r} does not have its shape or its type")
        owner = whole(record["owner"], files)
        tree = _PartTree(self, self.references.as_recorded(self.files(name)[owner], name), None)
        in_a_file = shape[1:] if axis is not None and self.scheme(name).stacked else shape
        leaves = [
            records.read_storage(each, in_a_file, tree, tree.file, self.settings)
            for each in record["storages"]
        ]
        return Joined(
            dimensions=tuple(map(text, record["dimensions"])),
            shape=shape,
            attributes=records.read_attributes(record["attributes"]),
            is_netcdf=record["netcdf"] is True,
            form=form,
            masking=records.read_form(record["masking"]),
            parts=_IndexedParts(self, number, name, files),
            leaves=tuple(leaves),
            owner=owner,
            axis=axis,
            values=values,
        )

    def part(
        self, variable: int, record: Record, file: File, name: str, as_indexed: bool = True
    ) -> DatasetInfo:
        """Return the part in `record`. A file that is not `as_indexed` is asked where it lies."""
        member = self.container.member(variable_member(variable), name)
        meaning = member["meanings"][whole(record["meaning"])]
        table = wholes(record["table"]) if "table" in record else None
        storage, shape = member["storages"][whole(record["storage"])], wholes(record["shape"])
        stored = records.read_storage(storage, shape, _PartTree(self, file, table), file, self.settings)
        attributes = records.read_attributes(meaning["attributes"])
        part = DatasetInfo(stored, stored.where, attributes, meaning["netcdf"] is True)
        source: Source = stored
        if stored.chunks and (table is None or len(table) != 3):
            raise ValueError(f"{name!r} has no chunk table")
        if "address" in record:
            source = replace(
                stored, address=whole(record["address"]), record_stride=whole(record.get("stride", 0))
            )
        if "padded" in record:
            fill = records.read_array(record["padding"]).reshape(())
            if fill.dtype != stored.dtype or len(record["padded"]) != len(shape):
                raise ValueError(f"the padding of {name!r} does not fit it")
            source = padded(source, wholes(record["padded"]), fill)
        if storage["layout"] == "other" or not as_indexed:
            source = _InItsFile(self, name[1:], stored, part._replace(source=source))
        return part._replace(source=source)

    def surveys(self) -> Iterator[tuple[Record, Callable[[File], Survey]]]:
        """Yield the record of each file, with a function that gives its survey without reading it."""
        for number, record in enumerate(self.files("/")):
            yield record, partial(self._survey, number)

    def _survey(self, number: int, file: File) -> Survey:
        container, entries = self.container, {}
        with container.checking("/"):
            for variable, described in enumerate(container.description("/")["variables"]):
                name = text(described["name"])
                member = container.member(variable_member(variable), name)
                if (record := member["parts"][number]) is not None:
                    part, table = self.part(variable, record, file, f"/{name}"), None
                    if "table" in record:
                        start, size, count = wholes(record["table"])
                        table = container.table(start, size, name), count
                        # It is about to be copied, and must not carry damage over.
                        records.read_table(*table, part.source.leaves[0].chunk_counts)
                    entries[name] = Entry(
                        tuple(map(text, member["dimensions"])),
                        part,
                        member["kept_once"] is True,
                        records.read_array(record["values"]) if "values" in record else None,
                        text(record.get("digest", "")),
                        table,
                    )
            if (owner := container.member(OWNERS, "/").get(str(number))) is None:
                return Survey(file, entries)
            variables = {name: records.read_attributes(owner["variables"][name]) for name in entries}
            group = records.read_attributes(owner["attributes"])
            return Survey(file, entries, Details(group, variables, frozenset(map(text, owner["unlimited"]))))


@dataclass(frozen=True, eq=False)
class IndexTree(ArchiveTree):
    index: Index


@dataclass(frozen=True, eq=False)
class _IndexedParts(Sequence[DatasetInfo | None]):
    saved: Index
    variable: int
    name: str
    files: int

    def __len__(self) -> int:
        return self.files

    @overload
    def __getitem__(self, number: int) -> DatasetInfo | None: ...
    @overload
    def __getitem__(self, number: slice) -> list[DatasetInfo | None]: ...
    def __getitem__(self, number: int | slice) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(self.files)[number]]
        index, number = self.saved, range(self.files)[number]
        with index.container.checking(self.name):
            record = index.container.member(variable_member(self.variable), self.name)["parts"][number]
            if record is None:
                return None
            file, as_indexed = index.references.to_read(index.files(self.name)[number], self.name)
            return index.part(self.variable, record, file, self.name, as_indexed)


@dataclass(frozen=True, eq=False)
class _PartTree:
    """The Tree behind one indexed dataset. `table` is the place of its chunk table in the index."""

    index: Index
    file: File
    table: tuple[int, ...] | None

    @property
    def settings(self) -> Settings:
        return self.index.settings

    def contents(
        self, group: str, inherited: Sequence[Dimension] = (), attributes: Container[str] | None = None
    ) -> Contents:
        return self.index.open_tree(self.file).contents(group, inherited, attributes)

    def describe(
        self, names: Sequence[str], attributes: Container[str] | None = None
    ) -> list[DatasetInfo | GroupInfo]:
        return self.index.open_tree(self.file).describe(names, attributes)

    def chunk_index(self, stored: StoredDataset, wanted: int) -> ChunkIndex | None:
        if self.table is None:
            return None
        container, (start, size, count) = self.index.container, self.table
        key = "saved table", container.file.token, self.table, stored.chunk_counts
        known: ChunkIndex | None = CACHE.get(key)
        if known is None:
            with container.checking(stored.name):
                known = records.read_table(
                    container.table(start, size, stored.name), count, stored.chunk_counts
                )
            CACHE.put(key, known, known.rows.nbytes + known.numbers.nbytes, self.settings.index_cache_size)
        return known

    def current(self, stored: StoredDataset) -> StoredDataset:
        """The version was compared with the index a moment ago, and the read checks it again."""
        return stored


class _InItsFile(Derived):
    """A part that is described anew from its file, and must then mean what the index says."""

    def __init__(self, index: Index, name: str, stored: StoredDataset, indexed: DatasetInfo) -> None:
        self._index, self._name, self._stored, self._indexed = index, name, stored, indexed
        self.shape, self.dtype = indexed.source.shape, indexed.source.dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return (self._stored,)

    @property
    def token(self) -> str:
        return self._stored.token

    def grid(self, axis: int) -> Grid:
        return self._stored.grid(axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        index, file = self._index, self._stored.file
        entry = Surveyor(index.scheme(self._name))(index.open_tree(file)).entries.get(self._name)
        if (
            not entry
            or entry.part.source.shape != self.shape
            or len(distinct_parts([entry.part, self._indexed])) > 1
        ):
            raise file.changed(self._stored.name)
        return read(entry.part.source, patterns, settings)
