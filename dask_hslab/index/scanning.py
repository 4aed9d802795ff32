"""What an index records of one file."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from ..archive.inputs import InputFile
from ..archive.parts import Everything
from ..errors import RefusedError
from ..hints import Settings
from .checksums import crc_outside, data_extents, head_crc
from .fields import indexed_dataset, packed_table


class ScannedFile(NamedTuple):
    """`complete` names the variables that have all their attributes, and with "" the group."""

    input: InputFile
    tables: dict[str, tuple[bytes, int]]  # each packed chunk table, and its number of rows
    digests: dict[str, str]  # of the values that other files repeat
    head_crc: int | None
    metadata_crc: int | None
    complete: Container[str] = Everything()


def scan(described: InputFile, settings: Settings) -> ScannedFile:
    """List the chunks of a file, but for those whose values the index holds."""
    file, tables, extents = described.file, {}, []
    for name, variable in described.group.variables.items():
        for leaf in variable.source.leaves:
            if leaf.file.fallback_reason:
                raise RefusedError(f"{leaf.where} cannot be indexed: {leaf.file.fallback_reason}")
        stored = indexed_dataset(variable.source, file)
        if stored is None or name in described.values:
            continue
        index = stored.tree.chunk_index(stored) if stored.chunks else None
        if stored.chunks and index is None:
            raise RefusedError(f"{stored.where} cannot be indexed: only HDF5 can find its chunks")
        if index is not None:
            tables[name] = packed_table(index.rows), len(index.rows)
        extents.append(data_extents(stored, index))
    checksums = head_crc(file, "/", settings), crc_outside(file, extents, settings)
    return ScannedFile(described, tables, {}, *checksums)
