"""The Tree of a netCDF-3 file. It has one group, and every variable is contiguous, or so in each record."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.encoding import default_fill
from ...errors import where
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.flat import group_at, member_at
from ...manifest.model import Dimension, Group, Variable
from ...manifest.types import native
from ...selection.patterns import Indices
from ...storage.cache import CACHE
from ...storage.file import File
from .header import Attribute, ClassicHeader, parse_header

_GROWTH = 8  # a parsed header takes about this many times its bytes


@dataclass(frozen=True, slots=True)
class NetCDF3Tree:
    file: File
    settings: Settings

    def describe(self, names: Sequence[str]) -> list[Variable | Group]:
        root = self._root(names[0]) if names else None
        return [member_at(root, name, repr(self.file.path)) for name in names if root]

    def netcdf_group(self, path: str, nested: bool = False, phony_dims: str | None = None) -> Group:
        return group_at(self._root(path), path, repr(self.file.path))

    def chunk_index(self, stored: StoredDataset, wanted: Indices | None = None) -> None:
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

    def _header(self, name: str) -> ClassicHeader:
        file, settings = self.file, self.settings
        key = "netCDF-3 header", file.token
        header: ClassicHeader | None = CACHE.get(key)
        if header is None:
            header = parse_header(
                lambda size: file.head(size, name, settings), file.size, where(file.path, name)
            )
            CACHE.put(key, header, _GROWTH * header.length, settings.index_cache_size)
        return header

    def _root(self, name: str) -> Group:
        header = self._header(name)
        dimensions = {
            name: Dimension(name, size, name == header.unlimited) for name, size in header.dimensions.items()
        }
        variables = {}
        for name, variable in header.variables.items():
            stored = self._stored(header, name)
            dims = tuple(dimensions[dimension] for dimension in variable.dimensions)
            variables[name] = Variable(dims, stored, _arrays(variable.attributes), {}, stored.where, True)
        path = self.file.path
        return Group("/", _arrays(header.attributes), variables, dimensions, where(path, "/"), path)

    def _stored(self, header: ClassicHeader, name: str) -> StoredDataset:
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


def _arrays(attributes: Mapping[str, Attribute]) -> dict[str, NDArray[Any]]:
    """Return attributes as netCDF-4 stores them: text as one string, and numbers as a vector."""
    return {
        name: np.array(data) if dtype.kind == "S" else np.frombuffer(data, dtype).astype(native(dtype))
        for name, (dtype, data) in attributes.items()
    }
