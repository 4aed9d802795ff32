"""What an index records of one file."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..archive.forms import RELIED_ON
from ..archive.inputs import InputFile
from ..archive.parts import Everything, all_alike
from ..errors import RefusedError
from ..hints import Settings
from ..manifest.model import Variable
from ..manifest.mosaic import everything
from ..read.sources import read
from ..storage.file import File
from .checksums import crc_outside, data_extents, head_crc
from .fields import array_record, indexed_dataset, packed_table, storage_record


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


def is_as_scanned(now: InputFile, scanned: ScannedFile, settings: Settings) -> bool:
    """Tell whether each variable still has the recorded meaning, and the recorded values or places."""
    variables = now.group.variables
    for name, recorded in scanned.input.group.variables.items():
        variable = variables.get(name)
        if variable is None or not _means_the_same(variable, recorded):
            return False
        if name in scanned.input.values:
            values = read(variable.source, everything(variable.source.shape), settings)
            if array_record(values) != array_record(scanned.input.values[name]):
                return False
        elif not _lies_alike(variable, recorded, now.file):
            return False
    return True


def _means_the_same(variable: Variable, recorded: Variable) -> bool:
    if (variable.source.shape, variable.source.dtype) != (recorded.source.shape, recorded.source.dtype):
        return False
    # The bounds of a time may be recorded with its clock.
    inherited = {"units", "calendar"} - variable.attrs.keys()
    return all_alike([variable, recorded], set(RELIED_ON) - inherited)


def _lies_alike(variable: Variable, recorded: Variable, file: File) -> bool:
    now, then = indexed_dataset(variable.source, file), indexed_dataset(recorded.source, file)
    if then is None:
        return True  # each read describes it anew
    if now is None:
        return False
    if then.fill is None:  # the file is asked for it
        now = replace(now, fill=None)
    if storage_record(now) != storage_record(then) or now.shape != then.shape:
        return False
    if not now.chunks:
        return (now.address, now.record_stride) == (then.address, then.record_stride)
    ours, theirs = now.tree.chunk_index(now), then.tree.chunk_index(then)
    return ours is not None and theirs is not None and np.array_equal(ours.rows, theirs.rows)
