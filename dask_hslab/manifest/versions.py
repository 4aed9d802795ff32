"""Making sure that another version of a file still means what a view takes it to mean."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..errors import RefusedError
from ..hints import Settings
from ..storage.cache import CACHE
from .dataset import StoredDataset
from .mosaic import Mosaic, Source
from .tree import Location, Tree
from .types import is_null, text_of

_WITHOUT_EFFECT = {
    "scale_factor": "[1]",
    "add_offset": "[0]",
    "_FillValue": "[nan]",
    "missing_value": "[nan]",
}


def relying_on(source: Source, attributes: Mapping[str, Any], names: Iterable[str]) -> Source:
    """Return a source that is read only while these attributes are as they are now, or as absent."""
    marks = _marks(attributes, names)
    if marks and isinstance(source, StoredDataset):
        return replace(source, relied_on=marks)
    if marks and type(source) is Mosaic and source.virtual:
        _check_sources(source.virtual, dict(marks))
        virtual = replace(source.virtual, relied_on=marks)
        return Mosaic(source.shape, source.fill, source.tiles, virtual, source.fill_missing)
    if marks and type(source) is Mosaic and len(source.tiles) == 1:  # padded
        (tile,) = source.tiles
        if isinstance(tile.source, StoredDataset):
            inner = replace(tile.source, relied_on=marks)
            return Mosaic(source.shape, source.fill, [tile._replace(source=inner)])
    return source


def _check_sources(virtual: StoredDataset, marks: Mapping[str, str]) -> None:
    """HDF5 shows the stored values of sources, so they must mean what those of the virtual dataset do."""
    for (name, theirs), source in virtual.source_attributes:
        ours = marks.get(name, theirs)
        if _rounded(ours) != _rounded(theirs) and (ours or theirs != _WITHOUT_EFFECT.get(name)):
            raise RefusedError(
                f"{virtual.where}: its {name} is {ours or 'absent'}, but that of its source {source} is "
                f"{theirs}, so it cannot be decoded; open the sources as a list of files, or read the "
                "stored values (without mask and scale, or with xarray's decode_cf=False)"
            )


def _rounded(mark: str) -> str:
    """One file may hold 0.01 as float32, and another as float64."""
    return re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda number: f"{float(number[0]):.6g}", mark)


def current(stored: StoredDataset, settings: Settings) -> StoredDataset:
    """Return the description that holds for the file as it is now, or raise FileChangedError."""
    fresh = stored.tree.current(stored)
    file = fresh.file
    if stored.relied_on and (file is not stored.file or file.may_change):
        key = "attributes", file.token, stored.name, stored.relied_on
        if file.may_change or not CACHE.get(key):
            names = [name for name, _ in stored.relied_on]
            tree = cast(Tree, fresh.tree)  # an index checks its files itself
            now = _marks(Location(tree, stored.name).variable().attrs, names)
            if now != stored.relied_on:
                changed = next(name for name, mark in now if (name, mark) not in stored.relied_on)
                raise file.changed(stored.name, f"the attribute {changed}")
            CACHE.put(key, True, 0, settings.index_cache_size)
    return fresh


def _marks(attributes: Mapping[str, Any], names: Iterable[str]) -> tuple[tuple[str, str], ...]:
    return tuple([(name, attribute_text(attributes[name]) if name in attributes else "") for name in names])


def attribute_text(value: Any) -> str:
    """Return text that is the same for a scalar and a vector of one, for 1 and 1.0, and for any string."""
    items = [] if is_null(value) else map(text_of, np.ravel(value).tolist())
    return repr([int(x) if isinstance(x, float) and x.is_integer() else x for x in items if x != ""])
