"""Writing an index: what was scanned of its files, and the archive that was made of them."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from ..archive.parts import DECIDING
from ..archive.tree import Archive, Recipe
from ..cf.meaning import is_grid_mapping
from ..errors import RefusedError
from ..manifest.derived import Values
from ..manifest.model import Variable
from . import fields
from .container import DESCRIPTION, TABLES, VERSION, variable_member
from .records import (
    Array,
    Description,
    FileRecord,
    MeaningRecord,
    OptionsRecord,
    PartRecord,
    Parts,
    StorageRecord,
    TilingRecord,
    VariableRecord,
)
from .scanning import ScannedFile

_LONG_AGO = (1980, 1, 1, 0, 0, 0)  # so that the same files give the same index
_MOST_STORAGES = 64
_T = TypeVar("_T")


class _Distinct(Generic[_T]):
    """Numbers the records that differ."""

    def __init__(self) -> None:
        self.records: list[_T] = []
        self._numbers: dict[str, int] = {}
        self._by_origin: dict[Hashable, int] = {}

    def number(self, record: _T) -> int:
        number = self._numbers.setdefault(repr(record), len(self.records))
        if number == len(self.records):
            self.records.append(record)
        return number

    def number_for(self, origin: Hashable, make: Callable[[], _T]) -> int:
        """Make a record only once for all that have the same `origin`, as most files do."""
        if origin not in self._by_origin:
            self._by_origin[origin] = self.number(make())
        return self._by_origin[origin]


def write_index(path: str, archive: Archive, files: Sequence[ScannedFile], records: list[FileRecord]) -> None:
    """`files` and their `records` are numbered as in the archive."""
    tables, tilings, members, variables = bytearray(), _Distinct[TilingRecord](), {}, []
    for number, (name, variable) in enumerate(archive.root.variables.items()):
        recipe = archive.recipes[name]
        try:
            members[variable_member(number)] = _PartsWriter(name, recipe, tables).record(files)
            variables.append(_variable_record(name, variable, recipe, tilings))
        except (TypeError, msgspec.ValidationError) as error:
            raise RefusedError(f"{name!r} in {archive.shown}: {error}; name it in drop_variables") from None
    spec = archive.spec
    options = OptionsRecord(
        group=spec.group,
        dropped=sorted(spec.dropped),
        dimensions=spec.dimensions,
        nested=spec.nested,
        compare=spec.compat != "override",
        align=spec.join != "override",
        labels={name: fields.array_record(labels) for name, labels in spec.labels.items()},
    )
    description = Description(
        version=VERSION,
        options=options,
        joined=archive.joined,
        unlimited=sorted(name for name, dimension in archive.dimensions.items() if dimension.unlimited),
        attributes=fields.attributes_record(archive.root.attrs),
        variables=variables,
        tilings=tilings.records,
        files=records,
        first=archive.order[0],
        projections=True,
    )
    with zipfile.ZipFile(path, "w") as container:
        for member, content in {DESCRIPTION: description, **members}.items():
            encoded = json.dumps(msgspec.to_builtins(content), separators=(",", ":"))
            container.writestr(zipfile.ZipInfo(member, _LONG_AGO), encoded, zipfile.ZIP_DEFLATED)
        container.writestr(zipfile.ZipInfo(TABLES, _LONG_AGO), tables)


def _variable_record(
    name: str, variable: Variable, recipe: Recipe, tilings: _Distinct[TilingRecord]
) -> VariableRecord:
    content, shape = recipe.content, variable.source.shape
    if isinstance(content, Values):
        rank, samples = len(shape), content.origins
        where: dict[str, Any] = {"values": fields.array_record(content.array)}
        if content.dates is not None:
            where["dates"] = fields.array_record(content.dates)
    else:
        rank = len(shape) - len(recipe.added)
        samples = tuple(leaf for sample in content.samples.sources for leaf in sample.leaves)
        where = {"tiling": tilings.number(fields.tiling_record(content.tiling))}
    storages = _Distinct[StorageRecord]()
    for sample in samples:
        if len(sample.shape) == rank:
            storages.number(fields.storage_record(sample))
    return VariableRecord(
        name=name,
        dimensions=variable.dim_names,
        shape=shape,
        attributes=fields.attributes_record(recipe.attrs),
        netcdf=variable.is_netcdf,
        owner=recipe.owner,
        form=fields.form_record(recipe.form),
        masking=fields.form_record(recipe.masked_form),
        storages=storages.records[:_MOST_STORAGES],
        **where,
    )


class _PartsWriter:
    """Describes a variable in each file. Its chunk tables are added to `tables`."""

    def __init__(self, name: str, recipe: Recipe, tables: bytearray) -> None:
        self._name, self._recipe, self._tables = name, recipe, tables
        self._storages, self._meanings, self._held = (
            _Distinct[StorageRecord](),
            _Distinct[MeaningRecord](),
            _Distinct[Array](),
        )

    def record(self, files: Sequence[ScannedFile]) -> Parts:
        parts = self._recipe.parts
        records = [self._part(parts[n], file) if n in parts else None for n, file in enumerate(files)]
        return Parts(self._storages.records, self._meanings.records, records, self._held.records)

    def _part(self, part: Variable, file: ScannedFile) -> PartRecord:
        name, source = self._name, part.source
        stored = fields.indexed_dataset(source, file.input.file)
        more: dict[str, Any] = {}
        if stored:
            origin = stored.stored_dtype, stored.chunks, stored.filters, stored.fill, stored.heap, stored.name
            storage = self._storages.number_for(origin, lambda: fields.storage_record(stored))
            more |= {"address": stored.address, "stride": stored.record_stride}
        else:
            storage = self._storages.number(
                StorageRecord(f"/{name}", fields.type_record(source.dtype), "other")
            )
        if stored and stored is not source:
            more |= {"padded": source.shape, "padding": fields.array_record(source.fill)}  # type: ignore[arg-type]
        if name in file.tables:
            table, rows = file.tables[name]
            more["table"] = len(self._tables), len(table), rows
            self._tables.extend(table)
        if name in file.input.values:
            values = file.input.values[name]
            more["held"] = self._held.number_for(id(values), lambda: fields.array_record(values))
        meaning = self._meanings.number_for(
            (id(part.attrs), part.is_netcdf, part.dim_names), lambda: self._meaning(part)
        )
        return PartRecord(
            storage, meaning, (stored or source).shape, digest=file.digests.get(name, ""), **more
        )

    def _meaning(self, part: Variable) -> MeaningRecord:
        attrs: Mapping[str, Any] = part.attrs
        may_be_mapping = not part.dims or is_grid_mapping(attrs)
        deciding = {name: attrs[name] for name in sorted(attrs) if may_be_mapping or name in DECIDING}
        return MeaningRecord(
            fields.attributes_record(deciding), part.is_netcdf, part.dim_names, self._recipe.is_coordinate
        )
