"""Writing an index: the surveys of its files, and the archive that was made of them."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from typing import Any

from ...errors import RefusedError
from ...manifest.dataset import StoredDataset
from ...manifest.mosaic import Mosaic, Source
from ...manifest.tree import Tree
from ...parsers.hdf5.chunks import all_chunks
from ..archive.surveys import Entry, Survey, Surveyor
from ..archive.tree import Archive, Joined
from . import records
from .container import DESCRIPTION, OWNERS, TABLES, VERSION, variable_member
from .records import Record

_LONG_AGO = (1980, 1, 1, 0, 0, 0)  # so that the same files give the same index


def with_tables(survey: Surveyor, tree: Tree, detailed: bool = False) -> Survey:
    """Survey a file, and list its chunks."""
    found = survey(tree, detailed)
    for name, entry in found.entries.items():
        stored = _direct(entry.part.source, found)
        if stored and stored.chunks:
            index = all_chunks(stored, tree.settings)
            found.entries[name] = entry._replace(table=(records.packed_table(index), len(index.rows)))
    return found


def _direct(source: Source, found: Survey) -> StoredDataset | None:
    """Return the dataset of the file itself that a source is, or pads, if the index can describe it."""
    stored: Any = source
    if type(source) is Mosaic and not source.virtual and len(source.tiles) == 1:
        stored = source.tiles[0].source
    own = isinstance(stored, StoredDataset) and stored.file.token == found.file.token
    return stored if own and records.is_direct(stored) else None


def write_index(path: str, archive: Archive, surveys: Sequence[Survey], files: Sequence[Record]) -> None:
    """`files` are the records of the files, in the order of their `surveys`."""
    scheme, lengths = archive.scheme, (archive.borders[1:] - archive.borders[:-1]).tolist()
    tables = bytearray()
    members, variables = {}, []
    for number, (name, variable) in enumerate(archive.variables.items()):
        try:
            members[variable_member(number)] = parts = _parts_record(name, surveys, tables)
            variables.append(_variable_record(name, variable, parts["storages"]))
        except TypeError as error:
            raise RefusedError(f"{name!r} in {archive.shown}: {error}; name it in drop_variables") from None
    description = {
        "version": VERSION,
        "group": scheme.group,
        "dropped": sorted(scheme.dropped),
        "dimension": scheme.dimension,
        "stacked": scheme.stacked,
        "unlimited": sorted(archive.unlimited),
        "attributes": records.attributes_record(archive.attributes),
        "variables": variables,
        "files": [record | {"length": length} for record, length in zip(files, lengths, strict=True)],
    }
    owners = {
        number: {
            "attributes": records.attributes_record(details.group),
            "variables": {
                name: records.attributes_record(own)
                for name, own in details.variables.items()
                if name in archive.variables
            },
            "unlimited": sorted(details.unlimited),
        }
        for number in sorted({0, *(variable.owner for variable in archive.variables.values())})
        if (details := surveys[number].details)
    }
    with zipfile.ZipFile(path, "w") as container:
        for member, content in ({DESCRIPTION: description} | members | {OWNERS: owners}).items():
            encoded = json.dumps(content, separators=(",", ":"))
            container.writestr(zipfile.ZipInfo(member, _LONG_AGO), encoded, zipfile.ZIP_DEFLATED)
        container.writestr(zipfile.ZipInfo(TABLES, _LONG_AGO), tables)


def _variable_record(name: str, variable: Joined, storages: list[Record]) -> Record:
    record = {
        "name": name,
        "dimensions": variable.dimensions,
        "shape": variable.shape,
        "axis": variable.axis,
        "attributes": records.attributes_record(variable.attributes),
        "netcdf": variable.is_netcdf,
        "owner": variable.owner,
        "form": records.form_record(variable.form),
        "masking": records.form_record(variable.masking),
    }
    if variable.values is not None:
        return record | {"storages": [], "values": records.array_record(variable.values)}
    return record | {"storages": storages[:1] if variable.axis is None else storages}


class _Distinct(dict[str, int]):
    """Numbers the records that differ, by their JSON."""

    def number(self, record: Record) -> int:
        return self.setdefault(json.dumps(record), len(self))

    def records(self) -> list[Record]:
        return list(map(json.loads, self))


def _parts_record(name: str, surveys: Sequence[Survey], tables: bytearray) -> Record:
    """Describe a variable in each file. Its chunk tables are added to `tables`."""
    storages, meanings = _Distinct(), _Distinct()

    def part_record(entry: Entry, found: Survey) -> Record:
        source, stored = entry.part.source, _direct(entry.part.source, found)
        other = {"name": f"/{name}", "type": records.type_record(source.dtype), "layout": "other"}
        meaning = {
            "attributes": records.attributes_record(entry.part.attributes),
            "netcdf": entry.part.is_netcdf,
        }
        record: Record = {
            "storage": storages.number(records.storage_record(stored) if stored else other),
            "meaning": meanings.number(meaning),
            "shape": (stored or source).shape,
        }
        if stored and isinstance(source, Mosaic):
            record |= {"padded": source.shape, "padding": records.array_record(source.fill)}
        if stored and stored.address is not None:
            record |= {"address": stored.address} | (
                {"stride": stored.record_stride} if stored.record_stride else {}
            )
        if entry.table:
            record["table"] = len(tables), len(entry.table[0]), entry.table[1]
            tables.extend(entry.table[0])
        if entry.values is not None:
            record["values"] = records.array_record(entry.values)
        return record | ({"digest": entry.digest} if entry.digest else {})

    parts = [part_record(each.entries[name], each) if name in each.entries else None for each in surveys]
    first = next(each.entries[name] for each in surveys if name in each.entries)
    return {
        "dimensions": first.dimensions,
        "kept_once": first.kept_once,
        "storages": storages.records(),
        "meanings": meanings.records(),
        "parts": parts,
    }
