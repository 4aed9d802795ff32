"""One variable in each of the files that have it, and the check that it means the same in all."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..cf.attributes import CELL_BOUNDS, KINDS, SCALING, VALID_RANGE, Kind, differing
from ..cf.meaning import Meant, check_meaning, differs_in, is_grid_mapping, mapping_difference
from ..cf.refusals import PREPROCESS, JoinError
from ..manifest.model import Variable
from ..manifest.types import enum_members, is_text, native, text_of, variable_item

# The attributes that decide what a variable's elements mean, or which role it has.
DECIDING = frozenset(
    {name for name, kind in KINDS.items() if kind in (Kind.STORAGE, Kind.MEANING)}
    | {*VALID_RANGE, *CELL_BOUNDS, "coordinates", "grid_mapping", "dtype"}
)


class Everything:
    """All names of attributes."""

    def __contains__(self, name: object) -> bool:
        return True


def attribute_key(attrs: Mapping[Any, Any], names: Container[str]) -> frozenset[Hashable]:
    """Return what is equal for attributes in which these have the very same values and types."""
    return frozenset([(name, _exactly(value)) for name, value in attrs.items() if name in names])


def _exactly(value: Any) -> Hashable:
    """Formats differ in the byte order of numbers and in the type of text, which mean nothing."""
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    if value.dtype.kind in "SOU":
        return tuple([str(text_of(item)) for item in value.ravel().tolist()])
    if not value.dtype.isnative:
        value = value.astype(native(value.dtype))
    return value.dtype, value.tobytes()


def kinds_among(parts: Mapping[int, Variable], names: Container[str] = DECIDING) -> dict[int, Variable]:
    """Return the first part with each type and each set of values of these attributes.

    Packings that differ only in their numbers are of one kind, so that a check is made once for all.
    """
    kinds: dict[Hashable, int] = {}
    seen = set()  # files that are alike share their attributes, or at least most of the values
    keys: dict[int, Hashable] = {}
    for number, part in parts.items():
        dtype, attrs = part.source.dtype, part.attrs
        if (id(attrs), id(dtype)) in seen:
            continue
        seen.add((id(attrs), id(dtype)))
        said = []
        for name, value in attrs.items():
            if name in SCALING:
                said.append((name, _type_of(value)))
            elif name in names:
                if id(value) not in keys:
                    keys[id(value)] = _exactly(value)
                said.append((name, keys[id(value)]))
        kinds.setdefault((dtype, str(dtype.metadata), part.is_netcdf, *said), number)
    return {number: parts[number] for number in kinds.values()}


def _type_of(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf":
        return value.dtype, value.size
    return _exactly(value)


def all_alike(parts: Iterable[Variable], names: Container[str]) -> bool:
    """Tell whether these attributes have the very same values and types in all parts."""
    keys = set()
    for attrs in {id(part.attrs): part.attrs for part in parts}.values():
        keys.add(attribute_key(attrs, names))
        if len(keys) > 1:
            return False
    return True


def check_meanings(
    kinds: Mapping[int, Variable],
    recounted: bool,
    mappings_of: Callable[[int], Sequence[Mapping[str, Any]]] = lambda number: (),
) -> None:
    """Raise unless the parts mean the same. `mappings_of` gives the grid mappings of the part in a file."""
    if len(kinds) < 2:
        return
    first, *others = (Meant(part.subject, part.attrs, mappings_of(number)) for number, part in kinds.items())
    for other in others:
        check_meaning(first, other, recounted=recounted)
    mapped = [meant for meant in others if meant.mappings]
    for other in mapped[1:]:  # the first file may name no grid mapping
        check_meaning(mapped[0], other, recounted=recounted)


def check_grid_mapping(parts: Mapping[int, Variable], is_named: bool) -> bool:
    """Tell whether a variable is a grid mapping, and raise if it is not the same one in all files."""
    first = next(iter(parts.values()))
    if not (is_named or is_grid_mapping(first.attrs)):
        return False
    for other in kinds_among(parts, Everything()).values():
        if name := mapping_difference(first.attrs, other.attrs):
            raise differs_in(name, Meant(first.subject, first.attrs), Meant(other.subject, other.attrs))
    return True


def check_types(kinds: Mapping[int, Variable]) -> None:
    """Raise unless some form can show the elements of all."""
    first, *others = kinds.values()
    for other in others:
        ours, theirs = _family(first.source.dtype), _family(other.source.dtype)
        if ours != theirs:
            fact = f"{other.subject}: its type, {theirs}, cannot be joined with {ours} of {first.subject}"
            raise JoinError(fact, PREPROCESS)
        if first.source.dtype.kind not in "biufc":  # nothing converts these
            for name in differing(first.attrs, other.attrs, Kind.STORAGE):
                raise differs_in(name, Meant(first.subject, first.attrs), Meant(other.subject, other.attrs))


def _family(dtype: np.dtype[Any]) -> str:
    """Name the types that can be joined with this one."""
    if members := enum_members(dtype):
        return f"the enum {dict(sorted(members.items()))}"
    if is_text(dtype) or (dtype.kind in "OUT" and variable_item(dtype) is None):
        return "strings"
    if dtype.kind in "biuf":
        return "real numbers"
    names = {"c": "complex numbers", "S": "fixed-length strings", "M": "dates", "m": "durations"}
    return names.get(dtype.kind) or f"{dtype}{dtype.metadata or ''}"
