"""The Tree of a netCDF-3 file. It has one group, and every variable is contiguous, or so in each record."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.encoding import default_fill
from ...errors import near_matches, where
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.tree import Axes, Contents, DatasetInfo, Dimension, GroupInfo, GroupMember
from ...manifest.types import native
from ...storage.cache import CACHE
from ...storage.file import File
from .header import Attribute, Header, parse_header

_GROWTH = 8  # a parsed header takes about this many times its bytes


@dataclass(frozen=True, slots=True)
class NetCDF3Tree:
    file: File
    settings: Settings

    def contents(
        self, group: str, inherited: Sequence[Dimension] = (), attributes: Container[str] | None = None
    ) -> Contents:
        header = self._header(group)
        if self._find(header, group):
            raise ValueError(f"{where(self.file.path, group)}: this is not a group")
        dimensions = [
            Dimension(name, size, name == header.unlimited, number, (self.file.path, name))
            for number, (name, size) in enumerate(header.dimensions.items())
        ]
        datasets = {}
        for name, variable in header.variables.items():
            stored = self._stored(header, name)
            info = DatasetInfo(stored, stored.where, _arrays(variable.attributes, attributes), is_netcdf=True)
            axes = Axes(name, stored.shape, variable.dimensions, is_scale=variable.dimensions == (name,))
            datasets[name] = GroupMember(info, axes, None)
        subject = where(self.file.path, "/")
        return Contents(subject, self.file.path, _arrays(header.attributes, attributes), dimensions, datasets)

    def describe(
        self, names: Sequence[str], attributes: Container[str] | None = None
    ) -> list[DatasetInfo | GroupInfo]:
        return [self._describe(name, attributes) for name in names]

    def chunk_index(self, stored: StoredDataset, wanted: int) -> None:
        """No variable has chunks."""

    def current(self, stored: StoredDataset) -> StoredDataset:
        file = stored.file.current(stored.name, self.settings)
        if file is stored.file:
            return stored
        tree, name = replace(self, file=file), stored.name[1:]
        header = tree._header(stored.name)
        if name in header.variables:
            fresh = tree._stored(header, name)
            if stored.fits(fresh.shape, fresh.dtype):
                return fresh
        raise file.changed(stored.name)

    def _header(self, name: str) -> Header:
        file, settings = self.file, self.settings
        key = "netCDF-3 header", file.token
        header: Header | None = CACHE.get(key)
        if header is None:
            header = parse_header(
                lambda size: file.head(size, name, settings), file.size, where(file.path, name)
            )
            CACHE.put(key, header, _GROWTH * header.length, settings.index_cache_size)
        return header

    def _find(self, header: Header, path: str) -> str:
        """Return the name of the variable at `path`, or "" for the group."""
        name = "/".join(part for part in path.split("/") if part not in ("", "."))
        if name and name not in header.variables:
            advice = near_matches(name, header.variables)
            raise KeyError(f"{where(self.file.path, path)}: there is no {'/' + name!r}{advice}")
        return name

    def _describe(self, path: str, only: Container[str] | None) -> DatasetInfo | GroupInfo:
        header = self._header(path)
        name = self._find(header, path)
        arrays = _arrays(header.variables[name].attributes if name else header.attributes, only)
        attributes = {key: array[()] for key, array in arrays.items()}
        if not name:
            return GroupInfo(where(self.file.path, "/"), attributes, list(header.variables))
        stored = self._stored(header, name)
        dimensions = list(map(Dimension, header.variables[name].dimensions, stored.shape))
        return DatasetInfo(stored, stored.where, attributes, True, dimensions)

    def _stored(self, header: Header, name: str) -> StoredDataset:
        variable = header.variables[name]
        shape = tuple(header.dimensions[dimension] for dimension in variable.dimensions)
        takes_turns = (
            variable.dimensions[:1] == (header.unlimited,)
            and shape[0] > 1
            and header.record_size > math.prod(shape[1:]) * variable.dtype.itemsize
        )
        return StoredDataset(
            tree=self,
            file=self.file,
            name=f"/{name}",
            shape=shape,
            rank=len(shape),
            stored_dtype=variable.dtype,
            stored_itemsize=variable.dtype.itemsize,
            layout="contiguous",
            chunks=None,
            filters=(),
            fill=(default_fill(variable.dtype) or np.zeros((), variable.dtype)).tobytes(),
            address=None if 0 in shape else variable.address,
            type_fallback_reason=None,
            raw_files=(),
            raw_folder=None,
            record_stride=header.record_size if takes_turns else 0,
        )


def _arrays(attributes: Mapping[str, Attribute], only: Container[str] | None) -> dict[str, NDArray[Any]]:
    """Return attributes as netCDF-4 stores them: text as one string, and numbers as a vector."""
    return {
        name: np.array(data) if dtype.kind == "S" else np.frombuffer(data, dtype).astype(native(dtype))
        for name, (dtype, data) in attributes.items()
        if only is None or name in only
    }
