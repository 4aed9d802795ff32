"""Making sure that another version of a file still means what a view takes it to mean."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..hints import Settings
from ..storage.cache import CACHE
from .dataset import StoredDataset
from .mosaic import Mosaic, Source
from .tree import Location
from .types import is_null, text_of


def relying_on(source: Source, attributes: Mapping[str, Any], names: Iterable[str]) -> Source:
    """Return a source that is read only while these attributes are as they are now, or as absent."""
    marks = _marks(attributes, names)
    if marks and isinstance(source, StoredDataset):
        return replace(source, relied_on=marks)
    if marks and type(source) is Mosaic and source.virtual:
        virtual = replace(source.virtual, relied_on=marks)
        return Mosaic(source.shape, source.fill, source.tiles, virtual, source.fill_missing)
    if marks and type(source) is Mosaic and len(source.tiles) == 1:  # padded
        (tile,) = source.tiles
        if isinstance(tile.source, StoredDataset):
            inner = replace(tile.source, relied_on=marks)
            return Mosaic(source.shape, source.fill, [tile._replace(source=inner)])
    return source


def current(stored: StoredDataset, settings: Settings) -> StoredDataset:
    """Return the description that holds for the file as it is now, or raise FileChangedError."""
    fresh = stored.tree.current(stored)
    file = fresh.file
    if stored.relied_on and (file is not stored.file or file.may_change):
        key = "attributes", file.token, stored.name, stored.relied_on
        if file.may_change or not CACHE.get(key):
            names = [name for name, _ in stored.relied_on]
            now = _marks(Location(fresh.tree, stored.name).dataset(names).attributes, names)
            if now != stored.relied_on:
                changed = next(name for name, mark in now if (name, mark) not in stored.relied_on)
                raise file.changed(stored.name, f"the attribute {changed}")
            CACHE.put(key, True, 0, settings.index_cache_size)
    return fresh


def _marks(attributes: Mapping[str, Any], names: Iterable[str]) -> tuple[tuple[str, str], ...]:
    return tuple([(name, _mark(attributes[name]) if name in attributes else "") for name in names])


def _mark(value: Any) -> str:
    """Return text that is the same for a scalar and for a vector of one, and for text in any form."""
    items = [] if is_null(value) else map(text_of, np.ravel(value).tolist())
    return repr([item for item in items if not isinstance(item, str) or item])
