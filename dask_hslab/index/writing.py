"""Writing an index: the metadata of its files, and the archive that was made of them."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from ..archive.metadata import FileMetadata, Part
from ..archive.tree import Archive, JoinedVariable
from ..errors import RefusedError
from ..hints import Settings
from ..parsers.libhdf5.chunks import all_chunks
from . import fields
from .container import DESCRIPTION, TABLES, VERSION, variable_member
from .records import (
    Array,
    Description,
    FileRecord,
    Meaning,
    Options,
    PartRecord,
    Parts,
    Storage,
    TilingRecord,
    VariableRecord,
)

_LONG_AGO = (1980, 1, 1, 0, 0, 0)  # so that the same files give the same index
_T = TypeVar("_T")


def with_tables(metadata: FileMetadata, settings: Settings) -> FileMetadata:
    """List the chunks of a file, but for those whose values the index holds."""
    for name, part in metadata.parts.items():
        for leaf in part.source.leaves:
            if leaf.file.fallback_reason:
                raise RefusedError(f"{leaf.where} cannot be indexed: {leaf.file.fallback_reason}")
        if (
            (stored := fields.indexed_dataset(part.source, metadata))
            and stored.chunks
            and part.values is None
        ):
            rows = all_chunks(stored, settings).rows
            metadata.parts[name] = part._replace(table=(fields.packed_table(rows), len(rows)))
    return metadata


class _Distinct(Generic[_T]):
    """Numbers the records that differ."""

    def __init__(self) -> None:
        self.records: list[_T] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, record: _T) -> int:
        number = self._numbers.setdefault(repr(record), len(self.records))
        if number == len(self.records):
            self.records.append(record)
        return number


def write_index(
    path: str, archive: Archive, files: Sequence[FileMetadata], records: list[FileRecord]
) -> None:
    """`files` and their `records` are numbered as in the archive."""
    tables, tilings, members, variables = bytearray(), _Distinct[TilingRecord](), {}, []
    for number, (name, variable) in enumerate(archive.variables.items()):
        try:
            members[variable_member(number)] = _parts_record(name, files, tables)
            variables.append(_variable_record(name, variable, tilings))
        except (TypeError, msgspec.ValidationError) as error:
            raise RefusedError(f"{name!r} in {archive.shown}: {error}; name it in drop_variables") from None
    spec = archive.spec
    labels = {name: fields.array_record(each) for name, each in spec.labels.items()}
    options = Options(
        spec.group, sorted(spec.dropped), spec.dimensions, spec.nested, spec.compare, spec.align, labels
    )
    own = archive.joined, sorted(archive.unlimited), fields.attributes_record(archive.attributes)
    description = Description(VERSION, options, *own, variables, tilings.records, records, archive.order[0])
    with zipfile.ZipFile(path, "w") as container:
        for member, content in {DESCRIPTION: description, **members}.items():
            encoded = json.dumps(msgspec.to_builtins(content), separators=(",", ":"))
            container.writestr(zipfile.ZipInfo(member, _LONG_AGO), encoded, zipfile.ZIP_DEFLATED)
        container.writestr(zipfile.ZipInfo(TABLES, _LONG_AGO), tables)


def _variable_record(name: str, variable: JoinedVariable, tilings: _Distinct[TilingRecord]) -> VariableRecord:
    values, tiling = variable.values, variable.tiling
    return VariableRecord(
        name,
        variable.dimensions,
        variable.shape,
        fields.attributes_record(variable.attributes),
        variable.is_netcdf,
        variable.owner,
        fields.encoding_record(variable.encoding),
        fields.encoding_record(variable.masked),
        [
            fields.storage_record(each)
            for each in variable.samples
            if tiling or each.rank == len(variable.shape)
        ],
        tilings.number(fields.tiling_record(tiling)) if tiling else None,
        fields.array_record(values.array) if values else None,
        fields.array_record(values.dates) if values and values.dates is not None else None,
    )


def _parts_record(name: str, files: Sequence[FileMetadata], tables: bytearray) -> Parts:
    """Describe a variable in each file. Its chunk tables are added to `tables`."""
    storages, meanings, held = _Distinct[Storage](), _Distinct[Meaning](), _Distinct[Array]()

    def part_record(part: Part, file: FileMetadata) -> PartRecord:
        source, stored, attributes = part.source, fields.indexed_dataset(part.source, file), part.attributes
        other = Storage(f"/{name}", fields.type_record(source.dtype), "other")
        meaning = Meaning(
            fields.attributes_record(attributes), part.is_netcdf, part.dimensions, part.is_coordinate
        )
        extra: dict[str, Any] = {"address": stored.address, "stride": stored.record_stride} if stored else {}
        if stored and stored is not source:
            extra |= {"padded": source.shape, "padding": fields.array_record(source.fill)}  # type: ignore[arg-type]
        if part.table:
            extra["table"] = len(tables), len(part.table[0]), part.table[1]
            tables.extend(part.table[0])
        if part.values is not None:
            extra["held"] = held.number(fields.array_record(part.values))
        storage = storages.number(fields.storage_record(stored) if stored else other)
        return PartRecord(
            storage, meanings.number(meaning), (stored or source).shape, digest=part.digest, **extra
        )

    parts = [part_record(file.parts[name], file) if name in file.parts else None for file in files]
    return Parts(storages.records, meanings.records, parts, held.records)
